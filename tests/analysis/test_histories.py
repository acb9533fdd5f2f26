"""What `--against last:N` makes of ordinary histories, with stored nights."""

import json
import math
import shutil

import pytest

from benchmarks.regressions import SCENARIOS, rates
from tests.analysis.stores import repeats, store, trial
from trialyard.analysis import references, regression
from trialyard.analysis.verdict import FACT
from trialyard.store.writer import Writer


class Nights:
    """Each night has the run `a`, whose time is given. A judged night stores its verdict, as its manager would."""

    def __init__(self, yard):
        self._yard, self.count = yard, 0

    def add(self, trials, judged=True, date=None, **more):
        self.count += 1
        date = date or f"2030-{1 + self.count // 28:02}-{1 + self.count % 28:02}"
        runs = {"a": trials if isinstance(trials, list) else repeats(trials), **more}
        folder = store(self._yard, f"n{self.count}", runs, date=date, against="last:5" if judged else None)
        verdict = regression.against(folder, "last:5")
        if judged:
            with Writer(folder) as db:
                db.set_facts(**{FACT: verdict.to_store()})
                db.commit()
        return verdict.changes[0]

    def statuses(self, *times, judged=True):
        return [self.add(time, judged).status for time in times]


@pytest.fixture
def nights(yard):
    return Nights(yard)


@pytest.mark.parametrize("judged", [True, False])
@pytest.mark.parametrize(
    ("history", "level"),
    [
        ([130, 130, 130, 100, 100], 100),
        ([160, 160, 130, 130, 100, 100], 100),
        ([100, 100, 100, 125, 125, 125, 125, 125, 125], 100),
        ([100, 100, 160, 100, 100], 100),
        ([100, 100, 100, 100, 70], 100),
        ([100, 70, 100, 100, 100], 100),
        ([100, 100, 130, 130, 130, 100, 100], 100),
        ([100, 130, 100, 130, 100, 100], 100),
        ([130, 130, 100, 100, 150, 100], 100),
        ([150, 100, 100, 100], 100),
    ],
)
def test_a_night_is_judged_by_the_best_level_that_has_held(nights, history, level, judged):
    nights.statuses(*history, judged=judged)
    slow = nights.add(level * 1.12, judged=False, date="2031-01-02")
    assert (slow.status, slow.before) == ("regressed", pytest.approx(level))
    assert nights.add(level * 1.02, date="2031-01-01").status == "steady"


def test_a_large_step_up_is_found_among_noisy_single_values(nights):
    nights.statuses(134, 117, 106, 94, 101, judged=False)
    slow = nights.add(repeats(116, 128, 122, 113, 124))
    assert (slow.status, slow.reference) == ("regressed", "n5,n4,n3")


def test_a_verdict_that_is_open_for_its_reference_says_so(yard):
    store(yard, "old", {"a": repeats(100)})
    store(yard, "now", {"a": repeats(102, 116, 108, 113, 104, 111)})
    assert "the reference is a single value" in yard.cli("compare", "now", "--against", "old", code=1).err


def test_a_lucky_first_night_that_judged_nothing_is_no_level(nights):
    assert nights.statuses(70, 100, 100, 100, 100, judged=False)[-1] == "steady"


def test_a_slowdown_stays_red_with_its_first_date_though_every_earlier_night_is_deleted(yard, nights):
    nights.add(100)
    for number in range(1, 8):
        change = nights.add(115)
        assert (change.status, change.since, change.reference) == ("regressed", "2030-01-03", "n1")
        shutil.rmtree(yard.home / f"n{number}")
    assert nights.statuses(110, 101, 100) == ["regressed", "steady", "steady"]


@pytest.mark.parametrize(("step", "by"), [(0.03, 0.13), (0.01, 0.11), (0.005, 0.1)])
def test_small_slowdowns_add_up_beyond_the_nights_that_are_read(nights, step, by, monkeypatch):
    monkeypatch.setattr(references, "HISTORY_NIGHTS", 6)
    statuses = nights.statuses(*(100 * (1 + step * n) for n in range(round(by / step) + 3)))
    assert statuses[-3:] == ["regressed"] * 3


