"""A lease is one slice, with a runner on each worker that runs trials."""

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from trialyard.errors import InputError, TrialyardError
from trialyard.runner import layout
from trialyard.services.base import Channel, Context, Finding, Service, ServiceError, Status, plain_env, secret_env
from trialyard.services.ownership import Stamp
from trialyard.services.shared_storage import Share
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.ssh.login import Config
from trialyard.services.tpu import account, inventory
from trialyard.services.tpu.api import Api, Json, library
from trialyard.services.tpu.request import place_of, request_for
from trialyard.services.tpu.slice import NameTaken, Slice
from trialyard.services.tpu.workers import BASE, Workers, key_file, key_line
from trialyard.spec import command_secrets
from trialyard.spec.leases import LEASE, Lease, LeaseState, Place
from trialyard.spec.sections import Section, TpuSection

ORPHAN_S = 3600
LIST_S = 20  # between two looks at the platform, while all workers answer
NO_PROJECT = "No Google Cloud project is set. Give `project`, or run `gcloud config set project ID`."
# OS Login would make the workers ignore the keys in their metadata.
_METADATA = {"enable-oslogin": "FALSE", "enable-guest-attributes": "TRUE"}


@dataclass
class _Held:
    tpu: Slice
    workers: Workers
    prepared: set[int] = field(default_factory=set)  # the workers that have this manager's code and secrets
    turns: dict[int, threading.Lock] = field(default_factory=dict)  # at preparing each worker
    gone: Status | None = None


