"""Finds the numbers in a line of output that have a name in front of them, as in `val loss: 0.43`."""

import re
from typing import NamedTuple

from trialyard.runner.metrics import direction
from trialyard.runner.metrics.regex_numbers import NUMBER, without_commas

# These words say which data a metric is of, or that it is not the present value.
VALIDATION = "val|valid|validation|validate|validating|eval|evaluation|evaluating|dev|cv|oob|oof|holdout|held.?out"
TEST = "test|testing"
TRAINING = "train|training"
BEST = "best"

LINKING_WORDS = ("is", "was", "of")  # They may stand between a name and its number.

# A number that is no part of a word, a version, a time of day or the percentage of a progress bar.
_NUMBER = re.compile(rf"(?<![\w.@])(?<![A-Za-z]-)(?>{NUMBER})(?![\w]|%\||\.\d|:\d)")
# A sign or blank space, and then perhaps the start of a wrapper such as `tensor(` or `[`.
_SEPARATOR = re.compile(r"""(?:["']?\s*(?:[:=│]|->)\s*["']?|\s+)(?:[\w.]+\()?\[?\Z""")
# Words with single spaces between them, and then perhaps a remark such as `(val)`.
_LABEL = re.compile(r"[A-Za-z](?:[\w/@.²^']|-(?! )|(?<![.-]) (?![ -]))*(?: ?[(\[][\w %]+[)\]])?\Z")
_STEP = re.compile(r"(?i)\b(?P<word>epoch|ep|(?:global_)?step|iter(?:ation)?|round|fold)[\s:=#\[]*\Z|\A\[\Z")
_BAR_COUNTER = re.compile(r"\|\s*(\d+)/\d+ \[")
_BATCH_COUNTER = re.compile(r"\[\s*\d+/\d+")
_AVERAGE = re.compile(rf"\s*\(\s*({NUMBER})\)")
_CONTEXT = re.compile(rf"(?i)(?<![\w/])({VALIDATION}|{TEST}|{TRAINING}|{BEST})(?![\w/]|\.\w)")
_NAMES_ITS_DATA = re.compile(rf"(?i)(?<![a-z])({VALIDATION}|{TEST}|{TRAINING})(?![a-z])")
_MAX_GAP = 120  # A label is no longer than this, and the search for one need not read a long line to its start.


class Mark(NamedTuple):
    """A piece of a line, and where it starts."""

    start: int
    text: str


class Step(NamedTuple):
    start: int
    before: str  # The text in front of the number, such as "Epoch ". A progress bar's counter has none.
    text: str

    @property
    def unit(self) -> str:
        word = self.before.lower()
        return "epoch" if word.startswith("ep") else "fold" if word.startswith("fold") else "step"


class Labelled(NamedTuple):
    label: Mark
    separator: str
    value: float
    is_average: bool  # It is the average so far, in brackets after one batch's value: `Loss 0.71 (0.65)`.
    context: Mark | None = None  # An earlier word such as "Test", which says what the label leaves open.
    step: Step | None = None
    previous: Mark | None = None  # The label in front of it in its line.


def scan(line: str) -> list[Labelled]:
    found: list[Labelled] = []
    steps: list[Step] = []
    taken = 0  # The end of the last number that had a name.
    for number in _NUMBER.finditer(line):
        start = max(taken, number.start() - _MAX_GAP)
        step = _STEP.search(line[start : number.start()])
        if step and (step["word"] or re.match(r"\[\d+\]", line)):
            steps.append(Step(start + step.start(), step[0], without_commas(number[0])))
        elif labelled := _labelled(line, start, number):
            found.append(labelled._replace(previous=found[-1].label if found else None))
        else:
            continue
        taken = number.end()
    if counter := _BAR_COUNTER.search(line):
        steps.append(Step(counter.start(), "", counter[1]))
    step_of_line = min(steps, key=lambda step: ("epoch", "step", "fold").index(step.unit), default=None)
    labels = [one.label.text for one in found]
    return [one._replace(context=_context(line, one.label, labels), step=step_of_line) for one in found]


def heading(line: str) -> str | None:
    """The word by which a line such as `Test results:` says what data the lines below it are of."""
    words = [word for word in _CONTEXT.findall(line) if word.lower() != BEST]
    return words[-1] if words and not _BAR_COUNTER.search(line) else None


def _labelled(line: str, start: int, number: re.Match[str]) -> Labelled | None:
    """The number with its label, if one stands between `start` and it."""
    gap = line[start : number.start()]
    separator = _SEPARATOR.search(gap)
    label = separator and _LABEL.search(gap[: separator.start()])
    if not separator or not label:
        return None
    if separator[0].endswith("[") and not line[number.end() :].lstrip(". ").startswith("]"):
        return None  # It is only the first of a list.
    if not re.search("[:=│>]", separator[0]) and not _is_metric_in_prose(label[0], number[0]):
        return None
    # Outside a count of batches, a second number in brackets is rather a standard deviation.
    average = _AVERAGE.match(line, number.end()) if _BATCH_COUNTER.search(line) else None
    value = float(without_commas(average[1] if average else number[0]))
    return Labelled(Mark(start + label.start(), label[0]), separator[0], value, is_average=bool(average))


def _is_metric_in_prose(label: str, number: str) -> bool:
    """With only a space between them, as in `val loss 0.43`, a count or a word must not pass for a metric."""
    words = label.split()
    last = words[-2] if len(words) > 1 and words[-1] in LINKING_WORDS else words[-1]
    return not number.isdigit() and direction.better(last) is not None


def _context(line: str, label: Mark, labels: list[str]) -> Mark | None:
    """In `Test set: loss 0.3` and in `val loss: 0.3, acc: 0.9`, the first word holds for what follows it."""
    earlier = [Mark(match.start(), match[0]) for match in _CONTEXT.finditer(line, 0, label.start)]
    if _NAMES_ITS_DATA.search(label.text):
        earlier = [mark for mark in earlier if mark.text.lower() == BEST]
    if not earlier or f"{earlier[-1].text} {label.text}" in labels:
        return None
    is_part_of_label = any(one.lower().startswith(BEST) for one in labels)
    return None if earlier[-1].text.lower() == BEST and is_part_of_label else earlier[-1]
