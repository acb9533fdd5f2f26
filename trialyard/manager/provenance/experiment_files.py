"""Compares an experiment's files with what they said when it took its settings from them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trialyard import wording
from trialyard.errors import InputError, Key, dotted, listed
from trialyard.manager import preflight
from trialyard.spec.load import Loaded, Origin, load_changed, load_file
from trialyard.store.reader import Reader

FACT = "origin"
# These are taken over whole, as their parts belong together: a tuner's arguments are of no use with another tuner.
# The number is the depth at which that begins, so in the search space it applies to each parameter.
_CHANGE_WHOLE = {"tuner": 1, "assessor": 1, "objective": 1, "searchSpace": 2}


def remembered(origin: Origin) -> dict[str, Any]:
    """Records the spec that the files give without `--set`. If they are incomplete without it, only their digest."""
    try:
        spec = _read(origin)
    except InputError:
        spec = None
    return {"origin": origin, "spec": spec, "digest": _digest(origin)}


def changes(store: Reader) -> str | None:
    """A line for the user, if the files have changed."""
    before = store.fact(FACT)
    if before is None:
        return None
    origin = Origin(*before["origin"])
    name, now = Path(origin.file).name, remembered(origin)
    if before["spec"] is None or now["spec"] is None:
        edited = now["digest"] not in (None, before["digest"])
        return f"{name} has changed. The experiment goes on with its stored settings." if edited else None
    keys = [dotted(key) for key in _differences(before["spec"], now["spec"], ())]
    if not keys:
        return None
    return (
        f"{name}, or a file that it uses, has changed in {listed(keys)}. The experiment goes on with its stored "
        f"settings. To take the changes, resume or retry with {wording.current().option('--reload')}."
    )


def changed_spec(store: Reader, settings: Sequence[str], reload: bool) -> tuple[Loaded, dict[str, Any], str | None]:
    """The stored experiment after `--reload` and `--set`, the facts to store with it, and a line for the user."""
    spec, facts, notice = _reloaded(store) if reload else (store.fact("spec"), {}, changes(store))
    return preflight.resolved(load_changed(spec, settings)), facts, notice


def _reloaded(store: Reader) -> tuple[dict[str, Any], dict[str, Any], str]:
    """Takes the keys that have changed in the files. The others stay as `--set` and `update` have left them."""
    before = store.fact(FACT)
    if before is None or before["spec"] is None:
        reload, settings = map(wording.current().option, ("--reload", "--set"))
        raise InputError(f"{reload}: {store.id} is not known to come from a whole experiment file. Use {settings}.")
    origin = Origin(*before["origin"])
    now, spec = _read(origin), store.fact("spec")
    found = list(_differences(before["spec"], now, ()))
    for key in found:
        _copy_key(now, spec, key)
    keys = listed([dotted(key) for key in found]) or "nothing, as nothing has changed"
    facts = {FACT: {**before, "spec": now, "digest": _digest(origin)}}
    return spec, facts, f"Taken from {Path(origin.file).name}: {keys}."


def _read(origin: Origin) -> dict[str, Any]:
    services = Path(origin.services) if origin.services else None
    return load_file(Path(origin.file), (), origin.service, services).spec.to_store()


def _digest(origin: Origin) -> str | None:
    """Too short to confirm a guess at a password in the file."""
    try:
        return hashlib.sha256(Path(origin.file).read_bytes()).hexdigest()[:4]
    except OSError:
        return None


def _differences(before: Any, now: Any, key: Key) -> Iterator[Key]:
    if json.dumps(before, sort_keys=True) == json.dumps(now, sort_keys=True):  # in Python, 1 equals 1.0 and True
        return
    whole = bool(key) and len(key) == _CHANGE_WHOLE.get(str(key[0]))
    if not whole and isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from _differences(before.get(name), now.get(name), (*key, name))
    elif not whole and isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(*pair, (*key, index))
    else:
        yield key


def _copy_key(source: Any, target: Any, key: Key) -> None:
    """Where `--set` has given the target another shape, the whole block that holds the key is copied."""
    part = key[0]
    if isinstance(source, dict) and part not in source:
        target.pop(part, None)
        return
    inner = target.get(part) if isinstance(target, dict) else target[part]
    same_shape = type(inner) is type(source[part]) and (not isinstance(inner, list) or len(inner) == len(source[part]))
    if len(key) > 1 and same_shape:
        _copy_key(source[part], inner, key[1:])
    else:
        target[part] = source[part]
