"""Pickles a function for another process, and finds the modules which that will have to import."""

import dis
import functools
import importlib.machinery
import inspect
import io
import marshal
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import cloudpickle

from trialyard.errors import InputError, explain

# Copies of these would store the caller's secrets, and give every trial the same random numbers.
_PER_PROCESS = [("os", "environ"), ("random", "_inst"), ("numpy.random.mtrand", "_rand")]
_CACHED = functools._lru_cache_wrapper


class Packed(NamedTuple):
    data: bytes
    modules: list[str]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that it refers to by name, and what it copies from the script or notebook."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}
        self.from_main: dict[str, Any] = {}

    def reducer_override(self, thing: Any) -> Any:
        for module, name in _PER_PROCESS:
            if module in sys.modules and thing is getattr(sys.modules[module], name):
                return getattr, (sys.modules[module], name)
        if isinstance(thing, types.CodeType):  # cloudpickle would drop the file's name from tracebacks
            self.modules.update(dict.fromkeys(_imported_inside(thing)))
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, type | types.FunctionType | _CACHED):
            if vars(sys.modules["__main__"]).get(called := getattr(thing, "__qualname__", "")) is thing:
                self.from_main[called] = thing
            if isinstance(thing, _CACHED):
                if thing.__module__ in {"__main__", *_by_value()} or "<" in called:  # it would go by its name
                    how = thing.cache_parameters()
                    return (lambda plain, how: functools.lru_cache(**how)(plain)), (thing.__wrapped__, how)
                self.modules[thing.__module__] = None
        reduced = super().reducer_override(thing)
        if isinstance(thing, types.ModuleType):
            name = thing.__name__
        else:
            name = (
                thing.__module__ if reduced is NotImplemented and isinstance(thing, type | types.FunctionType) else ""
            )
        if name in sys.modules and name != "__main__":
            self.modules[name] = None
        return reduced


def pack(function: Callable[..., Any], metric: str) -> Packed:
    """Raises InputError, which names the variable that cannot be pickled if it can."""
    with ExitStack() as undo:
        try:
            packed = _dump((function, metric))
            while missing := set(filter(_needs_copying, packed.modules)) - _by_value():
                for name in missing:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
                packed = _dump((function, metric))
        except Exception as error:
            culprit = next(_culprits(function, set()), "something")
            raise InputError(
                f"The function cannot be sent to a worker process, as it uses {culprit} that cannot be pickled: "
                f"{explain(error)} Make that inside the function, or in a module that it imports."
            ) from None
        copied = _by_value()
    return Packed(packed.data, [name for name in packed.modules if name not in copied])


def search_path() -> str:
    """What this process has on `sys.path` beyond a fresh interpreter's own, such as the script's folder."""
    standard = sysconfig.get_path("stdlib")
    own = {standard, os.path.join(standard, "lib-dynload"), *site.getsitepackages(), site.getusersitepackages()}
    paths = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
    return os.pathsep.join(path for path in paths if path not in own and os.path.exists(path))


def _dump(thing: Any) -> Packed:
    """Never to be loaded in this process: cloudpickle would give the caller's own classes copies of their methods."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(thing)
    pickler.dump(dict(pickler.from_main))
    return Packed(file.getvalue(), list(pickler.modules))


def _by_value() -> set[str]:
    return set(cloudpickle.list_registry_pickle_by_value())


def _imported_inside(code: types.CodeType) -> list[str]:
    """Nothing for a function that uses the environment, as it may set a variable for what it then imports."""
    if "environ" in code.co_names:
        return []
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    names += [name for inner in code.co_consts if inspect.iscode(inner) for name in _imported_inside(inner)]
    return [name for name in names if name and name != "__main__" and _find(name.partition(".")[0])]


def _find(top: str) -> importlib.machinery.ModuleSpec | None:
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def _needs_copying(name: str) -> bool:
    """If it was loaded from a path, or is being imported now: then that is what calls `tune`."""
    if name not in sys.modules:
        return False
    top = name.partition(".")[0]
    specs = [getattr(sys.modules.get(one), "__spec__", None) for one in (top, name)]
    if any(getattr(spec, "_initializing", False) for spec in specs):
        return True
    found = _find(top)
    return found is None or (specs[0] is not None and found.origin != specs[0].origin)


def _culprits(function: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(function))
    if inspect.isfunction(function):
        # Generator expressions and inner functions have names of their own.
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
        used = {name: function.__globals__.get(name) for code in codes for name in code.co_names}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            used[name] = cell.cell_contents if cell != types.CellType() else None
        defaults = inspect.signature(function).parameters.values()
        used |= {parameter.name: parameter.default for parameter in defaults}
    else:
        used = getattr(getattr(function, "__self__", function), "__dict__", {})
    for name, value in used.items():
        try:
            _dump(value)
        except Exception:
            if not inspect.isfunction(value):
                yield f"a {type(value).__name__}, `{name}`,"
            elif id(value) not in seen:
                yield from _culprits(value, seen)
