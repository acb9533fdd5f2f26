"""What all kinds of job share. A lease is one job, each of whose pods has a runner."""

import contextlib
import functools
import os
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import ClassVar

from trialyard.errors import TrialyardError
from trialyard.services.base import Channel, Context, Finding, ServiceError, Status, secret_env
from trialyard.services.kubernetes import storage, template
from trialyard.services.kubernetes.api import CLAIM, EVENT, POD, SECRET, Api, ApiError, Json, Kind
from trialyard.services.kubernetes.channel import PodChannel
from trialyard.services.kubernetes.cluster import Cluster
from trialyard.services.kubernetes.login import Login
from trialyard.services.kubernetes.planner import Planner
from trialyard.services.kubernetes.states import STARTING, pod_status
from trialyard.services.kubernetes.template import LEASE_LABEL, MAILBOX, NAME, NODE_LABEL
from trialyard.services.ownership import Stamp
from trialyard.services.stream import StreamChannel
from trialyard.spec.leases import LEASE, Lease, LeaseState
from trialyard.spec.sections import Section

DELETE_S = 90
FORCE_S = 45  # a pod whose node is down stays for ever, unless it is taken off the books
RESTART_S = 60  # how long an API server that has worked may be away before a request counts as failed
_COMPANIONS = {kind.name: kind for kind in (SECRET, CLAIM)}


