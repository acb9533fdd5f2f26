"""What the manager asks of a service. Most services subclass a Platform, which does the bookkeeping."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from trialyard.errors import TrialyardError
from trialyard.runner.protocol import GpuSettings
from trialyard.runner.secrets.masking import Secrets
from trialyard.services.ownership import Stamp
from trialyard.spec import plugins
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Lease, Place
from trialyard.spec.secrets import VARIABLE, Secret, known_secrets, secrets_in
from trialyard.spec.sections import GpuSharing, Section

# What a worker's shell prints. It is text and not a field, as it may also come back in a job's log.
SETUP_FAILED = "setupCommand failed"


class ServiceError(TrialyardError):
    """A failure of a platform or a worker, in words for the user.

    `permanent`: another lease would fail in the same way.
    `transient`: the same call may work in a moment, so `calls.call` repeats it.
    `untouched`: it is certain that nothing was created.
    `setup_failed`: the worker came, and the user's `setupCommand` failed on it.
    `status`: the HTTP status of the platform's answer, or 0 if there was none.
    """

    def __init__(
        self,
        message: str,
        *,
        permanent: bool = False,
        transient: bool = False,
        untouched: bool = False,
        setup_failed: bool = False,
        status: int = 0,
    ) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.transient = transient
        self.untouched = untouched
        self.setup_failed = setup_failed
        self.status = status


class NotReady(Exception):
    """Raised by `connect` or `follow` for a worker that has yet to start. The manager quietly tries again soon."""


@dataclass(frozen=True)
class Context:
    spec: Spec
    folder: Path  # the experiment's, which does not exist yet in a dry run or a check
    uid: str  # tells this experiment from any other with its id; safe in a path
    notify: Callable[[str], None]  # shows a line to the user, from any thread
    stop_only: bool = False  # no trial will start: the service is made only to read and release earlier leases
    _said: set[str] = field(default_factory=set, init=False, compare=False, repr=False)

    @cached_property
    def secrets(self) -> Secrets:
        """To be masked wherever a worker's output is quoted."""
        return known_secrets(self.spec)

    def notify_once(self, text: str) -> None:
        """For what every worker may have to say."""
        if text not in self._said:
            self._said.add(text)
            self.notify(text)


class Status(NamedTuple):
    state: Literal["pending", "running", "gone"]
    reason: str = ""
    trials_fault: bool = False  # it is gone for what its trial did, so the attempt has failed and is not lost
    # Where the platform rescales a lease by replacing all its workers: which set of them runs, and their number.
    generation: int | None = None
    nodes: int = 1
    setup_failed: bool = False  # it is gone because the user's `setupCommand` failed


class Finding(NamedTuple):
    """One line of `doctor`. The text of a problem includes its fix."""

    place: str
    check: str
    level: Literal["ok", "warning", "problem"]
    text: str


class Channel(ABC):
    """A way to one runner's mailbox and files. Any call may raise OSError or ServiceError; it is then opened anew.

    One channel is used either to follow, by a thread that receives and one that sends, or for files.
    """

    full_disk: str | None = None  # the worker's folder, if `receive` has found that its disk is full

    @abstractmethod
    def follow(self, offset: int) -> None:
        """Comes before `send` and `receive`."""

    @abstractmethod
    def send(self, lines: bytes) -> None:
        """Appends commands. No lines at all is a ping."""

    @abstractmethod
    def receive(self) -> tuple[bytes, str | None]:
        """The next whole lines of the spool, or none after about a second, which shows that the worker is there.

        Once the runner is dead and all is read, the second item says why it ended.
        """

    @abstractmethod
    def read(self, path: str, offset: int) -> bytes:
        """A chunk of a file below the worker's root. Empty at its end, or if it does not exist."""

    @abstractmethod
    def files(self, path: str) -> list[str]:
        """The files below a folder, relative to it."""

    @abstractmethod
    def close(self) -> None: ...


