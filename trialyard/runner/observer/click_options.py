"""Learns a script's options as click or Typer parses them."""

from __future__ import annotations

import enum
from typing import Any

from trialyard.runner.observer.option import Found, Obstacle, Option, name_of, plain


def watch(found: Found, core: Any) -> None:
    """From now on, `found` gets the options of each command that is invoked."""
    core.Command.parse_args = _watched(core.Command.parse_args, found)


def watch_typer(found: Found, core: Any) -> None:
    """Newer releases of Typer have a copy of click's classes. Older ones use click's own, which are watched already."""
    for base in core.TyperCommand.__mro__:
        if base.__name__ == "Command" and base.__module__.startswith("typer"):
            base.parse_args = _watched(base.parse_args, found)


def _watched(original: Any, found: Found) -> Any:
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
        option.obstacle = Obstacle.POSITIONAL
        return option
    option.name, option.spellings = name_of(parameter.opts), [*parameter.opts, *parameter.secondary_opts]
    kind = getattr(parameter, "type_descriptor", None) or parameter.type  # The first is Typer's.
    if parameter.is_bool_flag:
        option.is_flag, option.value = True, False
        if value and parameter.secondary_opts:
            option.name = name_of(parameter.secondary_opts)
    elif parameter.is_flag or parameter.multiple or parameter.count or parameter.nargs != 1:
        option.obstacle = Obstacle.OWN_FORM
    elif getattr(kind, "choices", None):
        # click takes the members of an enum by their names, and Typer by their values.
        by_name = type(kind).__module__.startswith("click")
        option.choices = [_spelled(one, by_name) for one in kind.choices]
        option.value = _spelled(value, by_name)
    elif isinstance(value, bool):
        option.set_truth_choices("true", "false")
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
