"""Writes the regexes that may read a labelled number, plainly enough for people to check."""

import itertools
import re
from collections.abc import Collection, Iterator

from trialyard.init.labelled_numbers import BEST, Labelled, Step
from trialyard.runner.metrics.regex_numbers import PLACEHOLDER

_VALUE = f"({PLACEHOLDER})"
_AVERAGE = rf"\S+\s*\(\s*{_VALUE}\)"
# Other trials may print lines that the one run did not, such as `Stopping early, best val loss: 0.3`.
_NOT_BEST = "(?<![Bb]est )"


def candidates(
    one: Labelled, label: str, is_curve: bool, labels: Collection[str], rival_contexts: Collection[str]
) -> Iterator[str]:
    """From the plainest to the strictest.

    `label` is the end of the number's label, or all of it, and `labels` are all that the script printed. The number's
    label also stands after the words of `rival_contexts`, where it means something else.
    """
    longer = [other for other in labels if other != one.label.text and other.endswith(f" {label}")]
    words_before = sorted({other.removesuffix(label).split()[-1] for other in longer})
    strict_boundary = r"(?<![\w/.@-])" + "".join(f"(?<!{_escaped(word)} )" for word in words_before)
    starts = [""]
    if rival_contexts:
        starts.append(rf"^(?!.*\b(?:{'|'.join(map(_escaped, sorted(rival_contexts)))})\b).*?")
    is_best = BEST in f"{one.context and one.context.text} {label}".lower()
    guard = _NOT_BEST if is_curve and not is_best else ""
    value = _escaped(label) + _separator(one.separator) + (_AVERAGE if one.is_average else _VALUE)

    for start, boundary in itertools.product(starts, [r"\b", strict_boundary]):
        parts = {}  # By their place in the line.
        if one.step:
            parts[one.step.start] = _step(one.step)
        elif one.previous and is_curve:  # It tells the line of results from a sentence that quotes one of them.
            last_word = one.previous.text.rpartition(" ")[2]
            parts[one.previous.start + len(one.previous.text)] = _escaped(last_word)
        if one.context:
            parts[one.context.start] = guard + word(one.context.text)
        parts[one.label.start] = ("" if one.context else guard) + boundary + value
        yield start + ".*?".join(parts[place] for place in sorted(parts))


def word(text: str) -> str:
    return rf"\b{_escaped(text)}\b"


def _step(step: Step) -> str:
    if not step.before:
        return r"\|\s*(?P<step>\d+)/"
    if step.before == "[":
        return r"^\[(?P<step>\d+)\]"
    name = re.split(r"\W", step.before)[0]
    number = PLACEHOLDER if "." in step.text else r"\d+"
    return rf"\b{name}{_separator(step.before.removeprefix(name))}(?P<step>{number})"


def _separator(text: str) -> str:
    """Numbers are often padded to a width, so the blank space in front of one may differ from line to line."""
    if not text.strip():
        return r"\s+" if text else ""
    return r"\s*".join(map(_escaped, re.split(r"\s+", f"{text.rstrip()} ")))


def _escaped(text: str) -> str:
    """Less than `re.escape`, which also escapes spaces and dashes."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
