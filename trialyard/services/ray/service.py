"""A lease is one detached, named actor, or a placement group of them. Each has a runner beside it."""

import contextlib
import functools
import json
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, TrialyardError
from trialyard.runner import layout
from trialyard.services.base import Channel, Context, Finding, Service, ServiceError, Status, plain_env, secret_env
from trialyard.services.ownership import Stamp, owner
from trialyard.services.ray import words
from trialyard.services.ray.channel import ActorChannel
from trialyard.services.ray.cluster import Cluster, require_ray
from trialyard.services.ray.names import actor_name, actor_names, group_name
from trialyard.services.shared_storage import Share
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.stream import StreamChannel
from trialyard.spec.leases import LEASE, Lease, LeaseState, Place
from trialyard.spec.sections import RaySection, Section
from trialyard.spec.sections.ray import address_problem

ORPHAN_S = 3600
END_S = 30.0  # for trials to end in good order
FIND_S = 90.0  # for an earlier manager's actor: through Ray Client, the cluster has to start a process for that
PROBE_S = 60.0  # for the actor that `doctor` starts


class Ray(Service):
    paid = True
    poll_s = 1.0
    section: RaySection

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._token = self.section.token.reveal().strip() if self.section.token else None
        self._clusters: dict[tuple[str, str], Cluster] = {}
        self._lock = threading.Lock()
        self._uploading = threading.Lock()
        self._snapshot: Snapshot | None = None  # set when trials are to run
        self._ending: set[str] = set()
        self._said: set[str] = set()
        storage = context.spec.shared_storage
        self._share = Share(storage, context.uid) if storage else None
        self.shared_root = self._share.local if self._share else None

    def preflight(self) -> None:
        require_ray()
        if self._share:
            self._share.check()
        self.plan(1)

    def plan(self, concurrency: int) -> list[Place]:
        section, request = self.section, self._request()
        if self._snapshot is None:
            token_file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
            self._snapshot = take_snapshot(section, self.context, [token_file])
        return [
            Place(
                f"worker-{n}",
                {**request, "code": self._snapshot.name},
                section.nodes,
                slots=1,
                once=not section.reuse_mode,
                spool_survives=False,
                start_timeout_s=section.start_timeout,
                settings=self._settings(),
            )
            for n in range(min(concurrency, section.trial_concurrency or concurrency))
        ]

    def acquire(self, lease: Lease) -> None:
        if self._snapshot:  # else this manager only stops what an earlier one began
            self._create(lease)

    def interrupt(self, lease: Lease) -> None:
        self._ending.add(lease.id)

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        found = {lease.id: Status("pending", "connecting to Ray") for lease in leases}
        active = [lease for lease in leases if lease.state is LeaseState.ACTIVE]
        for cluster in {self._cluster(lease.request) for lease in active}:
            here = [lease for lease in active if self._cluster(lease.request) is cluster]
            survey = cluster.call("survey", {lease.id: lease.nodes for lease in here})
            found |= {lease.id: self._status(lease, survey) for lease in here}
        return found

    def connect(self, lease: Lease, node: int) -> Channel:
        return self._open(lease, node)

    def release(self, lease: Lease) -> None:
        self._ending.add(lease.id)
        cluster = self._cluster(lease.request)
        cluster.call("end", lease.id, lease.nodes, END_S, wait_s=END_S + FIND_S)
        cluster.call("delete", lease.id, lease.nodes)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        where = self._where()
        for text in self._cluster(where).call("stamps"):
            try:
                record = json.loads(text)
                stamp, nodes = Stamp.read(record), int(record["nodes"])
            except (ValueError, TypeError, KeyError):
                continue
            if stamp:
                yield Lease(stamp.lease, self.name, group_name(stamp.lease), where, nodes, LeaseState.ACTIVE), stamp

    def renew(self, lease: Lease) -> None:
        self._cluster(lease.request).call("renew", lease.id, self._record(lease))

    def checkpoints(self) -> str | None:
        return f"{self._share.remote}/checkpoint" if self._share else None

    def doctor(self) -> Iterator[Finding]:
        check = "reach"
        try:
            request = self._request()
            cluster = self._cluster(request)
            nodes = cluster.call("room")["nodes"]
            yield Finding(self.name, check, "ok", f"{cluster.address}, Ray {cluster.version}, nodes: {len(nodes)}")
            if why := words.infeasible(request["resources"], self.section.nodes, request.get("placement"), nodes):
                yield Finding(self.name, "resources", "warning", why)
                return
            yield Finding(self.name, "resources", "ok", words.amounts(request["resources"]) or "none asked for")
            check = "actor"
            yield from (Finding._make((self.name, *row)) for row in self._examine(request))
        except TrialyardError as error:
            yield Finding(self.name, check, "problem", str(error))

    def close(self) -> None:
        with self._lock:
            for cluster in self._clusters.values():
                cluster.close()

    def _create(self, lease: Lease) -> None:
        cluster = self._cluster(lease.request)
        try:
            if cluster.version is None:
                cluster.join()
        except ServiceError as error:
            raise ServiceError(str(error), permanent=error.permanent, untouched=True) from None
        call = functools.partial(cluster.call, given_up=lambda: lease.id in self._ending)
        call("stamp", lease.id, self._record(lease))
        call("create", lease.id, lease.nodes, dict(lease.request))

    def _where(self) -> dict[str, Any]:
        address = self.section.address or os.environ.get("RAY_ADDRESS") or "auto"
        if problem := address_problem(address):
            raise InputError(f"$RAY_ADDRESS: {problem}")
        return {"address": address, "namespace": self.section.namespace}

    def _request(self) -> dict[str, Any]:
        section = self.section
        gpus: float = section.trial_gpu_number or 0
        if section.max_trial_number_per_gpu > 1:
            if gpus != 1:
                fix = "Set trialGpuNumber to 1, or remove maxTrialNumberPerGpu."
                raise InputError(f"On Ray, only trials with one GPU can share it. {fix}")
            gpus = math.floor(10_000 / section.max_trial_number_per_gpu) / 10_000
        resources = {"CPU": section.cpu_number, "GPU": gpus, "memory": (section.memory_size or 0) << 20}
        request = {
            **self._where(),
            "actors": actor_names(LEASE, section.nodes),
            "resources": {name: amount for name, amount in (resources | section.resources).items() if amount},
            "placement": section.placement if section.nodes > 1 else None,
            "runtimeEnv": section.runtime_env,
            "workingDirectory": section.working_directory,
            "orphanTimeout": section.orphan_timeout or ORPHAN_S,
            "owner": owner(),
            "ttl": section.ttl,
        }
        return {key: value for key, value in request.items() if value is not None}

    def _settings(self) -> dict[str, Any]:
        return {
            "cwd": self._snapshot.name if self._snapshot else ".",
            "env": plain_env(self.section.env),
            "gpus": {"count": None},  # Ray has chosen them
            "outputRoot": self._share.remote if self._share else None,
        }

    def _record(self, lease: Lease) -> dict[str, Any]:
        return {**Stamp.now(lease.id, self.section.ttl).labels(), "nodes": lease.nodes}

    def _cluster(self, request: Mapping[str, Any]) -> Cluster:
        """Where the lease really is, whatever the section and $RAY_ADDRESS say by now."""
        where = request["address"], request["namespace"]
        with self._lock:
            if where not in self._clusters:
                self._clusters[where] = Cluster(*where, self._token)
            return self._clusters[where]

    def _status(self, lease: Lease, survey: dict[str, Any]) -> Status:
        names, wanted = actor_names(lease.id, lease.nodes), lease.request["resources"]
        for name in filter(survey["gone"].__contains__, names):
            return Status("gone", words.death(survey["gone"][name]))
        if survey["started"].issuperset(names):
            return Status("running")
        why = words.infeasible(wanted, lease.nodes, lease.request.get("placement"), survey["nodes"])
        if why and why not in self._said:
            self._said.add(why)
            self.context.notify(f"{self.name}: {why}")
        return Status("pending", why or words.waiting(wanted, survey["free"]))

    def _open(self, lease: Lease, node: int, patience_s: float = math.inf) -> ActorChannel:
        cluster, deadline = self._cluster(lease.request), time.monotonic() + patience_s
        while not cluster.once("await_start", lease.id, node, 2.0, wait_s=FIND_S):
            if lease.id in self._ending:
                raise ServiceError("it has been released.")
            if time.monotonic() > deadline:
                raise TimeoutError
        channel = ActorChannel(cluster, actor_name(lease.id, node), lease.request["workingDirectory"], self._prepare)
        channel.mailbox = layout.mailbox(lease.id, node)
        return channel

    def _prepare(self, channel: StreamChannel) -> None:
        """Secrets travel here, so they are in no actor's definition. A mailbox never gets a second runner."""
        if self._snapshot is None:  # it is only to be told to stop
            channel.call("launch", channel.mailbox, {})
            return
        if self._share:
            channel.call("mount", *self._share.prepare())
        if not channel.call("unpack", self._snapshot.name):
            with self._uploading:  # the actors of one machine share an upload
                channel.send_code(self._snapshot)
        for step in ("refresh", "launch"):
            channel.call(step, channel.mailbox, secret_env(self.section.env))

    def _examine(self, request: dict[str, Any]) -> list[tuple[str, ...]]:
        """In an actor like a trial's."""
        lease = Lease(f"doctor{os.urandom(4).hex()}", self.name, "doctor", {**request, "orphanTimeout": PROBE_S})
        try:
            self._create(lease)
            with contextlib.closing(self._open(lease, 0, PROBE_S)) as channel:
                if self._share:
                    self._share.check()
                    channel.call("mount", *self._share.prepare())
                rows = channel.call("examine", self.section.trial_command or "", self._settings())
        except TimeoutError:
            free = self._cluster(request).call("room")["free"]
            return [("actor", "warning", f"still {words.waiting(request['resources'], free)}")]
        finally:
            self.release(lease)
        # The runner hands out no GPUs here, and its advice names the keys of other services.
        rows = [(*row[:2], row[2].replace("pythonPath or setupCommand", "runtimeEnv")) for row in rows]
        return [row for row in rows if row[0] != "gpus"]
