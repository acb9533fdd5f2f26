from trialyard.manager.leases.bad_machines import BadMachines
from trialyard.spec.records import State, Trial


def ended(sequence, good):
    state, values = (State.SUCCEEDED, (1.0,)) if good else (State.FAILED, None)
    return Trial(f"t{sequence}", sequence, {}, state, "why", values, service="remote")


def suspecting_b():
    machines = BadMachines()
    for sequence in range(3):
        machines.record(ended(sequence, False), "b")
    assert not list(machines.to_run_again())  # so far, the script may fail everywhere
    machines.record(ended(9, True), "a")
    assert [trial.sequence for trial in machines.to_run_again()] == [0, 1, 2]
    assert list(machines.reasons) == [("remote", "b")]
    return machines


def test_a_place_is_cleared_when_its_trials_fail_elsewhere_too():
    machines = suspecting_b()
    for sequence in range(3):
        machines.record(ended(sequence, False), "a")
    assert not machines.reasons
    assert not list(machines.to_run_again())


def test_a_place_stays_unused_when_one_of_them_succeeds_elsewhere():
    machines = suspecting_b()
    for sequence in range(3):
        machines.record(ended(sequence, sequence == 1), "a")
    assert list(machines.reasons) == [("remote", "b")]
