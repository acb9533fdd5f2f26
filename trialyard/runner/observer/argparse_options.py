"""Learns a script's options as argparse parses them. That also covers libraries on top of it, such as Transformers."""

from __future__ import annotations

import argparse
import contextlib
import enum
import json
import linecache
import re
import sys
from typing import Any, Sequence

from trialyard.runner.observer.option import Found, Obstacle, Option, name_of, plain

# With `type=bool` any text is true, so only the last pair works there.
_TRUTH_SPELLINGS = (("true", "false"), ("True", "False"), ("1", "0"), ("yes", "no"), ("true", ""))
_EMPTY_ARGUMENTS = re.compile(r"""parse_\w+\(\s*(args\s*=\s*)?(\[\s*\]|""|'')""")
_WITH_OWN_OPTIONS = ("hydra", "fire")  # These libraries use argparse for options such as --help and --trace.


def watch(found: Found) -> None:
    """From now on, `found` gets the options of each parser that reads the command line."""
    original = argparse.ArgumentParser.parse_known_args

    def parse_known_args(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        if not _is_command_line(args):
            return original(parser, args, namespace)
        namespace = argparse.Namespace() if namespace is None else namespace
        try:
            return original(parser, args, namespace)
        finally:  # After a refusal too, to name what is missing.
            found(_options(parser, namespace))

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign,assignment]


def _is_command_line(args: Sequence[str] | None) -> bool:
    """Whether the parser reads what a trial gives the script, and does so for the script."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "argparse"):
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").partition(".")[0] in _WITH_OWN_OPTIONS:
        return False
    if args is None:
        return True
    # A script that came from a notebook may call `parse_args([])`.
    call = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return not _EMPTY_ARGUMENTS.search(call) and all(word in sys.argv[1:] for word in args)


def _options(parser: argparse.ArgumentParser, namespace: argparse.Namespace) -> list[Option]:
    actions = [action for action in parser._actions if argparse.SUPPRESS not in (action.default, action.dest)]
    exclusive = [action for group in parser._mutually_exclusive_groups for action in group._group_actions]
    takes_the_rest = any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in parser._actions)
    options: dict[str, Option] = {}
    for action in actions:
        if action.dest in options:  # Such as --no-shuffle beside --shuffle.
            first = options[action.dest]
            if first.is_flag and first.obstacle and action.option_strings:
                options[action.dest] = _option(action, getattr(namespace, action.dest, None))
            options[action.dest].spellings = [*first.spellings, *action.option_strings]
        else:
            options[action.dest] = _option(action, getattr(namespace, action.dest, None))
        options[action.dest].comes_first = takes_the_rest
        if action in exclusive and any(action.dest != other.dest for other in exclusive):
            options[action.dest].obstacle = Obstacle.EXCLUSIVE
    return list(options.values())


def _option(action: argparse.Action, value: Any) -> Option:
    spellings = list(action.option_strings)
    option = Option(name_of(spellings) if spellings else action.dest, plain(value), spellings, str(action.help or ""))
    option.is_missing = action.required and value is None
    kind = type(action).__name__
    if not spellings:
        option.obstacle = Obstacle.POSITIONAL
    elif kind in ("_StoreTrueAction", "_StoreFalseAction", "BooleanOptionalAction"):
        _as_flag(option, action)
    elif kind != "_StoreAction":
        option.obstacle = Obstacle.OWN_FORM
    elif action.choices and action.nargs in (None, "?"):
        _as_choice(option, action)
    elif isinstance(value, bool):
        _as_truth_value(option, action.type)
    elif isinstance(option.value, list) and action.nargs in (None, "?"):
        _as_list_in_one_word(option, action.type)
    elif value is not None and action.nargs not in (("+", "*") if isinstance(option.value, list) else (None, "?")):
        option.obstacle = Obstacle.OWN_FORM
    elif isinstance(option.value, (int, float, list)):
        _as_number(option, action.type)
    return option


def _as_flag(option: Option, action: argparse.Action) -> None:
    option.is_flag, option.value = True, False
    if action.const is None:  # It has both spellings, as in --shuffle and --no-shuffle.
        changing = [one for one in option.spellings if one.startswith("--no-") == bool(action.default)]
        option.name = name_of(changing or option.spellings)
    elif action.const == action.default:
        option.obstacle = Obstacle.NO_EFFECT


def _as_choice(option: Option, action: argparse.Action) -> None:
    choices = action.choices or []
    if isinstance(choices, range) and choices.step == 1:
        option.low, option.high = choices[0], choices[-1]
    elif all(isinstance(plain(one), (int, float, str)) and not isinstance(one, (bool, enum.Enum)) for one in choices):
        option.choices = list(choices)
    elif isinstance(action.type, enum.EnumMeta):
        option.choices = [plain(one) for one in choices]
    elif isinstance(option.value, bool):
        _as_truth_value(option, action.type)


def _as_truth_value(option: Option, convert: Any) -> None:
    """The script's own converter shows how it wants true and false spelled."""
    for true, false in _TRUTH_SPELLINGS:
        if _converted(convert, true) in (True, 1) and _converted(convert, false) in (False, 0):
            option.set_truth_choices(true, false)
            return
    option.obstacle = Obstacle.NO_TYPE


def _as_list_in_one_word(option: Option, convert: Any) -> None:
    """The script's own converter shows whether it wants `[64, 64]` or `64,64`."""
    for text in (json.dumps(option.value), ",".join(map(str, option.value))):
        if plain(_converted(convert, text)) == option.value:
            option.value = text
            return
    option.obstacle = Obstacle.OWN_FORM


def _as_number(option: Option, convert: Any) -> None:
    """Its converter decides between whole numbers and fractions, as in `type=float, default=1`."""
    one = _converted(convert, "1")
    if convert is None or isinstance(one, str):
        option.obstacle = Obstacle.NO_TYPE
    elif isinstance(option.value, list):
        return
    elif isinstance(one, float):
        option.value = float(option.value)
    elif convert is int and abs(option.value) < 2**53 and option.value == int(option.value):
        option.value = int(option.value)
    elif convert is int:
        option.obstacle = Obstacle.WRONG_TYPE


def _converted(convert: Any, text: str) -> Any:
    with contextlib.suppress(Exception, SystemExit):
        return convert(text)
    return None
