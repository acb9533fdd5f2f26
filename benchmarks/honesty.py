"""Measures what `best` says of luck, edges and importance, on objectives whose truth is known.

python benchmarks/honesty.py [--seeds 5]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from statistics import fmean

from honesty_problems import PROBLEMS, Problem, cut_short, searched, true_shares

from trialyard.analysis.appraisal.appraise import appraise
from trialyard.analysis.importance import importance
from trialyard.analysis.ranking import best_of
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec

TRIALS = 50
# Each has a tuner, the noise and the repeats.
CONDITIONS = [*product(["Auto", "Random"], [0, 0.05, 0.2], [1]), ("Auto", 0.2, 3)]
Figures = Iterator[tuple[str, float]]


def about_luck(problem: Problem, spec: SearchSpec, trials: list[Trial]) -> Figures:
    best = best_of(spec, trials)
    assert best
    found = appraise(spec, trials, best, baseline=trials[0])
    yield f"says noise, {'rough' if problem.is_rough else 'smooth'}", found.luck is not None
    yield "names an edge, though the optimum is inside", bool(found.edges)
    if not (luck := found.luck):
        return
    truth = problem.loss(best.params)
    yield "expected is nearer than reported", abs(luck.expected - truth) < abs(luck.reported - truth)
    yield "error of reported", abs(luck.reported - truth) / problem.gap
    yield "error of expected", abs(luck.expected - truth) / problem.gap
    named = [problem.loss(trials[number].params) for number in (best.sequence, *luck.rivals)]
    yield "the truly best is named", min(named) == min(problem.loss(trial.params) for trial in trials)
    if found.gain and not found.gain.is_within_noise:
        yield "a gain that is claimed is real", truth < problem.loss(trials[0].params)


def about_importance(spec: SearchSpec, trials: list[Trial], truths: dict[str, float]) -> Figures:
    for name, one in importance(spec, trials).items():
        yield "shares shown as sure", one.is_sure
        if one.is_sure:
            yield "error of a sure share", abs(one.share - truths[name])
            yield "a sure share is within 10 points", abs(one.share - truths[name]) <= 0.1
        else:
            yield "an unsure share's range holds the truth", one.low - 0.01 <= truths[name] <= one.high + 0.01


def about_edges(spec: SearchSpec, trials: list[Trial]) -> Figures:
    best = best_of(spec, trials)
    assert best
    edges = appraise(spec, trials, best).edges
    yield "names the edge that hides the optimum", any(edge.key[1] in ("x0", "lr") and edge.is_high for edge in edges)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    figures: dict[str, dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, problem in enumerate(PROBLEMS.values()):
        truths = true_shares(problem)
        for condition, seed in product(CONDITIONS, range(number * seeds, (number + 1) * seeds)):
            tuner, noise, repeats = condition
            spec, trials = searched(problem, tuner, TRIALS, noise, seed, repeats)
            found = [*about_luck(problem, spec, trials), *about_importance(spec, trials, truths)]
            found += about_edges(*searched(cut_short(problem), tuner, TRIALS, noise, seed, repeats))
            for name, value in found:
                figures[name][condition].append(value)
    print("| Tuner, noise, repeats |", " | ".join(", ".join(map(str, one)) for one in CONDITIONS), "|")
    for name, cells in figures.items():
        shown = (f"{fmean(cells[one]):.3f} of {len(cells[one])}" if cells[one] else "" for one in CONDITIONS)
        print(f"| {name} |", " | ".join(shown), "|")


if __name__ == "__main__":
    main()
