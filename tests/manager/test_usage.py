"""What a run has used and how long it has to go, against what really happened on the simulated clock."""

import random
import re

import pytest

from tests.simulation.experiment import Simulation
from tests.simulation.runner import Plan
from trialyard.analysis.usage import Usage, usage_in
from trialyard.cli.progress import Lines
from trialyard.manager.usage import meter
from trialyard.spec.load import load_data
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer


class Watched(Simulation):
    """Keeps each estimate of the time left, with the time at which it was made."""

    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.estimates = []

    def progress(self, progress):
        self.estimates.append((self.clock.now, progress.usage.left_s))
        self.latest = progress.usage

    def left_at(self, seconds):
        return next(left for now, left in self.estimates if now >= seconds)

    def usage(self):
        with Reader(self.folder) as store:
            return usage_in(store)

    def trial_seconds(self):
        return sum(one.ended_at - one.began_at for one in self.processes() if one.runner.node == 0)


def lasting(seconds):
    return lambda start: Plan(seconds, final={"default": float(start["params"]["x"])})


def test_trials_that_share_a_machine_and_its_gpus_count_them_once(tmp_path):
    sim = Watched(tmp_path, lasting(20), maxTrialNumber=6, trialConcurrency=3, trialGpuNumber=4)
    sim.cloud.size, sim.cloud.place = 1, {"slots": 3, "nodes": 2}
    sim.run()
    usage = sim.usage()
    assert usage.trial_s == pytest.approx(120)
    assert usage.machine_s == pytest.approx(2 * 42, abs=4)  # Its start and its release take a little too.
    assert usage.gpu_s == pytest.approx(8 * 40, rel=0.02)
    assert usage.left_s is None
    assert sim.left_at(10) is None  # No trial has ended yet.
    assert sim.left_at(25) == pytest.approx(17, abs=2)


def test_gpus_that_a_runner_hands_out_count_while_any_trial_has_them(tmp_path, yard):
    plans = iter([(30, "0"), (10, "0"), (5, "1"), (12, "1")])  # The last follows the third.

    def script(start):
        seconds, gpu = next(plans)
        return Plan(seconds, final={"default": 1.0}, gpus=(gpu,))

    sim = Watched(tmp_path, script, maxTrialNumber=4, trialConcurrency=3, trialGpuNumber=1)
    sim.cloud.size, sim.cloud.place = 1, {"slots": 3}
    sim.run()
    with Writer(sim.folder) as store:
        store.set_facts(created=0, folder=str(sim.folder))
        store.commit()
    shown = yard.json("status", sim.folder, "--json")["usage"]
    assert (shown["gpuHours"], shown["trialHours"]) == pytest.approx((47 / 3600, 57 / 3600), abs=1e-6)
    assert "of machine time and 47s of GPU time" in yard.cli("status", sim.folder).out


def test_a_log_gets_a_summary_now_and_then(tmp_path, capsys):
    sim = Simulation(tmp_path, lasting(1), maxTrialNumber=30)
    sim.progress = Lines(None).progress
    sim.run()
    lines = capsys.readouterr().err.splitlines()
    assert 4 < len(lines) < 15
    assert re.fullmatch(r"Progress: \d+/30 after \d+s; about \d+s left; used \d+s of machine time", lines[1])


def test_failed_attempts_count_and_a_queue_does_not(tmp_path):
    def script(start):
        return Plan(10, final={"default": 1.0}, code=int(start["attempt"].endswith(".1")))

    sim = Watched(tmp_path, script, maxTrialNumber=2, retries=1, trialGpuNumber=2)
    sim.cloud.queue_s = 30
    sim.run()
    assert sim.usage().gpu_s == pytest.approx(80)
    assert sim.usage().machine_s == pytest.approx(42, abs=2)


def test_an_idle_machine_counts_while_it_is_held(tmp_path):
    sim = Watched(tmp_path, lasting(10), maxTrialNumber=12, trialConcurrency=2)
    sim.at(15, lambda: sim.ask("update", values={"trialConcurrency": 1}))
    held = []
    for second in range(120):
        sim.at(second + 0.5, lambda: held.append(len(sim.jobs())))
    sim.run()
    assert sim.usage().machine_s == pytest.approx(sum(held), abs=3)
    assert sim.left_at(35) == pytest.approx(sim.clock.now - 35, rel=0.1)  # It has followed the new concurrency.


