"""`aml`: a lease is one command job, with a runner on each of its nodes."""

import contextlib
import json
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trialyard.errors import TrialyardError
from trialyard.runner import layout
from trialyard.runner.jobs.azure_main import CODE, ticket_name
from trialyard.runner.transport.storage import state_file
from trialyard.services.aml import login, request
from trialyard.services.aml.ending import await_job, end_job
from trialyard.services.aml.request import job_name
from trialyard.services.aml.states import ENDED, SILENT, lease_status
from trialyard.services.base import Channel, Context, Finding, Service, ServiceError, Status, plain_env, secret_env
from trialyard.services.ownership import Stamp
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.storage_channel import StorageChannel, dismiss
from trialyard.spec.leases import Lease, LeaseState, Place
from trialyard.spec.sections import AmlSection, Section

if TYPE_CHECKING:  # these import the SDK, which takes seconds
    from trialyard.services.aml.api import Api, Job
    from trialyard.services.aml.storage import Storage

LATE_S = 20.0  # how long after a request whose reply never came its job may still appear
MISSING_S = 120.0  # how long a job that was accepted may be unknown before it counts as deleted
WIND_DOWN_S = 45.0  # for a job whose runners have left to end by itself, and so not show as cancelled
REMARKS_S = 30.0  # between two questions why a job waits


@dataclass
class _Known:
    """What this process has learnt of a lease."""

    late_s: float = LATE_S  # how long a release waits for a job that is not there
    seen: bool = False  # its job has been visible
    heard: bool = False  # its job has been running, and each of its nodes has written to the storage
    gone: str | None = None
    releasing: bool = False
    missing_since: float | None = None
    ticket_at: float = 0.0
    remarks: tuple[str, float, str] = ("", 0.0, "")  # for which status, when, and the text


