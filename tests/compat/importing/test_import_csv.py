"""`trialyard import` on CSV files: the exports of other tools, and sheets as people keep them."""

import math
import shlex

import pandas
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from tests.web.searches import SIZE, SPACE, search
from trialyard.compat.importing.spaces import space_of
from trialyard.compat.importing.study import Choices, parse_objective
from trialyard.compat.importing.tables.reading import read_csv
from trialyard.errors import InputError

SHEET = "lr,batch,optimizer,val_acc,minutes\n0.001,32,adam,0.915,12\n0.01,1024,sgd,0.93,3\n0.1,64,sgd,0.5,8\n"
ROWS = [
    ({"lr": 0.001, "batch": 32, "optimizer": "adam"}, 0.915),
    ({"lr": 0.01, "batch": 1024, "optimizer": "sgd"}, 0.93),
    ({"lr": 0.1, "batch": 64, "optimizer": "sgd"}, 0.5),
]
SEMICOLONS = SHEET.replace(",", ";").replace(".", ",")


def read(tmp_path, content, params=("lr", "batch", "optimizer"), objective="val_acc", **choices):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_csv(tmp_path / "t.csv", Choices([parse_objective(objective)] if objective else [], params, **choices))


@pytest.mark.parametrize(
    "content",
    [
        SHEET.encode("utf-8-sig"),
        SHEET.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        SHEET.replace("\n", "\r"),
        SHEET.replace(",", " , "),
        SHEET.replace("\n", ",,\n,,,\n\n"),
        SHEET.replace("0.93", "\uff10\uff0e\uff19\uff13"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS.replace("1024", "1.024"),
        "Runs, by me, in May;;;;\nSeed;42\n\n" + SEMICOLONS,
        SHEET.replace("1024", '"1,024"').replace("0.915", "91.5%").replace("0.93", "93 %").replace("0.001", "1E-03"),
        SHEET.replace("0.1,", SHEET.partition("\n")[0] + "\n0.1,"),
        SHEET + "Average,373,,0.78,7.7\nBest,,,0.93,\nExported on Monday\n",
        SHEET.replace("val_acc", "Val Acc").replace("lr,", "LR,", 1),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, content):
    study = read(tmp_path, content)
    (objective,) = study.objectives
    assert objective.mode == "maximize"
    lowered = [
        ({name.lower(): x for name, x in one.params.items()}, one.metrics[objective.metric]) for one in study.records
    ]
    assert repr(lowered) == repr(ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('lr,batch,optimizer,val_acc\n1,"1,024",a,1\n', r"t.csv:2: '1,024' is 1024 with --decimal point, and 1.024"),
        (SHEET.replace("0.93", '"0,93"'), r"t.csv:3: '0,93' seems to have a decimal comma"),
        (SHEET.replace("0.93", "0,93"), r"t.csv:3: this row has 6 cells"),
        (SHEET.replace("0.93", "0.93*"), r"t.csv:3: '0.93\*' in the column 'val_acc' is not a number"),
        (SHEET.replace("0.93", "about 0.93"), r"t.csv:3: 'about 0.93' in the column 'val_acc'"),
        (SHEET.replace("1024", "1k"), r"t.csv:3: '1k' in the column 'batch' is not a number"),
        (SHEET.replace("0.01", "#DIV/0!"), r"t.csv:3: '#DIV/0!' in the column 'lr'"),
        (SHEET.replace("0.93", "93").replace("0.5", "50%"), r"t.csv:3: '93' has no % sign"),
        (SHEET.replace("adam", '"adam'), r"t.csv:2: a quote opens"),
        (SHEET.replace("minutes", "lr"), r"two columns are called 'lr'"),
        (SHEET.replace("adam", "é").encode("cp1252"), r"t.csv:2: not UTF-8"),
        (SHEET.partition("\n")[2], r"no row that names its columns"),
        ("", r"no row that names its columns"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_sheet_is_refused_with_the_options_to_add(yard):
    yard.file("runs.csv", SHEET + "0.2,8,,OOM,\n0.3,8,sgd,,\n")
    said = yard.cli("import", "runs.csv", code=2).err
    options = shlex.split(said.partition("add them: ")[2].partition("\n")[0])
    assert options == ["--params", "lr", "batch", "optimizer", "--objective", "val_acc:maximize"]
    assert "is a parameter" in yard.cli("import", "runs.csv", "--params", "val_acc", *options, code=2).err
    assert not yard.home.exists()
    yard.cli("import", "runs.csv", *options)
    assert yard.states("runs") == ["succeeded"] * 3 + ["failed", "cancelled"]
    assert yard.json("best", "runs", "--json")["params"] == ROWS[1][0]
    for command in (["status"], ["trials"], ["compare", "runs"], ["delete"]):  # Its trials have no times.
        yard.cli(command[0], "runs", *command[1:])

    space = {
        "learning_rate": {"_type": "loguniform", "_value": [1e-4, 1]},
        "Batch": {"_type": "randint", "_value": [1, 99]},
    }
    yard.write(searchSpace=space, objective="val_acc")
    assert "has no parameter 'learning_rate'" in yard.cli("import", "runs.csv", "--like", "exp.yml", code=2).err
    said = yard.cli("import", "runs.csv", "--like", "exp.yml", "--rename", "lr=learning_rate").out
    assert "teach the tuner nothing: trial 1." in said
    assert yard.trials("runs")[0]["params"] == {"learning_rate": 0.001, "Batch": 32}


def test_our_own_export_comes_back_as_it_was(yard):
    rows = [
        {"params": {"x": 1.5, "text": "=A1;@b", "sizes": [64, 64]}, "metrics": {"size": 3.0, "loss": 0.1}},
        {"params": {"x": 1.5, "text": "=A1;@b", "sizes": [64, 64]}, "metrics": {"loss": 0.9}, "repeat": 1},
        {"params": {"x": 2.5, "text": "64,64", "opt": {"_name": "sgd"}}, "metrics": {"loss": 0.3}},
        {"params": {"x": 2.5, "text": "64,64", "opt": {"_name": "sgd"}}, "metrics": {"loss": 0.4}, "repeat": 1},
        {"params": {"x": -3.5, "sizes": None}, "metrics": {"loss": 0.01}, "excluded": True},
        {"params": {"x": 4.5}, "metrics": {"loss": 0.8}, "state": "early_stopped", "values": (0.8,), "reason": "slow"},
        {"params": {"x": 5.5}, "metrics": {"loss": -math.inf, "note": "a\nb"}, "state": "failed", "reason": "code 1"},
        {"params": {"x": 6.5}, "metrics": {"loss": 0.0}, "state": "cancelled"},
    ]
    search(yard.home / "first", rows, repeats=2)
    yard.cli("export", "first", "-o", "again.csv")
    assert "Best: trial 2, with loss = 0.35." in yard.cli("import", "again.csv").out
    assert yard.trials("again")[4]["params"] == rows[4]["params"]
    assert "again:" not in yard.cli("best", "again").out  # It has no command to run a trial with.
    assert yard.cli("export", "again", "--format", "csv").out == yard.cli("export", "first", "--format", "csv").out


def test_our_own_export_has_the_same_winners_whatever_the_names_suggest(yard):
    rows = [
        {"metrics": {"loss": loss, "size": size, "ms": ms}} for loss, size, ms in ((1.0, 1.0, 5.0), (2.0, 2.0, 5.0))
    ]
    rows += [{"metrics": {"loss": 3.0, "size": 1.0, "ms": 50.0}}, {"metrics": {"loss": 0.5, "size": 3.0, "ms": 5.0}}]
    highest = {"metric": "loss", "mode": "maximize"}
    search(yard.home / "a", rows, objective=[highest, SIZE], metricConstraints=["ms < 10"])
    yard.cli("export", "a", "-o", "front.csv")
    assert "Pareto front: trial 1, 0." in yard.cli("import", "front.csv", "--rename", "ms=latency").out

    # With `use: best`, the value that ranks is not the metric's final one.
    rows = [{"state": "early_stopped", "values": (best,), "metrics": {"loss": 9 - best}} for best in (1.0, 2.0)]
    search(yard.home / "b", rows, objective=[highest | {"use": "best"}])
    yard.cli("export", "b", "-o", "best.csv")
    assert "Best: trial 1, with loss = 2." in yard.cli("import", "best.csv").out
    yard.write(searchSpace=SPACE, objective="loss")
    assert "was to maximize it" in yard.cli("import", "best.csv", "--id", "c", "--like", "exp.yml", code=2).err

    yard.file("joined.csv", "sequence,state,value,objective,params.x\n0,,1,minimize a,1\n0,,1,maximize a,1\n")
    assert "Import each experiment by itself" in yard.cli("import", "joined.csv", code=2).err


@pytest.mark.parametrize(
    "content",
    [
        "id,sequence,state,value,reason,params.x,metrics.loss\na,0,succeeded,1.0,,1,1.0\nb,1,succeeded,2.0,,2,2.0\n,1,,3,,3,3\n",
        "number,value_loss,params_x,state\n0,1.0,1,COMPLETE\n1,2.0,2,COMPLETE\n1,3.0,3,\n",
        "loss,trial_id,config/x\n1.0,a,1\n2.0,b,2\n3.0,,3\n",
    ],
    ids=["our first release", "optuna", "ray"],
)
def test_a_direction_that_a_tuners_export_has_lost_is_asked_for(yard, content):
    yard.file("runs.csv", content)  # Its last row has totals, which a spreadsheet has added.
    for options in ([], ["--objective", "loss"]):
        assert "add it: --objective loss:minimize" in yard.cli("import", "runs.csv", *options, code=2).err
    assert "Best: trial 1," in yard.cli("import", "runs.csv", "--objective", "loss:maximize").out


def test_states_with_remarks_and_secrets_within_cells(yard):
    token = "Zq81xT0k3nAb12Cd34"
    states = ["Failed (out of memory)", "timed out at 3h", "done, no errors", "keep"]
    cell = f"\"{{'hub': {{'api_key': '{token}'}}, 'urls': ['db://me:{token}@host']}}\""
    yard.file("runs.csv", "lr,extra,status,loss\n" + "".join(f'{n},{cell},"{x}",{n}\n' for n, x in enumerate(states)))
    said = yard.cli("import", "runs.csv", "--params", "lr", "extra").out
    assert yard.states("runs") == ["failed", "timed_out", "succeeded", "succeeded"]
    assert "Rows whose status is 'keep' count as succeeded" in said
    assert token[:8].encode() not in said.encode() + (yard.home / "runs" / "experiment.sqlite").read_bytes()


def test_scikit_learns_results(yard):
    grids = [{"max_depth": [1, None], "class_weight": [{0: 1, 1: 5, 2: 1}]}, {"min_samples_leaf": [60, -1]}]
    found = GridSearchCV(DecisionTreeClassifier(random_state=0), grids, cv=2, scoring="neg_log_loss")
    with pytest.warns(Warning):
        found.fit(*load_iris(return_X_y=True))
    frame = pandas.DataFrame(found.cv_results_)
    frame.to_csv(yard.project / "plain.csv")
    frame.to_csv(yard.project / "german.csv", sep=";", decimal=",")
    for name in ("plain", "german"):
        assert f"Best: trial {found.best_index_}," in yard.cli("import", f"{name}.csv").out
        trials = yard.trials(name)
        assert [trial["params"].get("max_depth", "-") for trial in trials] == [1, None, "-", "-"]
        assert repr(trials[2]["params"]) == "{'min_samples_leaf': 60}"
        assert trials[3]["state"] == "failed"
    assert "is no parameter" in yard.cli("import", "plain.csv", "--params", "rank_test_score", code=2).err


EXPORTS = {
    "mlflow": """run_id,experiment_id,status,artifact_uri,start_time,end_time,metrics.loss,params.lr,tags.mlflow.user
c,1,KILLED,s3://a,2026-01-02 10:02:00.1+00:00,2026-01-02 10:03:00+00:00,0.1,0.3,me
b,1,FINISHED,s3://a,2026-01-02 10:01:00+00:00,2026-01-02 10:02:00+00:00,0.4,0.2,me
a,1,FINISHED,s3://a,2026-01-02 10:00:00+00:00,2026-01-02 10:01:00+00:00,0.5,0.1,me
parent,1,FINISHED,s3://a,2026-01-02 09:00:00+00:00,2026-01-02 11:00:00+00:00,0.01,,me
""",
    "mlflow page": """Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,lr,loss
2026-01-02 10:02:00,12ms,c,x,LOCAL,t.py,me,RUNNING,0.3,0.1
2026-01-02 10:01:00,1.0min,b,y,LOCAL,t.py,me,FINISHED,0.2,0.4
2026-01-02 10:00:00,60.0s,a,z,LOCAL,t.py,me,FINISHED,0.1,0.5
""",
    "wandb page": """"Name","State","Notes","User","Tags","Created","Runtime","Sweep","lr","loss"
"c","crashed","-","","","2026-01-02T10:02:00.000Z","5","s","0.3","0.1"
"b","finished","-","","","2026-01-02T10:01:00.000Z","60","s","0.2","0.4"
"a","finished","-","","","2026-01-02T10:00:00.000Z","60","s","0.1","0.5"
""",
    "wandb api": """,summary,config,name
0,"{'loss': 0.5, '_runtime': 60, '_timestamp': 1767348060.5, '_wandb': {'runtime': 59}}",{'lr': 0.1},a
1,"{'loss': 0.4, '_step': 3}",{'lr': 0.2},b
2,{'loss': nan},{'lr': 0.3},c
""",
    "ray": """,loss,timestamp,done,training_iteration,trial_id,time_total_s,pid,hostname,config/lr,logdir
0,0.5,1767348060,False,1,a_00000,60.0,7,box,0.1,a_00000
1,0.4,1767348120,False,1,a_00001,60.0,8,box,0.2,a_00001
2,,,,,a_00002,,,,0.3,a_00002
""",
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_the_exports_of_trackers(yard, tool):
    yard.file("runs.csv", EXPORTS[tool])
    if tool.endswith("page"):
        assert "add them: --params lr --objective loss:minimize" in yard.cli("import", "runs.csv", code=2).err
    options = ["--params", "lr"] if tool.endswith("page") else ["--objective", "loss:min"] if tool == "ray" else []
    yard.cli("import", "runs.csv", *options)
    trials = yard.trials("runs")
    assert [(trial["params"], trial["value"]) for trial in trials] == [
        ({"lr": 0.1}, 0.5),
        ({"lr": 0.2}, 0.4),
        ({"lr": 0.3}, None),
    ]
    assert (pandas.Timestamp(trials[0]["ended"]) - pandas.Timestamp(trials[0]["started"])).seconds == 60


@pytest.mark.parametrize(
    ("values", "kind", "arguments"),
    [
        ([1e-5, 3e-4, 2e-3, 0.05], "loguniform", [1e-5, 0.05]),
        ([0.01, 0.2, 0.35, 0.5], "uniform", [0.01, 0.5]),
        ([-1.0, 0.5, 30.0], "uniform", [-1, 30]),
        ([48.0, 32.0], "choice", [32, 48]),
        ([3, 9, 5, 6], "randint", [3, 10]),
        ([1, 2, 3] * 3, "randint", [1, 4]),
        ([10, 30, 100, 1000], "qloguniform", [10, 1000, 1]),
        ([64, 16, 32], "choice", [16, 32, 64]),
        ([0.1, 0.5] * 2, "choice", [0.1, 0.5]),
        ([5, None, "auto", True], "choice", [5, None, "auto", True]),
    ],
)
def test_the_space_is_inferred(values, kind, arguments):
    assert space_of([{"x": value} for value in values], {}) == {"x": {"_type": kind, "_value": arguments}}
