"""Whether more of a metric is better, from the suite's `better` or else from the words in its name."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

Better = Literal["lower", "higher"]

_RATE = (
    "throughput|goodput|bandwidth|(bus|alg)?bw|[kmgtp]?flops|[it]?ops|[qrtf]ps|[gm]bps|mfu|speed(up)?"
    "|per (m?s|sec|second|min|minute|hour)"
    "|(samples|examples|images|imgs?|tokens|toks?|items|steps|it|reqs?|requests|[kmgt]i?b|[kmgtp]flop) (s|sec)"
)
_TIME = "(step|run|wall)?times?|latency|lat|duration|elapsed|overhead|[mun]s|secs?|seconds|(?<=. )s$|^s (it|step)"
# The first that matches wins. What a name ends with is what it measures.
_WORDS: list[tuple[str, Better]] = [
    ("(time|latency|duration|elapsed|(?<!per )([mun]s|seconds)|errors?|cost) per|time to", "lower"),
    ("(time|latency|lat|duration)( ([mun]?s|p?[0-9]+|avg|mean|median|min|max))*$", "lower"),
    ("efficiency$", "higher"),
    (_RATE, "higher"),
    (_TIME, "lower"),
    ("loss|errors?|cost|perplexity|ppl|r?mse|mae|memory|mem", "lower"),
    ("accuracy|acc|auc|f1|score|reward|efficiency", "higher"),
]
# These say how a run was set up, or how much it varied.
_NEITHER = "std|stdev|stddev|variance|limit|timestamp|(start|end) time|peak [tg]?flops|num|count|loss scale|free"


def by_glob(globs: Mapping[str, str], metric: str) -> str | None:
    """An exact name wins, and then the first glob that matches."""
    return globs.get(metric) or next((value for glob, value in globs.items() if fnmatchcase(metric, glob)), None)


def better(metric: str, globs: Mapping[str, str] | None = None) -> Better | None:
    if said := by_glob(globs or {}, metric):
        return "lower" if said == "lower" else "higher"
    if _has(_NEITHER, metric):
        return None
    names = _spaced(metric).partition(" at ")[0], metric  # latency_at_100_qps is a latency
    return next((way for name in names for words, way in _WORDS if _has(words, name)), None)


def is_speed(metric: str) -> bool:
    return _has(f"{_RATE}|{_TIME}", metric)


def is_tail(metric: str) -> bool:
    """A figure that a few steps decide."""
    return _has("max|min|p?9[0-9]+", metric)


@lru_cache(4096)
def _has(words: str, metric: str) -> bool:
    return bool(re.search(rf"\b({words})\b", _spaced(metric)))


def _spaced(metric: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", metric).lower()
    return re.sub(r"[\W_]+", " ", re.sub(r"/(?=(s|sec|second)\b)", " per ", words)).strip()
