"""The commands that runners are sent."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from trialyard.errors import InputError
from trialyard.manager.leases.held_lease import HeldLease
from trialyard.manager.provenance import config_files
from trialyard.manager.trials import placeholders
from trialyard.manager.trials.left_out import LeftOutParameters
from trialyard.runner import protocol
from trialyard.search.source import added_parameters
from trialyard.spec import literals
from trialyard.spec.command import Command
from trialyard.spec.configs.config_file import ConfigFile
from trialyard.spec.experiment import Spec
from trialyard.spec.launch import Launch, rounds
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Params, Trial
from trialyard.spec.secrets import names_to_mask
from trialyard.spec.sections import Section
from trialyard.spec.suite import SuiteSpec
from trialyard.spec.task import Task

# How long an idle runner waits for a manager, where its spool outlives it and where it does not.
SOON_S, ORPHAN_S = 30, 3600


class CommandBuilder:
    """`code` is the experiment's fact of that name: see code_versions.py. `folder` is the experiment's."""

    def __init__(
        self, spec: Spec, experiment_id: str, code: Mapping[str, Any] | None = None, folder: Path = Path()
    ) -> None:
        self.spec = spec
        self._id = experiment_id
        self._code = code
        self._folder = folder
        self.left_out = LeftOutParameters(spec, (code or {}).get("mentions"))
        self._configs: dict[tuple[str, str], ConfigFile] = {}
        self._of_runs: dict[str, Command] = {}
        self._task: Task | None = None

    @cached_property
    def _commands(self) -> dict[str, list[Command]]:
        return placeholders.commands(self.spec, self.config_file)

    @cached_property
    def _needed(self) -> list[str]:
        """The top-level parameters that placeholders read, and that every point of the space has."""
        used = {name for roles in self._commands.values() for command in roles for name in command.names}
        always = self.spec.search_space.keys() & self.spec.space.names() | added_parameters(self.spec)
        return sorted(top for top in always if any(name == top or name.startswith(f"{top}.") for name in used))

    @cached_property
    def _judged_metrics(self) -> list[str]:
        return sorted(self.spec.judged_metric_names())

    def lacking(self, params: Params) -> str | None:
        """A parameter that the command needs, in those of a trial from another search space."""
        return next((name for name in self._needed if name not in params), None)

    def refusal(self, params: Params) -> str | None:
        """Why parameters that did not come from the search space cannot be passed, if that is so."""
        try:
            for command in (command for roles in self._commands.values() for command in roles if command.can_refuse):
                command.check(params, optional=added_parameters(self.spec))
        except InputError as error:
            return error.message
        return None

    def config_file(self, section: Section, name: str) -> ConfigFile:
        """As it was when the run began, or before that as it is now."""
        path = config_files.path_of(section, name)
        if (path, name) not in self._configs:
            if kept := (self._code or {}).get("configs", {}).get(path):
                self._configs[path, name] = ConfigFile(name, (self._folder / kept).read_bytes())
            else:
                self._configs[path, name] = config_files.read(self.spec, section, name)
        return self._configs[path, name]

    def roles(self, trial: Trial, lease: HeldLease) -> list[Command]:
        """The trial's command for each role of the lease."""
        if not isinstance(self.spec, SuiteSpec) or (run := self.spec.run_of(trial)).task.command is None:
            return self._commands[lease.record.service]
        if run.id not in self._of_runs:
            self._of_runs[run.id] = placeholders.command_of_run(run, lease.service.section, self.config_file)
        return [self._of_runs[run.id]]

    def config_copies(self, trial: Trial, lease: HeldLease) -> list[protocol.ConfigCopy]:
        """Those of all roles, as a launcher may start one node's command on another."""
        copies = {copy["file"]: copy for role in self.roles(trial, lease) for copy in role.config_copies(trial.params)}
        return list(copies.values())

    def configure(self, lease: HeldLease, node: int) -> protocol.Configure:
        place, section = lease.place, lease.service.section
        assert place
        settings = place.node_settings[node] if place.node_settings else place.settings
        command: protocol.Configure = {
            "type": "configure",
            "experiment": self._id,
            "node": node,
            "nodes": lease.record.nodes,
            "once": place.once and node == 0,  # The platform would take a helper's exit for the trial's end.
            "orphanTimeout": section.orphan_timeout or (SOON_S if place.spool_survives else ORPHAN_S),
            "metrics": [source.to_json() for source in self.spec.metrics],
            "objectives": self._judged_metrics,
            "maxLogBytes": self.spec.max_log_size << 20,
            "cwd": ".",
            "env": {},
            "gpus": {"count": section.trial_gpu_number},
        }
        command.update(cast(protocol.Configure, settings))
        if masked := sorted({name for env in section.environments() for name in names_to_mask(env)}):
            command["masked"] = masked
        self._add_code(command, lease, node)
        return command

    def _add_code(self, command: protocol.Configure, lease: HeldLease, node: int) -> None:
        cwd = command["cwd"]
        in_image = not lease.service.in_place and cwd.startswith("/")
        if self._code and not (lease.is_outdated or in_image):
            command["code"] = [self._code["version"], self._code["commit"]]
        copy = self._code["copies"].get(cwd) if self._code and lease.service.in_place else None
        kept = str(lease.service.context.folder / copy) if copy else None
        if self._code and (isolate := self._code.get("isolate", {}).get(lease.service.name)):
            command["isolate"] = isolate | ({"source": kept} if kept else {})
        elif lease.service.in_place:
            if kept:
                command["keptCode"] = kept
        elif node == 0 and cwd != "." and not in_image:  # It runs in code that we have sent.
            command["written"] = {"lease": lease.record.id, "limit": self.spec.max_code_size << 20}

    def start(self, trial: Trial, lease: HeldLease, node: int) -> protocol.Start:
        """For the trial's latest attempt."""
        if (
            self._task is None or self._task.is_benchmark
        ):  # All trials of a search have the same, which is dear to make.
            self._task = self.spec.task_of(trial)
        task, nodes = self._task, lease.record.nodes
        roles = self.roles(trial, lease)
        start: protocol.Start = {
            "type": "start",
            "attempt": f"{trial.id}.{trial.attempts}",
            "trial": trial.id,
            "number": trial.attempts,
            "sequence": trial.sequence,
            "repeat": trial.repeat,
            "params": trial.params,
            "command": roles[min(node, len(roles) - 1)].render(trial.params, task.values),
            "limit": task.time_limit,
        }
        if copies := self.config_copies(trial, lease):
            start["configs"] = copies
        if self.left_out.to_watch(trial, roles):
            start["watchParams"] = True
        if literal := literals.literal(trial.params):
            start["paramsPython"] = literal
        if task.is_benchmark:
            start["describe"], start["env"] = True, task.env
            start["metrics"] = [source.to_json() for source in task.metrics]
        if task.metrics:
            start["best"] = {goal.metric: goal.sign for goal in self.spec.objectives_of(trial) if goal.use == "best"}
        if preload := task.preload or self.spec.preload:
            start["preload"] = preload
        if task.monitor and task.monitor.enable:
            start["monitor"] = task.monitor.to_json()
        if task.launch:
            texts = [role.render(trial.params, task.values) for role in roles]
            texts = [texts[min(at, len(texts) - 1)] for at in range(nodes)]
            start["launch"] = _launch_plan(task.launch, texts, node)
        elif nodes > 1 and lease.record.generation is None and len(lease.service.section.role_commands()) == 1:
            start["findMaster"] = True  # A platform that has roles, or rescales, tells replicas of each other itself.
        return start


def _launch_plan(launch: Launch, commands: list[str], node: int) -> protocol.LaunchPlan:
    """What runner/launch/coordinator.py is to know on one node."""
    planned = [] if node else rounds(launch, commands, len(commands))
    runs = launch.runs(node, len(commands))
    return {
        "mode": launch.mode,
        "perNode": launch.ranks,
        "ranks": launch.ranks if runs else 0,  # a pattern may leave a node idle
        "runs": runs,
        "first": launch.first_rank(node),
        "ownPath": bool(launch.env.get("PATH")),
        "rounds": [[step._asdict() for step in steps] for steps in planned],
    }


def stop_command(attempt_id: str) -> protocol.Stop:
    return {"type": "stop", "attempt": attempt_id}


def meet_command(attempt: Attempt) -> protocol.Meet:
    """Where node 0 waits for the other nodes of an attempt."""
    return {"type": "meet", "attempt": attempt.id, "at": attempt.progress["meeting"]}
