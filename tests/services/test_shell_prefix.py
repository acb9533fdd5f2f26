"""A machine's `shellPrefix`, by which everything there runs in a container, and `connection: local`."""

from tests.yard import ID


def on_this_machine(prefix):
    return {"platform": "remote", "machineList": [{"host": "localhost", "connection": "local", "shellPrefix": prefix}]}


def test_the_runner_and_its_trials_are_behind_the_prefix(yard):
    home = yard.stage / "home of the container"
    yard.service = on_this_machine(f"env HOME='{home}' INSIDE=7")
    yard.write(trialCommand='echo "trialyard: {\\"loss\\": $INSIDE}"', maxTrialNumber=1, objective="loss")
    yard.run()
    assert yard.trials()[0]["metrics"] == {"loss": 7}
    assert list(home.glob(f".trialyard/{ID}-*"))
    yard.cli("delete", ID)
    assert not list(home.glob(f".trialyard/{ID}-*"))


def test_a_prefix_that_fails_is_quoted(yard):
    yard.service = on_this_machine("sh -c 'echo No such container >&2; exit 1'")
    yard.write()
    assert "No such container" in yard.cli("doctor", "exp.yml", code=1).out
