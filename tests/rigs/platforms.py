"""What the rig of a platform offers. Each has a folder here, with:

rig.py       `Rig`, a subclass of the one below: one test's share of the platform
install.sh   optional; sourced by .ci/platforms, with the network, to install its servers
with.sh      optional; `with.sh COMMAND...` starts the servers that all tests share, runs COMMAND, and ends them.
             It runs with loopback as its only network, and keeps its files below $RIG.
"""

from abc import ABC, abstractmethod

PLATFORMS = ["aml", "openpai", "ray", "slurm", "tpu"]


class PlatformRig(ABC):
    # The steps of `services.calls.call` that change the platform, in one lease's acquire and release.
    STEPS = ()
    # The heavy libraries that a manager imports for this platform. See tests/rigs/command_server.py.
    LIBRARIES = ()

    def __init__(self, yard, monkeypatch):
        """Workers keep their files below `yard.root`, and can reach `yard.stage`."""
        self.yard = yard

    @abstractmethod
    def service(self, **keys):
        """A `trainingService` section that leads here."""

    @abstractmethod
    def leftovers(self):
        """The names of what this test has running, waiting or billing there, by the platform's own word."""

    @abstractmethod
    def add_stranger(self):
        """Starts something that Trialyard did not create, but named as if it had. Returns its name in `leftovers`."""

    @abstractmethod
    def assert_one_job_for_each(self, starts, exit_codes):
        """By the platform's own word, each start of the actor had a job of its own, which shows how it ended."""

    @abstractmethod
    def close(self): ...
