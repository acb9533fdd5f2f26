"""The metrics in what scripts print, read back by the regex that `init` writes for each."""

import math

import pytest

from trialyard.init.printed_metrics import metrics_in
from trialyard.runner.metrics.finished import read_finished

OUTPUTS = {
    "a context in front": (
        "Train Epoch: 1 [0/600 (0%)]\tLoss: 2.305\nTest set: Average loss: 0.0468, Accuracy: 9850/10000 (98%)\n"
        "Train Epoch: 2 [0/600 (0%)]\tLoss: 1.305\nTest set: Average loss: 0.04, Accuracy: 9860/10000 (98%)\n",
        {"train_loss": [2.305, 1.305], "test_average_loss": [0.0468, 0.04], "test_accuracy": [9850, 9860]},
    ),
    "keras": (
        "Epoch 1/2\n1/8 ━━ 0s 5ms/step - loss: 0.79\b\b\r8/8 ━━ 0s 5ms/step - loss: 0.69 - val_loss: 6.7e-01\n"
        "Epoch 1: val_loss improved from inf to 0.67, saving model to a.keras\n"
        "Epoch 2/2\n8/8 - 0s - 5ms/step - loss: 0.6 - val_loss: 0.5000\n",
        {"loss": [0.79, 0.69, 0.6], "val_loss": [0.67, 0.5]},
    ),
    "only a space between": (
        "step 0: train loss 4.28, val loss 4.29\niter 0: loss 4.2\nstep 250: train loss 1.9, val loss  2.0\n",
        {"train_loss": [4.28, 1.9], "val_loss": [4.29, 2.0], "loss": [4.2]},
    ),
    "one name twice in a line": (
        "Epoch [1/2] train loss: 0.3 acc: 0.8 | val loss: 0.5 acc: 0.7\n"
        "Epoch [2/2] train loss: 0.2 acc: 0.85 | val loss: 0.6 acc: 0.65\nBest val acc: 0.7 at epoch 1\n",
        {
            "train_loss": [0.3, 0.2],
            "train_acc": [0.8, 0.85],
            "val_loss": [0.5, 0.6],
            "val_acc": [0.7, 0.65],
            "best_val_acc": [0.7],
        },
    ),
    "one name in several kinds of line": (
        "[train] epoch 1 loss: 0.5\n[val] epoch 1 loss: 0.6\n"
        "[train] epoch 2 loss: 0.4\n[val] epoch 2 loss: 0.5\nloss: 3.0\n",
        {"train_loss": [0.5, 0.4], "val_loss": [0.6, 0.5], "loss": [3.0]},
    ),
    "tqdm": (
        " 10%|█ | 1/10 [00:00<00:01, 5.1it/s, val_rmse=1.2e+3]\r 20%|██ | 2/10 [00:00<00:01, 5.1it/s, val_rmse=900]\r"
        " 20%|██ | 2/10 [00:00<00:01, 5.1it/s, val_rmse=800]\n",
        {"val_rmse": [1200, 800]},
    ),
    "xgboost": ("[0]\tvalidation_0-logloss:0.6\n[1]\tvalidation_0-logloss:0.5\n", {"validation_0-logloss": [0.6, 0.5]}),
    "a logger, a tensor and thousands": (
        "[2026-01-31 07:00:01,123][__main__][INFO] - epoch=0 val/loss=0.5 loss=tensor(0.3000, grad_fn=<x>)\n"
        "INFO:root:adam finished with RMSE (val): 1,234.50\n",
        {"val/loss": [0.5], "loss": [0.3], "rmse_val": [1234.5]},
    ),
    "headings": (
        "** Train results **\n acc = 0.9\n** Eval results **\n acc = 0.7\n"
        "** Train results **\n acc = 0.95\n** Eval results **\n acc = 0.8\n** Test results **\n acc = 0.5\n",
        {"train_acc": [0.9, 0.95], "eval_acc": [0.7, 0.8], "test_acc": [0.5]},
    ),
    "a line that only looks like a heading": ("Loading test data\nloss: 0.5\nloss: 0.4\n", {"loss": [0.5, 0.4]}),
    "the end of training is no heading": ("Training is done.\nAccuracy: 0.9\n", {"Accuracy": [0.9]}),
    "a line that names its data has no heading": (
        "Validating\nloss: 0.5 test_acc: 0.9\n",
        {"loss": [0.5], "test_acc": [0.9]},
    ),
    "running averages": (
        "Test: [ 0/2]\tLoss 0.5 (0.5)\nTest: [ 1/2]\tLoss 0.7 (0.6)\naccuracy: 0.85 (0.02)\n",
        {"test_loss": [0.5, 0.6], "test_accuracy": [0.85]},
    ),
    "the summary after running averages": (
        "Test: [ 0/9]\tAcc@1 50.0 (50.0)\n * Acc@1 55.5\nTest: [ 0/9]\tAcc@1 70.0 (70.0)\n * Acc@1 66.5\n",
        {"test_acc@1": [55.5, 66.5]},
    ),
    "columns": (
        "epoch  train_loss  valid loss  time\n0      0.9         0.8         00:03\n"
        "1      0.5         -           00:03\n"
        "2      0.4         0.6         00:04\n",
        {"train_loss": [0.9, 0.5, 0.4], "valid_loss": [0.8, 0.6]},
    ),
    "wrapped numbers": (
        "step=20, episodic_return=[393.]\nval loss tensor(9.5e-01, grad_fn=<x>)\nscores: [0.9 0.8]\n",
        {"episodic_return": [393], "val_loss": [0.95]},
    ),
    "folds": ("Fold 1 AUC: 0.7\nFold 2 AUC: 0.9\n", {"AUC": [0.7, 0.9]}),
    "prose and a table": (
        "Accuracy of the net on the 100 test images: 53 %\nnegative log likelihood: 2.0\n│   test_f1   │   0.91   │\n",
        {"accuracy_of_the_net_on_the_100_test_images": [53], "negative_log_likelihood": [2.0], "test_f1": [0.91]},
    ),
}


