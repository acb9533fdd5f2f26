"""Finds the config file that an option of a script names, and lists the values in it as options."""

import contextlib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trialyard.runner.observer.option import Option, flattened, is_below, of_config

MAX_BYTES = 256 << 10  # A larger file is data.


class ConfigFile(NamedTuple):
    option: Option  # The one that names it.
    options: list[Option]


def find(options: Sequence[Option], folder: Path) -> ConfigFile | None:
    for option in options:
        is_inside = isinstance(option.value, str) and is_below(str(folder / option.value), str(folder))
        if is_inside and (in_file := options_in(folder / option.value)):
            return ConfigFile(option, in_file)
    return None


def options_in(path: Path) -> list[Option]:
    """Empty unless it is a config file."""
    content = _content(path) if path.suffix in (".yml", ".yaml", ".json", ".toml") else None
    if not isinstance(content, dict):
        return []
    return [of_config(name, _number(value)) for name, value in flattened(content)]


def _content(path: Path) -> Any:
    """None if it cannot be read, as the script may have a reader of its own."""
    with contextlib.suppress(OSError, ValueError, yaml.YAMLError):
        if path.stat().st_size <= MAX_BYTES:
            with path.open("rb") as file:
                return tomllib.load(file) if path.suffix == ".toml" else yaml.safe_load(file)
    return None


def _number(value: Any) -> Any:
    """PyYAML takes 1e-3 for text, where JSON and most people mean a number."""
    if isinstance(value, str) and "e-" in value.lower():
        with contextlib.suppress(ValueError):
            return float(value)
    return value
