"""suite plan, suite run and suite backfill."""

import datetime
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from trialyard.analysis import references
from trialyard.analysis.verdict import Verdict
from trialyard.cli import checking, running, suite_report, text
from trialyard.cli.options import suites as options
from trialyard.errors import InputError
from trialyard.manager.session import Session
from trialyard.spec import suite_changes
from trialyard.spec.suite import Run
from trialyard.spec.values import format_duration
from trialyard.store import home
from trialyard.store.lock import Busy
from trialyard.store.reader import Reader
from trialyard.suites import accepting, dates, superbench_hosts, superbench_install
from trialyard.suites.load import load
from trialyard.suites.suite import Suite

POLL_S = 2


def plan(given: options.Plan) -> None:
    suite = load_suite(given, _date(given), given.backfill)
    runs = suite.select([given.channel] if given.channel else [], given.only)
    items = [suite.describe(run) for run in (sorted(runs, key=lambda run: run.wave) if given.backfill else runs)]
    for notice in suite.notices:
        text.say(notice)
    if given.json:
        text.print_json(items)
        return
    waves = any(run.wave > 1 for run in runs)
    for item in items:
        print(text.inert("\n  ".join([f"{item['id']}  ({_about(item, waves)})", *item["commands"]])))
    edges = sum(len(run.after) + len(run.needs) for run in runs)
    text.say(
        f"{suite.name} for {suite.date}: {len(runs)} run{'s' * (len(runs) != 1)}, {edges} edge{'s' * (edges != 1)}."
    )


def run(given: options.RunSuite) -> int:
    return _start(given, in_waves=False)


def backfill(given: options.Backfill) -> int:
    if given.date is None:
        raise InputError("Say which date to fill in, such as --date 2031-05-04.")
    return _start(given, in_waves=True)


def accept(given: options.Accept) -> None:
    text.say(accepting.accept(home.find(given.id), given.runs))


def load_suite(given: options.SuiteFile, date: datetime.date | None = None, backfill: bool = False) -> Suite:
    services = Path(given.services) if given.services else None
    hosts = superbench_hosts.section(given.host_file, given.host_list)
    if hosts and given.service:
        raise InputError("Give either --service or hosts, not both.")
    service = superbench_hosts.SERVICE if hosts else given.service
    return load(Path(given.file), given.set, service, services, date, backfill, hosts)


def _start(given: options.RunSuite, in_waves: bool) -> int:
    suite = load_suite(given, _date(given), in_waves)
    channels = [given.channel] if given.channel else suite.channels if in_waves else suite.channels[:1]
    runs = suite.select(channels, given.only)
    if not runs:
        raise InputError(f"{given.file} has no enabled entry, so nothing would be measured. Add one, or enable one.")
    schedule = next((suite.schedules[run.id] for run in runs if run.id in suite.schedules), None)
    if given.date is None and schedule and dates.in_production():
        # This is tonight's run, whichever scheduler or person has started it.
        today = datetime.datetime.now(ZoneInfo(schedule.time_zone)).date()
        return _start(replace(given, date=today.isoformat()), in_waves)
    if channels != suite.channels and not given.channel:
        text.say(f"On the channel {channels[0]}. For another, add --channel.")
    fact = _fact(given, suite, channels, in_waves)
    if given.dry_run:
        for notice in suite.notices:
            text.say(notice)
        checking.print_yaml(
            {"runs": list(map(suite.describe, runs)), "requests": checking.requests(suite.loaded(runs))}
        )
        return 0
    running.check_port(given)
    if given.date is None:
        fact["selected"] = len(runs) < len(suite.select(channels))
        loaded = superbench_install.located(suite.loaded(runs), text.say)
        return running.manage(Session.new(loaded, text.Notices(), given.id, suite=fact), given)
    return _once(given, suite, runs, fact)


def _once(given: options.RunSuite, suite: Suite, runs: list[Run], fact: dict[str, Any]) -> int:
    """Goes on with what is unfinished for the date, and then starts what has not been started."""
    resumed: set[str] = set()
    code, awaited = 0, None
    while True:
        with dates.locked():
            book = dates.Book(fact)
            holders, left = ({}, runs) if given.again else (book.holders(runs), book.left(runs))
            earlier = next((one for one in holders if one.id not in resumed and _goes_on(one, fact)), None)
            waits_for = None if earlier else book.awaited(left)
            if earlier:
                resumed.add(earlier.id)
                session: Session | None = _resume(given, earlier, fact)
            elif left and not waits_for:
                session = _new(given, suite, left, fact, book, [one.id for one in holders])
            else:
                session = None
        if session:
            ended = running.manage(session, given)
            if not earlier:
                return max([code, ended, *(_has_failed(one, ids) for one, ids in holders.items())])
            if given.detach or ended == 130 or (ended and earlier.backfill):
                return max(code, ended)
            code = code if fact["backfill"] else max(code, ended)  # a backfill runs what went wrong there
        elif waits_for:
            if waits_for != awaited:
                text.say(f"Waiting for {(awaited := waits_for)}.")
            time.sleep(POLL_S)
        else:
            return max(
                [code, *(_had_run(given, one, ids, fact) for one, ids in holders.items() if one.id not in resumed)]
            )


