"""Which options are tuned, and in what range."""

import pytest

from trialyard.init.selection import select
from trialyard.runner.observer.option import Option
from trialyard.spec.load import load_data


def selected(*options, given=(), by_loss=False):
    return select(options, given, by_loss)


def flag(name, help=""):
    return Option(name, False, is_flag=True, help=help)


@pytest.mark.parametrize(
    ("name", "default", "kind", "values"),
    [
        ("lr", 0.01, "loguniform", [0.001, 0.1]),
        ("trainer.learningRate", 3e-4, "loguniform", [3e-5, 3e-3]),
        ("weight_decay", 0, "choice", [0.0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1]),
        ("dropout", 0.6, "uniform", [0.0, 0.8]),
        ("momentum", 0.9, "uniform", [0.5, 0.99]),
        ("C", 1.0, "loguniform", [0.01, 100]),
        ("gamma", 0.99, "uniform", [0.95, 0.998]),
        ("subsample", 1.0, "uniform", [0.5, 1.0]),
        ("data.batch_size", 32, "choice", [16, 32, 64]),
        ("per_device_train_batch_size", 1, "choice", [1, 2]),
        ("n_layers", 2, "randint", [1, 5]),
        ("min_samples_split", 2, "randint", [2, 5]),
        ("max_depth", None, "choice", [None, 4, 8, 16]),
        ("hidden", [64, 32], "choice", [[64, 32], [32, 16], [128, 64], [64, 32, 32]]),
        ("hidden-sizes", "64,32", "choice", ["64,32", "32,16", "128,64", "64,32,32"]),
        ("warmup_steps", 100, "choice", [50, 100, 200]),
        ("eta", 0.3, "loguniform", [0.03, 1.0]),
        ("lr-base", 0.1, "loguniform", [0.01, 1.0]),
        ("max_depth", -1, "choice", [-1, 4, 8, 16]),
        ("min_child_samples", 20, "randint", [10, 41]),
        ("reg_alpha", 0.0, "choice", [0.0, 1e-3, 1e-2, 0.1, 1.0]),
        ("use_attention", 1, "choice", [0, 1]),
        ("wobble", 0.123456, "uniform", [0.0617, 0.247]),
    ],
)
def test_a_range_lies_around_the_default(name, default, kind, values):
    selection = selected(Option(name, default))
    assert selection.space == {name: {"_type": kind, "_value": values}}
    load_data({"trialCommand": "x", "searchSpace": selection.space, "startingPoints": [selection.defaults]})


NO_HYPERPARAMETERS = """
    epochs max_steps n-iter patience num_workers gpus local_rank log-interval save_every eval_batch_size test-size
    num_classes n_samples max_samples input_dim seq_len folds data_seed trainer.devices logger.flush lr_decay_iters
    runs iou_threshold nhead callbacks.summary.max_depth
"""


@pytest.mark.parametrize("name", NO_HYPERPARAMETERS.split())
def test_numbers_that_are_no_hyperparameters_stay(name):
    selection = selected(Option(name, 16))
    assert not selection.space and list(selection.fixed.values()) == [[name]]


def test_flags_are_tuned_unless_they_change_what_the_script_does():
    fixed = ["dry-run", "no-cuda", "save-model", "verbose", "resume", "push_to_hub", "overwrite", "eval-only", "fp16"]
    fixed += ["pretrained", "fastmode", "tied"]
    tuned = ["bn", "no-shuffle", "nesterov"]
    selection = selected(*map(flag, fixed + tuned), flag("tidy", "delete old runs"), flag("augment"), given=["augment"])
    assert list(selection.space) == tuned


def test_what_is_part_of_a_loss_is_tuned_only_if_trials_are_compared_by_something_else():
    options = Option("label_smoothing", 0.1), Option("loss", "mse", choices=["mse", "l1"]), Option("lr", 0.1)
    assert list(selected(*options, by_loss=True).space) == ["lr"]
    assert len(selected(*options).space) == 3


def test_no_value_is_proposed_that_is_likely_to_fail():
    method = Option("tree_method", "hist", choices=["hist", "exact", "gpu_hist"])
    of_data = Option("channels", 3), Option("k", 10, help="top k for recall")
    space = selected(Option("d_model", 100), Option("n_heads", 4), method, *of_data).space
    assert {name: found["_value"] for name, found in space.items()} == {
        "d_model": [100, 200],
        "tree_method": ["hist", "exact"],
    }


def test_a_range_keeps_to_the_limits_of_the_parser():
    space = selected(Option("lr", 0.5, high=1), Option("depth", 3, low=2, high=4), Option("width", 8, low=8)).space
    assert [found["_value"] for found in space.values()] == [[0.05, 1], [2, 5], [8, 16]]


def test_of_many_options_only_those_known_by_name_are_tuned():
    unknown = [Option(f"knob_{letter}{other}", 0.3) for letter in "abcdefgh" for other in "wxyz"]
    catalogue = Option("optim", "a", choices=list("abcdefghi"))
    assert list(selected(*unknown, catalogue, Option("lr", 0.1)).space) == ["lr"]
    assert len(selected(*unknown[:20], Option("lr", 0.1)).space) == 10


def test_a_seed_that_the_user_gave_stays():
    assert selected(Option("seed", 1)).seed.name == "seed"
    assert selected(Option("seed", 1), given=["seed"]).seed is None