class Service(ABC):
    """Calls other than the constructor, `preflight` and `plan` may block, and come from several threads."""

    section: Section  # A subclass declares its settings class by annotating this again.
    in_place: ClassVar[bool] = False  # workers write straight into the experiment's folder
    keeps_files: ClassVar[bool] = False  # a lease's files can still be fetched after its release
    paid: ClassVar[bool] = False  # a lease may cost money for as long as it is not released, whatever its runner does
    poll_s: ClassVar[float | None] = None  # how often to call `status`
    shared_root: Path | None = None  # where the manager sees the workers' `outputRoot`, if it does

    def __init__(self, section: Section, context: Context) -> None:
        """Reads the secrets needed to log in, and contacts nothing."""
        self.section = section
        self.context = context
        self.name = section.name or section.platform

    @abstractmethod
    def plan(self, concurrency: int) -> list[Place]:
        """The leases that could be had, with their exact requests. Changes nothing and contacts nothing."""

    @abstractmethod
    def acquire(self, lease: Lease) -> None:
        """Requests the workers. A second call for one lease must create nothing more."""

    @abstractmethod
    def connect(self, lease: Lease, node: int) -> Channel:
        """Opens a channel to a node's runner, and may first start that runner. It is repeated until it works."""

    @abstractmethod
    def release(self, lease: Lease) -> None:
        """Returns only when nothing of the lease runs or bills. It may be released already, or never acquired."""

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        """By lease id, in one call to the platform. Leave out a lease whose state is unknown."""
        return {}

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        """What runs, waits or bills on the platform and bears a whole stamp, whichever experiment it is from.

        Each lease holds enough for `release`. Needs neither `plan` nor any code.
        """
        return iter(())

    def has_stamps(self) -> bool:
        return type(self).stamped is not Service.stamped

    def has_current_code(self, lease: Lease) -> bool:
        """False for a lease from before the code changed, if its workers cannot be given the new code."""
        return True

    def renew(self, lease: Lease) -> None:  # noqa: B027
        """Gives an active lease a new stamp, several times within its ttl, so that it expires only when abandoned."""

    def interrupt(self, lease: Lease) -> None:  # noqa: B027
        """Makes an `acquire` that is under way give up soon, as `release` has to wait for it."""

    def preflight(self) -> None:  # noqa: B027
        """Raises InputError for what can be refused before a run without contacting anything."""

    def doctor(self) -> Iterator[Finding]:
        return iter(())

    def checkpoints(self) -> str | None:
        """A folder that all this service's trials see under that one path, if there is one."""
        return str(self.context.folder / "checkpoint") if self.in_place else None

    def purge(self, lease: Lease) -> None:  # noqa: B027
        """Removes the files that the experiment has kept in a released lease's place, when it is deleted."""

    def close(self) -> None:  # noqa: B027
        """Closes connections. Leases stay as they are."""


def create(section: Section, context: Context) -> Service:
    service: Service = plugins.load("service", section.platform)(section, context)
    return service


def gpu_settings(section: Section, sharing: GpuSharing) -> GpuSettings:
    return {
        "count": section.trial_gpu_number,
        "indices": sharing.gpu_indices,
        "perGpu": sharing.max_trial_number_per_gpu,
        "useActive": sharing.use_active_gpu,
    }


def plain_env(env: Mapping[str, Secret | str]) -> dict[str, str]:
    """The variables that may be written to a worker's disk."""
    return {name: value for name, value in env.items() if isinstance(value, str)}


def secret_env(env: Mapping[str, Secret | str]) -> dict[str, str]:
    return {name: value.reveal() for name, value in env.items() if isinstance(value, Secret)}


def source_variables(spec: Spec, skip: str = "") -> set[str]:
    """The environment variables that the experiment's secrets are read from, except below the key `skip`."""
    return {name for secret in secrets_in(spec, skip) for name in VARIABLE.findall(secret.origin)}
