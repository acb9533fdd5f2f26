"""The text of an exported DAG file. It imports nothing of ours, as Airflow has an environment of its own."""

from string import Template

DAG_FILE = Template('''\
"""The suite $name, for Airflow 3. Written by `trialyard suite schedule`; export it again when the suite changes.

Nothing is scheduled unless Airflow's environment has TRIALYARD_PRODUCTION=1.
"""

import os
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

try:
    from airflow.sdk import CronTriggerTimetable
    from airflow.sdk.exceptions import AirflowSkipException
except ImportError:  # before Airflow 3.2
    from airflow.exceptions import AirflowSkipException
    from airflow.timetables.trigger import CronTriggerTimetable

$data

PRODUCTION = os.environ.get("TRIALYARD_PRODUCTION", "").strip().lower() in ("1", "true", "yes", "on")


class Trialyard(BashOperator):
    template_fields = ()  # braces in a command are not for Jinja

    def __init__(self, *, zone="UTC", **options):
        super().__init__(cwd=FOLDER, do_xcom_push=False, **options)
        self.zone = zone

    def get_env(self, context):
        run, zone = context["dag_run"], ZoneInfo(self.zone)
        due = (run.logical_date or run.run_after).astimezone(zone)
        began = (run.start_date or due).astimezone(zone)
        # After a pause Airflow starts the last run that it missed, also without catchup.
        if run.run_type == "scheduled" and began.date() > due.date() and began - due > timedelta(hours=1):
            raise AirflowSkipException(f"{due.date()} was missed. To make it up, use `trialyard suite backfill`.")
        return {**os.environ, "PATH": PATH, "TRIALYARD_HOME": HOME, "TRIALYARD_DATE": due.date().isoformat()}


def new_dag(dag_id, cron, zone, at_once):
    globals()[dag_id] = DAG(
        dag_id,
        schedule=CronTriggerTimetable(cron, timezone=zone) if PRODUCTION else None,
        start_date=datetime(2020, 1, 1, tzinfo=timezone.utc),
        catchup=False,
        max_active_runs=1,
        max_active_tasks=at_once,
        default_args={"retries": 0},  # the suite's own `retries` apply
        tags=["trialyard"],
    )
    return globals()[dag_id]


for dag_id, suite in SUITES.items():
    with new_dag(dag_id, suite["cron"], suite["zone"], suite["at_once"]):
        # A task starts whatever became of those before it: Trialyard skips it, with the reason, if it needs one.
        tasks = {
            name: Trialyard(task_id=name, bash_command=command, zone=suite["zone"], trigger_rule="all_done")
            for name, command in suite["commands"].items()
        }
        for first, then in suite["edges"]:
            tasks[first] >> tasks[then]
        if suite["edges"]:  # Airflow judges a DAG's run by its last tasks, and would miss an earlier one's failure
            [tasks[first] for first in dict(suite["edges"])] >> EmptyOperator(task_id="--all-succeeded")

with new_dag(SWEEP["id"], SWEEP["cron"], "UTC", len(SWEEP["commands"])):
    for name, command in SWEEP["commands"].items():
        Trialyard(task_id=name, bash_command=command)
''')
