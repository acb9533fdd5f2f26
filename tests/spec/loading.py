"""What the loader's tests share."""

from pathlib import Path
from textwrap import dedent

import pytest

from trialyard.errors import InputError
from trialyard.spec.load import Loaded, load_file

SPACE = "searchSpace: {x: {_type: uniform, _value: [0, 1]}}\n"
V2 = "trialCommand: python train.py\n" + SPACE
V1 = "trial: {command: python train.py}\n" + SPACE


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def write(name: str, text: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def load(text: str = "", *settings: str, base: str = V2, service: str | None = None) -> Loaded:
    """Loads `text` followed by `base`, so that its lines count from 1."""
    return load_file(write("exp.yml", dedent(text).strip("\n") + "\n" + base), settings, service)


def refusal(text: str = "", *settings: str, base: str = V2, service: str | None = None) -> str:
    with pytest.raises(InputError) as caught:
        load(text, *settings, base=base, service=service)
    return str(caught.value)
