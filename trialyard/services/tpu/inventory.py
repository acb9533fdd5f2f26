"""What there is in a project's zone: the TPUs that bear a stamp, and what `doctor` checks."""

from collections.abc import Sequence
from dataclasses import replace

from trialyard.services.ownership import Stamp
from trialyard.services.platform import Check
from trialyard.services.tpu.api import Api
from trialyard.services.tpu.keys import key_file, key_line
from trialyard.services.tpu.slice import Slice, stamp_of, state_of
from trialyard.spec.sections.tpu import TpuSection


def short(path: str) -> str:
    return path.rpartition("/")[2]


def stamped(api: Api, parent: str) -> list[tuple[str, bool, Stamp]]:
    """Each one's name, whether it is a queued resource, and its stamp."""
    nodes = {short(node.name): node for node in api.each("nodes", parent)}
    found = {name: (bool(node.queued_resource), stamp_of(node)) for name, node in nodes.items()}
    for queued in api.each("queued_resources", parent):
        name, stamp, state = short(queued.name), stamp_of(queued), state_of(queued)
        node = nodes.get(name)
        if stamp and node is None and state == "ACTIVE":  # Pages shift, and only the node's stamp is renewed.
            node = api.find("get_node", {"name": f"{parent}/nodes/{name}"})
        if node is not None and stamp_of(node) != stamp:
            stamp = stamp_of(node)
        elif stamp and state not in ("FAILED", "SUSPENDED"):  # It cannot be renewed until its node is ready.
            wait = queued.queueing_policy.valid_until_duration
            stamp = replace(stamp, ttl_s=stamp.ttl_s + int(wait.total_seconds() if wait else 0))
        found[name] = True, stamp
    return [(name, is_queued, stamp) for name, (is_queued, stamp) in found.items() if stamp]


def checks(tpu: Slice, section: TpuSection) -> dict[str, Check]:
    """They create no TPU."""

    def list_ours() -> list[Sequence[str]]:
        ours = stamped(tpu.api, tpu.parent)
        found = f"{tpu.request['apiEndpoint']}; Trialyard's TPUs there: {len(ours)}"
        rows: list[Sequence[str]] = [("login", "ok", found)]
        if expired := ", ".join(name for name, _, stamp in ours if stamp.left_s < 0):
            rows.append(("expired", "warning", f"{expired}. To delete them: trialyard cleanup --service tpu --expired"))
        return rows

    def offered(key: str, method: str, wanted: str, command: str) -> list[Sequence[str]]:
        if tpu.api.find(method, {"name": f"{tpu.parent}/{key}s/{wanted}"}) is not None:
            return [(key, "ok", wanted)]
        fix = f"For those it has: gcloud compute tpus tpu-vm {command} list --zone {section.zone}"
        return [(key, "problem", f"{section.zone} has no {wanted}. {fix}")]

    def read_key() -> str:
        key_line(section, section.ssh_user)
        return str(key_file(section))

    kind, version = section.accelerator_type, section.runtime_version
    return {
        "login": list_ours,
        "acceleratorType": lambda: offered("acceleratorType", "get_accelerator_type", kind, "accelerator-types"),
        "runtimeVersion": lambda: offered("runtimeVersion", "get_runtime_version", version, "versions"),
        "deletion": tpu.check_deletable,
        "ssh key": read_key,
    }
