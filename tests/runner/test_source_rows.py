"""CSV files, JSON lines and printed dicts, as scripts and their libraries write them."""

import json
import math

import pytest

from tests.runner.following import Following

CSV = {"csv": "log.csv"}


@pytest.mark.parametrize(
    "text",
    [
        "epoch,loss\n1,0.5\n2,0.25\n",
        "\ufeffepoch,loss\r\n1,0.5\r\n\r\n2,0.25",
        "epoch;loss\n1;0,5\n2;0,25\n",
        "Epoch\tloss\n1\t0.5\n2\t0.25\n",
        "                  epoch,       loss\n                      1,        0.5\n           2,       0.25\n",
        ",epoch,loss\n0,1.0,0.5\n1,2.0,0.25\n",
        '"epoch","note, free","loss"\n"1","two\nlines","0.5"\n"2",5" disk,"0.25"\n',
        "# epoch,loss\n1.0e+00,5.0e-01\n2.0e+00,2.5e-01\n",
        "Run of Monday\nepoch;loss\n1;0.5\n# resumed\nepoch;loss\n2;0.25\n",
        "epoch,loss\n1,tensor(0.5)\n2,\"tensor(0.25, device='cuda:0')\"\n",
        "epoch,loss,test\n0,NA,1\n1,0.5,\n2,0.25,\n3,,7\n",
    ],
)
def test_each_form_of_csv_gives_the_same_curve_however_it_arrives(tmp_path, text):
    trial = Following(tmp_path, CSV)
    for byte in text.encode():
        trial.write(bytes([byte]), mode="a")
    assert trial.curve()[1] == 0.5
    assert (trial.end().curve(), trial.notes) == ({1: 0.5, 2: 0.25}, [])
    assert not {"", "epoch"} & trial.metrics.keys()


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1,0.5\n2,0.4\n", "log.csv has no header"),
        ("epoch,loss,loss\n1,2,3\n", "share the name 'loss'"),
        ("epoch,loss\n1,0,5\n", "more cells than its header"),
        ("epoch,loss\nbest,0.5\n", "whose epoch is not a number"),
    ],
)
def test_what_is_ambiguous_gives_a_note_and_no_value(tmp_path, text, note):
    trial = Following(tmp_path, CSV).write(text).end()
    assert trial.metrics == {} and note in trial.notes[0]


def test_a_line_that_a_stop_has_cut_short_does_not_count(tmp_path):
    assert Following(tmp_path, CSV).write("loss\n0.5\n0.0").end(whole=False).curve() == {0: 0.5}


@pytest.mark.parametrize("cell", ["nan", ""])
def test_a_training_that_diverged_does_not_keep_its_last_good_value(tmp_path, cell):
    trial = Following(tmp_path, CSV).write(f"epoch,loss,lr\n0,0.5,1\n1,0.4,1\n2,{cell},1\n").end()
    assert math.isnan(trial.metrics["loss"])


def test_rows_of_different_splits_stay_apart(tmp_path):
    trial = Following(tmp_path, CSV).write("epoch,phase,loss\n0,train,1\n0,val,2\n1,train,0.5\n").end()
    assert trial.metrics == {"train/loss": 0.5, "val/loss": 2}


def test_rows_count_once_when_the_header_grows(tmp_path):
    trial = Following(tmp_path, {**CSV, "step": "epoch", "aggregate": "mean"})
    trial.write("epoch,loss,step\n0,4,9\n").write("").write("acc,epoch,loss,step\n")
    trial.write(",0,4,9\n1,0,,9\n,,,10\n,1,2,19\n", mode="a")
    assert (trial.curve(), trial.sent) == ({0: 4, 1: 2}, 3)
    assert trial.end().metrics == {"loss": 3, "acc": 1}


@pytest.mark.parametrize(
    ("rows", "curve"),
    [
        ("0,9\n1,7\n2,8\n", {0: 9, 1: 7, 2: 8}),
        ("0,6\n1,5\n", {0: 6, 1: 5}),
        ("0,9\n", {0: 9}),
        ("3,8\n", {0: 9, 1: 1, 2: 8, 3: 8}),
    ],
)
def test_a_rewrite_replaces_the_curve_from_its_first_step(tmp_path, rows, curve):
    trial = Following(tmp_path, {**CSV, "aggregate": "min"}).write("epoch,loss\n0,9\n1,1\n2,8\n")
    trial.write("epoch,loss\n" + rows).end()
    assert (trial.curve(), trial.metrics["loss"]) == (curve, min(curve.values()))


def test_a_change_in_the_middle_of_a_long_file_is_found(tmp_path):
    text = "".join(f'{{"step": {step}, "loss": 5}}\n' for step in range(800))
    trial = Following(tmp_path, {"jsonl": "log"}).write(text, "log")
    trial.write(text.replace('400, "loss": 5', '400, "loss": 1'), "log").end()
    assert trial.curve() == {step: 1 if step == 400 else 5 for step in range(800)}


