"""What a trial prints after the tag is read wherever it stands, and placed on the trial's curve."""

import json
import math
import os
from collections import OrderedDict, defaultdict
from decimal import Decimal

import numpy as np
import pytest

from trialyard.runner.attempt.output import MAX_LINE, Output
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.protocol import LAST_LINE
from trialyard.runner.secrets.masking import Secrets


class Heard:
    def __init__(self, *lines, folder=os.devnull, sources=(), secrets=None):
        self.events = []
        self.reports = Reports("a.1", str(folder), str(folder), list(sources), self.events.append, secrets=secrets)
        self.reports.read_output("\n".join(lines).encode())

    @property
    def values(self):
        return [event["values"] for event in self.events if "values" in event]

    def steps(self, name):
        return [event["step"] for event in self.events if name in event.get("values", ())]


@pytest.mark.parametrize(
    "line",
    [
        'epoch 3/3trialyard: {"acc": 0.25}',
        'saving to out/trialyard:{"acc": 0.25} (took 3 s) {"other": 1}',
        '{"level": "info", "message": "trialyard: {\\"acc\\": 0.25}"}',
        repr(b'trialyard: {"acc": 0.25}\n'),
        "event='trialyard: {\"acc\": 0.25}' logger=train",
        "trialyard: {acc: .25,}",
        "trialyard: {'acc': tensor(0.2500, device='cuda:0', grad_fn=<NllLossBackward0>)}",
        "trialyard: {'acc': tensor([2.5000e-01], dtype=torch.float64, requires_grad=True)}",
        "trialyard: {'acc': <tf.Tensor: shape=(), dtype=float32, numpy=0.25>}",
        'trialyard: {"acc": tf.Tensor(0.25, shape=(), dtype=float32)}',
        "trialyard: {'acc': Array(0.25, dtype=float32, weak_type=True)}",
        "trialyard: OrderedDict([('acc', 0.25)])",
        *(f"trialyard: { ({'acc': x}) }" for x in (np.float32(0.25), np.array(0.25), np.array([0.25]), Decimal(".25"))),
        f"trialyard: {OrderedDict(acc=0.25)}",
        f"trialyard: {defaultdict(float, acc=0.25)}",
    ],
)
def test_the_value_is_found(line):
    heard = Heard(line)
    assert (heard.values, heard.reports.unread) == ([{"acc": 0.25}], {})


def test_a_python_dict_may_hold_anything():
    record = {"step": np.int64(2), "low": -math.inf, "ok": True, "none": None, "f1": {0: 0.5}, "at": object(), "s": "}"}
    heard = Heard(f"trialyard: {record}")
    assert heard.steps("low") == [2]
    assert heard.values == [{"low": -math.inf, "ok": 1, "f1.0": 0.5, "at": repr(record["at"]), "s": "}"}]


@pytest.mark.parametrize(
    "line",
    [
        """    print('trialyard: {"acc": %s}' % acc)""",
        """  log.info(f"\\ntrialyard: {{'acc': {acc}}}")""",
        """        'trialyard: {"acc": 0.5}',""",
        """+ echo 'trialyard: {"acc": 0.5}'""",
        "bash: trialyard: command not found",
        "INFO:trialyard:epoch=3 done",
        "pulling lab/trialyard:1.2",
        "trialyard: error: argument 2 is missing",
    ],
)
def test_source_code_and_other_mentions_are_no_reports(line):
    heard = Heard(line)
    assert (heard.events, heard.reports.unread) == ([], {})


@pytest.mark.parametrize(
    "rest",
    [
        '{"acc": }',
        '{"acc": 0,5}',
        '{"acc": 0.5',
        "0.5",
        "acc=0.5",
        "acc 0.5",
        "None",
        '{"acc": 0.5, "step": "last"}',
        "{0.5}",
    ],
)
def test_an_unreadable_line_is_remembered_until_a_later_one_is_read(rest):
    assert Heard('trialyard: {"acc": 1}', f"trialyard: {rest}").reports.unread[LAST_LINE] == f"trialyard: {rest}"
    assert Heard(f"trialyard: {rest}", 'trialyard: {"acc": 1, "step": 1}').reports.unread.keys() <= {"step"}


def test_a_line_of_another_metric_does_not_make_up_for_an_unreadable_one():
    assert Heard('trialyard: {"acc": 0.5 0.6}', 'trialyard: {"seconds": 3}').reports.unread.keys() == {"acc"}


def test_a_quoted_line_shows_no_secret():
    heard = Heard("trialyard: {" + "x" * 180 + " hunter2-hunter2", secrets=Secrets(["hunter2-hunter2"]))
    assert "hunter" not in json.dumps([heard.events, heard.reports.unread])


@pytest.mark.parametrize(
    ("values", "has_none"), [([1, None], True), ([1, 2, None, None], True), ([None, 1, None], False), ([None], False)]
)
def test_a_metric_that_turns_null_has_no_value_unless_it_is_null_now_and_then(values, has_none):
    heard = Heard(*(f"trialyard: {json.dumps({'step': n, 'acc': x, 'lr': 1})}" for n, x in enumerate(values)))
    assert list(heard.reports.unread) == ["acc"] * has_none


def test_a_report_is_found_in_an_endless_line():
    heard = Heard()
    output = Output(os.devnull, 1 << 30, heard.reports)
    for piece in (b'trialyard: {"a": 1}', b"." * (MAX_LINE - 30), b'trialyard: {"b"', b": 2}", b"." * MAX_LINE):
        output.take(1, piece)
    output.close()
    assert (heard.values, heard.reports.unread) == ([{"a": 1}, {"b": 2}], {})


@pytest.mark.parametrize(
    ("given", "placed"),
    [
        ([0, 1, 2, 0, 1, 2, 0], [0, 1, 2, 3, 4, 5, 6]),
        ([100, 200, 100, 200, 300], [100, 200, 300, 400, 500]),
        ([0, 1, 2, 3, 1, 2], [0, 1, 2, 3, 4, 5]),
        ([1, 2, 2, 3], [1, 2, 2, 3]),
    ],
)
def test_steps_that_start_again_continue_the_curve(given, placed):
    assert Heard(*(f"trialyard: { ({'acc': 1, 'step': step}) }" for step in given)).steps("acc") == placed
    source = {"regex": r"Epoch (?P<step>\d+): (?P<acc>\d)", "step": "step"}
    assert Heard(*(f"Epoch {step}: 1" for step in given), sources=[source]).steps("acc") == placed


def test_metrics_may_count_their_steps_differently():
    lines = [f"trialyard: { ({name: 1, 'step': n * size}) }" for n in (1, 2) for name, size in (("a", 50), ("b", 1))]
    heard = Heard(*lines)
    assert (heard.steps("a"), heard.steps("b")) == ([50, 100], [1, 2])


def test_a_file_that_is_written_again_repeats_nothing_and_a_new_fold_continues(tmp_path):
    heard = Heard(folder=tmp_path, sources=[{"jsonl": "log.jsonl", "step": "step"}])
    for values in ([1, 2], [], [1], [1, 2, 3], [4, 5, 6, 7]):
        rows = (json.dumps({"step": step, "acc": value}) + "\n" for step, value in enumerate(values))
        (tmp_path / "log.jsonl").write_text("".join(rows))
        heard.reports.read_files()
    assert (heard.steps("acc"), heard.values) == (list(range(7)), [{"acc": value} for value in range(1, 8)])
