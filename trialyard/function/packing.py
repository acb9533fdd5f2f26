"""Pickles a function for another process, and finds the modules which that will have to import."""

import dis
import functools
import inspect
import io
import marshal
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import cloudpickle

from trialyard.errors import InputError, explain
from trialyard.function import captured_secrets, imports
from trialyard.runner.function.returned import is_in_script

# Copies of these would store the caller's secrets, and give every trial the same random numbers.
_PER_PROCESS = [("os", "environ"), ("random", "_inst"), ("numpy.random.mtrand", "_rand")]
CACHED = functools._lru_cache_wrapper


class Packed(NamedTuple):
    data: bytes
    modules: list[str]  # Those that are worth importing once for all calls.
    imported: list[str]  # Also those that a call has to import itself.
    secrets: Sequence[str] = ()  # the names of the variables and fields in it that seem to hold one
    has_known_form: bool = False  # it holds a secret that needs no name to be known
    options: bytes = b""  # The objects alone, if there are any.


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that it refers to by name, and what it copies from the script or notebook."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}
        self.imported_late: dict[str, None] = {}
        self.from_main: dict[str, Any] = {}
        self.settings: list[dict[str, Any]] = []  # the variables of each function and class that is copied
        self.has_known_form = False

    def persistent_id(self, thing: Any) -> None:
        """Looks for secrets. Unlike `reducer_override`, pickle calls this for text too."""
        self.has_known_form = self.has_known_form or captured_secrets.has_known_form(thing)

    def reducer_override(self, thing: Any) -> Any:
        if place := per_process_name(thing):
            return getattr, (sys.modules[place[0]], place[1])
        if isinstance(thing, types.CodeType):  # cloudpickle would drop the file's name from tracebacks
            for imported, may_preload in _imported_inside(thing):
                (self.modules if may_preload else self.imported_late)[imported] = None
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, type | types.FunctionType | CACHED):
            if vars(sys.modules["__main__"]).get(called := getattr(thing, "__qualname__", "")) is thing:
                self.from_main[called] = thing
            if isinstance(thing, CACHED):
                if thing.__module__ in {"__main__", *_by_value()} or "<" in called:  # it would go by its name
                    how = thing.cache_parameters()
                    return (lambda plain, how: functools.lru_cache(**how)(plain)), (thing.__wrapped__, how)
                self.modules[thing.__module__] = None
        reduced = super().reducer_override(thing)
        is_copied = reduced is not NotImplemented  # with all that it uses
        if (is_copied and inspect.isfunction(thing)) or isinstance(thing, functools.partial | types.MethodType):
            self.settings.append(used_by(thing))
        elif is_copied and isinstance(thing, type):
            self.settings.append(dict(vars(thing)))
        is_by_name = not is_copied and isinstance(thing, type | types.FunctionType)
        name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__ if is_by_name else ""
        if name in sys.modules and name != "__main__":
            self.modules[name] = None
        return reduced


class _OptionsPickler(_Pickler):
    """The script's classes and functions go by name, so that a later session gets its own and not copies."""

    def reducer_override(self, thing: Any) -> Any:
        return NotImplemented if is_in_script(thing) else super().reducer_override(thing)


def pack(function: Callable[..., Any], objectives: list[str], objects: Mapping[str, Any]) -> Packed:
    """`objects` are the options that go by name. Raises InputError, which names the variable or the option that cannot
    be pickled, or that holds a secret."""
    whole, variables = (function, objectives, dict(objects)), {**objects, **used_by(function)}
    with ExitStack() as undo:
        try:
            packed = _dump(whole, variables)
            while missing := set(filter(_needs_copying, packed.modules)) - _by_value():
                for name in missing:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
                packed = _dump(whole, variables)
        except Exception as error:
            for name in (name for name, thing in objects.items() if _cannot_be_pickled(thing)):
                raise InputError(
                    f"the option {name} cannot be pickled: {explain(error)} Give a name in its place, and make it "
                    "inside the function.",
                    ("searchSpace",),
                ) from None
            culprit = next(_culprits(function, _cannot_be_pickled, set()), "something")
            raise InputError(
                f"The function cannot be sent to a worker process, as it uses {culprit} that cannot be pickled: "
                f"{explain(error)} Make that inside the function, or in a module that it imports."
            ) from None
        _refuse_secrets(function, objects, packed)
        copied, options = _by_value(), io.BytesIO()
        if objects:
            _OptionsPickler(options).dump(dict(objects))
    modules, imported = ([name for name in names if name not in copied] for names in (packed.modules, packed.imported))
    return Packed(packed.data, modules, imported, options=options.getvalue())


def is_copied(module: str) -> bool:
    """Whether what the module defines is pickled whole, and not by its name."""
    copied = module == "__main__" or module not in sys.modules or _needs_copying(module)
    return copied or any(f"{module}.".startswith(f"{name}.") for name in _by_value())


