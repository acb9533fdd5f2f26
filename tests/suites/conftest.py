import textwrap

import pytest


@pytest.fixture
def suite(yard):
    """Writes s.yml. Its commands can use $STAGE, a folder shared with the test, and `./note WORD`, which logs there."""
    note = yard.file("note", '#!/bin/sh\necho "$@" >>"$STAGE/log"\n')
    note.chmod(0o755)

    def write(text):
        text = textwrap.dedent(text).lstrip("\n")
        yard.file("s.yml", f"{text}\nenv: {{STAGE: '{yard.stage}'}}\n" if "\nenv:" not in f"\n{text}" else text)

    return write


@pytest.fixture
def plan(yard, suite):
    def planned(text, *flags):
        suite(text)
        return {item["id"]: item for item in yard.json("suite", "plan", "s.yml", "--json", *flags)}

    return planned


@pytest.fixture
def log(yard):
    path = yard.stage / "log"
    return lambda: path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def states(yard):
    return lambda name="exp": {run["id"]: run["state"] for run in yard.json("status", name, "--json")["runs"]}
