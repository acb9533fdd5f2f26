"""Runners that have left while no manager was there."""

import pytest

from tests.rigs import plugins
from tests.yard import ID, wait_for
from trialyard.runner.protocol import decode, encode


@pytest.fixture
def pair(yard, monkeypatch):
    plugins.register(yard, monkeypatch)

    def start(act):
        yard.write([act], trainingService="pair")
        run = yard.start()
        yard.wait_starts(2)
        run.kill()
        for path in yard.folder.glob("runners/*/commands"):  # only now, or they might leave a slow manager
            settings = next(order for order in decode(path.read_bytes()) if order["type"] == "configure")
            with path.open("ab") as file:
                file.write(b"\n" + encode([settings | {"orphanTimeout": 0}]))
        yard.open("away")

    return start


def results(yard):
    return [(trial["state"], trial["attempts"], len(trial["intermediate"])) for trial in yard.trials()]


def test_a_helper_that_has_finished_and_left_does_not_cost_the_trial(yard, pair):
    pair("wait:away n0/steps:1 n0/wait")
    wait_for(lambda: len(yard.runners()) == 1, "the helper's runner to leave")
    run = yard.start("resume", ID)
    wait_for(lambda: yard.trials()[0]["intermediate"])
    yard.open()
    run.finish()
    assert (results(yard), len(yard.starts())) == ([("succeeded", 1, 1)], 2)
    yard.assert_nothing_left()


def test_node_0_is_read_to_its_end_though_a_helper_is_gone_first(yard, pair):
    pair("wait:away n0/steps:20000")  # several chunks
    wait_for(lambda: not yard.runners(), "the runners to leave")
    assert "runner ended" not in yard.start("resume", ID).finish()
    assert (results(yard), len(yard.starts())) == ([("succeeded", 1, 20000)], 2)
    yard.assert_nothing_left()
