"""The trials that a model of the results is built from: all, or of a large experiment an even sample."""

from collections.abc import Sequence

from trialyard.analysis import shortlist
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader

SETTINGS = 1000  # It is more than a model needs, as some have no result.


def sampled(spec: SearchSpec, total: int) -> Sequence[int]:
    """Their sequence numbers. The repeats of a setting are mostly next to each other."""
    if total < shortlist.MIN_TRIALS:
        return range(total)
    step = spec.repeats * max(1, total // (SETTINGS * spec.repeats))
    return [number for first in range(0, total, step) for number in range(first, min(first + spec.repeats, total))]


def sample_in(spec: SearchSpec, store: Reader) -> list[Trial]:
    return store.numbered(sampled(spec, store.counts().total()))
