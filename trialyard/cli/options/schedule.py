"""The options of `suite schedule`."""

from dataclasses import dataclass, field
from typing import Literal

from trialyard.cli.options import Json, switch, value
from trialyard.cli.options.suites import SuiteFile


@dataclass
class Schedule(Json, SuiteFile):
    channel: str | None = value("NAME", "only this channel")
    now: str | None = value("TIME", "as if it were then, such as 2031-05-04T08:00; in UTC unless it has an offset")
    count: int | None = value("N", "how many starts of each schedule to list (default: 3)", int)
    export: Literal["airflow", "crontab"] | None = field(
        default=None, metadata={"type": str, "choices": ["airflow", "crontab"], "help": "write it for this scheduler"}
    )
    output: str | None = value("FILE", "write the export here, not to stdout", flags=("-o", "--output"))
    home: str | None = value("FOLDER", "where scheduled runs are kept (default: $TRIALYARD_HOME)")
    allow_temporary: bool = switch("export with a temporary home folder, to try it out")
    against: str | None = value("ID|last:N", "scheduled runs fail on a regression from that run, or from the last N")
    if_due: str | None = value("'CRON ZONE'", "run what has this schedule, if its time has just come; for cron")
