"""One option of a script, in the same form whichever library declared it."""

from __future__ import annotations

import enum
import os
import re
from dataclasses import dataclass, field
from typing import Any

_OUTPUT = re.compile(
    r"\b(out|output|outputs|save|log|logs|logging|results?|export|work|exp|runs?|tb|tensorboard)(dir|path|file)?\b"
    r"|\b(ckpt|checkpoints?) ?(dir|folder)\b|\bdefault root dir\b"
)
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_INPUT = re.compile(r"\b(load|resume|restore|init|pretrained|input|from|config)\b")


@dataclass
class Option:
    """A flag is named after the spelling that changes its default, such as `no-shuffle`, so its value is False."""

    name: str  # Without the two dashes, or a dotted key of a config.
    value: Any  # As the script got it, in plain JSON.
    spellings: list[str] = field(default_factory=list)  # All that the command line takes for it, with their dashes.
    help: str = ""
    is_flag: bool = False
    is_missing: bool = False  # It is required, and was not given.
    choices: list[Any] = field(default_factory=list)
    low: float | None = None
    high: float | None = None
    obstacle: str = ""  # Why a trial cannot set it, in words that follow the names of such options.
    comes_first: bool = False  # It has to stand in front of the other arguments, such as a subcommand.
    branches: dict[str, list[Option]] = field(default_factory=dict)  # The options that come with each choice.

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Option:
        branches = {choice: list(map(cls.from_json, options)) for choice, options in data["branches"].items()}
        return cls(**{**data, "branches": branches})

    @property
    def words(self) -> str:
        return spaced(self.name)

    @property
    def names_output(self) -> bool:
        return isinstance(self.value, str) and bool(_OUTPUT.search(self.words)) and not _INPUT.search(self.words)

    @property
    def writes_elsewhere(self) -> bool:
        """Whether it names a place for the script's output that is not below the working folder."""
        is_outside = self.names_output and self.value.startswith(("/", "~/", "../"))
        return is_outside and self.value not in _DEVICES and not is_below(self.value, os.getcwd())


def spaced(name: str) -> str:
    """`batchSize`, `batch_size` and `--batch-size` are all "batch size"."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()


def is_below(path: str, folder: str) -> bool:
    return f"{os.path.abspath(os.path.expanduser(path))}/".startswith(f"{folder}/")


def name_of(spellings: list[str]) -> str:
    """The longest spelling tells the most. One with a single dash keeps it, as placeholders would add two."""
    longest = max(spellings, key=lambda spelling: (spelling.startswith("--"), len(spelling)))
    return longest[2:] if longest.startswith("--") else longest


def plain(value: Any) -> Any:
    """The value as JSON can hold it. Other objects become their text."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return str(value)
