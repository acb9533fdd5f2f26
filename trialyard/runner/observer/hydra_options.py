"""Learns a script's options from the config that Hydra composes for it."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any

from trialyard.runner.observer.option import Found, Obstacle, Option, flattened, of_config

MAX_BRANCHES = 8  # Each has to be composed, and a group with more is not searched anyway.


def watch(found: Found, module: Any) -> None:
    """From now on, `found` gets the config of a function with `@hydra.main`, before that is called."""
    original = module.main

    def main(*arguments: Any, **keywords: Any) -> Any:
        def decorate(task: Any) -> Any:
            @functools.wraps(task)
            def watched(config: Any) -> Any:
                found(_options(importlib.import_module("hydra"), config))
                return task(config)

            return original(*arguments, **keywords)(watched)

        return decorate

    module.main = main


def _options(hydra: Any, config: Any) -> list[Option]:
    settings = importlib.import_module("hydra.core.hydra_config").HydraConfig.get()
    options = _values(config)
    for group, chosen in settings.runtime.choices.items():
        if "/" not in group and chosen and group in config:
            with contextlib.suppress(Exception):  # If a choice cannot be composed, the group stays as it is.
                options = _with_group(hydra, settings, options, group, chosen)
    return options


def _values(config: Any) -> list[Option]:
    values = importlib.import_module("omegaconf").OmegaConf.to_container(config, resolve=False)
    options = [of_config(name, value) for name, value in flattened(values)]
    for option in options:
        if isinstance(option.value, str) and "${" in option.value:
            option.obstacle = Obstacle.INTERPOLATED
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
