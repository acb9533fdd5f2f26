from pathlib import Path

import pytest

from tests.spec.loading import V1, V2, in_empty_folder, load, refusal, write  # noqa: F401
from trialyard.spec.load import load_data, load_file

REMOTE = "trainingService: {platform: remote, machineList: [{host: a}, {host: b}]}"


@pytest.mark.parametrize(
    "text", ["python a.py --x=1 # why", "echo a: b", '"my prog" "x"', "[ -f a ] && run", "007", "true", "#1"]
)
def test_text_arrives_as_typed(text: str) -> None:
    assert load("", f"trialCommand={text}").spec.trial_command == text


def test_any_spelling_replaces_the_files_and_the_last_wins() -> None:
    assert load("max_trial_number: 3", "maxTrialNumber=4", "MAXTRIALNUMBER=5").spec.max_trial_number == 5


def test_empty_value_restores_the_default() -> None:
    assert load("trialConcurrency: 3", "trialConcurrency=").spec.trial_concurrency == 1


def test_blocks_are_made_and_one_word_blocks_open_up() -> None:
    spec = load("tuner: TPE", "tuner.classArgs.seed=3", "objective.mode=minimize").spec
    assert (spec.tuner.name, spec.tuner.class_args) == ("TPE", {"seed": 3})
    assert spec.objective[0].mode == "minimize"


def test_list_items() -> None:
    spec = load(REMOTE, "trainingService.machineList[1].port=23", "trainingService.machineList.2.host=c").spec
    machines = spec.to_file()["trainingService"]["machineList"]
    assert [(m["host"], m.get("port")) for m in machines] == [("a", None), ("b", 23), ("c", None)]


def test_a_setting_for_the_default_service() -> None:
    assert load("", "trainingService.useActiveGpu=true").spec.to_file()["trainingService"]["useActiveGpu"]


def test_space_from_a_file_can_be_edited() -> None:
    write("s.yml", "a.b: {_type: uniform, _value: [0, 1]}\nX: 1\nx: 2")
    settings = ("searchSpaceFile=s.yml", "searchSpace.a.b._value=[1e-3, 2]", "searchSpace.x=")
    assert load("", *settings).spec.search_space == {
        "a.b": {"_type": "uniform", "_value": [0.001, 2]},
        "X": 1,
    }


def test_null_is_a_value_in_class_args() -> None:
    assert load("tuner: TPE", "tuner.classArgs.liar=null").spec.tuner.class_args == {"liar": None}


def test_paths_are_relative_to_the_working_directory() -> None:
    spec = load_file(write("sub/exp.yml", V2), ["trialCodeDirectory=."]).spec
    assert spec.trial_code_directory == str(Path.cwd())


@pytest.mark.parametrize("key", ["maxTrialNumber", "maxTrialNum"])
def test_a_v1_file_takes_v2_keys_and_points_to_them(key: str) -> None:
    text = "trainingServicePlatform: local\nmaxTrialNum: 3"
    if key == "maxTrialNumber":
        assert load(text, f"{key}=4", base=V1).spec.max_trial_number == 4
    else:
        assert "Did you mean 'maxTrialNumber'?" in refusal(text, f"{key}=4", base=V1)


def test_on_a_stored_spec() -> None:
    spec = load_data(load().spec.to_store(), ["trainingService.trialConcurrency=2"]).spec
    assert spec.services[0].trial_concurrency == 2


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("seed", "--set seed: expected KEY=VALUE"),
        ("a..b=1", "expected KEY=VALUE"),
        ("0=1", "expected a key"),
        ("seed=x", "--set: seed: expected a number"),
        ("retires=1", "--set: retires: unknown key. Did you mean 'retries'?"),
        ("trialCommand.x=1", "is a single value"),
        ("trainingService.machineList.port=1", "this is a list of 2. Say which item"),
        ("trainingService.machineList[5].port=1", "there is no such item"),
    ],
)
def test_refusals(setting: str, expected: str) -> None:
    assert expected in refusal(REMOTE, setting)