class AzureMl(Service):
    section: AmlSection
    keeps_files = True
    paid = True
    poll_s = 4.0

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._login = login.Login(self.section)
        self._snapshot: Snapshot | None = None
        self._apis: dict[tuple[str, ...], Api] = {}
        self._storages: dict[tuple[Any, ...], Storage] = {}
        self._known: dict[str, _Known] = {}
        self._checked = self._closed = False
        self._api_lock, self._storage_lock, self._upload_lock, self._ticket_lock = (threading.Lock() for _ in range(4))

    def preflight(self) -> None:
        login.check_installed()
        self.plan(1)
        if self.context.spec.shared_storage:
            self.context.notify(f"{self.name}: jobs do not mount sharedStorage. Their files come back by `collect`.")

    def plan(self, concurrency: int) -> list[Place]:
        section = self.section
        self._snapshot = self._snapshot or take_snapshot(section, self.context, login.credential_files())
        asked = request.request(section, self.context, f"{self._snapshot.name}.tar.gz")
        once = not section.reuse_mode
        slots = 1 if once or section.nodes > 1 else section.trials_per_node or section.max_trial_number_per_gpu
        gpus = {"count": section.trial_gpu_number, "perGpu": section.max_trial_number_per_gpu, "useActive": True}
        settings = {"cwd": CODE, "env": plain_env(section.env), "gpus": gpus, "inContainer": True}
        count = math.ceil(min(concurrency, section.trial_concurrency or concurrency) / slots)
        options: dict[str, Any] = {"start_timeout_s": section.start_timeout, "settings": settings}
        return [Place(f"job-{n}", asked, section.nodes, slots, once, **options) for n in range(count)]

    def acquire(self, lease: Lease) -> None:
        job, known = lease.filled("job"), self._about(lease)
        try:
            api = self._api(lease.request)
            if not self._checked:
                self._check_compute(api, job["compute"], lease.nodes)
            if api.job(job["name"]):
                return
            self._upload(lease, job)
            self._issue_ticket(lease)
            if known.releasing:
                raise ServiceError("it is no longer needed.")
        except ServiceError as error:
            raise ServiceError(str(error), permanent=error.permanent, untouched=not known.ticket_at) from None
        job["tags"] |= Stamp.now(lease.id, self.section.ttl).labels()
        try:
            api.create(job, lambda: known.releasing)
        except ServiceError as error:
            if 400 <= getattr(error, "status", 0) < 408:  # it was refused, so none will appear
                known.late_s = 0
            raise
        known.late_s = MISSING_S

    def has_current_code(self, lease: Lease) -> bool:
        """A job downloads its code as it starts."""
        return self._snapshot is None or self._snapshot.name in json.dumps(lease.request)

    def interrupt(self, lease: Lease) -> None:
        self._about(lease).releasing = True

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        found = {lease.id: Status("pending", "its job is being submitted") for lease in leases}
        groups: dict[tuple[Api, str], list[Lease]] = {}
        for lease in leases:
            if lease.state is LeaseState.ACTIVE:
                groups.setdefault((self._api(lease.request), lease.request["tag"]), []).append(lease)
                del found[lease.id]
        for (api, tag), group in groups.items():
            jobs = api.jobs(tag, [job_name(lease.id) for lease in group])
            for lease in group:
                if status := self._status(api, lease, jobs.get(job_name(lease.id))):
                    found[lease.id] = status
                    self._about(lease).gone = status.reason if status.state == "gone" else None
            with contextlib.suppress(ServiceError):  # the channels tell of a storage that is out of reach
                for lease in group:
                    self._issue_ticket(lease)
        return found

    def connect(self, lease: Lease, node: int) -> Channel:
        known = self._about(lease)

        def gone() -> str | None:
            return known.gone or ("it has been released" if known.releasing or self._closed else None)

        secrets = secret_env(self.section.env) if self._snapshot else None  # else it was made only to stop trials
        return StorageChannel(self._storage(lease.request), layout.mailbox(lease.id, node), secrets, gone)

    def release(self, lease: Lease) -> None:
        """The job's end does not depend on the storage, which may be out of reach."""
        api, known = self._api(lease.request), self._about(lease)
        with self._ticket_lock:
            known.releasing = True
        mailboxes = [layout.mailbox(lease.id, node) for node in range(lease.nodes)]
        job, storage, requested = api.job(job_name(lease.id)), None, True
        if "storage" in lease.request:  # another experiment's mailboxes are left for it to read
            with contextlib.suppress(ServiceError):
                requested = bool(job) or self._storage(lease.request).size(ticket_name(lease.id)) is not None
                storage = self._storage(lease.request)
        if job is None and requested and not known.seen:  # the ticket is written ahead of the request
            job = await_job(api, job_name(lease.id), known.late_s)
        if job and job.status not in ENDED:
            leaving = job.status != "Queued" and storage is not None and dismiss(storage, mailboxes)
            end_job(api, job.name, WIND_DOWN_S * leaving)
        if storage:
            with contextlib.suppress(ServiceError):  # `purge` takes what is left
                for name in (ticket_name(lease.id), *mailboxes):  # a job without its ticket cannot start
                    storage.remove(name)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        where = request.workspace(self.section)
        for job in self._api(where).jobs("trialyard-lease").values():
            stamp = Stamp.read(job.tags)
            # A job that was cloned in the Studio has our tags, and another name.
            if stamp and job.name == job_name(stamp.lease) and job.status not in ENDED:
                yield Lease(stamp.lease, self.name, job.name, where, state=LeaseState.ACTIVE), stamp

    def renew(self, lease: Lease) -> None:
        self._api(lease.request).retag(job_name(lease.id), Stamp.now(lease.id, self.section.ttl).labels())

    def purge(self, lease: Lease) -> None:
        self._storage(lease.request).remove("")

    def doctor(self) -> Iterator[Finding]:
        section, check = self.section, "client"
        asked = request.request(section, self.context, "")
        try:
            api, check = self._api(asked), "workspace"
            api.jobs(asked["tag"])
            yield Finding(self.name, check, "ok", f"logged in, and may list the jobs of {section.workspace_name}")
            check = "compute"
            yield Finding(self.name, check, "ok", self._check_compute(api, section.compute_target, section.nodes))
            check = "environment"
            if section.environment and api.check_environment(section.environment):
                yield Finding(self.name, check, "ok", f"{section.environment} exists")
            check = "storage"
            storage, probe = self._storage(asked), f"probe-{time.time_ns()}"
            storage.put(probe, b"")
            storage.remove(probe)
            yield Finding(self.name, check, "ok", f"may write to {storage.url}, with {storage.signed_with}")
        except TrialyardError as error:
            yield Finding(self.name, check, "problem", str(error))

    def close(self) -> None:
        self._closed = True
        for storage in list(self._storages.values()):
            storage.close()

    def _about(self, lease: Lease) -> _Known:
        return self._known.setdefault(lease.id, _Known())

    def _api(self, asked: Mapping[str, Any]) -> "Api":
        """For the workspace where a lease really is, whatever the section says by now."""
        key = asked["subscriptionId"], asked["resourceGroup"], asked["workspaceName"]
        with self._api_lock:
            if key not in self._apis:
                login.check_installed()
                with login.importing():
                    from trialyard.services.aml.api import Api

                self._apis[key] = Api(self._login, *key)
            return self._apis[key]

    def _storage(self, asked: Mapping[str, Any]) -> "Storage":
        place = asked["storage"]
        key = self._api(asked), place["datastore"], place["url"], place["folder"]
        with self._storage_lock:
            if key not in self._storages:
                from trialyard.services.aml.storage import Storage

                self._storages[key] = Storage(*key, self.section.access_lifetime)
            return self._storages[key]

    def _check_compute(self, api: "Api", name: str, nodes: int) -> str:
        compute = api.compute(name)
        most = 1 if compute.type == "computeinstance" else getattr(compute, "max_instances", None)
        if most is not None and most < nodes:
            advice = "Raise its maximum, or lower `nodes`."
            raise ServiceError(f"a job needs {nodes} nodes, and {name} can have {most}. {advice}", permanent=True)
        self._checked = True
        return f"{name}: {getattr(compute, 'size', None) or compute.type}" + (f", up to {most} nodes" if most else "")

    def _upload(self, lease: Lease, job: Mapping[str, Any]) -> None:
        storage, (runner, script) = self._storage(lease.request), request.runner()
        with self._upload_lock:
            storage.upload(runner, lambda: [script])
            if self._snapshot:
                storage.upload(f"{self._snapshot.name}.tar.gz", self._snapshot.chunks)
        # It may have been planned before a crash, and the code changed since.
        if any(storage.size(job["inputs"][name]["path"].rpartition("/")[2]) is None for name in ("runner", "code")):
            raise ServiceError("the code has changed since its job was planned. Another job takes its place.")

    def _issue_ticket(self, lease: Lease) -> None:
        storage, known = self._storage(lease.request), self._about(lease)
        if time.time() - known.ticket_at >= storage.renewal_s:
            with self._ticket_lock:
                if not known.releasing and not known.gone:
                    storage.issue_ticket(lease.id)
                    known.ticket_at = time.time()

    def _status(self, api: "Api", lease: Lease, job: "Job | None") -> Status | None:
        known, now = self._about(lease), time.monotonic()
        if job is None or (known.heard and job.status == "Queued"):  # a list may lag
            job = api.job(job_name(lease.id), brief=True)
        if job is None:
            known.missing_since = known.missing_since or now
            if now - known.missing_since > (2 * self.poll_s if known.seen else MISSING_S):
                return Status("gone", "its job was deleted")
            return None if known.seen else Status("pending", "Azure ML does not show its job yet")
        known.seen, known.missing_since = True, None
        if known.gone:  # for good, though Azure ML starts a pre-empted job again
            return Status("gone", known.gone)
        if job.status == "Running" and not known.heard:  # so it is called while its nodes pull the image
            with contextlib.suppress(ServiceError):
                states = (state_file(layout.mailbox(lease.id, node)) for node in range(lease.nodes))
                known.heard = all(map(self._storage(lease.request).size, states))
                return Status("running") if known.heard else Status("pending", SILENT)
        status, asked_at, remarks = known.remarks
        if status != job.status or now - asked_at > REMARKS_S:
            remarks = api.remarks(job.name) if job.status in ("Queued", "Preparing", "Failed") else ""
            known.remarks = job.status, now, remarks
        return lease_status(job.status, remarks, known.heard)
