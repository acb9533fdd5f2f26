"""The options of the commands that plan and run suites."""

from dataclasses import dataclass, field
from typing import Any

from trialyard.cli.options import ID_HELP, Json, Managing, switch, value, word


def _repeatable(metavar: str, help: str) -> Any:
    return field(default_factory=list, metadata={"metavar": metavar, "type": str, "help": f"{help}; may be repeated"})


@dataclass
class SuiteFile:
    file: str = word("file", "a suite file")
    set: list[str] = _repeatable("KEY=VALUE", "change a key of the suite file")
    service: str | None = value("NAME", "run every entry on this service")
    services: str | None = value("FILE", "where services' sections are (default: the files in config/)")
    host_file: str | None = value("FILE", "run on the hosts of this Ansible inventory", flags=("--host-file", "-f"))
    host_list: str | None = value("A,B", "run on these hosts", flags=("--host-list", "-l"))


@dataclass
class Selection(SuiteFile):
    channel: str | None = value("NAME", "only this channel (default: all; for `suite run`, the first)")
    only: list[str] = _repeatable("PATTERN", "only these entries or runs, and what they need")
    date: str | None = value(
        "YYYY-MM-DD", "the date to run for, at most once (default: today; at most once if scheduled, in production)"
    )


@dataclass
class Plan(Json, Selection):
    backfill: bool = switch("as `suite backfill` would run it, wave by wave")


@dataclass
class RunSuite(Managing, Selection):
    id: str | None = value("ID", "the new experiment's id (default: random, or from --date)")
    against: str | None = value("ID|last:N", "exit with 1 on a regression from that run, or from the last N")
    junit: str | None = value("FILE", "write each run's outcome there, as JUnit XML")
    again: bool = switch("start it even if it has run for this --date")
    dry_run: bool = switch("print what would be sent, with secrets masked, and start nothing")
    strict: bool = switch("exit with 1 also if a trial of a quarantined or tuned run fails")


@dataclass
class Accept:
    id: str = word("id", ID_HELP)
    runs: list[str] = word("runs", "names or patterns (default: the runs that have changed for the worse)", "*")


@dataclass
class Backfill(RunSuite):
    date: str | None = value("YYYY-MM-DD", "the date to run for; required")
