"""OpenPAI: the stand-in, and one folder that the manager and the containers know under different names."""

import signal

from tests.rigs.openpai.server import OVER, STORAGE, TOKEN, USER, Job, Server
from tests.rigs.platforms import PlatformRig


class Rig(PlatformRig):
    STEPS = ("submit",)

    def __init__(self, yard, monkeypatch):
        super().__init__(yard, monkeypatch)
        self.storage, self._mounted = yard.root / "pai storage", yard.root / "in 'container'"
        for folder in (self.storage, yard.root / "pai"):
            folder.mkdir()
        self._mounted.symlink_to(self.storage)
        self.server = Server(yard.root / "pai")

    def service(self, **keys):
        return {
            "platform": "openpai",
            "host": f"http://127.0.0.1:{self.server.server_port}",
            "username": USER,
            "token": TOKEN,
            "storageConfigName": STORAGE,
            "localStorageMountPoint": str(self.storage),
            "containerStorageMountPoint": str(self._mounted),
            **keys,
        }

    def leftovers(self):
        with self.server.lock:
            return [name for name, job in self.server.jobs.items() if job.status()["state"] not in OVER]

    def add_stranger(self):
        """A clone that somebody made of one of our jobs in the portal: all but its name is ours."""
        with self.server.lock:
            ours = next(iter(self.server.jobs.values())).protocol
            roles = {role: {**details, "commands": ["exec sleep 600"]} for role, details in ours["taskRoles"].items()}
            clone = Job({**ours, "name": f"{ours['name']}_clone", "taskRoles": roles})
            self.server.jobs[clone.name] = clone
        return clone.name

    def assert_one_job_for_each(self, starts, exit_codes):
        ends = [(job.status()["state"], job.status()["appExitCode"]) for job in self.server.jobs.values()]
        assert ends == [("FAILED" if code else "SUCCEEDED", code) for code in exit_codes]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        for job in self.server.jobs.values():
            job.signal(signal.SIGKILL)
        assert self.server.violations == []
