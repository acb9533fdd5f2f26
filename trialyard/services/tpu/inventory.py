"""What there is in a project's zone: the TPUs that bear a stamp, and what `doctor` checks."""

from collections.abc import Iterator
from dataclasses import replace

from trialyard.errors import TrialyardError
from trialyard.services.ownership import Stamp
from trialyard.services.tpu.api import Api, Json
from trialyard.services.tpu.slice import Slice, stamp_of, state_of
from trialyard.services.tpu.workers import key_file, key_line
from trialyard.spec.sections import TpuSection


def short(path: str) -> str:
    return path.rpartition("/")[2]


def stamped(api: Api, parent: str) -> list[tuple[str, bool, Stamp]]:
    """Each one's name, whether it is a queued resource, and its stamp."""
    nodes = {short(node.name): node for node in api.each("nodes", parent)}
    found = {name: (bool(node.queued_resource), stamp_of(node)) for name, node in nodes.items()}
    for queued in api.each("queued_resources", parent):
        name, stamp, state = short(queued.name), stamp_of(queued), state_of(queued)
        node = nodes.get(name)
        if stamp and node is None and state == "ACTIVE":  # pages shift, and only the node's stamp is renewed
            node = api.find("get_node", {"name": f"{parent}/nodes/{name}"})
        if node is not None and stamp_of(node) != stamp:
            stamp = stamp_of(node)
        elif stamp and state not in ("FAILED", "SUSPENDED"):  # it cannot be renewed until its node is ready
            wait = queued.queueing_policy.valid_until_duration
            stamp = replace(stamp, ttl_s=stamp.ttl_s + int(wait.total_seconds() if wait else 0))
        found[name] = True, stamp
    return [(name, is_queued, stamp) for name, (is_queued, stamp) in found.items() if stamp]


def examine(api: Api, request: Json, section: TpuSection) -> Iterator[tuple[str, str, str]]:
    """(check, level, text). It creates no TPU."""
    tpu, check = Slice(api, request, "doctor", 0), "login"
    try:
        ours = stamped(api, tpu.parent)
        yield check, "ok", f"{request['apiEndpoint']}; Trialyard's TPUs there: {len(ours)}"
        if expired := ", ".join(name for name, _, stamp in ours if stamp.left_s < 0):
            yield "expired", "warning", f"{expired}. To delete them: trialyard cleanup --service tpu --expired"
        for check, kind, wanted, command in (
            ("acceleratorType", "accelerator_type", section.accelerator_type, "accelerator-types"),
            ("runtimeVersion", "runtime_version", section.runtime_version, "versions"),
        ):
            if api.find(f"get_{kind}", {"name": f"{tpu.parent}/{check}s/{wanted}"}) is None:
                fix = f"For those it has: gcloud compute tpus tpu-vm {command} list --zone {section.zone}"
                yield check, "problem", f"{section.zone} has no {wanted}. {fix}"
            else:
                yield check, "ok", wanted
        check = "deletion"
        tpu.check_deletable()
        yield check, "ok", "this account may delete TPUs"
        check = "ssh key"
        key_line(section, section.ssh_user)
        yield check, "ok", str(key_file(section))
    except TrialyardError as error:
        yield check, "problem", str(error)
