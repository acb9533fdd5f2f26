"""Writes a regex for each metric that a script prints, and checks it against all that the script printed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trialyard.init.labelled_numbers import BEST, TEST, TRAINING, VALIDATION, Labelled, Step, scan
from trialyard.runner.metrics import direction, metric_words, regex_numbers

MAX_LINES = 20_000  # From the end of the output.
MAX_LINE_LENGTH = 2000
MAX_METRICS = 60

_VALUE = f"({regex_numbers.PLACEHOLDER})"
_KEPT_IN_LABEL = re.compile(rf"(?i)(?<![a-z])({VALIDATION}|{TEST}|{TRAINING}|{BEST})(?![a-z])")
_QUALIFIER = re.compile(rf"(?i)(?=[a-z]{{2}})({metric_words.QUALIFIER})")

Occurrences = list[tuple[int, Labelled]]  # Each with the number of its line.


class Pattern(NamedTuple):
    name: str
    regex: str
    values: list[float]  # One for each step, or for each match if it has no steps.
    step: str | None  # "epoch", "step", or None.
    is_redrawn: bool  # It is in a progress bar, which is drawn again every so often.


def patterns(output: str) -> list[Pattern]:
    """`output` is without the terminal's escape codes."""
    pieces = re.findall(r"[^\r\n]+(?:\r(?!\n))?", output)[-MAX_LINES:]
    lines = [piece.removesuffix("\r") if len(piece) <= MAX_LINE_LENGTH else "" for piece in pieces]
    by_label: dict[tuple[str, str], Occurrences] = defaultdict(list)
    for at, line in enumerate(lines):
        for one in scan(line):
            by_label[one.context.text if one.context else "", one.label.text].append((at, one))
    likely_first = sorted(by_label, key=lambda key: direction.of_objective(key[1]) is None)
    found: dict[str, Pattern] = {}
    for context, label in likely_first[:MAX_METRICS]:
        occurrences = _with_usual_step(by_label[context, label])
        short = _shortened(label, {other for _, other in by_label})
        regexes = _regexes(occurrences[0][1], short, list(by_label))
        if regex := next((regex for regex in regexes if _finds_just(regex, occurrences, lines)), None):
            is_redrawn = any(pieces[at].endswith("\r") for at, _ in occurrences)
            name = _name(context, short)
            found.setdefault(name, Pattern(name, regex, _curve(occurrences), _step_kind(occurrences), is_redrawn))
    return list(found.values())


def _with_usual_step(occurrences: Occurrences) -> Occurrences:
    """Those that count their steps as most do. So a line in the summary at the end is not taken for one more epoch."""
    counters = [float(one.step.text) for _, one in occurrences if one.step and not one.step.before]
    if any(later < earlier for earlier, later in itertools.pairwise(counters)):  # It counts the batches of an epoch.
        occurrences = [
            (at, one._replace(step=None) if one.step and not one.step.before else one) for at, one in occurrences
        ]
    kinds: dict[str | None, Occurrences] = defaultdict(list)
    for at, one in occurrences:
        kinds[one.step and one.step.before.strip()].append((at, one))
    usual = max(kinds, key=lambda kind: (len(kinds[kind]), kind is not None))
    if usual is None:  # A regex without a step would match the others too.
        return [(at, one._replace(step=None)) for at, one in occurrences]
    return kinds[usual]


def _shortened(label: str, all_labels: set[str]) -> str:
    """Drops the words at its start that add nothing. They may be the name of a setting, which other trials lack."""
    words = label.split(" ")
    while len(words) > 1 and not _tells_something(words[0]):
        rest = " ".join(words[1:])
        is_taken = any(other != label and f" {other}".endswith(f" {rest}") for other in all_labels)
        if is_taken or direction.of_objective(rest) != direction.of_objective(label):
            break
        words = words[1:]
    return " ".join(words)


def _tells_something(word: str) -> bool:
    return bool(_KEPT_IN_LABEL.search(word) or _QUALIFIER.fullmatch(word) or direction.better(word))


def _regexes(one: Labelled, label: str, keys: Sequence[tuple[str, str]]) -> Iterator[str]:
    """From the plainest to the strictest. `keys` are the contexts and labels of all that was printed."""
    longer = [other.removesuffix(label) for _, other in keys if other != one.label.text and other.endswith(f" {label}")]
    not_longer = "".join(f"(?<!{_escaped(word)} )" for word in sorted({start.split()[-1] for start in longer}))
    own_context = one.context.text if one.context else ""
    rivals = sorted({context for context, other in keys if other == one.label.text} - {own_context, ""})
    not_rivals = [rf"^(?!.*\b(?:{'|'.join(map(_escaped, rivals))})\b).*?"] if rivals else []
    for start, boundary in itertools.product(["", *not_rivals], [r"\b", rf"(?<![\w/.@-]){not_longer}"]):
        parts = [(one.label.start, boundary + _escaped(label) + _separator(one.separator) + _VALUE)]
        if one.context:
            parts.append((one.context.start, rf"\b{_escaped(one.context.text)}\b"))
        if one.step:
            parts.append((one.step.start, _step_regex(one.step)))
        yield start + ".*?".join(text for _, text in sorted(parts))


def _step_regex(step: Step) -> str:
    if not step.before:
        return r"\|\s*(?P<step>\d+)/"
    if step.before == "[":
        return r"^\[(?P<step>\d+)\]"
    word = re.split(r"\W", step.before)[0]
    number = regex_numbers.PLACEHOLDER if "." in step.text else r"\d+"
    return rf"\b{word}{_separator(step.before.removeprefix(word))}(?P<step>{number})"


def _separator(text: str) -> str:
    """Numbers are often padded to a width, so the blank space in front of one may differ from line to line."""
    if not text.strip():
        return r"\s+" if text else ""
    return r"\s*".join(map(_escaped, re.split(r"\s+", f"{text.rstrip()} ")))


def _escaped(text: str) -> str:
    """Less than `re.escape`, so that people can read the result."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)


def _finds_just(regex: str, occurrences: Occurrences, lines: Sequence[str]) -> bool:
    pattern = regex_numbers.compiled(regex)
    group = 1 if pattern.groupindex.get("step") != 1 else 2
    label = occurrences[0][1].label.text.rpartition(" ")[2]
    matched = [
        (at, repr(float(regex_numbers.without_commas(match[group]))))
        for at, line in enumerate(lines)
        if label in line
        for match in pattern.finditer(line)
    ]
    return matched == [(at, repr(one.value)) for at, one in occurrences]


def _name(context: str, label: str) -> str:
    """A label of one word is kept as the script has it."""
    if not context and re.fullmatch(r"[\w/@.-]+", label):
        return label
    return re.sub(r"[^\w/@]+", "_", f"{context} {label}").strip("_").lower()


def _curve(occurrences: Occurrences) -> list[float]:
    """Of the reports in a row for one step, the last counts."""
    ones = [one for _, one in occurrences]
    if not ones[0].step:
        return [one.value for one in ones]
    return [list(same)[-1].value for _, same in itertools.groupby(ones, lambda one: one.step and one.step.text)]


def _step_kind(occurrences: Occurrences) -> str | None:
    step = occurrences[0][1].step
    return step and ("epoch" if step.is_epoch else "step")
