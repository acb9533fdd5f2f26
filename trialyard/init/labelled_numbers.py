"""Finds the numbers in a line of output that have a name in front of them, as in `val loss: 0.43`."""

import re
from typing import NamedTuple

from trialyard.runner.metrics import direction
from trialyard.runner.metrics.regex_numbers import NUMBER, without_commas

# These words say which data a metric is of, or that it is not the present value.
VALIDATION = "val|valid|validation|validate|validating|eval|evaluation|evaluating|dev|cv|oob|holdout|held.?out"
TEST = "test|testing"
TRAINING = "train|training"
BEST = "best"

_NUMBER = re.compile(rf"(?<![\w.@])(?<![A-Za-z]-)(?>{NUMBER})(?![\w]|%\||\.\d|:\d)")
_SEPARATOR = re.compile(r"""["']?\s*(?:[:=│]|->)\s*["']?(?:[\w.]+\(\[?)?\Z|\s+\Z""")
_LABEL = re.compile(r"[A-Za-z](?:[\w/@.²^']|-(?! )|(?<![.-]) (?![ -]))*(?: ?[(\[][\w %]+[)\]])?\Z")
_STEP = re.compile(r"(?i)\b(?P<word>epoch|ep|(?:global_)?step|iter(?:ation)?|round)[\s:=#\[]*\Z|\A\[\Z")
_BAR_COUNTER = re.compile(r"\|\s*(\d+)/\d+ \[")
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
    def is_epoch(self) -> bool:
        return self.before.lower().startswith("ep")


class Labelled(NamedTuple):
    label: Mark
    separator: str
    value: float
    context: Mark | None  # An earlier word such as "Test", which says what the label leaves open.
    step: Step | None


def scan(line: str) -> list[Labelled]:
    found: list[tuple[Mark, str, float]] = []
    steps: list[Step] = []
    taken = 0  # The end of the last number that had a name.
    for number in _NUMBER.finditer(line):
        start = max(taken, number.start() - _MAX_GAP)
        gap, value = line[start : number.start()], float(without_commas(number[0]))
        if (step := _STEP.search(gap)) and (step["word"] or re.match(r"\[\d+\]", line)):
            steps.append(Step(start + step.start(), step[0], without_commas(number[0])))
            taken = number.end()
            continue
        separator = _SEPARATOR.search(gap)
        label = separator and _LABEL.search(gap[: separator.start()])
        if separator and label and (separator[0].strip() or _is_metric_in_prose(label[0], number[0])):
            found.append((Mark(start + label.start(), label[0]), separator[0], value))
            taken = number.end()
    if counter := _BAR_COUNTER.search(line):
        steps.append(Step(counter.start(), "", counter[1]))
    step_of_line = min(steps, key=lambda step: not step.is_epoch, default=None)
    labels = [label.text for label, _, _ in found]
    return [Labelled(label, sign, value, _context(line, label, labels), step_of_line) for label, sign, value in found]


def _is_metric_in_prose(label: str, number: str) -> bool:
    """With only a space between them, as in `val loss 0.43`, a count or a word must not pass for a metric."""
    words = label.split()
    last = words[-2] if len(words) > 1 and words[-1] in ("is", "was", "of") else words[-1]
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
