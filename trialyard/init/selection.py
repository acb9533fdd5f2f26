"""Decides which of a script's options are tuned, and says why the others are not."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trialyard.init import option_words as words
from trialyard.init import ranges
from trialyard.init.option_words import has
from trialyard.init.ranges import Range
from trialyard.runner.observer.option import Option, spaced

MAX_TUNED = 10  # A few dozen trials cannot search more.
MAX_CHOICES = 8  # A longer list is a library's catalogue, with entries that need other packages or settings.
MANY_OPTIONS = 30  # A script with more has a library's options too, so only those that are known by name are tuned.

_PLAIN_SECTIONS = ("train", "experiment", "config", "cfg")  # As sections of a config, these words say nothing.

# The hyperparameters that are known by name, in the order in which they usually matter.
_KNOWN = (
    words.LEARNING_RATE,
    words.WEIGHT_DECAY,
    words.BATCH_SIZE,
    words.DROPOUT,
    words.MOMENTUM,
    words.METHOD,
    words.WIDTH,
    words.DEPTH,
    words.COUNT,
    words.WARMUP,
)


@dataclass
class Selection:
    tuned: list[Option] = field(default_factory=list)
    space: dict[str, Range] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    seed: Option | None = None
    fixed: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Names, by the reason.

    def tunes(self, pattern: str) -> bool:
        return any(has(pattern, option.words) for option in self.tuned)


def select(options: Sequence[Option], given: Collection[str], by_loss: bool, sets_seed: bool = True) -> Selection:
    """`given` names the options that the user has set. `by_loss` says that trials are compared by a loss."""
    selection = Selection()
    candidates: list[tuple[Option, Range]] = []
    for option in _without_fixed_groups(options):
        if sets_seed and not selection.seed and option.name not in given and _is_seed(option):
            selection.seed = option
        elif reason := _why_fixed(option, option.name in given, by_loss):
            selection.fixed[reason].append(option.name)
        elif found := _range(option, options):
            candidates.append((option, found))
        else:
            selection.fixed["No range follows from the default"].append(option.name)

    ranked = sorted((option for option, _ in candidates), key=_rank)
    if len(options) > MANY_OPTIONS and any(map(_is_known, ranked)):
        ranked = list(filter(_is_known, ranked))
    for option, found in candidates:
        if option in ranked[:MAX_TUNED]:
            _add(selection, option, found, by_loss)
        else:
            selection.fixed["Left out, to keep the search small"].append(option.name)
    return selection


def _range(option: Option, options: Sequence[Option]) -> Range | None:
    name = _own_words(option)
    found = ranges.around(option, name)
    for other in options if has(words.WIDTH, name) else ():
        if found and has(words.HEADS, other.words) and type(other.value) is int and other.value > 0:
            found = ranges.divisible_by(other.value, found, option.value)
    return found


def _add(selection: Selection, option: Option, found: Range, by_loss: bool) -> None:
    selection.tuned.append(option)
    selection.space[option.name], selection.defaults[option.name] = found, option.value
    if not option.branches:
        return
    branches = []
    for choice, options in option.branches.items():
        inner = [replace(one, name=one.name.removeprefix(f"{option.name}.")) for one in options]
        own = select(inner, (), by_loss, sets_seed=False)
        branches.append({"_name": choice, **own.space})
        if choice == option.value:
            selection.defaults[option.name] = {"_name": choice, **own.defaults}
            for reason, names in own.fixed.items():
                selection.fixed[reason] += [f"{option.name}.{name}" for name in names]
    selection.space[option.name] = {"_type": "choice", "_value": branches}


def _without_fixed_groups(options: Sequence[Option]) -> list[Option]:
    """A config group such as `data` keeps its choice, but the values of that choice may still be tuned."""
    found = []
    for option in options:
        if option.branches and not has(f"{words.METHOD}|model|net|network|arch", option.words):
            found += [replace(option, choices=[], branches={}), *option.branches[option.value]]
        else:
            found.append(option)
    return found


def _is_seed(option: Option) -> bool:
    is_number = option.value is None or type(option.value) is int
    return (
        is_number
        and not option.obstacle
        and has(words.SEED, option.words)
        and not has(words.SEED_OF_DATA, option.words)
    )


def _why_fixed(option: Option, is_given: bool, by_loss: bool) -> str | None:
    if reason := _fixed_by_name(option):
        return reason
    is_switch = option.is_flag or bool(option.choices)
    if option.obstacle:
        return option.obstacle
    if is_switch and is_given:
        return "You have set them"
    in_help = words.FIXED_IN_HELP if is_switch else words.FIXED_IN_HELP_OF_NUMBER
    if not _is_known(option) and has(in_help, spaced(option.help)):
        return "Their help shows that they are no hyperparameters"
    if by_loss and has(words.PART_OF_LOSS, option.words):
        return "They would change the loss by which trials are compared"
    if len(option.choices) > MAX_CHOICES:
        return "Too many choices to try them all"
    return None


def _fixed_by_name(option: Option) -> str | None:
    """A config's sections count too. But one such as `data` may hold a known hyperparameter: `data.batch_size`."""
    name = _own_words(option)
    if has(words.LEAF_SIZE, name):  # Such as min_samples_split, whose words are also those of the data.
        return None
    sections = [spaced(one) for one in option.name.split(".")[:-1] if one not in _PLAIN_SECTIONS]
    if _is_known(option):
        sections = [section for section in sections if has(words.FIXED[words.LOGGING], section)]
    names = [re.sub("per (device|gpu)", "", name).strip(), *sections]
    return next((reason for one in names for reason, pattern in words.FIXED.items() if has(pattern, one)), None)


def _is_known(option: Option) -> bool:
    return _rank(option) < len(_KNOWN)


def _rank(option: Option) -> int:
    """Its place among the hyperparameters that are known by name. All others come after those."""
    name = _own_words(option)
    if isinstance(option.value, bool) or option.choices in (["true", "false"], ["True", "False"]):
        return len(_KNOWN)
    fitting = (pattern for pattern in _KNOWN if has(pattern, name) and (option.choices or pattern != words.METHOD))
    return next(map(_KNOWN.index, fitting), len(_KNOWN))


def _own_words(option: Option) -> str:
    """Without the sections of a config. An option with only a short spelling goes by its help, if that is short."""
    name = spaced(option.name.rpartition(".")[2])
    summary = spaced(option.help.partition("(")[0])
    return summary if len(name) == 1 and option.name.startswith("-") and 0 < len(summary.split()) <= 4 else name