@pytest.mark.parametrize(("is_wiped", "expected"), [(False, 60), (True, 70)])
def test_a_crash_counts_nothing_twice_and_not_the_days_without_a_manager(tmp_path, is_wiped, expected):
    sim = Watched(tmp_path, lasting(20), maxTrialNumber=3, trialGpuNumber=1)
    sim.at(30, sim.kill_manager)
    sim.run()
    if is_wiped:
        sim.jobs()[0].wipe()
    else:
        sim.wait(20)
        sim.jobs()[0].runners[0].catch_up()
        sim.jobs()[0].runners[0].leave("idle")
    sim.wait(200_000)
    resumed = sim.clock.now
    sim.run()
    assert sim.usage().gpu_s == pytest.approx(expected, abs=3)
    assert sim.usage().machine_s == pytest.approx(expected, abs=6)
    assert sim.left_at(resumed + 8) == pytest.approx(sim.clock.now - resumed - 8, rel=0.25)


def test_what_ran_before_there_was_a_meter_counts_after_a_resume(tmp_path):
    sim = Watched(tmp_path, lasting(10), maxTrialNumber=3, trialGpuNumber=2)
    sim.run()
    with Writer(sim.folder) as store:
        store.set_facts(**{meter.FACT: None})
        store.commit()
    sim.run()
    assert sim.usage()[:3] == pytest.approx((30, 60, 30), abs=2)


def test_a_stopped_trial_saves_its_own_time_and_not_that_of_slower_ones(tmp_path):
    def script(start):
        x = start["params"]["x"]
        return Plan(22 - 18 * x, curve=[{"default": 1 - x + step / 100} for step in range(20)])

    keys = {"assessor": "Medianstop", "objective": {"mode": "maximize", "use": "last"}}
    sim = Watched(tmp_path, script, maxTrialNumber=24, trialConcurrency=4, **keys)
    sim.run()
    truly_saved = sum(one.plan.seconds for one in sim.processes()) - sim.trial_seconds()
    assert truly_saved > 50
    assert 0.75 * truly_saved < sim.usage().saved_s <= 1.05 * truly_saved


@pytest.mark.parametrize(
    ("keys", "cloud"),
    [
        ({"maxTrialNumber": 40}, {}),
        ({"maxTrialNumber": 20}, {"size": 2}),  # There are fewer machines than the concurrency allows.
        ({"maxTrialNumber": 24}, {"queue_s": 8, "place": {"slots": 1, "once": True}}),  # Each waits for its own.
        ({"maxExperimentDuration": 100}, {}),
        ({"maxExperimentDuration": 100, "maxTrialNumber": 1000}, {}),
        ({"searchSpace": {"x": {"_type": "randint", "_value": [0, 40]}}, "maxTrialNumber": 1000}, {}),
    ],
)
def test_the_time_left(tmp_path, keys, cloud):
    rng = random.Random(0)
    sim = Watched(tmp_path, lambda start: lasting(rng.uniform(5, 15))(start), trialConcurrency=4, **keys)
    vars(sim.cloud).update(cloud)
    sim.run()
    end = sim.clock.now
    for share in (0.35, 0.5, 0.75):
        assert sim.left_at(share * end) == pytest.approx((1 - share) * end, abs=0.15 * end)
    assert not sim.latest.may_end_sooner


def test_the_end_is_unknown_while_no_machine_comes(tmp_path):
    sim = Watched(tmp_path, lasting(10), maxTrialNumber=4, patience=50)
    sim.cloud.place = {"slots": 1, "once": True}
    sim.at(5, lambda: setattr(sim.cloud, "queue_s", 40))
    seen = []
    sim.at(60, lambda: seen.append(sim.latest.left()))
    sim.run()
    assert sim.left_at(40) is None
    assert seen[0].startswith("up to about ")


@pytest.mark.parametrize(
    ("service", "nodes", "expected"),
    [
        ({"platform": "slurm", "gres": "gpu:a100:4,tmp:10"}, 2, 8),
        ({"platform": "slurm"}, 2, 6),
        ({"platform": "kubeflow", "worker": {"replicas": 2}, "ps": {"replicas": 1}}, 3, 6),
        ({"platform": "kubeflow", "worker": {"replicas": 2, "gpuNumber": 8}}, 2, 16),
    ],
)
def test_the_gpus_that_a_platform_gives(service, nodes, expected):
    keys = {"trialCommand": "true", "searchSpace": {"x": 1}, "trialGpuNumber": 3, "trainingService": service}
    assert load_data(keys).spec.services[0].gpus_of_lease(nodes) == expected


def test_how_it_reads():
    usage = Usage(machine_s=1500, gpu_s=46_000, trial_s=30_000, saved_s=10_000, left_s=4830)
    assert usage.left() == "about 1h20m left"
    assert usage.spent() == (
        "used 25m of machine time and 12.8 GPU hours; saved about 2h50m of trial time (25%) by stopping early"
    )
    assert Usage().left() == Usage().spent() == ""
