"""Exported DAG files, loaded by real Airflow in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.stack

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-airflow" / "bin" / "python"

# Airflow takes long to import, so one process answers every question.
LOOK = """
import json, os, sys
from datetime import datetime
from types import SimpleNamespace

from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.exceptions import AirflowSkipException
from airflow.serialization.serialized_objects import DagSerialization
from airflow.timetables.base import DataInterval, TimeRestriction
import pendulum

def described(dag):
    timetable = DagSerialization.from_dict(DagSerialization.to_dict(dag)).timetable  # as the scheduler has it
    last, starts = DataInterval.exact(pendulum.datetime(2031, 3, 6, 12)), []
    for _ in range(2):
        info = timetable.next_dagrun_info(
            last_automated_data_interval=last, restriction=TimeRestriction(dag.start_date, None, True)
        )
        if info:
            last = info.data_interval
            starts.append(info.run_after.in_timezone("UTC").isoformat()[:16])
    return {
        "tasks": {task.task_id: task.trigger_rule for task in dag.tasks},
        "edges": sorted([task.task_id, other] for task in dag.tasks for other in task.downstream_task_ids),
        "starts": starts,
        "catchup": dag.catchup,
        "at_once": dag.max_active_tasks,
    }

found = {}
for production in "01":
    os.environ["TRIALYARD_PRODUCTION"] = production
    bag = DagBag(sys.argv[1])
    assert not bag.import_errors, bag.import_errors
    found[production] = {name: described(dag) for name, dag in bag.dags.items()}

def execute(dag, name, due, began):
    times = {"logical_date": datetime.fromisoformat(due), "start_date": datetime.fromisoformat(began)}
    context = {"dag_run": SimpleNamespace(run_type="scheduled", **times)}
    task = bag.dags[dag].get_task(name)
    task.render_template_fields(context)
    try:
        task.execute(context)
    except AirflowSkipException as skip:
        found["skipped"] = str(skip)

execute("s", "a", "2031-05-05T06:30Z", "2031-05-05T06:31Z")
execute("s", "a", "2031-05-06T06:30Z", "2031-05-06T20:00Z")
execute("s--sweep", "expired", "2031-05-05T06:30Z", "2031-05-05T06:31Z")
with open(sys.argv[2], "w") as file:
    json.dump(found, file)
"""


def test_airflow_loads_the_exports_and_runs_a_task(yard, suite, log):
    if not PYTHON.exists() or os.geteuid():
        pytest.skip("needs Airflow: run .ci/stacks, as root")
    suite("""
        schedule: {cron: 30 23 * * *, timeZone: America/Los_Angeles}
        entries:
          a: {command: './note {{date}} {{word}}'}
          b:c: {command: ./note b}
    """)
    dags, answer = yard.root / "dags", yard.root / "answer.json"
    shipped = [ROOT / "experiments" / "suites" / name for name in ("tpu-nightly.yml", "gpu-recipes.yml")]
    for number, words in enumerate([[shipped[0]], [shipped[1]], ["s.yml", "--set=values.word=it's {{suite}} {% é"]]):
        yard.cli("suite", "schedule", *words, "--export=airflow", "--allow-temporary", "-o", dags / f"d{number}.py")
    env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], "AIRFLOW_HOME": str(yard.root / "airflow")}
    env |= {"AIRFLOW__CORE__LOAD_EXAMPLES": "false", "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0"}
    argv = [ROOT / "tests" / "rigs" / "isolated.sh", PYTHON, "-c", LOOK, dags, answer]
    done = subprocess.run(argv, env=env, cwd=yard.root, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    found = json.loads(answer.read_text())
    elsewhere, production = found["0"], found["1"]

    assert elsewhere.keys() == production.keys()
    assert not any(dag["starts"] for dag in elsewhere.values())
    assert not any(dag["catchup"] for dag in production.values())

    tpu = production["tpu-nightly"]
    assert tpu["tasks"].pop("--all-succeeded") == "all_success"
    assert list(tpu["tasks"].values()) == ["all_done"] * 10
    assert [edge for edge in tpu["edges"] if edge[1] != "--all-succeeded"] == [
        ["dlrm-v5p-8", "dlrm-v5p-32"],
        ["resnet-v4-8", "resnet-v4-32"],
        ["resnet-v5litepod-4", "resnet-v5litepod-16"],
        ["resnet-v5p-8", "resnet-v5p-32"],
    ]
    assert tpu["starts"] == ["2031-03-07T08:00", "2031-03-08T08:00"]
    assert set(production["tpu-nightly--sweep"]["tasks"]) == {"crashed", "expired"}
    assert production["tpu-nightly--sweep"]["starts"] == ["2031-03-06T12:10", "2031-03-06T12:20"]

    recipes = {name: dag for name, dag in production.items() if name.startswith("gpu-recipes.")}
    assert sum(len(dag["tasks"]) for dag in recipes.values()) == 60
    midnight = next(dag for name, dag in recipes.items() if name.startswith("gpu-recipes.nightly.0-0-"))
    assert midnight["starts"] == ["2031-03-07T08:00", "2031-03-10T07:00"]  # Friday, and Monday in summer time

    assert production["s"]["at_once"] == 1
    assert log() == ["2031-05-04 it's s {% é"]
    assert "2031-05-05 was missed" in found["skipped"]
