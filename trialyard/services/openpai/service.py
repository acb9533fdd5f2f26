"""A lease is one OpenPAI job. Its mail, code and logs go through the cluster's storage."""

import contextlib
import functools
import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

from trialyard.errors import TrialyardError
from trialyard.runner import layout
from trialyard.runner.bundle import contents
from trialyard.runner.transport.storage import FolderStorage, state_file
from trialyard.services.base import Channel, Context, Finding, Service, ServiceError, Status, plain_env, secret_env
from trialyard.services.openpai import protocol, storage
from trialyard.services.openpai.api import Api, Json, portal
from trialyard.services.ownership import Stamp, owner
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.storage_channel import StorageChannel, dismiss, send_away
from trialyard.spec.leases import LEASE, Lease, LeaseState, Place
from trialyard.spec.sections import Section
from trialyard.spec.sections.openpai import OpenPaiSection

OVER = ("SUCCEEDED", "FAILED", "STOPPED")
VISIBLE_S = 10.0  # by when a job that was accepted can be found
EXIT_S = 15.0  # for a job whose runners have exited to end by itself, and so with their code
STOP_S = 180.0
ASK_WHY_S = 30.0
_RENEWED = r"trialyard-renewed-([0-9]+)-ttl-([0-9]+)"


class OpenPai(Service):
    keeps_files = True
    paid = True
    poll_s = 3.0
    section: OpenPaiSection

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._prefix = f"{protocol.PREFIX}{hashlib.sha256(context.uid.encode()).hexdigest()[:8]}_"
        self._root = f"trialyard-{owner()}/{context.uid}"
        self._api_at = functools.cache(lambda host, user: Api(host, user, self.section.token.reveal))
        self._snapshot: Snapshot | None = None
        self._gone: dict[str, str] = {}
        self._missed: dict[str, float] = {}  # since when a job has not been found
        self._warnings: dict[str, tuple[float, str]] = {}
        self._interrupted: set[str] = set()
        self._closed = False

    def preflight(self) -> None:
        storage.check(self.section.local_storage_mount_point)
        self.plan(1)

    def plan(self, concurrency: int) -> list[Place]:
        section, name = self.section, self._prefix + LEASE
        if self._snapshot is None:
            file = section.openpai_config_file if "secrets" in protocol.template(section) else None
            self._snapshot = take_snapshot(section, self.context, [Path(file)] if file else [])
        root = self._in_container()
        job, nodes = protocol.job(section, name, f"{os.path.dirname(root)}/{contents.contents()[0]}", root)
        query = urlencode({"username": section.username, "jobName": self._prefix})
        request = {
            "host": portal(section.host),
            "username": section.username,
            "name": name,
            "link": f"{portal(section.host)}/job-detail.html?{query}{LEASE}",
            "folder": self._root,
            "owner": owner(),
            "ttl": section.ttl,
            "job": job,
        }
        settings = {
            "cwd": self._snapshot.name,
            "env": plain_env(section.env),
            "gpus": {"count": None},
            "inContainer": True,
        }
        place = Place(
            "", request, nodes, 1, not section.reuse_mode, start_timeout_s=section.start_timeout, settings=settings
        )
        count = min(concurrency, section.trial_concurrency or concurrency)
        return [replace(place, name=f"job-{number + 1}") for number in range(count)]

    def acquire(self, lease: Lease) -> None:
        if self._snapshot is None:  # this manager only stops what an earlier one began
            return
        job = lease.filled("job")
        job["extras"]["trialyard"] = Stamp.now(lease.id, self.section.ttl).labels()  # a tag could only follow later
        if job.get("secrets"):
            job["secrets"] = protocol.template(self.section).get("secrets")
        try:
            storage.fill(
                self.section.local_storage_mount_point, lease.request["folder"], self._snapshot, _mailboxes(lease)
            )
        except OSError as error:
            raise ServiceError(f"cannot write to localStorageMountPoint: {error}.", untouched=True) from None
        self._api(lease).submit(job, lambda: lease.id in self._interrupted)

    def interrupt(self, lease: Lease) -> None:
        self._interrupted.add(lease.id)

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        active = [lease for lease in leases if lease.state is LeaseState.ACTIVE and lease.id not in self._gone]
        live = {job["name"]: job for api in set(map(self._api, active)) for job in api.live_jobs(self._prefix)}
        found = {lease.id: self._status(lease, live.get(_name(lease))) for lease in active}
        self._gone |= {name: status.reason for name, status in found.items() if status and status.state == "gone"}
        found |= {lease.id: Status("gone", self._gone[lease.id]) for lease in leases if lease.id in self._gone}
        return {name: status for name, status in found.items() if status}

    def connect(self, lease: Lease, node: int) -> Channel:
        if self._snapshot and lease.state is LeaseState.ACTIVE:  # the code may have changed before a resume
            storage.fill(self.section.local_storage_mount_point, lease.request["folder"], self._snapshot, [])
        secrets = secret_env(self.section.env) if self._snapshot else None
        return StorageChannel(self._storage(lease), layout.mailbox(lease.id, node), secrets, self._why_gone(lease))

    def release(self, lease: Lease) -> None:
        api, name = self._api(lease), _name(lease)
        mailboxes = _mailboxes(lease) if "folder" in lease.request else []  # a sweep may not see the storage
        exited = bool(mailboxes) and dismiss(self._storage(lease), mailboxes, self._why_gone(lease))
        self._gone.setdefault(lease.id, "it has been released")
        state = _await(
            api, name, lambda state: state in OVER or (state and not exited), max(VISIBLE_S, EXIT_S * exited)
        )
        if state and state not in OVER:
            api.stop(name)
            if (state := _await(api, name, lambda state: state in OVER, STOP_S)) and state not in OVER:
                raise ServiceError(f"the job {name} was told to stop, and is still {state}.")
        for mailbox in mailboxes:
            with contextlib.suppress(OSError):
                self._storage(lease).remove(mailbox) if state or exited else send_away(self._storage(lease), mailbox)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        where = {"host": portal(self.section.host), "username": self.section.username}
        api = self._api_at(*where.values())
        for job in list(api.live_jobs(protocol.PREFIX)):
            labels = ((api.protocol(job["name"]) or {}).get("extras") or {}).get("trialyard")
            stamp = Stamp.read(labels) if isinstance(labels, dict) else None
            if stamp and job["name"].endswith(f"_{stamp.lease}"):  # a clone has the extras, and another name
                renewals = [match for tag in job.get("tags", []) if (match := re.fullmatch(_RENEWED, tag))]
                stamps = [stamp, *(replace(stamp, since=int(match[1]), ttl_s=int(match[2])) for match in renewals)]
                latest = max(stamps, key=lambda one: one.since)
                yield Lease(stamp.lease, self.name, job["name"], {**where, "name": job["name"]}), latest

    def renew(self, lease: Lease) -> None:
        """A job's protocol cannot be changed, so renewals are tags."""
        api, name, stamp = self._api(lease), _name(lease), Stamp.now(lease.id, self.section.ttl)
        tags, new = (api.job(name) or {}).get("tags", []), f"trialyard-renewed-{stamp.since}-ttl-{stamp.ttl_s}"
        api.tag(name, new)
        for old in [tag for tag in tags if re.fullmatch(_RENEWED, tag) and tag != new]:
            api.tag(name, old, present=False)

    def checkpoints(self) -> str | None:
        return f"{self._in_container()}/checkpoint"

    def purge(self, lease: Lease) -> None:
        FolderStorage(self.section.local_storage_mount_point).remove(lease.request["folder"])

    def doctor(self) -> Iterator[Finding]:
        section = self.section
        api, cluster = self._api_at(portal(section.host), section.username), section.virtual_cluster or "default"
        checks: list[tuple[str, Callable[[], object], str]] = [
            ("login", lambda: api.look_up("users", section.username), f"{section.username} at {api.portal}"),
            ("virtual cluster", lambda: api.look_up("virtual-clusters", cluster), cluster),
            ("storage", lambda: api.look_up("storages", section.storage_config_name), section.storage_config_name),
            ("mount", lambda: storage.check(section.local_storage_mount_point), section.local_storage_mount_point),
        ]
        for name, check, text in checks:
            try:
                check()
                yield Finding(self.name, name, "ok", text)
            except TrialyardError as error:
                yield Finding(self.name, name, "problem", str(error))
                if name == "login":
                    return

    def close(self) -> None:
        self._closed = True

    def _api(self, lease: Lease) -> Api:
        return self._api_at(lease.request["host"], lease.request["username"])

    def _storage(self, lease: Lease) -> FolderStorage:
        return FolderStorage(os.path.join(self.section.local_storage_mount_point, lease.request["folder"]))

    def _in_container(self) -> str:
        return f"{self.section.container_storage_mount_point.rstrip('/')}/{self._root}"

    def _why_gone(self, lease: Lease) -> Callable[[], str | None]:
        return lambda: "the manager has ended" if self._closed else self._gone.get(lease.id)

    def _status(self, lease: Lease, listed: Json | None) -> Status | None:
        api, name, now = self._api(lease), _name(lease), time.monotonic()
        job = listed or (api.job(name) or {}).get("jobStatus")
        if not job:
            lost = now - self._missed.setdefault(lease.id, now) > 6 * VISIBLE_S
            return (
                Status("gone", f"OpenPAI has no job {name}") if lost else Status("pending", "its job is not listed yet")
            )
        self._missed.pop(lease.id, None)
        if job["state"] in OVER:
            return Status("gone", self._why_over(lease, job))
        if job["state"] == "WAITING":
            if now - self._warnings.get(lease.id, (-math.inf, ""))[0] > ASK_WHY_S:
                self._warnings[lease.id] = now, api.warning(name)
            return Status("pending", self._warnings[lease.id][1] or "its job waits in the queue")
        return Status("running") if job["state"] == "RUNNING" else None

    def _why_over(self, lease: Lease, job: Json) -> str:
        said = (job.get("appExitSpec") or {}).get("reason") or job.get("appExitTriggerMessage")
        reason = f"its job {job['state'].lower()}, with code {job.get('appExitCode')}" + (f": {said}" if said else "")
        if job["state"] == "FAILED" and not self._storage(lease).get(state_file(layout.mailbox(lease.id, 0))):
            reason = (
                f"{reason.rstrip('.')}. Its runner never started: the image needs python3, and the storage at "
                f"containerStorageMountPoint. See {lease.link}"
            )
        return reason


def _await(api: Api, name: str, wanted: Callable[[str | None], object], patience_s: float) -> str | None:
    """The job's state, once it is as wanted or the time is up. None if there is no such job."""
    deadline, pause = time.monotonic() + patience_s, 0.1
    while True:
        state = job["jobStatus"]["state"] if (job := api.job(name)) else None
        if wanted(state) or time.monotonic() > deadline:
            return state
        time.sleep(pause := min(2 * pause, 5))


def _name(lease: Lease) -> str:
    return str(lease.filled("name"))


def _mailboxes(lease: Lease) -> list[str]:
    return [layout.mailbox(lease.id, node) for node in range(lease.nodes)]
