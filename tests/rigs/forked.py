"""Has tests/rigs/command_server.py start a command, and gives something that acts like its Popen."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

# The server lasts for many tests, so it has none of the variables that they set. tests/conftest.py fills this in.
SERVER_ENV = {}
READ_AS_PYTHON_STARTS = ("PYTHON", "LANG", "LC_", "TZ", "LD_")


def can_fork():
    """False where the test has set a variable that only a new Python would heed, or where forking is unsafe."""

    def of_python(env):
        return {name: value for name, value in env.items() if name.startswith(READ_AS_PYTHON_STARTS)}

    return sys.platform == "linux" and of_python(os.environ) == of_python(SERVER_ENV)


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
