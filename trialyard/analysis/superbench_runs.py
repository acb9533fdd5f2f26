"""Gives the runs that went through `sb exec` the keys that `sb run` would have given them.

An entry with several modes is several runs here, and a pattern runs each rank in several rounds. SuperBench takes all
of these for one benchmark. It numbers the results on a node by rank, and then in the order in which they ran.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from trialyard.analysis.merging import RETURN_CODE, Benchmark, Sample

_Turn = tuple[int, int, float]  # A rank, a mode and a round.


def joined(runs: Iterable[Benchmark]) -> list[Benchmark]:
    """`runs` are in the order of the suite's file."""
    groups: dict[tuple[str, str], list[Benchmark]] = defaultdict(list)
    for run in runs:
        groups[run.node, re.sub(r"/mode\d+(?=@|$)", "", run.name)].append(run)
    return [_as_one(node, name, modes) for (node, name), modes in groups.items()]


def _as_one(node: str, name: str, modes: Sequence[Benchmark]) -> Benchmark:
    samples: list[tuple[_Turn, Sample]] = []
    started: set[_Turn] = set()
    lost: set[_Turn] = set()
    for mode, run in enumerate(modes):
        in_rounds = _in_rounds(run.samples)
        samples += [((sample.rank, mode, round_), sample) for round_, sample in in_rounds]
        started |= {(sample.rank, mode, round_) for round_, sample in in_rounds}
        lost |= {turn for turn in started if turn[1] == mode and turn[0] in run.lost}
    numbers = {turn: number for number, turn in enumerate(sorted(started))}
    return Benchmark(
        node,
        name,
        [sample._replace(rank=numbers[turn]) for turn, sample in samples],
        ranks=set(numbers.values()),
        lost={numbers[turn] for turn in lost},
        repeated=any(run.repeated for run in modes),
    )


def _in_rounds(samples: Sequence[Sample]) -> list[tuple[float, Sample]]:
    """A rank that ran in several rounds has each result as `name/round-N`, and its first once more as `name`."""
    reductions = {sample.metric: sample.op for sample in samples}
    found: list[tuple[float, Sample]] = []
    for sample in samples:
        if match := re.fullmatch(r"(.+)/round-(\d+)", sample.metric):
            found.append((int(match[2]), sample._replace(metric=match[1], op=reductions.get(match[1]))))
    if not found:
        return [(0, sample) for sample in samples]
    # A rank that died in a round has reported nothing for it, so only its exit code shows the failure.
    failed = {(sample.rank, sample.run) for _, sample in found if sample.metric == RETURN_CODE and sample.value}
    exits = [sample for sample in samples if sample.metric == RETURN_CODE and sample.value]
    return found + [(math.inf, sample) for sample in exits if (sample.rank, sample.run) not in failed]
