import dataclasses
import itertools
import math
import random
import sys

import pytest

from tests.search.harness import Run, distance, spec_of, unit_cube
from trialyard import Search
from trialyard.search.models.forecast import Forecaster
from trialyard.search.stoppers.curvefitting import extrapolate
from trialyard.spec import plugins
from trialyard.spec.records import State

STOPPERS = sorted(point.name for point in plugins.installed("stopper").values())


def falling(end, start=1.0, speed=0.4):
    return [end + (start - end) * math.exp(-speed * step) for step in range(1, 21)]


class Training(Run):
    def __init__(self, stopper, args=None, sign=1, trials=()):
        mode = "minimize" if sign == 1 else "maximize"
        assessor = {"name": stopper, "classArgs": args or {}}
        super().__init__(spec_of(unit_cube(1), mode=mode, assessor=assessor), trials)
        self.sign = sign

    def train(self, curve, stoppable=True, stride=1):
        """The number of reports after which it was stopped, or None."""
        trial = self.start()
        rows = tuple({"step": 100 * n, "default": self.sign * x, "note": "text"} for n, x in enumerate(curve))
        for count in range(stride, len(rows) + 1, stride):
            reason = self.source.should_stop(dataclasses.replace(trial, intermediate=rows[:count]))
            if reason and stoppable:
                value = rows[count - 1]["default"]
                values = (value,) if math.isfinite(value) else None
                self.change(trial, state=State.EARLY_STOPPED, intermediate=rows[:count], values=values)
                return count
        self.change(trial, state=State.SUCCEEDED, intermediate=rows, values=(rows[-1]["default"],))
        return None

    def taught(self):
        for end in (0.3, 0.2, 0.25, 0.35):
            self.train(falling(end), stoppable=False)
        return self


@pytest.mark.parametrize("stopper", STOPPERS)
class TestEveryStopper:
    @pytest.mark.parametrize("sign", [1, -1], ids=["minimize", "maximize"])
    def test_it_stops_a_poor_trial_and_keeps_a_good_one(self, stopper, sign):
        run = Training(stopper, sign=sign).taught()
        assert run.train(falling(0.8)) <= 6
        assert run.train(falling(0.1)) is None

    def test_the_first_trial_runs_to_its_end(self, stopper):
        assert Training(stopper).train(falling(0.9)) is None

    @pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
    def test_a_diverged_trial_is_stopped(self, stopper, value):
        assert Training(stopper).taught().train([value] * 20) <= 6

    def test_reports_may_come_several_at_once(self, stopper):
        assert Training(stopper).taught().train(falling(0.8), stride=7) == 7

    def test_it_is_rebuilt_from_history_and_forgets_excluded_trials(self, stopper):
        run = Training(stopper).taught()
        rebuilt = Training(stopper, trials=run.trials)
        assert rebuilt.train(falling(0.8)) == run.train(falling(0.8))
        for trial in rebuilt.trials:
            rebuilt.change(trial, excluded=True)
        assert rebuilt.train(falling(0.8)) is None

    def test_text_and_other_metrics_stop_nothing(self, stopper):
        run = Training(stopper).taught()
        rows = tuple({"step": n, "default": "n/a", "other": 9.0} for n in range(10))
        assert run.source.should_stop(dataclasses.replace(run.start(), intermediate=rows)) is None


@pytest.mark.parametrize(("curve", "stopped"), [([9, 9, 9], 2), ([4, 9, 9], None), ([4.1, 9, 9], 2)])
def test_medianstop_compares_the_best_with_the_worse_middle_mean(curve, stopped):
    run = Training("Medianstop", {"start_step": 2})
    run.train([3, 1], stoppable=False)
    run.train([5, 3], stoppable=False)
    assert run.train(curve) == stopped


def test_asha_keeps_the_best_share_at_each_rung():
    run = Training("ASHA", {"start_step": 1, "eta": 2})
    curves = [[5, 5, 5], [6, 6, 6], [4, 7, 7], [3, 3, 3]]
    assert [run.train(curve) for curve in curves] == [None, 1, 2, None]


def test_curvefitting_keeps_a_slow_trial_that_will_win():
    assert Training("Curvefitting").taught().train(falling(0.0, speed=0.12)) is None


@pytest.mark.parametrize("shape", [lambda t: 0.1 + t**-0.5, lambda t: 2 * math.exp(-t / 9) - 5])
def test_extrapolation_follows_a_clean_curve(shape):
    assert extrapolate([shape(t) for t in range(1, 9)], 30) == pytest.approx(shape(30), abs=0.1)


def test_a_stopped_trial_is_forecast_to_go_on_falling():
    run = Training("Forecast")
    for end in (0.3, 0.2, 0.7, 0.35, 0.22, 0.5, 0.6):
        run.train(falling(end, speed=0.1), stoppable=False)
    poor = falling(0.55, speed=0.1)
    last = poor[run.train(poor) - 1]
    forecaster = Forecaster(run.source.history)
    forecaster.catch_up()
    assert abs(forecaster.stopped[7][0] - poor[-1]) < (last - poor[-1]) / 2


@pytest.mark.parametrize("noise", [0, 0.01])
def test_auto_with_forecasts_finds_the_optimum_in_fewer_reports(noise):
    rng, reports = random.Random(0), 0
    search = Search(unit_cube(3), mode="minimize", seed=0, assessor="Forecast")
    for trial in itertools.islice(search, 45):
        # The first parameter also sets the pace, and the best value is a slow starter.
        for loss in falling(distance(trial.params) / 2, speed=0.6 - 0.4 * trial.params["x0"]):
            reports += 1
            if search.report(trial, reported := loss + rng.gauss(0, noise)):
                break
        search.tell(trial, reported)
    assert distance(search.best.params) < 0.15 and reports < 0.7 * 45 * 20


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("stopper", STOPPERS)
def test_the_largest_float_as_a_value_harms_no_model(stopper):
    rng = random.Random(0)
    search = Search(unit_cube(2), mode="minimize", seed=0, assessor=stopper)
    for trial in itertools.islice(search, 14):
        for loss in rng.choices([sys.float_info.max, -sys.float_info.max, 1], k=12):
            if search.report(trial, loss):
                break
        search.tell(trial, loss)
    assert search.best.value == -sys.float_info.max
