"""What a user does to a search by hand: adding a trial, cancelling one, importing results."""

import pytest

from tests.yard import ID, choice, wait_for
from trialyard.errors import InputError
from trialyard.manager.control import client, detach
from trialyard.store.reader import Reader


def test_trials_are_added_and_cancelled_while_it_runs(yard):
    space = {"x": {"_type": "uniform", "_value": [0, 1]}, "do": choice("wait")}
    yard.write(searchSpace=space, maxTrialNumber=4)
    manager = yard.start()
    first = yard.wait_starts(1)[0]
    assert yard.cli("add", ID, "{x: 0.25}").out == "1\n"
    assert "x: 7 is not a number from 0" in yard.cli("add", ID, "{x: 7}", code=2).err
    assert "PARAM:1: x: a space is missing" in yard.cli("add", ID, "{x:7}", code=2).err
    assert "Parameters are a mapping" in yard.cli("add", ID, "7", code=2).err
    assert yard.cli("add", ID, "{x: 7}", "--anywhere").out == "2\n"
    yard.cli("cancel", ID, "0")
    assert yard.wait_starts(2)[1]["params"] == {"x": 0.25, "do": "wait"}
    assert first["pid"] not in yard.survivors()
    assert "already ended" in yard.cli("cancel", ID, "0", code=2).err
    client.change(yard.folder, {"trialConcurrency": 2})  # a new searcher must not bring it back
    yard.open()
    manager.finish()
    assert yard.states() == ["cancelled", "succeeded", "succeeded", "succeeded"]
    assert [trial["value"] for trial in yard.trials()[:3]] == [None, 0.25, 7]
    assert "maxTrialNumber of 4 is reached" in yard.cli("add", ID, "{}", code=2).err
    yard.cli("retry", ID, "0")
    assert yard.states() == ["succeeded"] * 4


def test_without_a_manager_it_waits_for_the_next_one(yard):
    yard.write(searchSpace={"x": choice(1, 2, 3, 4, 5)}, tuner="GridSearch", maxTrialNumber=1)
    yard.run()
    with pytest.raises(InputError, match="cannot change while"):
        client.change(yard.folder, {"tuner": "TPE"})
    with pytest.raises(InputError, match="trialConcurrency"):
        client.change(yard.folder, {"trialConcurrency": 0})
    for values in ({"maxExperimentDuration": "${env:HOME}"}, {"searchSpace": "exp.yml"}):
        with pytest.raises(InputError, match="not a file or a variable"):
            client.change(yard.folder, values)
    client.change(yard.folder, {"maxTrialNumber": 2})
    with pytest.raises(InputError, match="Result 2 has no finite number for default"):
        client.import_results(yard.folder, [({"x": 5}, 5), ({"x": 2}, "NaN")])
    assert "2 results" in client.import_results(yard.folder, [({"x": 2}, 2), ({"x": 3}, {"default": 3})])
    assert "trialyard resume exp" in yard.cli("add", ID, "{x: 4}").err
    yard.cli("cancel", ID, "1")
    detach.resume(yard.folder, settings=["maxTrialNumber=9"])

    def is_done():
        with Reader(yard.folder) as store:
            return store.state() == "done"

    wait_for(is_done)
    outcomes = [(trial["params"]["x"], trial["state"]) for trial in yard.trials()]
    assert outcomes == [(1, "succeeded"), (4, "cancelled"), (5, "succeeded")]
    with pytest.raises(InputError, match="it has no trial '77'"):
        detach.resume(yard.folder, retry=["77"])