def _goes_on(earlier: dates.Earlier, fact: dict[str, Any]) -> bool:
    again = fact["backfill"] and earlier.backfill and earlier.state == "failed"
    return (
        again or earlier.state == "interrupted" or (earlier.state == "stopped" and earlier.backfill == fact["backfill"])
    )


def _resume(given: options.RunSuite, earlier: dates.Earlier, fact: dict[str, Any]) -> Session:
    text.say(f"{earlier.id} was started for {fact['date']}, and goes on as it was planned then.")
    with Reader(earlier.folder) as store:
        secrets = suite_changes.secrets_among(store.fact("spec"), given.set)
        asked = store.fact("suite") | {key: fact[key] for key in ("against", "junit") if fact[key]}
    retry = () if fact["backfill"] and earlier.backfill else None
    return Session.resume(earlier.folder, text.Notices(), secrets, retry, go_on=True, suite=asked)


def _new(
    given: options.RunSuite, suite: Suite, runs: list[Run], fact: dict[str, Any], book: dates.Book, others: list[str]
) -> Session:
    for notice in book.notices:
        text.say(notice)
    if others:
        text.say(f"Runs that were started for {fact['date']} are left out. They are in {', '.join(others)}.")
    fact = fact | {"production": book.in_production}
    whole = suite.select([fact["channel"]] if fact["channel"] else [])
    loaded = suite.loaded(runs, fact["backfill"], is_part=len(runs) < len(whole))
    loaded = superbench_install.located(loaded, text.say)
    return Session.new(loaded, text.Notices(), given.id or dates.free_id(fact), suite=fact)


def _had_run(given: options.RunSuite, earlier: dates.Earlier, run_ids: list[str], fact: dict[str, Any]) -> int:
    """Answers as that run did, so that a scheduler's second try cannot turn a failure into a success."""
    if earlier.state == "running":
        raise Busy(f"{earlier.id} is running for {fact['date']} already. See: trialyard status {earlier.id}")
    text.say(f"{earlier.id} has run for {fact['date']} already, so it is not started again. To do so, add --again.")
    if given.detach:
        print(earlier.id)
        return _has_failed(earlier, run_ids)
    # Its own failure is said last, since the verdict against another reference may have passed.
    return max(suite_report.show(earlier.folder, fact["against"], fact["junit"]), _has_failed(earlier, run_ids))


def _has_failed(earlier: dates.Earlier, run_ids: list[str]) -> int:
    """Says so, and gives 1, if one of these runs has failed there."""
    everything = len(run_ids) == len(earlier.run_states.trials)
    with Reader(earlier.folder) as store:
        stored, asked = Verdict.stored(store) or Verdict(), set(run_ids)
    changes = [change for change in stored.changes if change.run_id in asked]
    if failure := earlier.run_states.failure(() if everything else run_ids):
        text.say(f"error: {failure} To try again: trialyard retry {earlier.id}")
    elif failure := Verdict(changes).failure():
        text.say(f"error: {earlier.id}: {failure}")
    elif everything and earlier.state == "failed":
        text.say(failure := f"error: {earlier.id} has failed. See: trialyard status {earlier.id}")
    return int(bool(failure))


def _fact(given: options.RunSuite, suite: Suite, channels: list[str], in_waves: bool) -> dict[str, Any]:
    """It also holds what is to happen at the end, which a `resume` may have to do."""
    against = given.against
    if against is not None:
        against = against if references.count_of(against) else str(home.find(against))
    junit = given.junit and os.path.abspath(os.path.expanduser(given.junit))
    if junit and os.path.isdir(junit):
        raise InputError(f"--junit {given.junit} is a folder. Name a file in it.")
    return {
        "name": suite.name,
        "channel": channels[0] if len(channels) == 1 else None,
        "date": suite.date.isoformat(),
        "dated": given.date is not None,
        "backfill": in_waves,
        "production": dates.in_production(),
        "service": given.service or given.host_list or (given.host_file and os.path.abspath(given.host_file)),
        "against": against,
        "junit": junit,
    }


def _date(given: options.Selection) -> datetime.date | None:
    days_ago = {"today": 0, "yesterday": 1}.get(str(given.date).lower())
    if days_ago is not None:
        return datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days_ago)
    try:
        return None if given.date is None else datetime.date.fromisoformat(given.date)
    except ValueError:
        raise InputError(f"--date {given.date}: expected a date such as 2031-05-04, today or yesterday.") from None


def _about(item: dict[str, Any], waves: bool) -> str:
    if item["skip"]:
        return f"skipped: {item['skip']}"
    schedule = item["schedule"]
    parts = [
        f"on {item['service']}",
        item["nodes"] > 1 and f"{item['nodes']} nodes",
        item["tuned"] and f"tuned in {item['trials']} trials",
        not item["tuned"] and item["repeats"] > 1 and f"{item['repeats']} repeats",
        item["timeLimit"] and f"limit {format_duration(item['timeLimit'])}",
        item["retries"] and f"retries {item['retries']}",
        *(f"{key} {' and '.join(item[key])}" for key in ("after", "needs") if item[key]),
        waves and f"wave {item['wave']}",
        schedule and f"at '{schedule['cron']}' {schedule['timeZone']}",
        item["quarantined"] and "quarantined",
    ]
    return ", ".join(part for part in parts if part)