def read(metric, output):
    source = {**metric.source, "step": "step"}
    reports = [event for event in read_finished(source, ".", output.encode()) if event["type"] == "report"]
    return list({report["step"]: report["values"][metric.name] for report in reports}.values())


@pytest.mark.parametrize(("output", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_each_metric_gets_a_regex_that_reads_it_and_nothing_else(output, expected):
    found = metrics_in(output)
    assert {metric.name: metric.values for metric in found} == expected
    assert {metric.name: read(metric, output) for metric in found} == expected


def test_a_regex_also_reads_what_only_other_trials_print():
    [metric] = metrics_in("adam gave val loss: 0.5\n")
    other = "sgd gave val loss: 12,345.6\nsgd gave val loss:  -1e-05.\nsgd gave val loss: NaN\n"
    *numbers, last = read(metric, other)
    assert numbers == [12345.6, -1e-05] and math.isnan(last)


def test_a_regex_passes_over_the_sentences_that_only_other_trials_print():
    printed = "val loss 0.5 acc 0.7\nval loss 0.4 acc 0.6\n"
    loss, accuracy = metrics_in(printed)
    printed += "val acc 0.6 is below val acc 0.7\nStopping early. Best val loss 0.1\n"
    assert (read(loss, printed), read(accuracy, printed)) == ([0.5, 0.4], [0.7, 0.6])


def test_a_line_for_each_batch_does_not_crowd_out_the_others(monkeypatch):
    monkeypatch.setattr("trialyard.init.printed_metrics.MAX_LINES", 10)
    monkeypatch.setattr("trialyard.init.printed_metrics.MAX_LINES_ALIKE", 5)
    found = metrics_in(("loss: 0.5\n" * 20 + "val_acc: 0.5\n") * 3)
    assert {metric.name: len(metric.values) for metric in found} == {"loss": 5, "val_acc": 3}
