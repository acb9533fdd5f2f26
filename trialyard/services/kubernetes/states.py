"""What pods and jobs say of themselves, as a lease's status."""

from collections.abc import Mapping

from trialyard.services.base import Status
from trialyard.services.job_record import STARTING
from trialyard.services.kubernetes.api import Json

_PULL = "Check dockerImage and imagePullSecrets."
_FIXES = {
    "ErrImagePull": _PULL,
    "ImagePullBackOff": _PULL,
    "InvalidImageName": _PULL,
    "StartError": "The image needs python3 on its PATH.",
    "OOMKilled": "It ran out of memory: raise memorySize.",
}


def pod_status(pod: Json, container: str, warning: str = "") -> Status:
    """`warning` is the pod's latest warning event: only that tells of a volume that cannot be mounted."""
    status = pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    ours: Json = next((one for one in status.get("containerStatuses", []) if one["name"] == container), {})
    # A container that has been restarted has lost its runner.
    ended = ours.get("state", {}).get("terminated") or ours.get("lastState", {}).get("terminated")
    deleted = "deletionTimestamp" in pod["metadata"]
    if "running" in ours.get("state", {}) and not ended and not pod.get("deleted"):
        return Status("running")
    if ended or deleted or pod.get("deleted") or status.get("phase") in ("Succeeded", "Failed"):
        if status.get("reason") or "DisruptionTarget" in conditions:
            return Status("gone", _describe(status if status.get("reason") else conditions["DisruptionTarget"]))
        if ended and ended.get("reason") == "OOMKilled":
            return Status("gone", _describe(ended), trials_fault=True)
        if deleted or pod.get("deleted"):
            return Status("gone", "its pod was deleted")
        cause = _describe(ended) if ended else _init_failure(status) or status["phase"]
        return Status("gone", f"its pod ended: {cause}")
    if conditions.get("PodScheduled", {}).get("status") == "False":
        return Status("pending", _describe(conditions["PodScheduled"]))
    waiting = ours.get("state", {}).get("waiting", {})
    if waiting.get("reason", "ContainerCreating") not in ("ContainerCreating", "PodInitializing"):
        return Status("pending", _describe(waiting))
    return Status("pending", _init_failure(status) or warning or STARTING.reason)


def by_condition(job: Json, table: Mapping[str, str]) -> Status | None:
    """`table` maps the types of condition that matter to `pending` or `gone`."""
    for condition in reversed(job.get("status", {}).get("conditions") or []):
        if condition.get("status") == "True" and (state := table.get(condition["type"])):
            reason = f"its {job.get('kind', 'job')} is {condition['type']}: {_describe(condition)}"
            return Status("gone" if state == "gone" else "pending", reason)
    return None


def _init_failure(status: Json) -> str | None:
    for init in status.get("initContainerStatuses", []):
        for state in (init.get("state", {}), init.get("lastState", {})):
            if state.get("terminated", {}).get("exitCode") or state.get("waiting", {}).get("reason") in _FIXES:
                return f"init container {init['name']}: {_describe(state.get('terminated') or state['waiting'])}"
    return None


def _describe(state: Json) -> str:
    reason = state.get("reason", "")
    code = f" (exit code {state['exitCode']})" if state.get("exitCode") else ""
    message = " ".join(state.get("message", "").split())[:400].rstrip(".")
    text = ": ".join(filter(None, [reason + code, message]))
    return f"{text}. {_FIXES[reason]}" if reason in _FIXES else text