class Tpu(Service):
    paid = True
    poll_s = 0.5  # most rounds ask the platform nothing
    section: TpuSection

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._api = functools.cache(Api)
        self._held: dict[str, _Held] = {}
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None  # stays None in a process that only stops trials
        self._list_at = 0.0
        self._may_delete = False
        self._asked_watchdog = False
        storage = context.spec.shared_storage
        self._share = Share(storage, context.uid) if storage else None
        self.shared_root = self._share.local if self._share else None

    def preflight(self) -> None:
        library()
        self._project()
        Config(self.section.ssh_config_file)
        key_line(self.section, self.section.ssh_user)
        if self._share:
            self._share.check()
        if self.section.trial_gpu_number:
            self.context.notify(f"{self.name}: trialGpuNumber has no effect here. A trial has the whole TPU.")
        self.plan(1)

    def plan(self, concurrency: int) -> list[Place]:
        section = self.section
        if self._snapshot is None:
            self._snapshot = take_snapshot(section, self.context, [key_file(section), *account.credential_files()])
        settings = {
            "cwd": self._snapshot.name,
            "env": plain_env(section.env),
            "gpus": {"count": None},
            "outputRoot": self._share.remote if self._share else None,
            "orphanTimeout": section.orphan_timeout or ORPHAN_S,
        }
        place = Place(
            "",
            self._request(section.project or account.default_project() or account.UNKNOWN_PROJECT),
            section.nodes,
            slots=1,  # one process at a time can hold the chips
            once=not section.reuse_mode,
            spool_survives=False,
            start_timeout_s=section.start_timeout,
            settings=settings,
        )
        count = min(concurrency, section.trial_concurrency or concurrency)
        return [replace(place, name=f"slice-{number}") for number in range(count)]

    def acquire(self, lease: Lease) -> None:
        held = self._hold(lease)
        tpu = held.tpu
        if self._snapshot is None:  # left by a manager that died: it is only to be released
            tpu.interrupted.wait()
            tpu.pause(0)
        try:
            metadata = {**_METADATA, "ssh-keys": key_line(self.section, tpu.request["sshUser"])}
            if not self._may_delete:
                tpu.check_deletable()
                self._may_delete = True
            count = len(tpu.bring_up(metadata, self.context.notify).network_endpoints)
        except ServiceError as error:
            raise ServiceError(str(error), permanent=error.permanent, untouched=not tpu.requested) from None
        if count != tpu.request["workers"] and tpu.request["runOn"] == "all":
            problem = f"{tpu} has {count} workers, not the {tpu.request['workers']} expected of its type."
            raise ServiceError(f"{problem} Choose another acceleratorType, or `runOn: worker0`.", permanent=True)
        if tpu.request["queued"]:  # its stamp is as old as its wait
            tpu.renew()
        with ThreadPoolExecutor(64) as pool:
            for done in as_completed([pool.submit(self._start, lease, held, worker) for worker in range(count)]):
                if error_of_one := done.exception():
                    self.interrupt(lease)  # the others' set-up would bill for nothing
                    raise error_of_one
        with self._lock:
            asked, self._asked_watchdog = self._asked_watchdog, True
        if not asked:
            threading.Thread(target=self._warn_if_it_stays, args=(lease, held.workers), daemon=True).start()

    def interrupt(self, lease: Lease) -> None:
        held = self._hold(lease)
        held.tpu.interrupted.set()
        held.workers.close()

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        statuses, zones = {}, defaultdict(list)
        for lease in leases:
            held = self._hold(lease)
            tpu = held.tpu
            if lease.state is LeaseState.REQUESTED:
                statuses[lease.id] = Status("pending", tpu.doing)
            elif tpu.doing:  # it has just become active
                statuses[lease.id], tpu.doing = Status("running"), ""
            else:
                zones[tpu.request["apiEndpoint"], tpu.parent].append((lease.id, held))
                if held.gone:
                    statuses[lease.id] = held.gone
        if zones and time.monotonic() >= self._list_at:
            self._list_at = time.monotonic() + LIST_S
            for (endpoint, parent), members in zones.items():
                nodes = {inventory.short(node.name): node for node in self._api(endpoint).each("nodes", parent)}
                for lease_id, held in members:
                    # Pages shift as other TPUs come and go, so a list alone does not show that one has gone.
                    name = held.tpu.name
                    held.gone = held.gone or held.tpu.gone(nodes[name] if name in nodes else held.tpu.node())
                    statuses[lease_id] = held.gone or Status("running")
        return statuses

    def connect(self, lease: Lease, node: int) -> Channel:
        held = self._hold(lease)
        try:
            with held.turns.setdefault(node, threading.Lock()):
                if self._snapshot and lease.state is LeaseState.ACTIVE and node not in held.prepared:
                    self._prepare(lease, held, node, launch=False)
            channel = held.workers.open(node)
        except ServiceError:
            self._list_at = min(self._list_at, time.monotonic() + 1)  # it may have been pre-empted
            raise
        channel.mailbox = layout.mailbox(lease.id, node)
        return channel

    def release(self, lease: Lease) -> None:
        self.interrupt(lease)
        tpu = self._hold(lease).tpu
        try:
            tpu.delete(self.context.notify)
        except NameTaken:
            self.context.notify(f"Warning: {tpu} does not bear this lease's labels, so it is left alone and may bill.")

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        project, zone, endpoint = self._project(), self.section.zone, account.endpoint(self.section.api_endpoint)
        for name, queued, stamp in inventory.stamped(self._api(endpoint), f"projects/{project}/locations/{zone}"):
            request = place_of(project, zone, name, queued, endpoint)
            yield Lease(stamp.lease, self.name, name, request, state=LeaseState.ACTIVE), stamp

    def renew(self, lease: Lease) -> None:
        self._hold(lease).tpu.renew()

    def checkpoints(self) -> str | None:
        return f"{self._share.remote}/checkpoint" if self._share else None

    def doctor(self) -> Iterator[Finding]:
        request = self._request(self._project())
        yield Finding(self.name, "project", "ok", f"{request['project']}, in {self.section.zone}")
        for row in inventory.examine(self._api(request["apiEndpoint"]), request, self.section):
            yield Finding._make((self.name, *row))

    def close(self) -> None:
        for held in list(self._held.values()):
            held.tpu.interrupted.set()
            held.workers.close()

    def _project(self) -> str:
        if project := self.section.project or account.default_project():
            return project
        raise InputError(NO_PROJECT)

    def _request(self, project: str) -> Json:
        section = self.section
        self_deletion = {
            "mailbox": f"~{section.ssh_user}/{BASE}/{self.context.uid}/{layout.mailbox(LEASE, 0)}",
            "unused_s": min(section.start_timeout, ORPHAN_S),
            "idle_s": section.orphan_timeout or ORPHAN_S,
            "unread_s": section.keep_results,
        }
        request = request_for(section, project, f"{section.tpu_name}-{LEASE}", self_deletion)
        request |= {"workers": section.workers, "runOn": section.run_on, "sshUser": section.ssh_user}
        return request | ({"setupCommand": str(section.setup_command)} if section.setup_command else {})

    def _hold(self, lease: Lease) -> _Held:
        with self._lock:
            if lease.id not in self._held:
                api = self._api(lease.request["apiEndpoint"])
                tpu = Slice(api, lease.request, lease.id, self.section.visible_within)
                if lease.state is LeaseState.ACTIVE:
                    tpu.settled, tpu.doing = True, ""
                self._held[lease.id] = _Held(tpu, Workers(tpu, self.section, self.context))
            return self._held[lease.id]

    def _start(self, lease: Lease, held: _Held, worker: int) -> None:
        held.workers.await_login(worker)
        held.tpu.doing = f"setting up the workers of {held.tpu.name}"
        try:
            self._prepare(lease, held, worker, launch=True)
        except ServiceError as error:
            held.workers.check_there()
            # A session that is cut off in mid-output looks like a failure too, so only an exit code is final.
            own, text = "setupCommand failed" in str(error), str(error).removeprefix("cannot start Python there: ")
            raise ServiceError(f"worker {worker}: {text if own else error}", permanent=own) from None

    def _prepare(self, lease: Lease, held: _Held, worker: int, launch: bool) -> None:
        """Without `launch`, the runner is an earlier manager's, and the code and the secrets may have changed since."""
        assert self._snapshot
        asked, workers, section = held.tpu.request, held.workers, self.section
        with contextlib.ExitStack() as stack:
            channel = stack.enter_context(contextlib.closing(workers.open(worker)))
            env = {"TPU_NAME": asked["name"], "TPU_ZONE": asked["zone"], "TPU_PROJECT": asked["project"]}
            env |= {"TRIALYARD_ADDRESS": workers.addresses[worker]} | secret_env(section.env)
            env |= secret_env(command_secrets.variables(section.setup_command))
            channel.send_code(self._snapshot)
            if self._share:
                channel.call("mount", *self._share.prepare())
            if section.setup_command:
                try:
                    seen = env | {"TRIALYARD_NODE": str(worker)} | plain_env(section.env)
                    script = command_secrets.for_worker(section.setup_command)
                    channel = workers.set_up(worker, self._snapshot.name, script, seen)
                    stack.callback(channel.close)
                except ServiceError as error:
                    if launch or not error.permanent:
                        raise
                    # Its running trial must still be heard.
                    self.context.notify(f"{lease.label}: its trials keep their old environment: {error}")
                    held.prepared.add(worker)
                    return
            if worker < lease.nodes:
                for call in ("launch", "refresh") if launch else ("refresh",):
                    channel.call(call, layout.mailbox(lease.id, worker), env)
        held.prepared.add(worker)

    def _warn_if_it_stays(self, lease: Lease, workers: Workers) -> None:
        try:
            why = workers.why_no_self_deletion()
        except (OSError, TrialyardError):
            self._asked_watchdog = False  # the next TPU is asked
            return
        if why:
            self.context.notify(
                f"Warning: {lease.label} cannot delete itself: {why.rstrip('.')}. If this manager dies, its TPUs bill "
                "until `trialyard cleanup`. To change that, give the workers' serviceAccount roles/tpu.admin."
            )
