"""`trialyard import` on the storages of the real Optuna."""

import contextlib
import math
import sqlite3

import optuna
import pytest

from trialyard.compat.importing import optuna_storage
from trialyard.manager import preflight, warm_start
from trialyard.manager.control.additions import known_results
from trialyard.search.source import Source
from trialyard.search.warm_start.earlier import Earlier
from trialyard.spec.load import load_data
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
optuna.logging.set_verbosity(optuna.logging.ERROR)


def journal(path):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def study_in(storage, name, objective, trials, **keys):
    study = optuna.create_study(storage=storage, study_name=name, sampler=optuna.samplers.RandomSampler(1), **keys)
    study.optimize(objective, trials, catch=(ValueError,))
    return study


def training(trial):
    lr = trial.suggest_float("lr", 1e-5 if trial.number < 4 else 1e-4, 1e-2 if trial.number < 4 else 1, log=True)
    if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "sgd":
        trial.suggest_float("momentum", 0, 0.9, step=0.1)
    trial.set_user_attr("size", {"mb": trial.number})
    trial.set_user_attr("hf_token", "hf_" + "aB3" * 12)
    trial.report(0.5, 10)
    if trial.number == 1:
        trial.report(99, 20)
        raise optuna.TrialPruned
    if trial.number == 2:
        raise ValueError
    return -math.inf if trial.number == 3 else -((math.log10(lr) + 3) ** 2)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def stored_space(yard, name):
    with Reader(yard.home / name) as store:
        return spec_of(store).search_space


def test_a_sqlite_storage_with_several_studies(yard):
    storage = optuna.storages.RDBStorage(f"sqlite:///{yard.stage}/o.db")
    one = study_in(storage, "my net", training, 8, direction="maximize")
    one.ask().suggest_categorical("optimizer", ["adam", "sgd"])
    one.enqueue_trial({"lr": 0.5})
    two = study_in(
        storage,
        "two",
        lambda t: (x := t.suggest_int("x", 1, 64, log=True), x % 5),
        6,
        directions=["minimize", "maximize"],
    )
    two.set_metric_names(["accuracy", "loss"])  # The study's directions hold, whatever the names suggest.
    optuna.create_study(storage=storage, study_name="empty")
    before = files(yard.stage)

    output = yard.cli("import", f"sqlite:///{yard.stage}/o.db")
    assert "Imported 2 of 3" in output.err and files(yard.stage) == before
    trials = yard.trials("my-net")
    states = ["succeeded", "early_stopped", "failed", "failed", *["succeeded"] * 4, "cancelled", "cancelled"]
    assert [trial["state"] for trial in trials] == states
    assert [trial["params"] for trial in trials] == [trial.params for trial in one.trials[:-1]] + [{"lr": 0.5}]
    assert trials[1]["intermediate"] == [{"step": 10, "default": 0.5}, {"step": 20, "default": 99}]
    assert trials[5]["metrics"] == {"default": one.trials[5].value, "size.mb": 5, "hf_token": "***"}
    assert f"Best: trial {one.best_trial.number}," in output.out
    assert (
        f"Pareto front: trial {', '.join(str(t.number) for t in sorted(two.best_trials, key=lambda t: t.values))}."
        in output.out
    )
    with Reader(yard.home / "my-net") as store:
        assert store.trial("0").ended == one.trials[0].datetime_complete.timestamp()
    assert stored_space(yard, "my-net") == {
        "lr": {"_type": "loguniform", "_value": [1e-5, 1]},
        "optimizer": {"_type": "choice", "_value": ["adam", "sgd"]},
        "momentum": {"_type": "stepped", "_value": [0, 0.9, 0.1]},
    }
    for command in (["status"], ["trials"], ["best"], ["compare", "two"], ["report", "-o", "r.html"]):
        yard.cli(command[0], "my-net", *command[1:])

    source = yard.stage / "o.db"
    assert "imported already" in yard.cli("import", source, "--study", "two", code=2).err
    assert "Did you mean 'two'" in yard.cli("import", source, "--study", "twoo", code=2).err

    # A file of an earlier Optuna is upgraded in a copy, and one of a later Optuna is refused.
    for version, code in (("v3.0.0.d", 0), ("v99", 2)):
        with contextlib.closing(sqlite3.connect(source)) as db, db:
            db.execute("UPDATE alembic_version SET version_num = ?", (version,))
            db.execute("DROP INDEX IF EXISTS ix_trials_study_id")
        before = files(yard.stage)
        output = yard.cli("import", source, "--study", "two", "--id", version, code=code)
        assert files(yard.stage) == before and ("later Optuna" in output.err) == bool(code)


