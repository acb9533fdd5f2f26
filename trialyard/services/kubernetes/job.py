"""`kubernetes`: a batch Job with one pod."""

from trialyard.services.base import Status
from trialyard.services.kubernetes.api import Json, Kind
from trialyard.services.kubernetes.service import ClusterService
from trialyard.services.kubernetes.states import by_condition
from trialyard.services.kubernetes.template import KEEP_FINISHED_S
from trialyard.spec.sections.kubernetes import AdlSection, KubernetesSection, Role

STATES = {"Complete": "gone", "Failed": "gone", "Suspended": "pending"}


class Jobs(ClusterService):
    section: KubernetesSection
    kind = Kind("batch/v1", "Job", "jobs")
    container = "trial"

    def roles(self) -> dict[str, tuple[Role, int]]:
        return single_role(self.section)

    def job_spec(self, pods: dict[str, Json]) -> Json:
        return {"backoffLimit": 0, "ttlSecondsAfterFinished": KEEP_FINISHED_S, "template": pods["worker"]}

    def job_status(self, job: Json) -> Status | None:
        return by_condition(job, STATES)

    def replica(self, pod: Json) -> int:
        return 0


def single_role(section: KubernetesSection | AdlSection) -> dict[str, tuple[Role, int]]:
    role = Role(cpu_number=section.cpu_number, docker_image=section.docker_image)
    return {"worker": (role.model_copy(update={"memory_size": section.memory_size}), 1)}
