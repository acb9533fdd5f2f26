"""The callbacks, in real trials with the real libraries. Those are slow to import, so the trials are forked."""

import ast
import json
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.yard import ID, choice, wait_for
from trialyard import Experiment, Search
from trialyard.runner.bundle.contents import install_here
from trialyard.runner.metrics.direction import of_objective
from trialyard.runner.metrics.fits import Fits
from trialyard.search.source import Source
from trialyard.spec.records import State, Trial

HERE = Path(__file__).parent


def cases_in(script):
    """Its functions that take no argument."""
    functions = [node for node in ast.parse((HERE / script).read_text()).body if isinstance(node, ast.FunctionDef)]
    return [function.name for function in functions if not ast.unparse(function.args)]


@pytest.mark.stack
@pytest.mark.parametrize(
    ("script", "modules"),
    [
        ("boosting.py", ["lightgbm", "xgboost", "sklearn.base"]),
        ("networks.py", ["lightning.pytorch", "pytorch_lightning", "transformers.trainer"]),
    ],
)
def test_a_trial_has_the_frameworks_curve_and_the_value_of_the_model_that_is_kept(yard, script, modules):
    if not all(find_spec(module.partition(".")[0]) for module in modules):
        pytest.skip("needs the extra `test-frameworks`")
    for name in (script, "cases.py"):
        shutil.copy(HERE / name, yard.project)
    yard.write(
        trialCommand=f"python {script}",
        searchSpace={"case": choice(*cases_in(script))},
        preload=modules,
        env={"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"},
        maxTrialNumber=100,
        retries=1,
    )
    yard.run()
    result = Experiment.open(ID).result()
    assert len(result.trials) == len(cases_in(script))
    for trial in result.trials:
        case, stored = trial.params["case"], result.folder / "trials" / trial.id / "output/expected.json"
        assert stored.exists(), f"{case}: {trial.reason}"
        expected = json.loads(stored.read_text())
        assert expected or list(trial.metrics) == ["default"], case
        for name, (value, curve) in expected.items():
            assert trial.metrics.get(name) == pytest.approx(value), (case, name)
            points = [[row["step"], row[name]] for row in trial.intermediate if name in row]
            assert curve is None or points == curve, (case, name)


def test_a_worker_without_trialyard_has_the_callbacks_and_imports_no_framework(tmp_path):
    script = "import trialyard; trialyard.callbacks.LightGBMCallback(); print(trialyard.trial.params())"
    env = {"PYTHONPATH": install_here(str(tmp_path))}
    assert subprocess.check_output([sys.executable, "-S", "-c", script], env=env, cwd=tmp_path) == b"{}\n"


def test_a_trial_that_is_ended_between_two_fits_has_no_final_result(yard):
    script = """
        import os, signal
        from trialyard.callbacks import reporting
        reporting.point(1, {"loss": 5.0})
        reporting.kept({"loss": 1.0})
        open(os.environ["READY"], "w").close()
        signal.pause()
    """
    yard.file("train.py", textwrap.dedent(script))
    ready = yard.project.parent / "ready"
    yard.write(trialCommand="python train.py", env={"READY": str(ready)}, objective="loss", maxTrialNumber=1)
    running = yard.start("run", "exp.yml", "--id", ID)
    wait_for(ready.exists)
    yard.cli("stop", ID)
    running.finish(code=130)
    assert [(trial["state"], trial["value"]) for trial in yard.trials()] == [("cancelled", None)]


@pytest.mark.parametrize(("says_epochs", "is_stopped"), [(True, False), (False, True)])
def test_a_smaller_batch_is_not_stopped_for_having_trained_less_at_each_report(says_epochs, is_stopped):
    """Both trials have the same loss at each epoch, but the second validates four times as often."""

    def rows(per_epoch):
        epochs = [number / per_epoch for number in range(1, 4 * per_epoch + 1)]
        return tuple({"step": at, "loss": 10 - at, **({"epoch": at} if says_epochs else {})} for at in epochs)

    source = Source(Search({"batch": [8, 32]}, objective="loss", assessor="Medianstop").spec)
    source.observe(Trial("a", 0, {"batch": 32}, State.SUCCEEDED, values=(6,), intermediate=rows(1)))
    source.observe(running := Trial("b", 1, {"batch": 8}, State.RUNNING))
    verdicts = [source.should_stop(replace(running, intermediate=rows(4)[:count])) for count in range(1, 17)]
    assert any(verdicts) == is_stopped


def test_each_fit_may_be_followed_by_its_own_evaluation():
    fits = Fits()
    for validation, test in ((3.0, 30.0), (2.0, 20.0)):
        fits.tell("began", {})
        fits.tell("evaluated", {"loss": validation})
        fits.tell("evaluated", {"loss": test})
    assert fits.results() == {"loss": 2.0}


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("lower", "valid_0_l2 valid_1_l1 valid_l2 valid_0_binary_logloss valid_0_multi_error valid_0_cross_entropy"),
        ("lower", "validation_0_rmse validation_1_mlogloss test_mae test_error@0.7 validation_0_poisson-nloglik"),
        ("lower", "eval_loss val_loss_epoch val/loss val_loss/dataloader_idx_0 valid_0_mape valid_0_multi_logloss"),
        ("higher", "valid_0_auc valid_0_auc_mu valid_0_ndcg@5 valid_0_map@3 valid_0_average_precision test_aucpr"),
        ("higher", "validation_0_ndcg@10 eval_accuracy eval_f1 eval_matthews_correlation val_acc_epoch"),
    ],
)
def test_the_names_that_callbacks_give_tell_their_direction(better, names):
    assert {name: of_objective(name) for name in names.split()} == dict.fromkeys(names.split(), better)