def per_process_name(thing: Any) -> tuple[str, str] | None:
    """Its module and its name there, if it is one of the objects of which each process has its own."""
    for module, name in _PER_PROCESS:
        if module in sys.modules and thing is getattr(sys.modules[module], name):
            return module, name
    return None


def search_path() -> list[str]:
    """What this process has on `sys.path` beyond a fresh interpreter's own, such as the script's folder."""
    standard = sysconfig.get_path("stdlib")
    own = {standard, os.path.join(standard, "lib-dynload"), *site.getsitepackages(), site.getusersitepackages()}
    paths = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
    return [path for path in paths if path not in own and os.path.exists(path)]


def _dump(thing: Any, variables: dict[str, Any] | None = None) -> Packed:
    """Never load the result in this process, as cloudpickle would replace the methods of the caller's classes."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.settings.append(variables or {})
    pickler.dump(thing)
    pickler.dump(dict(pickler.from_main))
    data, seen = file.getvalue(), dict[int, Any]()
    found = (one for variables in pickler.settings for one in captured_secrets.in_settings(variables, seen))
    # An object may leave some of its attributes out of the pickle.
    names = [name for name, value in found if value.encode(errors="surrogatepass") in data]
    return Packed(
        data, list(pickler.modules), [*pickler.modules, *pickler.imported_late], names, pickler.has_known_form
    )


def _by_value() -> set[str]:
    return set(cloudpickle.list_registry_pickle_by_value())


def _imported_inside(code: types.CodeType, may_preload: bool = True) -> Iterator[tuple[str, bool]]:
    """Each module, and whether it may be preloaded. Code that uses `environ` may set a variable for an import."""
    may_preload = may_preload and "environ" not in code.co_names
    package = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            name = step.argval
            package = name if name and name != "__main__" and imports.find(name.partition(".")[0]) else ""
            yield from [(package, may_preload)] if package else ()
        elif step.opname == "IMPORT_FROM" and package:
            yield f"{package}.{step.argval}", False  # It may be a module.
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _imported_inside(inner, may_preload)


def _needs_copying(name: str) -> bool:
    """Whether a worker cannot import the module, as it was loaded from a path, or calls `tune` on import."""
    if name not in sys.modules:
        return False
    top = name.partition(".")[0]
    specs = [getattr(sys.modules.get(one), "__spec__", None) for one in (top, name)]
    if any(getattr(spec, "_initializing", False) for spec in specs):
        return True
    found = imports.find(top)
    return found is None or (specs[0] is not None and found.origin != specs[0].origin)


def _refuse_secrets(function: Callable[..., Any], objects: Mapping[str, Any], packed: Packed) -> None:
    variable = captured_secrets.from_environment(packed.data)
    if not (variable or packed.secrets or packed.has_known_form):
        return
    if packed.secrets:
        culprit = f"`{packed.secrets[0]}`, which"
    else:
        options = (f"the option {type(thing).__name__}" for thing in objects.values() if _holds_a_secret(thing))
        culprit = f"{next(_culprits(function, _holds_a_secret, set()), None) or next(options, 'a constant')} that"
    held = f"the value of ${variable}" if variable else "a secret"
    raise InputError(
        f"The function uses {culprit} holds {held}. That would be stored with the experiment, in function.pickle. "
        f'Read it inside the function instead: os.environ["{variable or "NAME"}"]. '
        "If it is no secret, keep it in a file or a module, and read or import that inside the function."
    )


def _holds_a_secret(value: Any) -> bool:
    packed = _dump(value)
    return packed.has_known_form or bool(captured_secrets.from_environment(packed.data))


def _cannot_be_pickled(value: Any) -> bool:
    try:
        _dump(value)
    except Exception:
        return True
    return False


def _culprits(function: Any, is_at_fault: Callable[[Any], bool], seen: set[int]) -> Iterator[str]:
    seen.add(id(function))
    for name, value in used_by(function).items():
        if not is_at_fault(value):
            continue
        if not inspect.isfunction(value):
            yield f"a {type(value).__name__}, `{name}`,"
        elif id(value) not in seen:
            yield from _culprits(value, is_at_fault, seen)


def used_by(function: Any) -> dict[str, Any]:
    """The variables that are copied with it, by their names."""
    if isinstance(function, functools.partial):
        return {"its function": function.func, "its arguments": function.args, **function.keywords}
    if not inspect.isfunction(function):
        return dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
    # Generator expressions and inner functions have names of their own.
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
    steps = (step for code in codes for step in dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    used = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            used[name] = cell.cell_contents
    defaults = inspect.signature(function, follow_wrapped=False).parameters.values()
    return used | {parameter.name: parameter.default for parameter in defaults}
