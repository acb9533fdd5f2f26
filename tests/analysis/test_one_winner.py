"""The commands, Python, the dashboard and NNI's API name the same winner, and show what its mean rests on."""

import csv
import json
import math

import pytest

from tests.web.searches import Api, search
from trialyard import Experiment
from trialyard.analysis.ranking import best_in
from trialyard.compat.nni.results import TrialResult
from trialyard.compat.rest.replies import Replies
from trialyard.manager import on_end, warm_start
from trialyard.search.history import History
from trialyard.spec.leases import Attempt
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of
from trialyard.store.writer import Writer


def row(loss, ms=1.0, **fields):
    return {"metrics": {"loss": float(loss), "ms": ms}, **fields}


def cut_short(state, loss):
    """A trial whose only reports came on the way."""
    return {"state": state, "curve": [loss + 1, loss], "values": (loss,), "metrics": {}}


def repeated(*settings):
    return [
        row(loss, params={"x": number + 1}, repeat=repeat, state="failed" if math.isnan(loss) else "succeeded")
        for number, losses in enumerate(settings)
        for repeat, loss in enumerate(losses)
    ]


CASES = {
    "failed after its final report": ([row(5), row(1, state="failed"), row(3)], {}, 2, 3),
    "timed out": ([row(5), cut_short("timed_out", 2.0), row(3)], {}, 1, 2),
    "stopped early": ([row(5), row(3), cut_short("early_stopped", 2.0)], {}, 2, 2),
    "excluded": ([row(1, excluded=True), row(4), row(6)], {}, 1, 4),
    "breaks a constraint": ([row(1, ms=30.0), row(7), row(6)], {"metricConstraints": ["ms < 20"]}, 2, 6),
    "one lucky repeat": (repeated([0, 9, 9], [4, 5, 6], [7, 7, 7]), {"repeats": 3}, 3, 5),
    "unstable": (repeated([math.nan, 1, math.nan], [4, 5, 6]), {"repeats": 3}, 3, 5),
    "repeats to come": (repeated([8, 8], [4, 6], [9, 9], [1]), {"repeats": 2}, 2, 5),
}


def default_of(text):
    value = json.loads(text)
    return value["default"] if isinstance(value, dict) else value


@pytest.mark.parametrize("case", CASES)
def test_all_name_one_winner(yard, case):
    rows, keys, sequence, value = CASES[case]
    folder, name = search(yard.folder, rows, **keys), f"t{sequence}"

    def printed(*words):
        return json.loads(yard.cli(*words, "--json").out)

    (listed,), (compared,) = printed("list"), printed("compare", "exp")["experiments"]
    for best in (printed("best", "exp"), printed("status", "exp")["best"], listed["best"]):
        assert (best["id"], best["value"]) == (name, value)
    assert (compared["bestTrial"], compared["best"]) == (sequence, value)
    verdict = yard.cli("compare", "exp", "--against", "exp", "--json", code=int(case == "unstable"))
    change = json.loads(verdict.out)["changes"][0]
    assert (change["run"], change["after"]) == ("best", pytest.approx(value, rel=0.03))  # a geometric mean
    assert Experiment.open("exp").result().best.id == name
    assert Api().get("experiments/exp")["best"]["id"] == name

    replies = Replies(folder)
    # NNI's web UI ranks every final result that is a finite number, whatever the status of its trial.
    for metrics in (replies.metrics(), replies.latest_metrics()):
        finals = [(default_of(json.loads(m["data"])), m["trialJobId"]) for m in metrics if m["type"] == "FINAL"]
        assert min(final for final in finals if math.isfinite(final[0])) == (value, name)
    exported = map(TrialResult.of, replies.exported())
    assert min(exported, key=lambda result: result.value["default"]).trialJobId == name
    (lowest,) = json.loads(yard.cli("nnictl", "trial", "ls", "exp", "--tail", 1).out)
    assert lowest["trialJobId"] == name


def test_nnis_polls_follow_a_mean_that_changes_on_another_page(yard, monkeypatch):
    monkeypatch.setattr("trialyard.compat.rest.replies.PAGE", 2)
    replies = Replies(search(yard.folder, repeated([2, 4, 30]), repeats=3))

    def mean():
        return default_of(json.loads(next(replies.trials())["finalMetricData"][0]["data"]))

    assert mean() == 12
    version = replies.metrics_version(0, 1)
    yard.cli("exclude", "exp", 2)
    assert mean() == 3 and replies.metrics_version(0, 1) != version


def test_a_repeat_that_lost_its_workers_is_told_from_one_that_crashed(yard):
    folder = search(yard.folder, repeated([1, math.nan], [4, 6], [math.nan, 2]), repeats=2)
    with Writer(folder) as store:
        store.save_attempt(Attempt(4, "t4", 1, "local", "box", outcome="lost"))
        store.commit()
    with Reader(folder) as store:
        assert best_in(spec_of(store), store).sequences == (4, 5)
    assert Experiment.open("exp").result().best.sequence == 5


def test_a_mean_is_shown_with_its_count_and_spread(yard):
    news = yard.root / "news.json"
    rows = repeated([2, 3, math.nan, 4], [1, math.nan, math.nan, math.nan])
    folder = search(yard.folder, rows, repeats=4, onEnd={"command": f"cat > {news}"}, trialCodeDirectory=str(yard.root))
    for words in (["best", "exp"], ["status", "exp"], ["list"], ["trials", "exp"], ["compare", "exp"]):
        shown = yard.cli(*words).out
        assert "3 ± 1 (" in shown and "3 of 4 repeats, 1 failed)" in shown, shown
    assert "Trial 4 (x=2) has a mean of 1 (1 of 4 repeats, 3 failed)" in yard.cli("best", "exp").out

    with Reader(folder) as store:
        on_end.run(spec_of(store), folder, "done", "all ran", pytest.fail)
    told = json.loads(news.read_text())
    assert "3 ± 1 (3 of 4 repeats, 1 failed)" in told["text"]
    trial = json.loads(yard.cli("trials", "exp", "--json").out)[1]
    assert (trial["value"], trial["mean"], trial["repeat"]) == (3, 3, 1)
    overview, page = Api().get("experiments/exp"), Api().get("experiments/exp/trials")
    for record in (told["best"], trial, json.loads(yard.cli("best", "exp", "--json").out), overview["best"]):
        assert {"count": 3, "failed": 1, "planned": 4, "spreads": [1]}.items() <= record["repeats"].items()
    assert [trial["means"] for trial in page["trials"]] == [[3]] * 4 + [[1]] * 4

    yard.cli("nnictl", "experiment", "export", "exp", "-t", "csv", "-f", "out.csv")
    (exported,) = csv.DictReader((yard.project / "out.csv").read_text().splitlines())
    assert [exported[name] for name in ("default", "repeats.count", "repeats.spread")] == ["3.0", "3", "1.0"]


def test_a_warm_start_knows_which_settings_were_unstable(yard):
    search(yard.home / "old", repeated([1, math.nan], [4, 6]), repeats=2)
    with Reader(search(yard.folder, [], warmStart=["old"])) as store:
        spec = spec_of(store)
    with Writer(yard.folder) as store:
        store.set_facts(warmStart=warm_start.copied(spec, None)[0])
        history = History(spec, earlier=warm_start.stored(store)[0].trials)
    assert [(o.losses, o.failed, o.pending) for o in history.observations] == [
        ((1,), True, False),
        ((5,), False, False),
    ]
