"""Trials that evaluate every so many batches, while their batch size is tuned."""

import dataclasses

import pytest

from tests.search.harness import Run, unit_cube
from trialyard.search.source import resolve
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State


def search(stopper, step):
    keys = {"searchSpace": unit_cube(1), "trialCommand": "true", "tuner": {"name": "Random"}, "seed": 0}
    keys |= {"objective": [{"metric": "loss"}], "assessor": {"name": stopper}, "metrics": [{"csv": "a", "step": step}]}
    return Run(resolve(Spec.model_validate(keys))[0])


def train(run, floor, reports_per_epoch, epochs=12):
    """Gives the epoch at which it was stopped, or None."""
    trial, rows = run.start(), ()
    for number in range(1, int(epochs * reports_per_epoch) + 1):
        epoch = number / reports_per_epoch
        rows += ({"step": epoch, "loss": floor + 1 / (1 + epoch)},)
        if stopped := run.source.should_stop(dataclasses.replace(trial, intermediate=rows)):
            break
    state = State.EARLY_STOPPED if stopped else State.SUCCEEDED
    run.change(trial, state=state, values=(rows[-1]["loss"],), intermediate=rows)
    return epoch if stopped else None


@pytest.mark.parametrize("stopper", ["Forecast", "Medianstop", "ASHA"])
def test_the_better_trial_is_spared_although_it_reports_more_often(stopper):
    def stops(step):
        run = search(stopper, step)
        trials = [(0.1, 1.25), (0.11, 1.25), (0.12, 1.25), (0.09, 50), (3, 10)]
        return [train(run, floor, reports) for floor, reports in trials][3:]

    better, worse = stops("epoch")
    assert better is None and 1 <= worse <= 3
    assert stops("step")[0] is not None, "counting reports would have been fair too"


def test_trials_that_report_alike_are_stopped_within_an_epoch():
    run = search("Medianstop", "epoch")
    assert [train(run, floor, 10, epochs=1) for floor in (0.1, 3)] == [None, 0.1]
