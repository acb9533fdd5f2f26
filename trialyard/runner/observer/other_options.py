"""Learns a script's options from absl, Fire, jsonargparse and tyro. All of them take `--name value`."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import json
import os
import sys
from typing import Any

from trialyard.runner.observer.option import Found, Obstacle, Option, flattened, is_below, plain


def watch_absl(found: Found, flags: Any) -> None:
    original = flags.FlagValues.__call__

    def parse(values: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return original(values, *arguments, **keywords)
        finally:
            by_module = values.flags_by_module_dict()
            found([_absl_option(flag) for module in filter(_is_users, by_module) for flag in by_module[module]])

    flags.FlagValues.__call__ = parse


def _is_users(module: str) -> bool:
    """Libraries define flags too. absl names the main module by its path."""
    path = getattr(sys.modules.get(module), "__file__", None) or module
    return is_below(path, os.getcwd()) and "-packages" not in path


def _absl_option(flag: Any) -> Option:
    option = Option(flag.name, plain(flag.value), [f"--{flag.name}"], flag.help)
    if flag.boolean:
        option.name = f"no{flag.name}" if flag.default else flag.name
        option.spellings.append(f"--no{flag.name}")
        option.is_flag, option.value = True, False
    elif isinstance(flag.value, (list, enum.Enum)):
        option.obstacle = Obstacle.OWN_FORM
    else:
        option.choices = list(getattr(flag.parser, "enum_values", ()))
        option.low, option.high = getattr(flag.parser, "lower_bound", None), getattr(flag.parser, "upper_bound", None)
    return option


def watch_fire(found: Found, core: Any) -> None:
    """Fire has no public way to tell which function it calls, so this wraps the one that reads the arguments."""
    original = core._MakeParseFn

    def make_parser(function: Any, *arguments: Any) -> Any:
        parse = original(function, *arguments)

        def watched(words: list[str]) -> Any:
            parsed = parse(words)
            positional, keywords = parsed[0]
            call = inspect.signature(function).bind_partial(*positional, **keywords)
            call.apply_defaults()
            found([_with_literal(name, value, ["True", "False"]) for name, value in call.arguments.items()])
            return parsed

        return watched

    core._MakeParseFn = make_parser


def watch_jsonargparse(found: Found, jsonargparse: Any) -> None:
    """This is the parser of LightningCLI. It also calls itself, for a subcommand and for the arguments of a class."""
    original = jsonargparse.ArgumentParser.parse_args
    depth = 0

    def parse_args(parser: Any, *arguments: Any, **keywords: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            namespace = original(parser, *arguments, **keywords)
        finally:
            depth -= 1
        if depth == 0:
            values = namespace.as_dict()
            values = values.get(values.get("subcommand"), values)
            found([_with_literal(name, value, ["true", "false"]) for name, value in flattened(values)])
        return namespace

    jsonargparse.ArgumentParser.parse_args = parse_args


def _with_literal(name: str, value: Any, truth_spellings: list[str]) -> Option:
    """An option that takes a truth value or a list as one word."""
    option = Option(name, plain(value), [f"--{name}"])
    if isinstance(value, bool):
        option.set_truth_choices(*truth_spellings)
    elif isinstance(option.value, list):
        option.value = json.dumps(option.value)
    elif isinstance(value, enum.Enum):
        option.obstacle = Obstacle.OWN_FORM
    return option


def watch_tyro(found: Found, module: Any) -> None:
    """Only a dataclass is understood, as in `tyro.cli(Args)`."""
    original = module.cli

    @functools.wraps(original)
    def cli(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        if dataclasses.is_dataclass(result):
            found(_tyro_options(result))
        return result

    module.cli = cli


def _tyro_options(settings: Any, prefix: str = "") -> list[Option]:
    options = []
    for field in dataclasses.fields(settings):
        name, value = field.name.replace("_", "-"), getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            options += _tyro_options(value, f"{prefix}{name}.")
            continue
        option = Option(prefix + name, plain(value), [f"--{prefix}{name}", f"--{prefix}{field.name}"])
        if isinstance(value, bool):
            option.name = f"{prefix}no-{name}" if value else option.name
            option.spellings += [f"--{prefix}no-{name}", f"--{prefix}no_{field.name}"]
            option.is_flag, option.value = True, False
        elif isinstance(value, (tuple, enum.Enum)):  # A tuple may have to keep its length.
            option.obstacle = Obstacle.OWN_FORM
        options.append(option)
    return options
