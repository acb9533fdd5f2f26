from trialyard.manager.leases.bad_machines import Suspects
from trialyard.spec.records import State, Trial


def ended(sequence, good):
    state, values = (State.SUCCEEDED, (1.0,)) if good else (State.FAILED, None)
    return Trial(f"t{sequence}", sequence, {}, state, "why", values, service="remote")


def suspecting_b():
    suspects = Suspects()
    for sequence in range(3):
        suspects.record(ended(sequence, False), "b")
    assert not list(suspects.to_run_again())  # so far, the script may fail everywhere
    suspects.record(ended(9, True), "a")
    assert [trial.sequence for trial in suspects.to_run_again()] == [0, 1, 2]
    assert list(suspects.benched) == [("remote", "b")]
    return suspects


def test_a_place_is_cleared_when_its_trials_fail_elsewhere_too():
    suspects = suspecting_b()
    for sequence in range(3):
        suspects.record(ended(sequence, False), "a")
    assert not suspects.benched
    assert not list(suspects.to_run_again())


def test_a_place_stays_benched_when_one_of_them_succeeds_elsewhere():
    suspects = suspecting_b()
    for sequence in range(3):
        suspects.record(ended(sequence, sequence == 1), "a")
    assert list(suspects.benched) == [("remote", "b")]