def test_a_trial_that_breaks_a_constraint_is_not_the_best(yard):
    study = optuna.create_study(storage=journal(yard.project / "best.log"))
    for x, violation in ((0.1, 1), (0.5, 0), (0.9, -1)):
        distributions = {"x": optuna.distributions.FloatDistribution(0, 1)}
        attributes = {"constraints": [violation]}
        study.add_trial(
            optuna.create_trial(params={"x": x}, distributions=distributions, value=x, system_attrs=attributes)
        )
    yard.cli("import", "best.log")
    study.trials_dataframe().to_csv(yard.project / "frame.csv")
    assert "--objective default:minimize" in yard.cli("import", "frame.csv", code=2).err
    yard.cli("import", "frame.csv", "--objective", "default:minimize")
    for name in ("best", "frame"):
        assert yard.json("best", name, "--json")["sequence"] == study.best_trial.number == 1


NESTED = {
    "lr": {"_type": "loguniform", "_value": [1e-5, 1]},
    "optimizer": {
        "_type": "choice",
        "_value": [{"_name": "adam"}, {"_name": "sgd", "momentum": {"_type": "uniform", "_value": [0, 1]}}],
    },
}


def test_an_import_teaches_the_tuner_and_goes_on(yard):
    study = study_in(journal(yard.project / "o.log"), "old", training, 24, direction="maximize")
    results = sum(trial.value is not None and trial.state.name == "COMPLETE" for trial in study.trials) - 1
    yard.cli("import", "o.log", "--rename", "default=score")

    # The study's parameters are flat and conditional. All its results count, in a nested space and in its own.
    goal = {"objective": {"metric": "score", "mode": "maximize"}}
    config = {"trialCommand": "true", "searchSpace": NESTED, "warmStart": "old", "seed": 0} | goal
    spec = preflight.resolved(load_data(config)).spec
    (copy,), notices = warm_start.copied(spec, None)
    assert notices == [f"Warm start from old: {results} of its {results} results lie in this search space."]
    earlier = Earlier(list(map(warm_start.as_trial, copy["trials"])), copy["same"])
    assert abs(math.log10(Source(spec, warm_start=[earlier]).suggest().params["lr"]) + 3) < 0.3
    with Reader(yard.home / "old") as store:
        own = spec_of(store)
        known = [trial for trial in store.trials() + known_results(store, own) if trial.values]
    assert sum(own.space.point(trial.params) is not None for trial in known) == results
    (notice,) = warm_start.copied(preflight.resolved(load_data(config | {"objective": "loss"})).spec, None)[1]
    assert notice.endswith("Its score (maximize) stands for loss.")

    assert "--set trialCommand='python train.py'" in yard.cli("resume", "old", code=2).err
    assert len(yard.trials("old")) == 24
    yard.write(searchSpace=NESTED, trialCommand="""echo 'trialyard: {"score": 1}'""", maxTrialNumber=25, **goal)
    assert "add --rename default=score" in yard.cli("import", "o.log", "--id", "new", "--like", "exp.yml", code=2).err
    yard.cli("import", "o.log", "--id", "new", "--like", "exp.yml", "--rename", "default=score")
    yard.cli("resume", "new", "--no-ui")
    trials = yard.trials("new")
    assert (len(trials), trials[-1]["value"]) == (25, 1)
    assert {trial["params"]["optimizer"]["_name"] for trial in trials} == {"adam", "sgd"}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:hunter2x@db:5432/optuna", "postgresql://db:5432/optuna"),
        ("nosuchdb://me:hun@ter/2?x=@db/optuna", "nosuchdb://db/optuna"),
        ("nosuchdb://db:1/optuna?password=hun@ter2x", "nosuchdb://db:1/optuna"),
        ("mysql:/me:hunter2x@db/optuna", "mysql:/db/optuna"),
    ],
)
def test_a_password_is_not_shown(yard, url, shown):
    assert optuna_storage.shown(url) == shown
    if not url.startswith("postgresql"):  # None of the others can lead to a connection.
        said = yard.cli("import", url, code=2).err
        assert shown in said and "hun" not in said and "ter" not in said


def test_what_is_no_storage_is_refused_and_stays_as_it_is(yard):
    with contextlib.closing(sqlite3.connect(yard.project / "other.db")) as db:
        db.execute("CREATE TABLE things (x)")
    yard.file("cut.log", '{"op_code": 0, "wor\n{}\n')
    before = files(yard.project)
    assert "not a storage of Optuna's" in yard.cli("import", "other.db", code=2).err
    assert "Is it damaged?" in yard.cli("import", "cut.log", code=2).err
    assert "There is no file" in yard.cli("import", "sqlite:///typo.db", code=2).err
    assert files(yard.project) == before and not yard.home.exists()
