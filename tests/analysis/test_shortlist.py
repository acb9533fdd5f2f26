"""A large experiment's shortlist names the same winners as all its trials do, whatever happens to them."""

import random
from dataclasses import replace

import pytest

from tests.yard import ID
from trialyard.analysis import shortlist
from trialyard.analysis.ranking import ranking_in, top_ranking, update_shortlist
from trialyard.manager.trials.source_thread import history_for
from trialyard.search.source import Source, resolve
from trialyard.spec.load import load_stored
from trialyard.spec.records import State, Trial
from trialyard.store import writer
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

A, B = {"metric": "a", "mode": "minimize"}, {"metric": "b", "mode": "maximize"}
SPACE = {"x": {"_type": "uniform", "_value": [0, 1000]}}
ENDINGS = [*[State.SUCCEEDED] * 6, State.EARLY_STOPPED, State.FAILED, State.FAILED, State.CANCELLED, State.SKIPPED]


def spec_with(**keys):
    return load_stored({"trialCommand": "true", "searchSpace": SPACE, "objective": [A], "tuner": "Random"} | keys)


@pytest.fixture(autouse=True)
def short_shortlists(monkeypatch):
    for name, value in {"MIN_TRIALS": 10, "BEST": 1, "LATEST": 1, "OTHERS": 1}.items():
        monkeypatch.setattr(shortlist, name, value)


@pytest.fixture
def store(tmp_path):
    writer.create(tmp_path, {"id": "a"})
    with writer.Writer(tmp_path) as opened:
        yield opened


def ended(spec, trial, rng):
    state = rng.choice(ENDINGS)
    # Later trials tend to be better, so that the lead changes hands. Whole numbers make many ties.
    metrics = {"a": float(rng.randrange(30) - trial.sequence // 10), "b": float(rng.randrange(30))}
    has_result = state in (State.SUCCEEDED, State.EARLY_STOPPED) or (state is State.CANCELLED and rng.random() < 0.3)
    values = tuple(metrics[objective.metric] for objective in spec.objective) if has_result else None
    return replace(trial, state=state, metrics=metrics, values=values, attempts=1)


def verdict(ranking):
    return ranking.best(), ranking.winners(), ranking.trials(ranking.passed_over()[:1])


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("keys", [{}, {"objective": [A, B]}, {"metricConstraints": ["b > 17"]}])
def test_it_has_the_winners_of_all_trials_at_every_moment(store, keys, repeats):
    spec, rng, running, most_omitted = spec_with(repeats=repeats, **keys), random.Random(0), [], 0
    for sequence in range(150):
        running.append(Trial(f"t{sequence}", sequence, {"x": sequence // repeats % 20}, repeat=sequence % repeats))
        store.add_trial(running[-1])
        while len(running) > rng.randrange(4, 14):
            store.update_trial(ended(spec, running.pop(rng.randrange(len(running))), rng))
        some = store.trial(str(rng.randrange(sequence + 1)))
        if some.state is State.CANCELLED or (not some.state.is_open and rng.random() < 0.02):
            running.append(replace(some, state=State.WAITING, values=None))
            store.update_trial(running[-1])
        elif rng.random() < 0.02 and (best := ranking_in(spec, store).best()):
            store.update_trial(replace(store.trial(best.id), excluded=True))
        assert verdict(top_ranking(spec, store)) == verdict(ranking_in(spec, store))
        update_shortlist(spec, store)
        if listed := shortlist.stored(spec, store):
            settings = len(set(top_ranking(spec, store).setting))
            assert settings + listed.omitted == sequence // repeats + 1
            most_omitted = max(most_omitted, listed.omitted)
    assert most_omitted > 10


def test_omitted_settings_still_make_up_the_worse_half(store):
    """So the best complete setting wins over three that may have been lucky."""
    spec = spec_with(repeats=2)
    results = [(x, repeat, 10.0 + x) for x in range(20) for repeat in (0, 1)] + [(x, 0, 1.0) for x in (21, 22, 23)]
    for sequence, (x, repeat, loss) in enumerate(results):
        store.add_trial(trial := Trial(f"t{sequence}", sequence, {"x": x}, repeat=repeat))
        store.update_trial(replace(trial, state=State.SUCCEEDED, values=(loss,)))
    update_shortlist(spec, store)
    ranking = top_ranking(spec, store)
    assert (len(ranking.ranked), ranking.best().sequences) == (4, (0, 1))


def test_one_that_was_chosen_for_another_objective_is_not_used(store):
    for sequence in range(20):
        store.add_trial(trial := Trial(f"t{sequence}", sequence, {"x": sequence}))
        store.update_trial(replace(trial, state=State.SUCCEEDED, values=(float(sequence * 7 % 20),)))
    update_shortlist(spec_with(), store)
    assert top_ranking(spec_with(objective=[A | {"mode": "maximize"}]), store).best().value == 19


def next_proposal(spec, trials, omitted=None):
    source = Source(spec, omitted=omitted)
    for trial in trials:
        source.observe(trial)
    return source.suggest()


def fill(spec, store, settings):
    for sequence in range(settings * spec.repeats):
        x, repeat = divmod(sequence, spec.repeats)
        store.add_trial(trial := Trial(f"t{sequence}", sequence, {"x": float(x)}, repeat=repeat))
        store.update_trial(replace(trial, state=State.SUCCEEDED, values=(float(x),), attempts=1))
    update_shortlist(spec, store)


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_tuner_that_is_shown_the_shortlist_goes_on_as_it_would_have(store, repeats):
    spec = resolve(spec_with(repeats=repeats, seed=3, startingPoints=[{"x": 7}]))[0]
    fill(spec, store, 30)
    trials, omitted = history_for(spec, store)
    assert {"x": 7.0} not in [trial.params for trial in trials]
    assert next_proposal(spec, trials, omitted) == next_proposal(spec, store.trials())


@pytest.mark.parametrize(
    "keys",
    [
        {"tuner": "GridSearch"},
        {"patience": 99},
        {"assessor": {"name": "Medianstop"}},
        {"searchSpace": {"x": {"_type": "randint", "_value": [0, 99]}}},
    ],
)
def test_a_search_that_counts_its_trials_is_shown_them_all(store, keys):
    fill(spec := resolve(spec_with(**keys))[0], store, 30)
    assert shortlist.stored(spec, store) and history_for(spec, store) == (store.trials(), None)


def test_a_run_keeps_its_shortlist_through_a_resume_and_an_exclusion(yard):
    yard.write(trialCommand="""echo 'trialyard: {"loss":' {{x}} '}'""", objective="loss", maxTrialNumber=12)
    yard.run("--no-ui")
    yard.cli("resume", ID, "--no-ui", "--set", "maxTrialNumber=16")
    order = sorted(yard.trials(), key=lambda trial: trial["value"])
    assert len({trial["value"] for trial in order}) == 16
    for trial in order[:3]:
        with Reader(yard.folder) as opened:
            assert shortlist.stored(spec_of(opened), opened).omitted
        assert yard.json("status", ID, "--json")["best"]["id"] == trial["id"]
        yard.cli("exclude", ID, trial["id"])
