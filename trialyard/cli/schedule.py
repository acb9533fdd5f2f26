"""suite schedule."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trialyard.analysis import references
from trialyard.cli import formats, suites, text
from trialyard.cli.options import schedule as options
from trialyard.cli.options.suites import RunSuite, SuiteFile
from trialyard.errors import InputError
from trialyard.spec import overrides
from trialyard.spec.build import Builder
from trialyard.spec.node import Node
from trialyard.spec.secrets import VARIABLE, is_literal_secret, secrets_in
from trialyard.store import home
from trialyard.suites import dates, model, schedule_exports
from trialyard.suites.schedule import Clock, Slot, slots, upcoming
from trialyard.suites.suite import Suite

TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/run")
NOT_IN_PRODUCTION = "Schedules are active only in production, where TRIALYARD_PRODUCTION=1."


def schedule(given: options.Schedule) -> int:
    now = _now(given.now)
    if given.if_due is not None:
        return _run_if_due(given, _clock(given.if_due), now)
    if not given.export and (given.output or given.home):
        raise InputError("--output and --home are for an export. Add --export airflow or --export crontab.")
    suite = suites.load_suite(given)
    found = _slots(given, suite)
    for clock in dict.fromkeys(slot.clock for slot in found if not slot.clock.is_daily_at_most()):
        text.say(f"A run is started once for each date, so only the first time of '{clock.cron}' on a day counts.")
    if given.export:
        _export(given, suite, found)
    else:
        _list(given, suite, found, now)
    return 0


def _slots(given: options.Schedule, suite: Suite) -> list[Slot]:
    return slots(suite, suite.select([given.channel] if given.channel else []))


def _list(given: options.Schedule, suite: Suite, found: list[Slot], now: datetime) -> None:
    count = 3 if given.count is None else given.count
    if not 1 <= count <= 1000:
        raise InputError(f"--count {count}: expected a number from 1 to 1000.")
    starts = upcoming(found, now, count)
    if given.json:
        text.print_json([item for start, slot in starts for item in _items(start, slot)])
    elif starts:
        rows = [
            [f"{start:%a %F %H:%M %Z}", slot.clock.zone, f"{start.astimezone(UTC):%F %H:%M}", run.channel, run.name]
            for start, slot in starts
            for run in slot.runs
        ]
        print(text.table(["start", "zone", "UTC", "channel", "run"], rows))
    if not found:
        text.say(f"Nothing in {suite.name} has a `schedule`.")
    elif not dates.in_production():
        text.say(NOT_IN_PRODUCTION)


def _items(start: datetime, slot: Slot) -> Iterator[dict[str, Any]]:
    for run in slot.runs:
        yield {
            "id": run.id,
            "run": run.name,
            "entry": run.entry,
            "channel": run.channel,
            "time": start.isoformat(),
            "utc": start.astimezone(UTC).isoformat(),
            "date": start.date().isoformat(),
            "cron": slot.clock.cron,
            "timeZone": slot.clock.zone,
            "active": dates.in_production(),
        }


def _run_if_due(given: options.Schedule, clock: Clock, now: datetime) -> int:
    if not dates.in_production():
        text.say(NOT_IN_PRODUCTION)
        return 0
    if (date := clock.due(now)) is None:
        return 0
    due = [slot for slot in _slots(given, suites.load_suite(given, date)) if slot.clock == clock]
    if not due:
        raise InputError(f"Nothing in {given.file} has the schedule '{clock}' any more. Export the crontab again.")
    same = {field.name: getattr(given, field.name) for field in fields(SuiteFile)}
    same |= {"date": date.isoformat(), "against": given.against}
    return max(suites.run(RunSuite(**same, channel=slot.channel, only=[run.id for run in slot.runs])) for slot in due)


def _export(given: options.Schedule, suite: Suite, found: list[Slot]) -> None:
    if not found:
        raise InputError(f"Nothing in {given.file} has a `schedule`. Give it one, such as schedule: '0 8 * * *'.")
    spec = suite.loaded(suite.runs).spec
    literals = {secret.value for secret in secrets_in(spec) if secret.value and not VARIABLE.fullmatch(secret.origin)}
    for change in map(overrides.parse, given.set):
        _refuse_secrets(change, literals)
    against = given.against
    setting = schedule_exports.Setting(
        python=sys.executable,
        path=_path(),
        folder=Path.cwd(),
        home=_lasting_home(given, suite),
        suite=[
            os.path.join(".", given.file) if given.file.startswith("-") else given.file,
            *_flags({"service": given.service, "services": given.services}),
            *(f"--set={change}" for change in given.set),
        ],
        hosts=_flags({"host-file": given.host_file, "host-list": given.host_list}),
        against=against if against is None or references.count_of(against) else str(home.find(against)),
    )
    if given.export == "airflow":
        content = schedule_exports.airflow(suite, found, setting)
    else:
        content = schedule_exports.crontab(suite, found, setting, dates.in_production())
    formats.write(content, given.output, None, "")
    if needed := sorted(set(VARIABLE.findall(json.dumps(spec.model_dump(mode="json"))))):
        text.say(f"The export holds no secret. Set these in the scheduler's environment: {', '.join(needed)}.")
    if given.export == "airflow" or not dates.in_production():
        where = "in Airflow's environment" if given.export == "airflow" else "at the top of the crontab"
        text.say(f"{NOT_IN_PRODUCTION} Set that {where}.")


def _flags(values: dict[str, str | None]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


def _refuse_secrets(change: Node, literals: set[str]) -> None:
    for _, node in change.scalars():
        if not node.is_empty and (node.as_text() in literals or is_literal_secret(str(node.key[-1]), node.as_text())):
            raise node.error("a secret cannot be written into an export. Give it as '${env:NAME}'.")


def _lasting_home(given: options.Schedule, suite: Suite) -> Path:
    folder = Path(os.path.abspath(os.path.expanduser(given.home))) if given.home else home.home()
    roots = [Path(root).resolve() for root in (*TEMPORARY, tempfile.gettempdir())]
    for path in filter(None, [folder, suite.settings.experiment_working_directory]):
        if not given.allow_temporary and any(Path(path).resolve().is_relative_to(root) for root in roots):
            key = "--home FOLDER" if path is folder else "experimentWorkingDirectory"
            raise InputError(
                f"{path} is temporary, and would lose the history and the record of which dates have run. "
                f"Give a lasting one with {key}, or add --allow-temporary to try the export out."
            )
    return folder


def _path() -> str:
    """A scheduler's own is bare. `python` in a suite's command has to be ours."""
    folders = [os.path.dirname(sys.executable), *os.environ.get("PATH", os.defpath).split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(f for f in folders if os.path.isabs(f) and os.path.isdir(f) and "\n" not in f))


def _now(given: str | None) -> datetime:
    try:
        now = datetime.now(UTC) if given is None else datetime.fromisoformat(given)
        if 1970 <= now.year < 3000:
            return (now if now.tzinfo else now.replace(tzinfo=UTC)).astimezone(UTC)
    except ValueError:
        pass
    raise InputError(f"--now {given}: expected a time such as 2031-05-04T08:00 or 2031-05-04T01:00-07:00.")


def _clock(given: str) -> Clock:
    cron, _, zone = given.strip().rpartition(" ")
    with contextlib.suppress(InputError):
        checked = Builder().build(model.Schedule, Node.of({"cron": cron, "timeZone": zone}))
        if checked.cron:
            return Clock(checked.cron, checked.time_zone)
    raise InputError(f"--if-due {given}: expected a cron line and a zone, such as '0 8 * * * UTC'.")
