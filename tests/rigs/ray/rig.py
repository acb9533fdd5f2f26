"""One test's share of the Ray head: a namespace of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.rigs.platforms import PlatformRig

ADDRESS = "127.0.0.1:18260"
CLIENT_ADDRESS = "ray://127.0.0.1:18261"


class Rig(PlatformRig):
    STEPS = ("stamp", "create", "end", "delete")
    _inspector = None  # one for all the tests of a process, as it takes a second to start

    def __init__(self, yard, monkeypatch):
        super().__init__(yard, monkeypatch)
        self.folder = Path(os.environ["TRIALYARD_TEST_RAY"])
        self.token = (self.folder / "home/.ray/auth_token").read_text().strip()
        self.namespace = f"test-{os.urandom(6).hex()}"
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RIG_RAY_TOKEN", self.token)

    def service(self, **keys):
        section = {"platform": "ray", "address": ADDRESS, "token": "${env:RIG_RAY_TOKEN}", "namespace": self.namespace}
        section |= {"workingDirectory": str(self.yard.root / "ray 'node'"), **keys}
        return {key: value for key, value in section.items() if value is not None}

    def leftovers(self):
        return self.ask("leftovers")

    def add_stranger(self):
        name = "trialyard-stranger00-0"
        self.ask("add_stranger", name)
        return name

    def assert_one_job_for_each(self, starts, exit_codes):
        """Ray keeps no record of an actor that has ended. Each actor has one runner."""
        assert len({start["env"]["TRIALYARD_RUNNER"] for start in starts}) == len(exit_codes)

    def close(self):
        self.ask("clear")

    def ask(self, name, *arguments):
        """One of the functions of inspector.py."""
        if Rig._inspector is None or Rig._inspector.poll() is not None:
            env = {
                "HOME": str(self.folder / "home"),
                "RAY_AUTH_MODE": "token",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            }
            argv = [sys.executable, "-P", Path(__file__).with_name("inspector.py"), ADDRESS]
            pipe = subprocess.PIPE
            Rig._inspector = subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, env=env, cwd="/")
        print(json.dumps([name, self.namespace, *arguments]), file=Rig._inspector.stdin, flush=True)
        return json.loads(Rig._inspector.stdout.readline())
