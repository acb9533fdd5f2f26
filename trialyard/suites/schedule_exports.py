"""A suite's schedules as a crontab or as an Airflow DAG file."""

import json
import re
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.errors import InputError
from trialyard.suites.dates import safe_name
from trialyard.suites.schedule import Slot
from trialyard.suites.schedule_dag import DAG_FILE
from trialyard.suites.suite import Suite

SWEEP_CRON = "*/10 * * * *"
CRON_LINE_BYTES = 998  # Debian's cron takes no longer command or variable


@dataclass(frozen=True)
class Setting:
    """How the exported commands are to run."""

    python: str
    path: str  # $PATH
    folder: Path  # config/ and relative paths are looked for from here
    home: Path
    suite: list[str]  # the file, and the options that say how to read it
    hosts: list[str]  # the option that names them, if any
    against: str | None

    def command(self, *words: str) -> str:
        return shlex.join([self.python, "-m", "trialyard", *words])

    def start(self, verb: str, slot: Slot, *more: str) -> str:
        options = {"channel": slot.channel, "against": self.against}
        return self.command(
            "suite", verb, *self.suite, *self.hosts, *(f"--{k}={v}" for k, v in options.items() if v), *more
        )

    def sweeps(self) -> dict[str, str]:
        """Leases on a list of hosts do not expire."""
        expired = {} if self.hosts else {"expired": self.command("cleanup", *self.suite, "--expired")}
        return {"crashed": self.command("cleanup"), **expired}


def crontab(suite: Suite, slots: Sequence[Slot], setting: Setting, production: bool) -> str:
    name = safe_name(suite.name)
    lines = [
        f"# The suite {name}. Written by `trialyard suite schedule`; export it again when a schedule changes.",
        "# Each line wakes four times an hour, and starts its runs if their time has come in their own zone.",
        "# Nothing runs unless this is 1:",
        f"TRIALYARD_PRODUCTION={int(production)}",
        "SHELL=/bin/sh",
        _fitting(f"PATH={setting.path}"),
    ]
    for slot in slots:
        minutes = ",".join(map(str, slot.clock.wakings()))
        command = _for_cron(setting.start("schedule", slot, "--if-due", str(slot.clock)), setting, f"{name}.log")
        lines += ["", f"# {slot.clock}: {', '.join(run.id for run in slot.runs)}", f"{minutes} * * * * {command}"]
    lines += ["", "# The clean-up sweep"]
    lines += [f"{SWEEP_CRON} {_for_cron(sweep, setting, f'{name}-sweep.log')}" for sweep in setting.sweeps().values()]
    return "\n".join(lines) + "\n"


def _for_cron(command: str, setting: Setting, log: str) -> str:
    """It prints, and so cron sends mail, only after a failure."""
    log = f'"$TRIALYARD_HOME/{log}"'
    line = (
        f'[ "$TRIALYARD_PRODUCTION" = 1 ] || exit 0; export TRIALYARD_HOME={shlex.quote(str(setting.home))}; '
        f'(umask 077 && mkdir -p "$TRIALYARD_HOME" && : >>{log}) && '
        f"cd {shlex.quote(str(setting.folder))} && {command} >>{log} 2>&1 "
        f"|| {{ echo Failed: see {log}; exit 1; }}"
    )
    if re.search(r"[\\\n\r]", line):
        raise InputError("A crontab cannot hold a backslash or a line break. Take it out of the paths and of --set.")
    return _fitting(line.replace("%", r"\%"))  # to cron, a bare % ends the command


def _fitting(line: str) -> str:
    if len(line.encode(errors="replace")) > CRON_LINE_BYTES:
        raise InputError(
            f"cron takes lines of up to {CRON_LINE_BYTES} bytes, and this one is longer: {line:.60}... "
            "Shorten the paths, or move what --set gives into the suite file."
        )
    return line


def airflow(suite: Suite, slots: Sequence[Slot], setting: Setting) -> str:
    name = _id(suite.name)
    dags = {}
    for slot in slots:
        _check_for_airflow(slot.clock.cron)
        # Airflow keeps history by id, so that of a channel's only schedule does not change with the time.
        alone = sum(other.channel == slot.channel for other in slots) == 1
        words = [name, slot.channel, None if alone else _id(f"{slot.clock.cron.replace('*', 'x')} {slot.clock.zone}")]
        dags[".".join(filter(None, words))] = _dag(suite, slot, setting)
    data = {
        "HOME": str(setting.home),
        "FOLDER": str(setting.folder),
        "PATH": setting.path,
        "SUITES": dags,
        "SWEEP": {"id": f"{name}--sweep", "cron": SWEEP_CRON, "commands": setting.sweeps()},
    }
    lines = (f"{key} = {json.dumps(value, indent=4, ensure_ascii=False)}" for key, value in data.items())
    return DAG_FILE.substitute(name=name, data="\n".join(lines))  # with only text and numbers, JSON is Python


def _dag(suite: Suite, slot: Slot, setting: Setting) -> dict[str, Any]:
    ids = {run.id: _id(run.name) for run in slot.runs}
    return {
        "cron": slot.clock.cron,
        "zone": slot.clock.zone,
        "at_once": _at_once(suite, slot),
        "commands": {
            ids[run.id]: setting.start("run", slot, f"--only={run.id}") + ' --date "$TRIALYARD_DATE"'
            for run in slot.runs
        },
        "edges": [(ids[other], ids[run.id]) for run in slot.runs for other in run.after + run.needs if other in ids],
    }


def _at_once(suite: Suite, slot: Slot) -> int:
    """Each task is an experiment of its own, and those do not keep out of each other's machines."""
    names = {run.task.service for run in slot.runs if run.task.service}
    sections = [suite.sections.by_name[name] for name in names]
    if any(section.platform in ("local", "remote") for section in sections):
        return 1
    leases = sum(section.trial_concurrency or 1 for section in sections) or 1
    return min(leases, suite.settings.concurrency or leases)


def _id(name: str) -> str:
    """As Airflow allows it. A checksum keeps apart the names that had to be changed."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+|\.{2,}", "-", name)[:80]
    return plain if plain == name else f"{plain.strip('-')}-{zlib.crc32(name.encode(errors='replace')):08x}"


def _check_for_airflow(cron: str) -> None:
    _, _, day, _, weekday = cron.upper().split()
    both = "*" not in (day, weekday) and "*" in (day[0], weekday[0])
    if both or "W" in day or "L" in weekday:
        raise InputError(f"Airflow reads the days of '{cron}' otherwise than cron. List them, or export a crontab.")
