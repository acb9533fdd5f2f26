"""Finds the metrics that a script prints. Each gets a regex, which is checked against what the script printed."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from trialyard.init import labelled_numbers, printed_tables, regexes
from trialyard.init.labelled_numbers import BEST, LINKING_WORDS, Labelled
from trialyard.init.metric import OUTPUT, Metric, Split
from trialyard.runner.metrics import direction, metric_words, regex_numbers
from trialyard.runner.metrics.output_sources import RegexSearch

MAX_LINES_ALIKE = 1000  # Of the lines that differ only in their numbers, so many are read, from the end.
MAX_LINES = 20_000
MAX_LINE_LENGTH = 2000
MAX_METRICS = 60

_QUALIFIER = re.compile(rf"(?i)(?=[a-z]{{2}})({metric_words.QUALIFIER})")


class _Kind(NamedTuple):
    """The numbers of one kind make one metric."""

    label: str
    context: str  # The word earlier in its line, if any.
    is_average: bool
    heading: str = ""  # The word on an earlier line, if any.


class _Occurrence(NamedTuple):
    line: int
    number: Labelled
    heading: str = ""  # Only the first of its kind below a heading has one.


def metrics_in(output: str) -> list[Metric]:
    """`output` is without the terminal's escape codes."""
    pieces = _thinned(re.findall(r"[^\r\n]+(?:\r(?!\n))?", output))
    lines = [piece.removesuffix("\r") for piece in pieces]
    redrawn = {at for at, piece in enumerate(pieces) if piece.endswith("\r")}
    kinds = _with_headings(_by_kind(lines))
    found = {metric.name: metric for metric in printed_tables.metrics_in(lines)}
    likely_first = sorted(kinds, key=lambda kind: (direction.of_objective(kind.label) is None, kind.is_average))
    for kind in likely_first[:MAX_METRICS]:
        occurrences = _with_usual_previous(_with_usual_step(kinds[kind]))
        if source := _source(kind, occurrences, kinds, lines):
            name, step = source["name"], occurrences[0].number.step
            is_running = kind.is_average or any(one.line in redrawn for one in occurrences)
            found.setdefault(name, Metric(name, _curve(occurrences), source, OUTPUT, step and step.unit, is_running))
    return list(found.values())


def _thinned(lines: list[str]) -> list[str]:
    """A line for each batch must not crowd out the few that come once in an epoch."""
    counts: Counter[str] = Counter()
    kept = []
    for line in reversed(lines):
        letters = re.sub("[^A-Za-z]+", "", line)
        counts[letters] += 1
        if counts[letters] <= MAX_LINES_ALIKE and len(line) <= MAX_LINE_LENGTH:
            kept.append(line)
    return kept[:MAX_LINES][::-1]


def _by_kind(lines: Sequence[str]) -> dict[_Kind, list[_Occurrence]]:
    kinds: dict[_Kind, list[_Occurrence]] = defaultdict(list)
    heading = ""
    below_heading: set[_Kind] = set()
    for at, line in enumerate(lines):
        numbers = labelled_numbers.scan(line)
        names_data = any(Split.of(number.label.text) is not Split.UNKNOWN for number in numbers)
        for number in numbers:
            kind = _Kind(number.label.text, number.context.text if number.context else "", number.is_average)
            kinds[kind].append(_Occurrence(at, number, "" if names_data or kind in below_heading else heading))
            below_heading.add(kind)
        # Lines of running averages are like a heading for the summary that follows them.
        if all(number.is_average for number in numbers) and (word := labelled_numbers.heading(line)):
            heading, below_heading = word, set()
    return kinds


def _with_headings(kinds: dict[_Kind, list[_Occurrence]]) -> dict[_Kind, list[_Occurrence]]:
    """Tells numbers apart by their headings, if the script has no other way to say which are of validation data."""
    splits = {kind: Split.of(f"{kind.context} {kind.label}") for kind in kinds}
    results = [kind for kind in kinds if direction.of_objective(kind.label) and not direction.is_speed(kind.label)]
    if any(splits[kind] is Split.VALIDATION and not kind.is_average for kind in results):
        return kinds
    found: dict[_Kind, list[_Occurrence]] = defaultdict(list)
    for kind, occurrences in kinds.items():
        headings = _telling_headings(occurrences) if splits[kind] is Split.UNKNOWN else set()
        for one in occurrences:
            found[kind._replace(heading=one.heading if one.heading in headings else "")].append(one)
    return found