def test_accepting_starts_a_new_reference_that_outlives_the_night(yard, nights):
    nights.statuses(100, 100, 100, 120, 120)
    yard.cli("suite", "accept", "n4")
    assert "accepted" in yard.cli("compare", "n4", "--against", "last:5").out
    assert nights.statuses(121, 119) == ["steady", "steady"]
    shutil.rmtree(yard.home / "n4")
    assert nights.statuses(120, 140) == ["steady", "regressed"]


def test_accepting_one_run_leaves_the_others_red(yard, nights):
    for time in (100, 100, 130):
        nights.add(time, judged=False, b=repeats(time), c=[trial(state="failed")])
    assert "no entry or run is called 'd'" in yard.cli("suite", "accept", "n3", "d", code=2).err
    assert "c failed, so it has no result" in yard.cli("suite", "accept", "n3", "c", code=2).err
    assert "No result of n2 is to be accepted" in yard.cli("suite", "accept", "n2", code=2).err
    yard.cli("suite", "accept", "n3", "a")
    nights.add(130, b=repeats(130))
    changes = json.loads(yard.cli("compare", "n4", "--against", "last:5", "--json", code=1).out)["changes"]
    assert [change["status"] for change in changes] == ["steady", "regressed", "absent"]


@pytest.mark.parametrize("without", [[trial(other_time=1.0)], [trial(state="skipped", reason="no device")]])
def test_what_has_vanished_stays_so_until_it_is_accepted(yard, nights, without):
    nights.add(100)
    assert nights.statuses(*[without] * 7) == ["vanished"] * 7
    yard.cli("suite", "accept", "n8")
    assert nights.add(without).status in ("steady", "skipped")


def test_nights_that_crashed_or_diverged_are_no_reference(nights):
    diverged = repeats(50, math.nan)
    assert nights.statuses(100, [trial(state="failed")], diverged, diverged) == ["new", "failed", "failed", "failed"]
    assert nights.add(101).reference == "n1"


def test_a_reference_of_nan_leaves_one_night_open(nights):
    assert nights.statuses(math.nan, 100, 100) == ["failed", "open", "steady"]


def test_a_metric_of_unknown_direction_may_not_move_until_it_is_given_one(yard):
    for name, value in (("old", 1), ("same", 1.01), ("now", 100)):
        store(yard, name, {"a": repeats(value, metric="k")})
    store(yard, "said", {"a": repeats(100, metric="k")}, keys={"better": {"k": "higher"}})
    store(yard, "ignored", {"a": [trial(k=1e4, time=1.0)]}, keys={"better": {"k": "ignore"}})
    for reference in ("old", "last:5"):
        assert "better: {k: lower}" in yard.cli("compare", "now", "--against", reference, code=1).err
        for name in ("same", "said", "ignored"):
            yard.cli("compare", name, "--against", reference)


def test_opposite_directions_are_neither_better_nor_worse(yard):
    store(yard, "old", {"a": repeats(1, 1, metric="k")}, keys={"better": {"k": "higher"}})
    store(yard, "now", {"a": repeats(2, 2, metric="k")}, keys={"better": {"k": "lower"}})
    for order in (("old", "now"), ("now", "old")):
        assert yard.cli("compare", *order).out.rstrip().endswith("%)")


def test_a_night_without_results_fails(yard):
    store(yard, "now", {"a": [trial()]})
    assert "has no result to judge" in yard.cli("compare", "now", "--against", "last:5", code=1).out


@pytest.mark.parametrize("name", ["5 nights", "5 nights, run without `--against`", "One bad night, 30% slower"])
def test_repeating_until_sure_keeps_the_error_rates(name):
    found = rates(SCENARIOS[name], runs=3, suites=25)
    assert min(found.passed, found.caught) >= 0.92 and found.cost < 2.2
