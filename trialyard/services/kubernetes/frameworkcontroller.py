"""`frameworkcontroller`: a Framework with task roles."""

import re

from trialyard.errors import InputError
from trialyard.services.base import Status
from trialyard.services.kubernetes.api import Json, Kind
from trialyard.services.kubernetes.service import ClusterService
from trialyard.spec.sections.kubernetes import CompletionPolicy, FrameworkControllerSection, Role

# The state is the same whatever happened: only the completion status tells.
ENDED = ("AttemptDeletionPending", "AttemptDeletionRequested", "AttemptDeleting", "AttemptCompleted", "Completed")
FIRST_PORT = 4000
_NO_RETRY = {"fancyRetryPolicy": False, "maxRetryCount": 0}


class FrameworkController(ClusterService):
    section: FrameworkControllerSection
    kind = Kind("frameworkcontroller.microsoft.com/v1", "Framework", "frameworks", "FrameworkController")
    container = "trial"

    def roles(self) -> dict[str, tuple[Role, int]]:
        for role in self.section.task_roles:
            if not re.fullmatch(r"[a-z0-9]{1,36}", role.name):
                raise InputError(f"The task role '{role.name}' needs a name of up to 36 small letters and digits.")
        return {role.name: (role, role.task_number) for role in self.section.roles()}

    def job_spec(self, pods: dict[str, Json]) -> Json:
        roles = []
        for role in self.section.task_roles:
            policy = role.framework_attempt_completion_policy or CompletionPolicy()
            roles.append(
                {
                    "name": role.name,
                    "taskNumber": role.task_number,
                    "frameworkAttemptCompletionPolicy": {
                        "minFailedTaskCount": policy.min_failed_task_count,
                        "minSucceededTaskCount": policy.min_succeed_task_count,
                    },
                    "task": {"retryPolicy": _NO_RETRY, "pod": pods[role.name]},
                }
            )
        return {"executionType": "Start", "retryPolicy": _NO_RETRY, "taskRoles": roles}

    def may_fail(self) -> dict[range, int]:
        nodes, allowed = self.role_nodes(), {}
        for role in self.section.task_roles:
            count = (role.framework_attempt_completion_policy or CompletionPolicy()).min_failed_task_count
            allowed[nodes[role.name]] = count - 1 if count > 0 else role.task_number
        return allowed

    def peer_env(self, pods: dict[int, Json]) -> dict[str, str]:
        """What FrameworkController's barrier would set, without its image or its right to read Frameworks."""
        env, nodes = {}, self.role_nodes()
        for port, role in enumerate(self.section.task_roles, FIRST_PORT):
            addresses = [pods[node]["status"].get("podIP", "") for node in nodes[role.name] if node in pods]
            prefix = f"FB_{role.name.upper()}"
            env[f"{prefix}_PORT"] = str(port)
            env[f"{prefix}_IPS"] = ",".join(addresses)
            env[f"{prefix}_ADDRESSES"] = ",".join(f"{address}:{port}" for address in addresses)
        return env

    def job_status(self, job: Json) -> Status | None:
        status = job.get("status") or {}
        if status.get("state") not in ENDED:
            return None
        end = status.get("attemptStatus", {}).get("completionStatus") or {}
        diagnostics = end.get("diagnostics", "")
        reason = f"its Framework ended with code {end.get('code')} ({end.get('phrase')}): {diagnostics[:400]}"
        return Status("gone", reason, trials_fault="OOMKilled" in diagnostics)
