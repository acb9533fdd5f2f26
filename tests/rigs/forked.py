"""Has tests/rigs/command_server.py start a command, and gives something that acts like its Popen."""

import contextlib
import functools
import json
import os
import pkgutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The server lasts for many tests, so it has none of the variables that they set. tests/conftest.py fills this in.
SERVER_ENV = {}
READ_AS_PYTHON_STARTS = ("PYTHON", "LANG", "LC_", "TZ", "LD_")


def can_fork():
    """False where the test has set something that only a new Python would heed, or where forking is unsafe."""
    changed = {name for name, _ in os.environ.items() ^ SERVER_ENV.items() if name.startswith(READ_AS_PYTHON_STARTS)}
    if "PYTHONPATH" not in SERVER_ENV and not any(map(hides_a_module, python_path())):
        changed.discard("PYTHONPATH")  # it only adds modules, such as plug-ins
    return sys.platform == "linux" and not changed


def python_path():
    return [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]


def hides_a_module(folder):
    """Whether it has a module in place of one that the server may have loaded already."""
    names = [] if folder == str(ROOT) else [module.name for module in pkgutil.iter_modules([folder])]
    return any(name == "sitecustomize" or name in sys.modules or find_spec(name) for name in names)


@functools.cache
def server():
    """It ends with this process, which holds its input."""
    argv = [sys.executable, "-P", Path(__file__).with_name("command_server.py")]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=SERVER_ENV, cwd="/")


def umask():
    """Read without being set, as other threads may be creating files."""
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


class Forked:
    """`python ARGV...`, with its output in `log`. The server imports the modules `imports` first, once."""

    def __init__(self, argv, log, cwd, imports):
        self._exit_file = Path(f"{log}.exit")
        self.args = [str(word) for word in argv]
        self.returncode = None
        request = {
            "argv": self.args,
            "log": str(log),
            "exit_file": str(self._exit_file),
            "cwd": str(cwd),
            "env": dict(os.environ),
            "path": python_path(),
            "umask": umask(),
            "imports": list(imports),
        }
        print(json.dumps(request), file=server().stdin, flush=True)
        self.pid = int(server().stdout.readline())

    def poll(self):
        if self.returncode is None and self._exit_file.exists():
            self.returncode = int(self._exit_file.read_text())
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            assert server().poll() is None, "the server of forked commands has ended"
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
