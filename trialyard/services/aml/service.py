"""`aml`: a lease is one command job, with a runner on each of its nodes."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialyard.runner.jobs.azure_main import CACHE, CODE, ticket_name
from trialyard.runner.protocol import GpuSettings
from trialyard.runner.provision import transfer
from trialyard.runner.provision.blob_cache import BlobCache
from trialyard.services import calls
from trialyard.services.aml import login, request
from trialyard.services.aml.states import ENDED, HAVE_REMARKS, lease_status
from trialyard.services.base import Context, ServiceError, Status
from trialyard.services.ownership import Stamp, job_name
from trialyard.services.platform import Check, once
from trialyard.services.storage_platform import StoragePlatform
from trialyard.spec.leases import Lease, Place, WorkerSettings
from trialyard.spec.sections import Section
from trialyard.spec.sections.aml import AmlSection

if TYPE_CHECKING:  # These import the SDK, which takes seconds.
    from trialyard.services.aml.api import Api
    from trialyard.services.aml.storage import Storage


class AzureMl(StoragePlatform):
    section: AmlSection
    poll_s = 4.0
    visible_s = 120
    exit_s = 45
    cancel_s = 600
    waits_for_jobs = True
    location_keys = ("subscriptionId", "resourceGroup", "workspaceName")
    place_name = "job"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._login = login.Login(self.section)

    def request(self) -> dict[str, Any]:
        return request.request(self.section, self.context, f"{self.code().name}.tar.gz", self.orphan_timeout_s)

    def prepare(self, lease: Lease) -> None:
        self._check_compute(self._api(lease.request), lease.request["job"]["compute"], lease.nodes)
        super().prepare(lease)

    def submit(self, lease: Lease) -> None:
        api, storage, job = self._api(lease.request), self.open(lease), lease.filled("job")
        if api.job(job["name"]):
            return
        # It may have been planned before a crash, and the code changed since.
        if any(storage.size(job["inputs"][name]["path"].rpartition("/")[2]) is None for name in ("runner", "code")):
            raise ServiceError("the code has changed since its job was planned. Another job takes its place.")
        storage.issue_ticket(lease.id)
        job["tags"] |= self.stamp(lease).labels()
        try:
            api.create(job)
        except ServiceError as error:
            self.record(lease).settled |= 400 <= error.status < 408  # It was refused, so no job will appear.
            raise

    def poll(self, leases: Sequence[Lease]) -> Mapping[str, Status | None]:
        api = self._api(leases[0].request)
        jobs = api.jobs(leases[0].request["tag"], {job_name(lease.id) for lease in leases})
        statuses: dict[str, Status | None] = {}
        remarks: dict[str, str] = {}  # All jobs ask for the same, so the first that waits gives the reason for all.
        for lease in leases:
            job = jobs.get(job_name(lease.id))
            heard = len(self.record(lease).workers) == lease.nodes
            if job is None or (heard and job.status == "Queued"):  # A list may lag behind.
                job = api.job(job_name(lease.id), brief=True)
            if job is None:
                continue
            if job.status in HAVE_REMARKS and (job.status in ENDED or job.status not in remarks):
                remarks[job.status] = api.remarks(job.name)
            statuses[lease.id] = lease_status(job.status, remarks.get(job.status, ""), heard)
        with contextlib.suppress(ServiceError):  # The channels report a storage that is out of reach.
            self.open(leases[0]).renew_tickets(lease.id for lease in leases if not self.record(lease).ended)
        return statuses

    def open(self, lease: Lease) -> "Storage":
        place = lease.request["storage"]
        return self._storage(self._api(lease.request), place["datastore"], place["url"], place["folder"])

    def cancel(self, lease: Lease) -> str | None:
        api, record = self._api(lease.request), self.record(lease)
        job = api.job(job_name(lease.id))
        if job is None and not record.settled:
            with contextlib.suppress(ServiceError):  # The ticket is written ahead of the request.
                record.settled = self.open(lease).size(ticket_name(lease.id)) is None
        record.settled |= job is not None
        if job is None or job.status in ENDED:
            return None
        is_spared = self.is_exiting(lease) and job.status != "Queued"  # A pre-empted job would start again.
        if job.status != "CancelRequested" and not is_spared:
            api.cancel(job.name)
        return f"the job {job.name} is still {job.status}, though it was cancelled. See it in the Studio."

    def release(self, lease: Lease) -> None:
        is_foreign = self.record(lease).foreign
        super().release(lease)
        if not is_foreign:
            with contextlib.suppress(ServiceError):  # Without its ticket, a job that appears late cannot start.
                self.open(lease).remove(ticket_name(lease.id))

    def preflight(self) -> None:
        login.check_installed()
        super().preflight()

    def place(self) -> Place:
        slots = self.section.trials_per_node or self.section.max_trial_number_per_gpu
        return replace(super().place(), nodes=self.section.nodes, slots=slots)

    def settings(self) -> WorkerSettings:
        count, per_gpu = self.section.trial_gpu_number, self.section.max_trial_number_per_gpu
        gpus: GpuSettings = {"count": count, "perGpu": per_gpu, "useActive": True}
        return {**super().settings(), "cwd": CODE + self.code().inner, "gpus": gpus}

    def credential_files(self) -> list[Path]:
        return login.credential_files()

    def send_code(self, lease: Lease) -> None:
        name, script = request.runner()
        self.open(lease).upload(name, [script])
        self.open(lease).upload(f"{self.code().name}.tar.gz", self.code().chunks())

    def cache_place(self) -> str:
        """A node's disk goes with its job, so what lasts is the cache in the datastore."""
        return CACHE

    def send_file_sets(self, lease: Lease, digests: Sequence[str]) -> None:
        place = lease.request["storage"]
        storage = self._storage(self._api(lease.request), place["datastore"], place["url"], request.cache_folder())
        cache = BlobCache(storage)
        for files in self.provisions().file_sets(digests):
            if not cache.is_whole(files.summary["digest"]):
                transfer.send(files.sources(), cache, calls.check_cancelled)
                cache.mark_whole(files.summary)

    def has_current_code(self, lease: Lease) -> bool:
        """A job downloads its code as it starts."""
        return self.context.stop_only or self.code().name in json.dumps(lease.request)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        where = request.workspace(self.section)
        for job in self._api(where).jobs("trialyard-lease").values():
            stamp = Stamp.read(job.tags)
            if stamp and job.name == job_name(stamp.lease) and job.status not in ENDED:
                yield self.found(stamp, job.name, where)

    def renew(self, lease: Lease) -> None:
        self._api(lease.request).retag(job_name(lease.id), self.stamp(lease).labels())

    def checks(self) -> dict[str, Check]:
        section, asked = self.section, request.request(self.section, self.context, "", 0)

        def list_jobs() -> str:
            self._api(asked).jobs(asked["tag"])
            return f"logged in, and may list the jobs of {section.workspace_name}"

        def find_environment() -> str | list[Sequence[str]]:
            exists = section.environment and self._api(asked).check_environment(section.environment)
            return f"{section.environment} exists" if exists else []

        def write_blob() -> str:
            storage, probe = self.open(Lease("doctor", self.name, "", asked)), f"probe-{time.time_ns()}"
            storage.put(probe, b"")
            storage.remove(probe)
            return f"may write to {storage.url}, with {storage.signed_with}"

        return {
            "workspace": list_jobs,
            "compute": lambda: self._check_compute(self._api(asked), section.compute_target, section.nodes),
            "environment": find_environment,
            "storage": write_blob,
        }

    def _api(self, asked: Mapping[str, Any]) -> "Api":
        return self._api_at(*self.location(asked))

    @once
    def _api_at(self, subscription: str, group: str, workspace: str) -> "Api":
        login.check_installed()
        with login.importing():
            from trialyard.services.aml.api import Api

        return Api(self._login, subscription, group, workspace)

    @once
    def _storage(self, api: "Api", datastore: str, url: str | None, folder: str) -> "Storage":
        from trialyard.services.aml.storage import Storage

        return Storage(api, datastore, url, folder, self.section.access_lifetime)

    @once
    def _check_compute(self, api: "Api", name: str, nodes: int) -> str:
        compute = api.compute(name)
        most = 1 if compute.type == "computeinstance" else getattr(compute, "max_instances", None)
        if most is not None and most < nodes:
            advice = "Raise its maximum, or lower `nodes`."
            raise ServiceError(f"a job needs {nodes} nodes, and {name} can have {most}. {advice}", permanent=True)
        return f"{name}: {getattr(compute, 'size', None) or compute.type}" + (f", up to {most} nodes" if most else "")