def test_a_stop_in_the_middle_of_a_rewrite_loses_nothing(tmp_path):
    trial = Following(tmp_path, CSV).write("loss\n3\n2\n1\n").write("loss\n3\n").end(whole=False)
    assert trial.curve() == {0: 3, 1: 2, 2: 1}


def test_a_file_that_holds_only_the_latest_json_line_makes_a_curve(tmp_path):
    trial = Following(tmp_path, {"jsonl": "log"})
    for loss in (3, 1, 2):
        trial.write(f'{{"loss": {loss}}}\n', "log")
    assert trial.end().curve() == {0: 3, 1: 1, 2: 2}


@pytest.mark.parametrize("indent", [0, 4])
def test_an_indented_json_object_is_one_row(tmp_path, indent):
    rows = [{"step": step, "loss": loss} for step, loss in [(1, 3), (2, 1)]]
    trial = Following(tmp_path, {"jsonl": "log"})
    trial.write(json.dumps(rows, indent=indent), "log")
    assert (trial.end().curve(), trial.notes) == ({1: 3, 2: 1}, [])


def test_an_indented_json_object_may_hold_others(tmp_path):
    trial = Following(tmp_path, {"jsonl": "log"})
    trial.write(json.dumps({"runs": [{"seed": 1}], "val": {"loss": 2}}, indent=2), "log")
    assert (trial.end().metrics["val.loss"], trial.notes) == (2, [])


def test_with_after_only_the_first_match_under_each_heading_counts(tmp_path):
    trial = Following(tmp_path, {"name": "loss", "regex": "loss=({number})", "after": "Validation"})
    trial.print("loss=9", "Validation", "acc=1", "loss=3", "loss=8", "Validation: loss=2", "loss=7")
    assert trial.end().curve() == {0: 3, 1: 2}


@pytest.mark.parametrize(("best", "curve"), [({}, {0: 4, 1: 3}), ({"loss": 1}, {0: 1, 1: 2})])
def test_an_epoch_with_several_validations_is_one_point_and_keeps_the_best(tmp_path, best, curve):
    trial = Following(tmp_path, {**CSV, "step": "epoch"}, best=best)
    assert trial.write("epoch,step,loss\n0,1,5\n0,2,1\n0,3,4\n1,4,2\n1,5,3\n").end().curve() == curve


def test_long_curves_are_thinned_alike_and_keep_the_best_and_the_last_point(tmp_path):
    curves = []
    for dip in (5001, 7777):
        trial = Following(tmp_path, {"csv": f"{dip}.csv"}, best={"loss": 1})
        rows = "".join(f"{0 if step == dip else 2 + step % 7}\n" for step in range(9000))
        curves.append(trial.write("loss\n" + rows, f"{dip}.csv").end().curve())
        assert curves[-1][dip] == 0 and max(curves[-1]) == 8999
    assert len(curves[0]) == len(curves[1]) < 2700


def test_of_many_metrics_only_some_have_curves_and_the_objective_always(tmp_path):
    names = [*(f"layer{n}" for n in range(100)), "loss"]
    rows = "".join(",".join([str(step)] * len(names)) + "\n" for step in range(10))
    trial = Following(tmp_path, CSV).write(",".join(names) + "\n" + rows).end()
    assert (trial.metrics, len(trial.curve()), trial.sent) == (dict.fromkeys(names, 9), 10, 21 * 10 + 80)


def test_every_kind_of_source_can_choose_skip_and_aggregate(tmp_path):
    keys = {"aggregate": "max", "skip_first": 1, "skip_last": 1, "exclude": ["lr"]}
    ratios = {"half": {"tag": "loss", "over": 2}}
    trial = Following(tmp_path, {"regex": r"(?P<loss>\d) at (?P<lr>\d)", "ratios": ratios, **keys})
    trial.print(*(f"{loss} at 1" for loss in (9, 4, 6, 5, 8))).end()
    assert (trial.curve(), trial.metrics) == ({1: 4, 2: 6, 3: 5}, {"loss": 6, "half": 3})


def test_dicts_are_read_as_hugging_face_prints_them(tmp_path):
    trial = Following(tmp_path, {"jsonl": "-", "step": "epoch"}).print(
        " 33%|███▎      | 2/6 [00:01<00:02,  1.9it/s]{'eval_loss': '0.69', 'epoch': '0.5'}",
        "12:00:01 - INFO - {broken': {'eval_loss': np.float32(0.5), 'epoch': 1.0} so far",
        "val metrics: {'acc': 0.9, 'epoch': 1}",
        "config: {'eval_loss': 'mse'}",
    )
    assert (trial.end().curve("eval_loss"), trial.notes) == ({0.5: 0.69, 1: 0.5}, [])
    assert trial.metrics == {"eval_loss": 0.5, "val/acc": 0.9}


@pytest.mark.parametrize("line", ['{"loss": 2}', 'trialyard: {"loss": 2, "step": 0}'])
def test_a_printed_dict_gives_way_to_any_other_report_of_the_metric(tmp_path, line):
    trial = Following(tmp_path, {"jsonl": "-"}).print("{'loss': 0}", "{'loss': 0}", line, 'best: {"loss": 1}')
    assert trial.end().curve() == {0: 2}
