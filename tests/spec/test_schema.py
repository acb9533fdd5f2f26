import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.spec.loading import V2, in_empty_folder, load, refusal  # noqa: F401
from trialyard.spec import flags
from trialyard.spec.experiment import Spec
from trialyard.spec.schema import json_schema

DOCS = Path(__file__).parents[2] / "docs"
PUBLISHED = json.loads((DOCS / "experiment.schema.json").read_text())


def fits(text: str) -> bool:
    return Draft202012Validator(PUBLISHED).is_valid(yaml.safe_load(text))


def test_the_published_schema_is_current() -> None:
    assert json_schema() == PUBLISHED, "run: trialyard schema > docs/experiment.schema.json"
    Draft202012Validator.check_schema(PUBLISHED)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tuner: TPE\nobjective: loss\ntrainingService: local",
        "advisor: {name: Random, classArgs: {seed: 1}}\nmaxExperimentDuration: 1h30m",
        "objective: [{metric: a, mode: minimize}]\nenv: {THREADS: 4, HF_TOKEN: '${env:T}'}",
        "trainingService: [local, {platform: remote, machineList: [{host: a, gpuIndices: '0,1'}]}]",
        "trainingService: {platform: kubeflow, worker: {memorySize: 8gb}}",
    ],
)
def test_it_accepts_what_loads_and_what_validate_prints(text: str) -> None:
    assert fits(f"{text}\n{V2}")
    assert fits(yaml.safe_dump(load(text).spec.to_file()))


@pytest.mark.parametrize(
    "text",
    [
        "maxTrialNumbr: 1\n" + V2,
        "trialConcurrency: 0\n" + V2,
        "env: {A-B: 1}\n" + V2,
        "trainingService: {platform: remote}\n" + V2,
        "trainingService: {useActiveGpu: true}\n" + V2,
        "trialCommand: run",
        "trialCommand: run\nsearchSpace: {x: {_type: unifrom, _value: [0, 1]}}",
        "trialCommand: run\nsearchSpace: {x: [1, 2]}",
    ],
)
def test_it_refuses_what_the_loader_refuses(text: str) -> None:
    assert not fits(text)
    assert refusal(text, base="").startswith("exp.yml:")


def test_the_manual_names_every_key_and_flag() -> None:
    keys = (DOCS / "experiment-file.md").read_text()
    assert [field.alias for field in Spec.model_fields.values() if f"`{field.alias}`" not in keys] == []
    page = (DOCS / "configure.md").read_text()
    assert [flag for flag in flags.HELP if f"`--{flag}`" not in page] == []


def test_the_manuals_example_loads() -> None:
    example = re.findall(r"```yaml\n(.*?)```", (DOCS / "experiment-file.md").read_text(), re.DOTALL)[0]
    assert fits(example)
    assert load(example, base="").notices == []