class ClusterService(Planner):
    """A kind of job gives its `kind`, `container`, `roles`, `job_spec` and `job_status`."""

    poll_s = 0.2  # of the local copies
    cascade: ClassVar[str] = "Foreground"  # the job is gone only once all that it owns is

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._clusters: dict[tuple[Login, Kind], Cluster] = {}
        self._lock = threading.Lock()
        self._permitted = False
        self._interrupted: set[str] = set()

    @abstractmethod
    def job_status(self, job: Json) -> Status | None:
        """None leaves it to the pods."""

    def replica(self, pod: Json) -> int:
        """Within its role."""
        return int(pod["metadata"]["name"].rpartition("-")[2])

    def peer_env(self, pods: dict[int, Json]) -> dict[str, str]:
        """Variables for trials that can be known only once all the pods run. `pods` is by node."""
        return {}

    # Leases

    def acquire(self, lease: Lease) -> None:
        job, *companions = _objects(lease)
        job["metadata"]["labels"] |= Stamp.now(lease.id, self.section.ttl).labels()
        try:
            cluster = self._cluster(lease)
            self._check_permissions(cluster.api, cluster.kind, companions)
            self._patiently(cluster.watch, lease.id)
            for companion in companions:
                if companion["kind"] == SECRET.name:
                    companion["stringData"] = self._vault_key
        except ServiceError as error:
            raise ServiceError(str(error), permanent=error.permanent, untouched=True) from None
        self._patiently(lambda: _create(cluster, job, companions), lease.id)

    def interrupt(self, lease: Lease) -> None:
        self._interrupted.add(lease.id)

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        starting = Status("pending", STARTING)
        return {lease.id: self._status(lease) if lease.state is LeaseState.ACTIVE else starting for lease in leases}

    def connect(self, lease: Lease, node: int) -> Channel:
        prepare = functools.partial(self._prepare, lease)
        return PodChannel(lambda wait: self._open(lease, self._pod(lease, node, wait)), prepare, self._outputs())

    def release(self, lease: Lease) -> None:
        self._patiently(lambda: self._delete(lease))

    def _delete(self, lease: Lease) -> None:
        cluster, (_, *companions) = self._cluster(lease), _objects(lease)
        api, name, selector = cluster.api, _name(lease), f"{LEASE_LABEL}={lease.id}"
        cluster.forget(lease.id)
        pods = api.list(POD, labelSelector=selector)["items"]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(functools.partial(self._dismiss, lease), pods))
        if api.delete(cluster.kind, name, propagationPolicy=self.cascade) and len(pods) < lease.nodes:
            time.sleep(0.5)  # its controller may be in the middle of making one
        kinds = [_COMPANIONS[companion["kind"]] for companion in companions]
        began, pause = time.monotonic(), 0.1
        while True:
            # Deleting again tells whether a Secret is gone, without the right to read Secrets.
            left = [kind for kind in kinds if api.delete(kind, name)]
            left += [cluster.kind] if api.get(cluster.kind, name) else []
            pods = api.list(POD, labelSelector=selector)["items"]  # second, as a job that is there can make more
            if not left and not pods:
                return
            if any(pod["metadata"].get("deletionGracePeriodSeconds", 2) > 1 for pod in pods):
                api.delete(POD, labelSelector=selector, gracePeriodSeconds="1")
            if pods and time.monotonic() > began + FORCE_S:
                self.context.notify(f"{lease.label}: its node does not confirm the end of its pods. Forcing it.")
                api.delete(POD, labelSelector=selector, gracePeriodSeconds="0")
            if time.monotonic() > began + DELETE_S:
                names = [f"pods/{pod['metadata']['name']}" for pod in pods] or [f"{kind}/{name}" for kind in left]
                raise ServiceError(f"still being deleted in {api.namespace}: {', '.join(names)}. Is a node down?")
            time.sleep(pause)
            pause = min(1.5 * pause, 2)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        """A job's Secret and claim go with it, as it owns them."""
        request = self._request()
        request["objects"] = request["objects"][:1]
        api = self._cluster(Lease("", self.name, "", request)).api
        for job in api.list(self.kind, labelSelector=LEASE_LABEL)["items"]:
            name, stamp = job["metadata"]["name"], Stamp.read(job["metadata"]["labels"])
            if stamp and name == NAME.replace(LEASE, stamp.lease):  # a copy has the labels, and another name
                yield Lease(stamp.lease, self.name, name, request, state=LeaseState.ACTIVE), stamp

    def renew(self, lease: Lease) -> None:
        cluster, labels = self._cluster(lease), Stamp.now(lease.id, self.section.ttl).labels()
        path = cluster.api.path(cluster.kind, _name(lease))
        cluster.api.call("PATCH", path, cluster.kind, body={"metadata": {"labels": labels}})

    def doctor(self) -> Iterator[Finding]:
        check = "login"
        try:
            lease = Lease("doctor", self.name, "", self._request())
            job, *companions = _objects(lease)
            api = self._cluster(lease).api
            check = "reach"
            version = api.call("GET", "/version", POD)["gitVersion"]
            yield Finding(self.name, check, "ok", f"{api.configuration.host}, {version}, namespace {api.namespace}")
            check = "permissions"
            self._check_permissions(api, self.kind, companions)
            yield Finding(self.name, check, "ok", "all that a run needs")
            check = "job"
            api.create(self.kind, job, dryRun="All")
            yield Finding(self.name, check, "ok", f"the server accepts the {self.kind.name}")
            if storage.uses_vault(self.section.storage):
                check = "storage"
                storage.check(self.section.storage)
                yield Finding(self.name, check, "ok", f"has the key of {self._vault_key['azurestorageaccountname']}")
        except TrialyardError as error:
            yield Finding(self.name, check, "problem", str(error))

    def close(self) -> None:
        for cluster in list(self._clusters.values()):
            cluster.close()

    def _cluster(self, lease: Lease) -> Cluster:
        """Where the lease really is, whatever the section and the kubeconfig's current context say by now."""
        asked, job = lease.request, lease.request["objects"][0]
        login = Login(self.section.kubeconfig or asked["kubeconfig"], asked["context"], asked["namespace"])
        if login.files and not any(map(os.path.isfile, login.files)):  # such as a CI job's temporary file
            login = replace(login, kubeconfig=self._login.kubeconfig or login.kubeconfig)
        kind = Kind(job["apiVersion"], job["kind"], asked["plural"], self.kind.install)
        with self._lock:
            if (login, kind) not in self._clusters:
                self._clusters[login, kind] = Cluster(login, kind, self._experiment)
            return self._clusters[login, kind]

    def _patiently(self, work: Callable[[], None], lease: str = "") -> None:
        deadline = time.monotonic() + RESTART_S * self._permitted
        while True:
            try:
                return work()
            except ApiError as error:
                if not error.passing or time.monotonic() > deadline or lease in self._interrupted:
                    raise
            time.sleep(1)

    def _check_permissions(self, api: Api, kind: Kind, companions: list[Json]) -> None:
        """All at once and up front: a job that could be created and not deleted would be left running."""
        needed = [(verb, kind, "") for verb in ("create", "get", "list", "watch", "delete")]
        needed += [(verb, POD, "") for verb in ("list", "watch", "deletecollection")]
        needed += [("create", POD, "exec"), ("get", POD, "exec"), ("list", EVENT, ""), ("watch", EVENT, "")]
        needed += [(verb, _COMPANIONS[one["kind"]], "") for one in companions for verb in ("create", "delete")]
        with self._lock:
            missing = [] if self._permitted else [need for need in needed if not api.allows(*need)]
            self._permitted = not missing
        if missing:
            names = ", ".join(f"{verb} {kind}{'/' * bool(part)}{part}" for verb, kind, part in missing)
            fix = f"Have training_services/{self.section.platform}/rbac.yaml applied there."
            raise ServiceError(f"in the namespace {api.namespace}, this user may not: {names}. {fix}", permanent=True)

    @functools.cached_property
    def _vault_key(self) -> dict[str, str]:
        assert self.section.storage
        return storage.vault_key(self.section.storage)

    # Pods

    def nodes(self, lease: Lease, pods: list[Json]) -> dict[int, Json]:
        """A node is its first pod: one that a controller puts in its place has no runner."""
        return {int(pod["metadata"]["labels"][NODE_LABEL]) + self.replica(pod): pod for pod in reversed(pods)}

    def pods_status(self, lease: Lease, pods: list[Json], warning: str) -> Status | None:
        """None while pods are missing."""
        statuses = [pod_status(pod, lease.request["container"], warning) for pod in self.nodes(lease, pods).values()]
        worst = min(statuses, key=lambda one: (one.state, not one.trials_fault), default=None)  # gone, pending, running
        return None if worst and worst.state == "running" and len(statuses) < lease.nodes else worst

    def _status(self, lease: Lease) -> Status:
        cluster = self._cluster(lease)
        cluster.watch()
        job, warning = cluster.job(_name(lease)), cluster.warning(_name(lease))
        of_pods = self.pods_status(lease, cluster.pods(lease.id), warning)
        of_job = self.job_status(job) if job else Status("gone", f"its {cluster.kind.name} was deleted")
        if of_pods and (of_pods.state == "gone" or not of_job):  # a pod knows the cause, and a job only the effect
            return of_pods
        waiting = f"waiting for {self.kind.install} to make its pods" if self.kind.install else STARTING
        return of_job or Status("pending", warning or waiting)

    def _pod(self, lease: Lease, node: int, wait: bool) -> Json:
        """`wait` is for all the lease's pods to start."""
        cluster = self._cluster(lease)
        while cluster.holds(lease.id):
            cluster.watch()
            with cluster.changed:
                pods = self.nodes(lease, cluster.pods(lease.id))
                statuses = [
                    pod_status(pods[n], lease.request["container"]) if n in pods else Status("pending", "it has no pod")
                    for n in range(max(lease.nodes, node + 1))
                ]
                waiting = wait and any(status.state == "pending" for status in statuses)
                if statuses[node].state == "running" and not waiting:
                    return pods[node]
                if statuses[node].state == "gone" or not waiting:
                    raise ServiceError(statuses[node].reason)
                cluster.changed.wait(1)
        raise ServiceError("it has been released.")

    def _open(self, lease: Lease, pod: Json) -> StreamChannel:
        from trialyard.services.kubernetes.exec import Exec  # needs the extra

        pipe = Exec(self._cluster(lease).api, pod["metadata"]["name"], lease.request["container"])
        stream = StreamChannel(pipe, template.BASE, template.ROOT)
        stream.mailbox = MAILBOX
        return stream

    def _prepare(self, lease: Lease, stream: StreamChannel, first: bool) -> None:
        """Secrets travel here, so they are in no object. A pod that was followed before never gets a second runner."""
        if self._snapshot:
            stream.send_code(self._snapshot)
        if self._planned:
            peers = self.peer_env(self.nodes(lease, self._cluster(lease).pods(lease.id)))
            stream.call("launch" if first else "refresh", MAILBOX, peers | secret_env(self.section.env))
        elif first:  # only to be told to stop
            stream.call("launch", MAILBOX, {})

    def _dismiss(self, lease: Lease, pod: Json) -> None:
        """Ends the runner in good order, and with it the pod. If that fails, the deletion does it."""
        if pod_status(pod, lease.request["container"]).state == "running":
            with contextlib.suppress(OSError, ServiceError), contextlib.closing(self._open(lease, pod)) as stream:
                stream.call("release", MAILBOX)


def _create(cluster: Cluster, job: Json, companions: list[Json]) -> None:
    name = job["metadata"]["name"]
    if not (created := cluster.api.create(cluster.kind, job) or cluster.api.get(cluster.kind, name)):
        raise ServiceError(f"its {job['kind']} was deleted.")
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name, "uid": created["metadata"]["uid"]}
    for companion in companions:
        companion["metadata"]["ownerReferences"] = [owner]
        cluster.api.create(_COMPANIONS[companion["kind"]], companion)


def _name(lease: Lease) -> str:
    return NAME.replace(LEASE, lease.id)


def _objects(lease: Lease) -> list[Json]:
    return list(lease.filled("objects"))