def _telling_headings(occurrences: list[_Occurrence]) -> set[str]:
    counts = Counter(one.heading for one in occurrences)
    held_out = {heading for heading in counts if Split.of(heading).is_held_out}
    if "" in counts:  # One line such as `Loading test data` says nothing about the first of many losses.
        return {heading for heading in held_out if counts[heading] > 1}
    return set(counts) if held_out else set()  # What follows `Training is done` may well be of other data.


def _with_usual_step(occurrences: list[_Occurrence]) -> list[_Occurrence]:
    """Those that count their steps as most do. So a line in the summary at the end is not taken for one more epoch."""
    by_word: dict[str | None, list[_Occurrence]] = defaultdict(list)
    for one in occurrences:
        by_word[one.number.step.before.strip() if one.number.step else None].append(one)
    usual = max(by_word, key=lambda word: (len(by_word[word]), word is not None))
    counts_of_bar = [float(one.number.step.text) for one in by_word[""] if one.number.step]
    counts_batches = usual == "" and counts_of_bar != sorted(counts_of_bar)  # The bar starts again in each epoch.
    if usual is None or counts_batches:  # A regex without a step matches all the others too.
        return [one._replace(number=one.number._replace(step=None)) for one in occurrences]
    return by_word[usual]


def _with_usual_previous(occurrences: list[_Occurrence]) -> list[_Occurrence]:
    """A regex may count on the label in front only if that is a metric's, and is there in every line."""
    first, *others = {one.number.previous.text if one.number.previous else "" for one in occurrences}
    if not others and direction.of_objective(first):
        return occurrences
    return [one._replace(number=one.number._replace(previous=None)) for one in occurrences]


def _source(
    kind: _Kind, occurrences: list[_Occurrence], kinds: Collection[_Kind], lines: Sequence[str]
) -> dict[str, str] | None:
    """The entry of `metrics:` that reads these numbers and no others, if there is one."""
    labels = {other.label for other in kinds}
    rival_contexts = {other.context for other in kinds if other.label == kind.label} - {kind.context, ""}
    label = _shortened(kind.label, labels)
    after = {"after": regexes.word(kind.heading)} if kind.heading else {}
    expected = [(one.line, repr(one.number.value)) for one in occurrences]  # As text, so that NaN equals itself.
    for regex in regexes.candidates(occurrences[0].number, label, len(occurrences) > 1, labels, rival_contexts):
        if _read(RegexSearch(regex, **after), lines, [label.rpartition(" ")[2], kind.heading]) == expected:
            return {"name": _name(kind.context or kind.heading, label), **after, "regex": regex}
    return None


def _read(search: RegexSearch, lines: Sequence[str], words: list[str]) -> list[tuple[int, str]]:
    """The numbers that it finds, each with its line. For speed, it gets only the lines that have one of the words."""
    found = []
    for at, line in enumerate(lines):
        if any(word and word in line for word in words):
            for match in search.matches(line):
                text = match[2] if match.re.groupindex.get("step") == 1 else match[1]
                found.append((at, repr(float(regex_numbers.without_commas(text)))))
    return found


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
    names_data = Split.of(re.sub(r"\d", " ", word)) is not Split.UNKNOWN
    return names_data or BEST in word.lower() or bool(_QUALIFIER.fullmatch(word) or direction.better(word))


def _name(context: str, label: str) -> str:
    """A label of one word is kept as the script has it."""
    if not context and re.fullmatch(r"[\w/@.-]+", label):
        return label
    words = f"{context} {label}".replace("'s ", " ").split()
    if words[-1] in LINKING_WORDS:
        words.pop()
    return re.sub(r"[^\w/@]+", "_", " ".join(words)).strip("_").lower()


def _curve(occurrences: list[_Occurrence]) -> list[float]:
    """Of the reports in a row for one step, the last counts."""
    numbers = [one.number for one in occurrences]
    if not numbers[0].step:
        return [number.value for number in numbers]
    by_step = itertools.groupby(numbers, lambda number: number.step and number.step.text)
    return [list(same)[-1].value for _, same in by_step]
