"""Which metric is optimised, for what scripts print."""

from types import SimpleNamespace

import pytest

from trialyard.init import objective, printed_metrics


def chosen(printed, written=(), was_cut_off=False, script=None):
    """The objective and its source, or None."""
    probe = SimpleNamespace(
        printed=printed,
        written=written,
        was_cut_off=was_cut_off,
        observed=SimpleNamespace(options=[]),
        script=SimpleNamespace(path=script),
    )
    found = printed_metrics.metrics_in(printed)
    ranked = objective.ranked(found, printed)
    picked = objective.choose(ranked[0], found, probe)
    return picked and (picked, objective.sources(ranked, picked)[0])


def epochs(line):
    """Four epochs, in which `up` rises and `down` falls."""
    return "".join(line.format(epoch=epoch, up=0.5 + epoch / 8, down=0.5 - epoch / 8) + "\n" for epoch in range(4))


FOLDS = "Fold 1\nvalid auc: 0.7\nFold 2\nvalid auc: 0.9\n"

CASES = {
    "a score before a loss": (epochs("val_loss: {down} val_acc: {up} train_acc: {up}"), "val_acc", "maximize"),
    "the last evaluation set": (
        epochs("[{epoch}]\tvalidation_0-rmse:{down}\tvalidation_1-rmse:{down}"),
        "validation_1-rmse",
        "minimize",
    ),
    "the mean of the folds": (FOLDS + "Mean AUC: 0.8\n", "mean_auc", "maximize"),
    "out of fold": (epochs("valid auc: {up}") + "OOF AUC: 0.8\n", "oof_auc", "maximize"),
    "bare names that rise": (epochs("Loss: {down}, Train: {up}, Val: {up}, Test: {up}"), "Val", "maximize"),
    "bare names that fall": (epochs("Loss: {down}, Train: {down}, Val: {up}"), "Val", "minimize"),
}


@pytest.mark.parametrize(("printed", "name", "mode"), CASES.values(), ids=CASES)
def test_the_objective_and_its_direction(printed, name, mode):
    picked, source = chosen(printed)
    assert (picked.metric.name, picked.mode, picked.uses_best) == (name, mode, False)
    assert "aggregate" not in source


def test_folds_without_a_mean_of_their_own_get_one():
    _, source = chosen(FOLDS)
    assert (source["name"], source["aggregate"]) == ("valid_auc", "mean")


def test_the_training_loss_does_not_stand_in_for_a_validation_metric_of_unknown_direction():
    assert chosen(epochs("loss: {down} val_sharpness: {up}")) is None


@pytest.mark.parametrize(("source", "is_chosen"), [("train()", True), ("train(); validate()", False)])
def test_nor_for_one_that_the_script_had_no_time_to_give(tmp_path, source, is_chosen):
    (script := tmp_path / "train.py").write_text(source)
    assert bool(chosen(epochs("loss: {down}"), was_cut_off=True, script=script)) == is_chosen


def test_the_best_value_counts_if_the_script_keeps_its_best_model(tmp_path):
    curve = epochs("val_loss: {down}")
    assert chosen(curve, written=[tmp_path / "model_best.pth"])[0].uses_best
    assert chosen(curve + "Best val_loss: 0.125\n")[0].uses_best
    assert not chosen(curve, written=[tmp_path / "model.pth"])[0].uses_best
