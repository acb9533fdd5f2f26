"""Learns a script's options as click or Typer parses them."""

from __future__ import annotations

import contextlib
import enum
import importlib
from typing import Any, Callable

from trialyard.runner.observer.option import Option, name_of, plain


def watch(found: Callable[[list[Option]], None]) -> None:
    """From now on, `found` gets the options of each command that is invoked."""
    for command_class in _command_classes():
        command_class.parse_args = _watched(command_class.parse_args, found)


def _command_classes() -> set[Any]:
    """Newer releases of Typer have a copy of click's classes, and older ones use click's own."""
    classes: set[Any] = set()
    for module, name in (("click", "Command"), ("typer.core", "TyperCommand")):
        with contextlib.suppress(ImportError, AttributeError):
            bases = getattr(importlib.import_module(module), name).__mro__
            classes.update(base for base in bases if base.__name__ == "Command")
    return classes


def _watched(original: Any, found: Callable[[list[Option]], None]) -> Any:
    def parse_args(command: Any, context: Any, args: list[str]) -> Any:
        try:
            return original(command, context, args)
        finally:  # After a refusal too, to name what is missing.
            found([_option(one, command, context) for one in command.params if one.expose_value])

    return parse_args


def _option(parameter: Any, command: Any, context: Any) -> Option:
    value = context.params.get(parameter.name)
    help_text = getattr(parameter, "help", None) or ""
    option = Option(parameter.name, plain(value), help=help_text, comes_first=hasattr(command, "commands"))
    option.is_missing = parameter.required and (parameter.name not in context.params or value is None)
    if parameter.param_type_name != "option":
        option.obstacle = "are positional"
        return option
    option.name, option.spellings = name_of(parameter.opts), [*parameter.opts, *parameter.secondary_opts]
    kind = getattr(parameter, "type_descriptor", None) or parameter.type  # The first is Typer's.
    if parameter.is_bool_flag:
        option.is_flag, option.value = True, False
        if value and parameter.secondary_opts:
            option.name = name_of(parameter.secondary_opts)
    elif parameter.is_flag or parameter.multiple or parameter.count or parameter.nargs != 1:
        option.obstacle = "are given in a way of their own"
    elif getattr(kind, "choices", None):
        # click takes the members of an enum by their names, and Typer by their values.
        by_name = type(kind).__module__.startswith("click")
        option.choices = [_spelled(one, by_name) for one in kind.choices]
        option.value = _spelled(value, by_name)
    elif isinstance(value, bool):
        option.choices, option.value = ["true", "false"], "true" if value else "false"
    else:
        limits = parameter if hasattr(parameter, "min") else kind
        option.low, option.high = _limit(limits, "min", 1), _limit(limits, "max", -1)
    return option


def _spelled(choice: Any, by_name: bool) -> Any:
    return choice.name if by_name and isinstance(choice, enum.Enum) else plain(choice)


def _limit(limits: Any, side: str, inwards: int) -> Any:
    """The last value that is allowed on that side, if there is one."""
    limit = getattr(limits, side, None)
    if limit is None or not getattr(limits, f"{side}_open", False):
        return limit
    return limit + inwards * (1 if type(limits).__name__ == "IntRange" else 1e-9)
