"""Turns a section into the objects that a lease asks for. Nothing here contacts the cluster."""

import functools
import json
import math
import re
from abc import abstractmethod
from dataclasses import asdict
from typing import Any, ClassVar

from trialyard.services.base import Context, Service, plain_env
from trialyard.services.kubernetes import storage, template
from trialyard.services.kubernetes.api import SECRET, Json, Kind
from trialyard.services.kubernetes.login import Login
from trialyard.services.kubernetes.template import LEASE_LABEL, NAME, NODE_LABEL
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.spec.leases import LEASE, Place
from trialyard.spec.sections import ClusterSection, Role, Section

GRACE_S = 20  # for a trial to save its state when its pod is told to go; Kubernetes allows 30 by default


class Planner(Service):
    linger_s: ClassVar[float] = 3600  # for a pod that is told to go: it stays to be read for as long as it may
    section: ClusterSection
    kind: Kind
    container: str

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._experiment = re.sub(r"[^A-Za-z0-9_.-]", "-", context.uid)[-63:].strip("_.-")
        self._snapshot: Snapshot | None = None
        self._planned = False  # trials are to run: it was not made just to stop them

    # What a kind of job says

    @abstractmethod
    def roles(self) -> dict[str, tuple[Role, int]]:
        """Each with its number of replicas, in the order of the nodes."""

    @abstractmethod
    def job_spec(self, pods: dict[str, Json]) -> Json:
        """From the pod template of each role."""

    def add_to_pod(self, pod: Json) -> None:
        """Before the user's overlay."""

    def companions(self) -> list[Json]:
        """Objects that come and go with the job."""
        return [self.manifest(SECRET)] if storage.uses_vault(self.section.storage) else []

    def slots(self) -> int:
        return 1

    def once(self) -> bool:
        return not self.section.reuse_mode

    def code_in_image(self) -> str | None:
        return None

    def may_fail(self) -> dict[range, int]:
        return {}

    def role_nodes(self) -> dict[str, range]:
        nodes, first = {}, 0
        for name, (_, count) in self.roles().items():
            nodes[name] = range(first, first := first + count)
        return nodes

    # Planning

    def preflight(self) -> None:
        self._login.check()
        storage.check(self.section.storage)
        self.plan(1)
        if self.context.spec.shared_storage:
            self.context.notify(f"{self.name}: pods do not mount sharedStorage. The service's `storage` is for that.")

    def plan(self, concurrency: int) -> list[Place]:
        if self._snapshot is None and not self.code_in_image():
            self._snapshot = take_snapshot(self.section, self.context, self._login.files)
        request, self._planned = self._request(), True
        settings = {
            "cwd": self._snapshot.name if self._snapshot else self.code_in_image(),
            "env": plain_env(self.section.env),
            "gpus": {"count": None},  # the pod sees only its own
            "outputRoot": self._outputs(),
            "inContainer": True,
            "preemptionGrace": GRACE_S,
        }
        nodes = sum(count for _, count in self.roles().values())
        slots = 1 if self.once() or nodes > 1 else self.slots()
        count = math.ceil(min(concurrency, self.section.trial_concurrency or concurrency) / slots)
        return [
            Place(
                f"worker-{n}",
                request,
                nodes,
                slots,
                self.once(),
                spool_survives=False,
                start_timeout_s=self.section.start_timeout,
                may_fail=self.may_fail(),
                settings=settings,
            )
            for n in range(count)
        ]

    def checkpoints(self) -> str | None:
        return f"{self._outputs()}/checkpoint" if self._outputs() else None

    def manifest(self, kind: Kind, **parts: Any) -> Json:
        metadata = {"name": NAME, "labels": self._labels()}
        return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **parts}

    @functools.cached_property
    def _login(self) -> Login:
        return Login.of(self.section)

    def _labels(self) -> Json:
        managed = {"app.kubernetes.io/managed-by": "trialyard"}
        return {**managed, template.EXPERIMENT_LABEL: self._experiment, LEASE_LABEL: LEASE}

    def _outputs(self) -> str | None:
        return f"{storage.MOUNT}/trialyard/{self.context.uid}" if self.section.storage else None

    def _request(self) -> Json:
        roles, pods = self.roles(), {}
        own_gpus = any(role.gpu_number for role, _ in roles.values())
        for name, (role, _) in roles.items():
            if not own_gpus and name != "ps":
                role = role.model_copy(update={"gpu_number": self.section.trial_gpu_number or 0})
            labels = {**self._labels(), NODE_LABEL: str(self.role_nodes()[name].start)}
            pod = template.base_pod(self.section, role, self.container, labels, self.linger_s)
            if self.section.storage:
                template.mount(pod, "storage", storage.MOUNT, storage.volume(self.section.storage))
            self.add_to_pod(pod)
            pods[name] = template.overlaid(pod, self.section.overlay())
        objects = [self.manifest(self.kind, spec=self.job_spec(pods)), *self.companions()]
        request = {**asdict(self._login), "plural": self.kind.plural, "container": self.container, "objects": objects}
        return dict(json.loads(json.dumps(request)))
