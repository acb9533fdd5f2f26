"""Tells from a metric's name whether more of it is better. Objectives and `compare` share these rules.

The last term in a name is what it measures: reward_model_loss is a loss. A wrong answer would do more harm than
none, so there is no answer where terms conflict, or where another word casts doubt on the term. `metric_words` lists
the words.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from trialyard.runner.metrics import metric_words as words

Better = Literal["lower", "higher"]


class _Kind(NamedTuple):
    pattern: str
    better: Better
    group: Literal["result", "speed", "memory"] = "result"
    overrules: bool = False  # as the last term, it decides whatever terms come before it


class _Term(NamedTuple):
    kind: _Kind
    text: str
    before: str  # the rest of the name, on either side
    after: str


_QUALITY = _Kind(words.QUALITY, "higher")
# Where several kinds match at the same word, the first counts.
_KINDS = (
    _QUALITY,
    _Kind(words.LOSS, "lower", overrules=True),
    _Kind(words.ERROR, "lower"),
    _Kind(words.TIME, "lower", "speed", overrules=True),
    _Kind(words.RATE, "higher", "speed", overrules=True),
    _Kind(words.PER_TIME, "higher", "speed"),
)
_WEAK_KINDS = (
    _Kind(words.WEAK_TIME, "lower", "speed", overrules=True),
    _Kind(words.WEAK_RATE, "higher", "speed"),
    _Kind(words.MEMORY, "lower", "memory"),
)
_BARE_KINDS = (_Kind(words.BARE_ERROR, "lower"), _Kind(words.BARE_QUALITY, "higher"))
# What follows these is not what is measured: the cost in revenue_per_cost, or the rate in latency_at_100_qps.
_CONDITION = r"per (unit )?\w+|(at|(under|within)(?= \d)) .*"


def by_glob(globs: Mapping[str, str], metric: str) -> str | None:
    """An exact name wins, and then the first glob that matches."""
    return globs.get(metric) or next((value for glob, value in globs.items() if fnmatchcase(metric, glob)), None)


def better(metric: str, globs: Mapping[str, str] | None = None) -> Better | None:
    """For a benchmark's metric. `globs` is a suite's `better`, which wins over the name."""
    if said := by_glob(globs or {}, metric):
        return "lower" if said == "lower" else "higher"
    term = _measured(metric)
    return term.kind.better if term else None


def of_objective(metric: str) -> Better | None:
    """Stricter than `better`: a benchmark is known to measure speed, while an objective may be anything."""
    term = _measured(metric)
    if term is None or re.match(r"\s*(-|1\s*[-/_]|inv(erse)?_[a-z]+$)", metric):  # such as -loss and 1-accuracy
        return None
    if re.match(rf"({words.RATE_ONLY_IN_BENCHMARKS})\b(?! per (s|sec|second)\b)", term.text + term.after):
        return None
    if _has(words.MAYBE_LONGER, _spaced(metric)) or _has("at", term.before):
        return None
    if re.fullmatch(words.EVERYDAY, term.text) and not _only_qualifiers(re.sub(_CONDITION, "", term.after)):
        return None
    return term.kind.better


@lru_cache(4096)
def is_speed(metric: str) -> bool:
    return any(term.kind.group == "speed" for term in _terms(_spaced(metric)))


@lru_cache(4096)
def is_tail(metric: str) -> bool:
    """Whether it is an extreme or a high percentile, which a few measurements decide."""
    return _has("max|min|p?9[0-9]+", _spaced(metric))


@lru_cache(4096)
def _measured(metric: str) -> _Term | None:
    """The term that decides the direction, if one does."""
    name = _spaced(metric)
    terms = _terms(name)
    if not terms or _has(words.DOUBTFUL_PHRASES, name):
        return None
    last = terms[-1]
    rivals = [term for term in terms if term.kind.better != last.kind.better]
    if rivals and (not last.kind.overrules or _is_divisor(last, rivals[-1], metric)):
        return None
    return None if _is_doubtful(last) else last


@lru_cache(4096)
def _terms(name: str) -> list[_Term]:
    if terms := _find(_KINDS, name) or _find(_WEAK_KINDS, name):
        return terms
    # Where nothing before "at" is measured, the end of the name may be: p99_at_100qps_latency.
    if end := re.fullmatch(r"(.* at .* )(latency|throughput|time|bw)", name):
        return [term._replace(before=end[1]) for term in _find(_KINDS, end[2])]
    return [term for term in _find(_BARE_KINDS, name) if _only_qualifiers(term.before + term.after)]


def _find(kinds: tuple[_Kind, ...], name: str) -> list[_Term]:
    """A term may end in a number, as acc1 and map50 do."""
    groups = "|".join(rf"(?P<kind{index}>{kind.pattern})\d*" for index, kind in enumerate(kinds))
    return [
        _Term(kinds[int(match.lastgroup[len("kind") :])], match[0], name[: match.start()], name[match.end() :])
        for match in re.finditer(rf"\b(?:(?:{words.NO_TERM}|{_CONDITION})|{groups})\b", name)
        if match.lastgroup
    ]


def _is_divisor(last: _Term, rival: _Term, metric: str) -> bool:
    """As in throughput/latency and accuracy_per_training_time. In time/fps, "time" only names a group of metrics."""
    is_quotient = _spaced(metric.rpartition("/")[2]) == last.text == rival.after.strip()
    return (is_quotient and _only_qualifiers(rival.before) and rival.text != "time") or rival.after.startswith(" per ")


def _is_doubtful(term: _Term) -> bool:
    others = term.before + term.after
    if _has(words.ALWAYS_DOUBTFUL, others) or _has(words.DOUBTFUL_AFTER, term.after):
        return True
    if term.kind.group != "result":
        return False
    if _has(words.DOUBTFUL_BEFORE_RESULT, term.before) or _has(words.DOUBTFUL_AFTER_RESULT, term.after):
        return True
    return term.kind is _QUALITY and _has(words.DOUBTFUL_QUALITY, term.before + term.text + term.after)


def _only_qualifiers(text: str) -> bool:
    return all(re.fullmatch(words.QUALIFIER, word) for word in text.split())


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", text))


def _spaced(metric: str) -> str:
    """`valLoss`, `val/loss` and `Val-Loss` are all "val loss"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z]\w)|(?<=[A-Z0-9])(?=[A-Z][a-z]{3})", " ", metric).lower()
    name = re.sub(r"/(?=(s|sec|second)\b)", " per ", name).replace("@", " at ").replace("²", "2").replace("^", "")
    return re.sub(r"[\W_]+", " ", name).strip()
