"""Digests that tell whether a function is still the same one, also in a restarted notebook.

A pickle cannot tell. Its bytes depend on file names, line numbers, memory addresses and the order of sets.
"""

import copyreg
import dis
import enum
import hashlib
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from trialyard.function import packing

_SCALARS = {type(None), bool, int, float, complex, str}


def of(function: Callable[..., Any], objects: Mapping[str, Any], modules: Mapping[str, str]) -> dict[str, str]:
    """A digest for each part, under words that name the part to the user. `modules` has those of the user's own."""
    parts = {}
    # An imported function's variables are not sent, so they do not count. A call imports its module anew.
    if not (isinstance(function, types.FunctionType | packing.CACHED) and _is_imported(function)):
        parts = {f"the variable `{name}`": digest(value) for name, value in packing.used_by(function).items()}
    parts |= {f"the option {name}": digest(thing) for name, thing in objects.items()}
    parts |= {f"the module {name}": source for name, source in modules.items()}
    is_copied = isinstance(function, types.FunctionType) and not _is_imported(function)
    return {"its code": digest(function.__code__ if is_copied else function), **parts}


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A part that only one of them has goes with a change in another part, which is named instead."""
    return [name for name in now if before.get(name, now[name]) != now[name]]


def digest(thing: Any) -> str:
    try:
        return _Digester().digest(thing)
    except Exception:  # Such as a chain that is too long to follow. A pickle differs too often, but never too seldom.
        return _hashed(cloudpickle.dumps(thing))


class _Digester:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # The object is kept, so that no other gets its id.

    def digest(self, thing: Any) -> str:
        if type(thing) in _SCALARS:
            return _hashed(ascii(thing).encode())
        if isinstance(thing, bytes | bytearray | pickle.PickleBuffer):
            return _hashed(bytes(thing))
        if id(thing) not in self._known:
            self._known[id(thing)] = thing, "itself"  # This is what it finds if it refers to itself.
            content = self._content(thing)
            is_plain = set(map(type, content)) <= _SCALARS
            text = ascii(content if is_plain else [self.digest(part) for part in content])
            self._known[id(thing)] = thing, _hashed(f"{type(thing).__name__} {text}".encode())
        return self._known[id(thing)][1]

    def _content(self, thing: Any) -> list[Any]:
        if type(thing) in (list, tuple):
            return list(thing)
        if isinstance(thing, set | frozenset):
            return sorted(map(self.digest, thing))
        if type(thing) in (dict, types.MappingProxyType):  # It may have been filled in the order of a set.
            return sorted(self.digest(key) + self.digest(value) for key, value in thing.items())
        if isinstance(thing, types.ModuleType):
            is_copied = thing.__name__ != "__main__" and packing.is_copied(thing.__name__)
            return [thing.__name__, _members(thing) if is_copied else None]
        if isinstance(thing, types.CodeType):
            return _of_code(thing)
        if name := packing.per_process_name(thing):
            return list(name)
        if isinstance(thing, type | types.FunctionType | packing.CACHED) and _is_imported(thing):
            return [thing.__module__, thing.__qualname__]
        if isinstance(thing, packing.CACHED):
            return [thing.__wrapped__]
        if isinstance(thing, types.FunctionType):
            return [thing.__code__, packing.used_by(thing), vars(thing)]
        if isinstance(thing, type):
            return [thing.__name__, thing.__bases__, _members(thing)]
        if isinstance(thing, enum.Enum):
            return [type(thing), thing.name, thing.value]
        return _of_table(thing) or _reduced(thing)


def _hashed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _is_imported(thing: Any) -> bool:
    """Whether a function or a class is sent by its name, and not as a copy."""
    if packing.is_copied(thing.__module__):
        return False
    found: Any = sys.modules[thing.__module__]
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _of_code(code: types.CodeType) -> list[Any]:
    """Its instructions, which say nothing of the file, the lines, comments or the docstring."""
    steps: list[Any] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in ("__firstlineno__", "__doc__"):
            steps.pop()
        elif step.opcode in dis.hasconst:  # In Python 3.11, `argval` lacks the names of a call's keyword arguments.
            steps.append((step.opname, code.co_consts[step.arg or 0]))
        elif step.opname != "NOP":
            steps.append((step.opname, step.argval))
    return [code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_exceptiontable, *steps]


def _members(owner: type | types.ModuleType) -> dict[str, Any]:
    """Without what Python and libraries put there, partly when it is first used."""
    return {
        name: member
        for name, member in vars(owner).items()
        if isinstance(member, types.FunctionType)
        or name == "__pydantic_fields__"  # Only this has the defaults of a pydantic model.
        or not (name.startswith(("__", "_abc_")) or _is_slot(member))
    }


def _is_slot(member: Any) -> bool:
    return isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)


def _of_table(thing: Any) -> list[Any] | None:
    """The values of a tensor or a data frame. What they pickle has addresses, and a layout that changes with use."""
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    if torch and isinstance(thing, torch.Tensor) and not (thing.is_meta or thing.is_quantized):
        if thing.layout is not torch.strided:
            sparse = thing.to_sparse().coalesce()
            return [tuple(thing.shape), sparse.indices(), sparse.values()]
        values = thing.detach().cpu().resolve_conj().reshape(-1).contiguous()
        return [str(thing.dtype), tuple(thing.shape), values.view(torch.uint8).numpy().tobytes()]
    if pandas and isinstance(thing, pandas.DataFrame):
        return [thing.index, *((name, column.array) for name, column in thing.items())]
    return None


def _reduced(thing: Any) -> list[Any]:
    """What pickle would rebuild it from."""
    reducer = cloudpickle.Pickler.dispatch_table.get(type(thing)) or copyreg.dispatch_table.get(type(thing))
    try:
        reduced = reducer(thing) if reducer else thing.__reduce_ex__(4)
    except Exception:  # The function could be pickled, so this is left out of its pickle, and no call sees it.
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(None if items is None else list(items) for items in reduced[3:5])]
