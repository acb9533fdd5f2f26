"""One option of a script, in the same form whichever library declared it."""

from __future__ import annotations

import enum
import os
import re
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, List

_OUTPUT = re.compile(
    r"\b(out|output|outputs|save|log|logs|logging|results?|export|work|exp|runs?|tb|tensorboard)(dir|path|file)?\b"
    r"|\b(ckpt|checkpoints?) ?(dir|folder)\b|\bdefault root dir\b"
)
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_INPUT = re.compile(r"\b(load|resume|restore|init|pretrained|input|from|config)\b")
_OUTPUT_IN_HELP = re.compile(r"(?i)\b(save|saving|write)\b")
_MODEL = re.compile(r"\b(model|ckpt|checkpoints?|weights|snapshots?)\b")


class Obstacle:
    """Why trials cannot set an option. Each is the heading under which the user sees such options."""

    POSITIONAL = "They are positional"
    OWN_FORM = "They are given in a way of their own"
    EXCLUSIVE = "They exclude other options"
    NO_EFFECT = "They change nothing"
    NO_TYPE = "They have no type=, so they would arrive as text"
    WRONG_TYPE = "They have type=int, though their default is no whole number"
    INTERPOLATED = "They follow other values"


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
    obstacle: str = ""  # One of `Obstacle`, if a trial cannot set it.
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
        if not isinstance(self.value, str) or _INPUT.search(self.words):
            return False
        if _MODEL.search(self.words) and self._is_outside:
            # A model that is not there yet cannot be one to load.
            is_new = not os.path.exists(os.path.expanduser(self.value))
            if is_new or _OUTPUT_IN_HELP.search(self.help):
                return True
        return bool(_OUTPUT.search(self.words))

    @property
    def writes_elsewhere(self) -> bool:
        """Whether it names a place for the script's output that is not below the working folder."""
        return self.names_output and self._is_outside

    def may_name_output_at(self, path: str) -> bool:
        """Whether it names that file, which the script writes, or the folder that holds it."""
        if self.obstacle or not self._is_outside or _INPUT.search(self.words) or "data" in self.words:
            return False
        return os.path.abspath(os.path.expanduser(self.value)) in (path, os.path.dirname(path))

    def set_truth_choices(self, true: str, false: str) -> None:
        """For an option that takes one of these two words, unlike a flag."""
        self.choices, self.value = [true, false], true if self.value else false

    @property
    def _is_outside(self) -> bool:
        is_path = isinstance(self.value, str) and self.value.startswith(("/", "~/", "../"))
        return is_path and self.value not in _DEVICES and not is_below(self.value, os.getcwd())


Found = Callable[[List[Option]], None]  # It is told of the options that a parser has read.


def flattened(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested mappings, with its dotted name."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif not str(key).startswith("_"):  # Such as _target_, which names a class.
            yield f"{prefix}{key}", value


def of_config(name: str, value: Any) -> Option:
    """The option for one value of a config."""
    if isinstance(value, enum.Enum):
        return Option(name, value.name, choices=[member.name for member in type(value)])
    return Option(name, plain(value), choices=[False, True] if isinstance(value, bool) else [])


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
