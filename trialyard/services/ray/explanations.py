"""Ray's errors, and its reasons to wait, in plain words."""

import re
from collections.abc import Mapping, Sequence

from trialyard.services.base import ServiceError

DRIVER_DIED = "DriverDied"
Resources = Mapping[str, float]

_TOKEN = (
    "Set `token` to what `ray get-auth-token` prints on the head. "
    "For a cluster that has no token, set RAY_AUTH_MODE=disabled."
)
_OUTSIDE = "From a machine that is no node of the cluster, use ray://HOST:10001."


def error_for(kinds: Sequence[str], text: str, address: str) -> ServiceError:
    """`kinds` are the names of the exception's class and of its bases."""
    if "RuntimeEnvSetupError" in kinds:
        return ServiceError(why_dead(text), permanent=True)
    if "ActorDiedError" in kinds or kinds[0] == "LookupError":
        return ServiceError(why_dead("" if kinds[0] == "LookupError" else text))
    if "AuthenticationError" in kinds or re.search(r"UNAUTHENTICATED|AuthenticationError|[Tt]oken authenti", text):
        return ServiceError(f"Ray at {address} did not accept the token, or there is none. {_TOKEN}", permanent=True)
    if "Version mismatch" in text and len(found := re.findall(r"Ray: (\S+)\s+Python: (\S+)", text)) > 1:
        theirs, ours = (f"Ray {ray} on Python {python}" for ray, python in found[:2])
        fix = f"With the cluster's Python, run: pip install 'ray[default]=={found[0][0]}'"
        return ServiceError(f"the cluster runs {theirs}, and this is {ours}. {fix}", permanent=True)
    if "Could not find any running Ray instance" in text:
        fix = "Set `address` or $RAY_ADDRESS, or start one: ray start --head"
        return ServiceError(f"no Ray cluster runs on this machine. {fix}", permanent=True)
    if "Initialization failure from server" in text:
        said = _brief(text.strip().splitlines()[-1])
        return ServiceError(f"Ray Client's server at {address} failed: {said}.", transient=True)
    if DRIVER_DIED in kinds:
        fatal = [line for line in text.splitlines() if re.search(r" [CF] \d+ \d+\]|^\w+Error", line)]
        said = _brief(re.sub(r"^\[.*?\] \S+:\d+: ", "", fatal[0])) if fatal else "it was killed"
        hint = f" {_OUTSIDE}" if "raylet" in said.lower() and not address.startswith("ray://") else ""
        return ServiceError(f"Ray's driver for {address} ended: {said}.{hint}", transient=True)
    if {"GetTimeoutError", "ActorUnavailableError"} & set(kinds):
        return ServiceError("its actor does not answer.", transient=True)
    if {"ConnectionError", "RpcError", "TimeoutError"} & set(kinds) and "BrokenPipeError" not in kinds:
        return ServiceError(why_unreachable(address, _brief(text)), transient=True)
    if "OSError" in kinds:
        return ServiceError(f"{_brief(text)}.")
    return ServiceError(f"Ray refuses: {_brief(text)}.", permanent=bool({"ValueError", "TypeError"} & set(kinds)))


def why_unreachable(address: str, reason: str) -> str:
    return f"cannot reach Ray at {address}: {reason}. Check `address`, and that the head runs: ray status"


def why_dead(text: str) -> str:
    """Says why an actor has died. `text` is the error of a call to it, or empty."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if re.search(r"set ?up (the )?runtime[ _]env|runtime_env setup failed", text, re.IGNORECASE):
        return f"Ray cannot set up runtimeEnv: {_brief(lines[-1])}. Correct runtimeEnv."
    if not lines:
        return "its actor is gone: it was killed, lost its node, or waited longer than orphanTimeout."
    cause = next((line for line in lines if re.match("The actor (is dead|died) because", line)), lines[-1])
    return f"its actor died: {_brief(re.sub('^The actor (is dead|died) because ', '', cause))}."


def why_infeasible(wanted: Resources, count: int, placement: str | None, nodes: Sequence[Resources]) -> str | None:
    """Why the cluster's present nodes could not hold `count` such actors even if they were idle."""
    fits = [
        min((int(node.get(name, 0) / amount + 1e-9) for name, amount in wanted.items()), default=count)
        for node in nodes
    ]
    room = {"STRICT_SPREAD": sum(map(bool, fits)), "STRICT_PACK": max(fits, default=0)}.get(str(placement), sum(fits))
    if room >= count:
        return None
    most = {name: max((node.get(name, 0) for node in nodes), default=0) for name in wanted}
    if lacking := {name: most[name] for name, amount in wanted.items() if most[name] < amount}:
        why = f"the most that a node has is {format_resources(lacking)}"
    elif not room:
        why = "no one node has all of that"
    else:
        why = f"its nodes hold {room} of the {count} with placement {placement}"
    fix = "Ask for less, unless it is to scale up."
    return f"the cluster cannot fit an actor with {format_resources(wanted)}: {why}. {fix}"


def why_waiting(wanted: Resources, free: Resources) -> str:
    if not wanted:
        return "waiting for Ray to start its actor"
    left = format_resources({name: free.get(name, 0) for name in wanted})
    return f"waiting for Ray to start its actor with {format_resources(wanted)}; the cluster has {left} free"


def format_resources(resources: Resources) -> str:
    return ", ".join(
        f"{amount / 2**30:.3g} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in resources.items()
    )


def _brief(text: str) -> str:
    return " ".join(text.split())[:300].rstrip(".")
