"""Records which requirements and data a run gives its workers, and says when a resume gives them others."""

import hashlib
import json
from collections.abc import Iterable

from trialyard.services.base import Service
from trialyard.spec.experiment import Spec
from trialyard.store.reader import Reader

FACT = "provisioned"


def may_have_any(spec: Spec) -> bool:
    return any(one.requirements or (one.data and one.platform != "local") for one in spec.services)


def remembered(services: Iterable[Service]) -> dict[str, dict[str, str]]:
    """For each service, a hash of its `requirements` and one of its `data`."""
    found: dict[str, dict[str, str]] = {}
    for service in services:
        found[service.name] = {}
        if provision := service.provision():
            requirements = provision["requirements"] and {**provision["requirements"], "pip": None}
            for key, value in {"requirements": requirements, "data": provision["data"]}.items():
                if value:
                    found[service.name][key] = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
    return found


def changes(store: Reader, services: Iterable[Service]) -> str | None:
    """A line for the user, if they differ from those that the experiment last ran with."""
    before, changed = store.fact(FACT) or {}, set()
    for name, now in remembered(services).items():
        changed |= {key for key, _ in now.items() ^ before.get(name, now).items()}
    if not changed:
        return None
    keys = " and the ".join(sorted(changed, reverse=True))
    return (
        f"The {keys} of this experiment changed since it last ran. New trials get what is there now, so their results "
        "may not compare with earlier ones."
    )
