"""What the manager decides about a suite's leases, on a simulated clock and services in memory."""

import pytest

from tests.simulation.experiment import Simulation
from tests.simulation.runner import Plan
from trialyard.services.base import ServiceError
from trialyard.suites.load import load


@pytest.fixture
def simulate(yard, suite):
    """Gives a simulation of a suite, whose services are paid for. The experiment is `exp` in the yard's home."""

    def simulate(text):
        suite(text)
        loaded = load(yard.project / "s.yml")
        sim = Simulation(yard.home, lambda start: Plan(), loaded.loaded(loaded.select([])).spec)
        for cloud in sim.clouds.values():
            cloud.paid = True
        return sim

    return simulate


def journal(sim):
    """A list that is told of each lease that is acquired or released, and of each command that starts."""
    events = []

    def watch(name, cloud):
        call = cloud.call

        def note_call(kind):
            if kind in ("acquire", "release"):
                events.append(f"{kind} {name}")
            call(kind)

        cloud.call = note_call

    def note_start(start):
        events.append(start["command"])
        return Plan()

    for name, cloud in sim.clouds.items():
        watch(name, cloud)
    sim.script = note_start
    return events


def test_a_paid_lease_is_held_only_while_a_trial_can_use_it(simulate):
    sim = simulate("""
        command: "{{entry}}"
        service: {platform: local, name: "{{site}}"}
        entries:
          small: {values: {site: x}, repeats: 2}
          pod: {values: {site: y}, after: small}
          again: {values: {site: x}, after: pod}
    """)
    events = journal(sim)
    assert sim.run().state == "done"
    assert events == [
        *("acquire x", "small", "small", "release x"),
        *("acquire y", "pod", "release y"),
        *("acquire x", "again", "release x"),
    ]


def test_capacity_that_never_came_is_missed(yard, simulate, states):
    sim = simulate("""
        command: "true"
        entries:
          queued: {service: {platform: local, name: sold-out}, repeats: 2, timeLimit: 1s}
          refused: {service: {platform: local, name: no-quota}}
          later: {service: {platform: local, name: no-quota}, after: refused}
          dependant: {needs: queued}
          independent: {}
    """)
    sold_out, no_quota = sim.clouds["sold-out"], sim.clouds["no-quota"]
    sold_out.queue_s, sold_out.place["start_timeout_s"] = 10_000, 600
    no_quota.refusal = ServiceError("The quota is used up.", permanent=True, untouched=True)
    assert sim.run().state == "failed"
    assert list(states().values()) == ["missed", "missed", "missed", "skipped", "succeeded"]
    assert [trial.reason for trial in sim.trials()][1:5] == [
        "missed: sold-out vm0: did not start within 10m (startTimeout): no capacity",
        *["missed: no-quota vm0: The quota is used up"] * 2,
        "needs queued, which was missed",
    ]
    assert (sold_out.calls["acquire"], no_quota.calls["acquire"]) == (1, 2)
    sim.assert_nothing_left()
