"""An NNI assessor is held to the same rule as our stoppers."""

from tests.compat.algorithms.test_nni_calls import manager  # noqa: F401


def test_an_assessor_cannot_end_a_leading_trial_and_still_sees_each_report(yard, manager, calls):  # noqa: F811
    picky = {"className": "mine.Picky", "codeDirectory": str(yard.project / "algos"), "classArgs": {"least": 2}}
    m = manager(None, assessor=picky)
    m.ask()
    m.ask()
    m.report(0, 3, 1.5)
    m.end(0, 1.5)
    assert m.report(1, 1, 1.4) is None  # The assessor objects to the first report, but the trial leads.
    assert m.report(1, 1, 1.4, 1.2) is None
    assert m.report(1, 1, 1.4, 1.2, 1.8)
    assert [call[2] for call in calls("assess") if call[1] == "t1"] == [[1], [1, 1.4], [1, 1.4, 1.2]]
