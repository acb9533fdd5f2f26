"""A lease is one OpenPAI job. Its messages, code and logs go through the cluster's storage."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from trialyard.errors import InputError
from trialyard.runner.bundle import contents
from trialyard.runner.provision.cache import Cache
from trialyard.runner.transport.storage import FolderStorage, commands_folder, state_file
from trialyard.services.base import Context, Status
from trialyard.services.openpai import protocol
from trialyard.services.openpai.api import Api, Json, portal
from trialyard.services.ownership import Stamp, owner
from trialyard.services.platform import Check, once
from trialyard.services.storage_platform import StoragePlatform
from trialyard.spec.leases import LEASE, Lease, Place
from trialyard.spec.sections import Section
from trialyard.spec.sections.openpai import OpenPaiSection

OVER = ("SUCCEEDED", "FAILED", "STOPPED")
_RENEWED = r"trialyard-renewed-([0-9]+)-ttl-([0-9]+)"


class OpenPai(StoragePlatform):
    section: OpenPaiSection
    poll_s = 3.0
    visible_s = 20
    exit_s = 15
    default_orphan_s = 600
    location_keys = ("host", "username")
    place_name = "job"
    first_place = 1

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._prefix = f"{protocol.PREFIX}{hashlib.sha256(context.uid.encode()).hexdigest()[:8]}_"
        self._folder = f"trialyard-{owner()}/{context.uid}"
        self._in_container = f"{self.section.container_storage_mount_point.rstrip('/')}/{self._folder}"
        self._where = {"host": portal(self.section.host), "username": self.section.username}

    def request(self) -> dict[str, Any]:
        name, query = self._prefix + LEASE, urlencode({"username": self.section.username, "jobName": self._prefix})
        return {
            **self._where,
            "name": name,
            "link": f"{self._where['host']}/job-detail.html?{query}{LEASE}",
            "folder": self._folder,
            "job": protocol.job(self.section, name, lambda node: self.job_command(self._in_container, node)),
        }

    def prepare(self, lease: Lease) -> None:
        super().prepare(lease)
        if self.provisions().settings:
            self._open_cache(lease)
        for mailbox in self.mailboxes(lease):
            inbox = Path(self.open(lease).root, commands_folder(mailbox))
            inbox.mkdir(parents=True, exist_ok=True)
            self._open_to_containers(inbox)

    def submit(self, lease: Lease) -> None:
        job = lease.filled("job")
        job["extras"]["trialyard"] = self.stamp(lease).labels()  # A tag could be added only after the submission.
        if job.get("secrets"):
            job["secrets"] = protocol.template(self.section).get("secrets")
        self._api(lease.request).submit(job)

    def poll(self, leases: Sequence[Lease]) -> Mapping[str, Status | None]:
        api = self._api(leases[0].request)
        live = {job["name"]: job for job in api.live_jobs(self._prefix)}
        statuses: dict[str, Status | None] = {}
        waiting = None  # All jobs ask for the same, so the first that waits gives the reason for all.
        for lease in leases:
            job = live.get(_name(lease)) or (api.job(_name(lease)) or {}).get("jobStatus")
            if not job:
                continue
            if job["state"] in OVER:
                statuses[lease.id] = Status("gone", self._why_over(lease, job))
            elif job["state"] == "WAITING":
                waiting = waiting or Status("pending", api.warning(_name(lease)) or "its job waits in the queue")
                statuses[lease.id] = waiting
            else:
                statuses[lease.id] = Status("running") if job["state"] == "RUNNING" else None
        return statuses

    def open(self, lease: Lease) -> FolderStorage:
        return FolderStorage(os.path.join(self.section.local_storage_mount_point, lease.request["folder"]))

    def cancel(self, lease: Lease) -> str | None:
        api, name = self._api(lease.request), _name(lease)
        if not (job := api.job(name)):
            return None
        state, self.record(lease).settled = job["jobStatus"]["state"], True
        if state in OVER:
            return None
        if state != "STOPPING" and not self.is_exiting(lease):
            api.stop(name)
        return f"the job {name} was told to stop, and is still {state}."

    def preflight(self) -> None:
        self._check_mount()
        super().preflight()

    def place(self) -> Place:
        place = super().place()
        roles = place.request["job"]["taskRoles"].values()
        return replace(place, nodes=sum(role.get("instances", 1) for role in roles))

    def credential_files(self) -> list[Path]:
        file = self.section.openpai_config_file
        return [Path(file)] if file and "secrets" in protocol.template(self.section) else []

    def send_code(self, lease: Lease) -> None:
        super().send_code(lease)
        root = Path(self.open(lease).root)
        self._open_to_containers(root / self.code().cwd)
        self._open_to_containers(root.with_name(contents.contents()[0]))

    def cache_place(self) -> str:
        """Its parent is this user's already, and a container's user is another."""
        return "../cache"

    def send_file_sets(self, lease: Lease, digests: Sequence[str]) -> None:
        self._open_cache(lease)
        super().send_file_sets(lease, digests)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        api = self._api(self._where)
        for job in list(api.live_jobs(protocol.PREFIX)):
            labels = ((api.protocol(job["name"]) or {}).get("extras") or {}).get("trialyard")
            stamp = Stamp.read(labels) if isinstance(labels, dict) else None
            if stamp and job["name"].endswith(f"_{stamp.lease}"):  # A clone has the extras too, but another name.
                renewals = [match for tag in job.get("tags", []) if (match := re.fullmatch(_RENEWED, tag))]
                stamps = [stamp, *(replace(stamp, since=int(match[1]), ttl_s=int(match[2])) for match in renewals)]
                latest = max(stamps, key=lambda one: one.since)
                yield self.found(latest, job["name"], {**self._where, "name": job["name"]})

    def renew(self, lease: Lease) -> None:
        """A job's protocol cannot be changed, so renewals are tags."""
        api, name, stamp = self._api(lease.request), _name(lease), self.stamp(lease)
        tags, new = (api.job(name) or {}).get("tags", []), f"trialyard-renewed-{stamp.since}-ttl-{stamp.ttl_s}"
        api.tag(name, new)
        for old in [tag for tag in tags if re.fullmatch(_RENEWED, tag) and tag != new]:
            api.tag(name, old, present=False)

    def checkpoints(self) -> str | None:
        return f"{self._in_container}/checkpoint"

    def checks(self) -> dict[str, Check]:
        section, api = self.section, self._api(self._where)
        return {
            "login": lambda: f"{api.look_up('users', section.username)} at {api.portal}",
            "virtual cluster": lambda: api.look_up("virtual-clusters", section.virtual_cluster or "default"),
            "storage": lambda: api.look_up("storages", section.storage_config_name),
            "mount": self._check_mount,
        }

    def _api(self, request: Mapping[str, Any]) -> Api:
        return self._api_at(*self.location(request))

    @once
    def _api_at(self, host: str, user: str) -> Api:
        return Api(host, user, self.section.token.reveal)

    def _check_mount(self) -> str:
        mount = self.section.local_storage_mount_point
        if not (os.path.isdir(mount) and os.access(mount, os.W_OK)):
            problem = f"{mount} is not a folder that this user can write to. Mount the cluster's storage there."
            raise InputError(problem, ("localStorageMountPoint",))
        return mount

    def _open_cache(self, lease: Lease) -> None:
        cache = Cache(self.open(lease).root, self.cache_place())
        self._open_to_containers(Path(cache.folder))

    def _open_to_containers(self, folder: Path) -> None:
        """A container's user is not ours. Whoever may write to the storage may use this folder and its parents."""
        mount = Path(self.section.local_storage_mount_point)
        mode = mount.stat().st_mode
        mode = 0o700 | (mode & 0o2070 if mode & 0o020 else 0) | (0o007 if mode & 0o002 else 0)
        with contextlib.suppress(OSError):  # Samba and Azure mounts have one mode for all.
            while folder != mount:
                folder.chmod(mode)
                folder = folder.parent

    def _why_over(self, lease: Lease, job: Json) -> str:
        said = (job.get("appExitSpec") or {}).get("reason") or job.get("appExitTriggerMessage")
        reason = f"its job {job['state'].lower()}, with code {job.get('appExitCode')}" + (f": {said}" if said else "")
        if job["state"] == "FAILED" and not self.open(lease).get(state_file(self.mailbox(lease, 0))):
            needs = "the image needs python3, and the storage at containerStorageMountPoint"
            return f"{reason.rstrip('.')}. Its runner never started: {needs}. See {lease.link}"
        return reason


def _name(lease: Lease) -> str:
    return str(lease.filled("name"))
