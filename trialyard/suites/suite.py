"""A suite file, multiplied out for one date."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, did_you_mean
from trialyard.search.source import added_parameters
from trialyard.spec.command import Command
from trialyard.spec.launch import command_lines
from trialyard.spec.load import Loaded
from trialyard.spec.node import Node
from trialyard.spec.sections import LocalSection
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.suites.edges import matches, no_match
from trialyard.suites.model import Schedule, Settings
from trialyard.suites.sections import Sections, node_count


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path
    date: datetime.date
    channels: list[str]
    runs: list[Run]  # the enabled ones of all channels, each after those that it waits for
    schedules: dict[str, Schedule]  # by run id, for those that have a cron line
    sections: Sections
    settings: Settings
    notices: list[str]

    def select(self, channels: Sequence[str] = (), only: Sequence[str] = ()) -> list[Run]:
        """The runs on `channels` that match a pattern of `only`, and what they need. No channel or pattern is all."""
        for channel in channels:
            if channel not in self.channels:
                hint = did_you_mean(channel, self.channels) or " The suite has no channels."
                raise InputError(f"--channel {channel}: there is no such channel in {self.path}.{hint}")
        runs = [run for run in self.runs if not channels or run.channel in channels]
        for pattern in only:
            if not any(matches(pattern, run) for run in runs):
                raise InputError(f"--only: {no_match(pattern, runs)}")
        wanted = {run.id for run in runs if not only or any(matches(pattern, run) for pattern in only)}
        for run in reversed(runs):
            wanted.update(run.needs if run.id in wanted else ())
        return [run for run in runs if run.id in wanted]

    def loaded(self, runs: Sequence[Run], in_waves: bool = False, is_part: bool = False) -> Loaded:
        """What the manager runs. Edges to other runs than these are dropped."""
        ids = {run.id for run in runs}
        runs = [
            run.model_copy(update={key: [x for x in getattr(run, key) if x in ids] for key in ("after", "needs")})
            for run in (sorted(runs, key=lambda run: run.wave) if in_waves else runs)
        ]
        names = list(dict.fromkeys(run.task.service for run in runs if run.task.service and not run.skip))
        shared = Settings.model_fields.keys() & SuiteSpec.model_fields.keys()
        spec = SuiteSpec(
            runs=runs,
            in_waves=in_waves,
            is_part=is_part,
            experiment_name=self.name,
            training_service=[self.sections.by_name[name] for name in names] or [LocalSection()],
            shared_storage=self.sections.shared_storage,
            trial_concurrency=self.settings.concurrency or sum(run.concurrency for run in runs) or 1,
            max_trial_number=sum(run.trial_count for run in runs) or None,
        ).model_copy(update={key: getattr(self.settings, key) for key in shared})
        written = Node([self.sections.nodes[name] for name in names], str(self.path))
        return Loaded(spec, Node({"trainingService": written}, str(self.path)), self.notices)

    def describe(self, run: Run) -> dict[str, Any]:
        """An item of `suite plan --json`. Secrets are masked."""
        task, schedule = run.task, self.schedules.get(run.id)
        section = self.sections.by_name.get(task.service or "")
        nodes, command = node_count(section) if section else None, _command(run)
        return {
            "id": run.id,
            "run": run.name,
            "entry": run.entry,
            "channel": run.channel,
            "matrix": run.matrix,
            "params": run.params,
            "command": command,
            "commands": command_lines(task.launch, command, nodes or 1) if command else [],
            "env": task.env,
            "service": task.service,
            "trainingService": section.to_json() if section else None,
            "nodes": nodes,
            "timeLimit": task.time_limit,
            "retries": task.retries,
            "repeats": run.repeats,
            "trials": run.trial_count,
            "tuned": run.search is not None,
            "after": run.after,
            "needs": run.needs,
            "wave": run.wave,
            "schedule": schedule.to_json() if schedule else None,
            "quarantined": run.quarantined,
            "skip": run.skip,
        }


def _command(run: Run) -> str | None:
    """A tuned parameter is shown as `<name>`."""
    if run.task.command is None:
        return None
    tuned = sorted(run.search.space.names() | added_parameters(run.search)) if run.search else []
    params = run.params | {name: f"<{name}>" for name in tuned}
    return Command(str(run.task.command), {*params, *run.task.values}).render(params, run.task.values)
