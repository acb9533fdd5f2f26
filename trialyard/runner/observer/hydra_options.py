"""Learns a script's options from the config that Hydra composes for it."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, Callable, Iterator

from trialyard.runner.observer.option import Option, plain

MAX_BRANCHES = 8  # Each has to be composed, and a group with more is not searched anyway.


def watch(found: Callable[[list[Option]], None]) -> None:
    """From now on, `found` gets the config of a function with `@hydra.main`, before that is called."""
    try:
        hydra: Any = importlib.import_module("hydra")
        original = hydra.main
    except (ImportError, AttributeError):
        return

    def main(*arguments: Any, **keywords: Any) -> Any:
        def decorate(task: Any) -> Any:
            @functools.wraps(task)
            def watched(config: Any) -> Any:
                found(_options(hydra, config))
                return task(config)

            return original(*arguments, **keywords)(watched)

        return decorate

    hydra.main = main


def leaves(config: Any, prefix: str = "") -> Iterator[Option]:
    """An option for each value in nested mappings, with a dotted name."""
    for key, value in config.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            yield from leaves(value, f"{name}.")
        elif not str(key).startswith("_"):  # Such as _target_, which names a class.
            yield Option(name, plain(value), choices=[False, True] if isinstance(value, bool) else [])


def _options(hydra: Any, config: Any) -> list[Option]:
    settings = importlib.import_module("hydra.core.hydra_config").HydraConfig.get()
    options = _values(config)
    for group, chosen in settings.runtime.choices.items():
        if "/" not in group and chosen and group in config:
            with contextlib.suppress(Exception):  # If a choice cannot be composed, the group stays as it is.
                options = _with_group(hydra, settings, options, group, chosen)
    return options


def _values(config: Any) -> list[Option]:
    options = list(leaves(importlib.import_module("omegaconf").OmegaConf.to_container(config, resolve=False)))
    for option in options:
        if isinstance(option.value, str) and "${" in option.value:
            option.obstacle = "follow other values"
        elif option.value == "???":
            option.value, option.is_missing = None, True
    return options


def _with_group(hydra: Any, settings: Any, options: list[Option], group: str, chosen: str) -> list[Option]:
    """Turns the values of a config group into one choice, whose branches each have their own."""
    loader = importlib.import_module("hydra.core.global_hydra").GlobalHydra.instance().config_loader()
    names = loader.get_group_options(group)
    overrides = list(settings.overrides.task)
    is_given = any(one.lstrip("+").partition("=")[0].partition(".")[0] == group for one in overrides)
    if is_given or not 1 < len(names) <= MAX_BRANCHES:
        return options
    others = [option for option in options if not option.name.startswith(f"{group}.")]
    branches = {}
    for name in names:
        values = _values(hydra.compose(settings.job.config_name, [*overrides, f"{group}={name}"]))
        if not any(option.is_missing for option in values if option.name.startswith(f"{group}.")):
            branches[name] = [option for option in values if option.name.startswith(f"{group}.")]
    if chosen not in branches or len(branches) < 2:
        return options
    return [*others, Option(group, chosen, choices=list(branches), branches=branches)]
