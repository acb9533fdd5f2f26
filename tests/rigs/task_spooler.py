"""The guide's example, installed by pip, and a task-spooler queue of the test's own."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trialyard.spec import plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "trialyard-tsp"


@functools.cache
def installed(folder):
    source = shutil.copytree(EXAMPLE, folder / "tsp-source")  # pip builds in the folder that it is given
    options = ["--quiet", "--no-deps", "--target", folder / "tsp-site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return folder / "tsp-site"


class TaskSpooler:
    STEPS = ()

    def __init__(self, yard, monkeypatch, session_folder):
        site = installed(session_folder)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        monkeypatch.syspath_prepend(site)
        plugins.installed.cache_clear()
        self._folder = tempfile.mkdtemp(prefix="tsp-")  # a socket's path has to be short
        self.socket = f"{self._folder}/socket"
        self.tsp("-S", "8")

    def tsp(self, *arguments):
        env = {**os.environ, "TS_SOCKET": self.socket}
        return subprocess.run(["tsp", *arguments], env=env, capture_output=True, text=True, check=True).stdout

    def service(self, **keys):
        return {"platform": "tsp", "socket": self.socket, **keys}

    def leftovers(self):
        return re.findall(r"^(\d+) +(?:queued|running) ", self.tsp("-l"), re.MULTILINE)

    def assert_one_job_for_each(self, starts, exit_codes):
        codes = re.findall(r"^\d+ +finished +\S+ +(-?\d+) ", self.tsp("-l"), re.MULTILINE)
        assert [int(code) for code in codes] == exit_codes

    def close(self):
        self.tsp("-K")
        shutil.rmtree(self._folder)
        plugins.installed.cache_clear()
