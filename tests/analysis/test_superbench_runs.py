"""Runs through `sb exec` are numbered as `sb run` numbers them."""

from trialyard.analysis.merging import Benchmark, Sample, merge
from trialyard.analysis.superbench_runs import joined


def run(name, *ranks, lost=()):
    samples = [Sample(metric, rank, 0, value) for rank, values in enumerate(ranks) for metric, value in values.items()]
    return Benchmark("n", name, samples, set(range(len(ranks))), set(lost))


def test_modes_are_numbered_within_each_rank_and_a_lost_one_keeps_its_number():
    first = run("b/mode1", {"bw": 1, "return_code": 0}, {"return_code": 137}, lost=[1])
    second = run("b/mode2", {"bw": 2, "return_code": 0}, {"bw": 4, "return_code": 0})
    results = merge(joined([first, second]))
    codes = {f"b/return_code:{number}": code for number, code in enumerate([0, 0, 137, 0])}
    assert results.nodes["n"] == {"b/bw:0": 1, "b/bw:1": 2, "b/bw:3": 4} | codes
    assert [problem.text for problem in results.problems if problem.lost] == ["b: rank 2 lost, with no results."]


def test_a_rank_that_died_in_a_later_round_still_has_its_exit_code():
    reported = {"bw": 5, "bw/round-0": 5, "return_code/round-0": 0, "return_code": 139}
    assert merge(joined([run("b", reported)])).nodes["n"] == {"b/bw": 5, "b/return_code:0": 0, "b/return_code:1": 139}
