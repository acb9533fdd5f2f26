"""The commands that runners are sent."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from trialyard.errors import Key
from trialyard.manager.leases.held_lease import Message, Tenancy
from trialyard.search.source import added_parameters
from trialyard.spec import literals
from trialyard.spec.command import Command
from trialyard.spec.experiment import Spec
from trialyard.spec.launch import Launch, rounds
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Params, Trial
from trialyard.spec.secrets import names_to_mask
from trialyard.spec.task import Task

SOON_S = 30  # for an idle runner to wait for a manager, where its spool outlives it
ORPHAN_S = 3600  # and where it does not


def commands(spec: Spec) -> dict[str, list[Command]]:
    """Per service, a command for each role. Raises InputError for a bad placeholder."""
    names = spec.space.names() | added_parameters(spec)
    found: dict[str, list[Command]] = {}
    for index, section in enumerate(spec.services):
        for own in section.role_commands():
            text = own or section.trial_command or ""
            key: Key = ("trainingService", index) if own else ("trainingService", index, "trialCommand")
            command = Command(text, names, ("trialCommand",) if text == spec.trial_command else key)
            found.setdefault(str(section.name), []).append(command)
    return found


class Orders:
    """`code` is the experiment's fact of that name: see code_versions.py."""

    def __init__(self, spec: Spec, experiment_id: str, code: Mapping[str, Any] | None = None) -> None:
        self.spec = spec
        self._id = experiment_id
        self._code = code
        self._task: Task | None = None

    @cached_property
    def _commands(self) -> dict[str, list[Command]]:
        return commands(self.spec)

    @cached_property
    def _needed(self) -> list[str]:
        """The top-level parameters that placeholders read, and that every point of the space has."""
        used = {name for roles in self._commands.values() for command in roles for name in command.names}
        always = self.spec.search_space.keys() & self.spec.space.names() | added_parameters(self.spec)
        return sorted(top for top in always if any(name == top or name.startswith(f"{top}.") for name in used))

    @property
    def _may_gain(self) -> bool:
        """From `preload`. A suite is left alone, as timing its imports would disturb what it measures."""
        few = self.spec.max_trial_number is not None and self.spec.max_trial_number <= self.spec.trial_concurrency
        return not (self.spec.preload or self.spec.is_suite or few)

    def lacking(self, params: Params) -> str | None:
        """A parameter that the command needs, in those of a trial from another search space."""
        return next((name for name in self._needed if name not in params), None)

    def configure(self, tenancy: Tenancy, node: int) -> Message:
        place, section = tenancy.place, tenancy.service.section
        assert place
        settings = dict(place.settings)
        if "perNode" in settings:
            settings |= settings.pop("perNode")[node]
        holders = [section, *getattr(section, "machine_list", ())]
        if masked := sorted({name for holder in holders for name in names_to_mask(holder.env)}):
            settings["masked"] = masked
        settings["objectives"] = sorted(self.spec.judged_metric_names())
        return {
            "type": "configure",
            "experiment": self._id,
            "node": node,
            "nodes": tenancy.lease.nodes,
            "once": place.once and node == 0,  # the platform would take a helper's exit for the trial's end
            "orphanTimeout": section.orphan_timeout or (SOON_S if place.spool_survives else ORPHAN_S),
            "metrics": [source.to_json() for source in self.spec.metrics],
            "maxLogBytes": self.spec.max_log_size << 20,
            "hintPreload": self._may_gain and not place.once,
            "trialsInAll": self.spec.max_trial_number,
            "cwd": ".",
            "env": {},
            "gpus": {"count": section.trial_gpu_number},
            **settings,
            **self._about_code(tenancy, settings.get("cwd", "."), node),
        }

    def _about_code(self, tenancy: Tenancy, cwd: str, node: int) -> Message:
        about: Message = {}
        in_image = not tenancy.service.in_place and cwd.startswith("/")
        if self._code and not (tenancy.is_outdated or in_image):
            about["code"] = [self._code["version"], self._code["commit"]]
        if tenancy.service.in_place:
            if self._code and cwd in self._code["copies"]:
                about["keptCode"] = str(tenancy.service.context.folder / self._code["copies"][cwd])
        elif node == 0 and cwd != "." and not in_image:  # it runs in code that we have sent
            about["written"] = {"lease": tenancy.lease.id, "limit": self.spec.max_code_size << 20}
        return about

    def start(self, trial: Trial, tenancy: Tenancy, node: int) -> Message:
        """For the trial's latest attempt."""
        if self._task is None or self.spec.is_suite:  # else all trials have the same, which is dear to make
            self._task = self.spec.task_of(trial)
        task, lease = self._task, tenancy.lease
        if task.command is None:
            roles = self._commands[lease.service]
        else:
            roles = [Command(task.command, self.spec.placeholders(trial))]
        order = {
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
        if literal := literals.literal(trial.params):
            order["paramsPython"] = literal
        if self.spec.is_suite:
            order |= {"describe": True, "env": task.env, "metrics": [source.to_json() for source in task.metrics]}
        if preload := task.preload or self.spec.preload:
            order["preload"] = preload
        if task.monitor and task.monitor.enable:
            order["monitor"] = task.monitor.to_json()
        if task.launch:
            texts = [role.render(trial.params, task.values) for role in roles]
            texts = [texts[min(at, len(texts) - 1)] for at in range(lease.nodes)]
            order["launch"] = _launch_plan(task.launch, texts, node)
        elif lease.nodes > 1 and lease.generation is None and len(tenancy.service.section.role_commands()) == 1:
            order["findMaster"] = True  # platforms with roles, or that rescale, tell replicas of each other
        return order

    def limit(self) -> Message:
        order: Message = {"type": "limit", "slots": self.spec.trial_concurrency}
        return order if self.spec.is_suite else order | {"limit": self.spec.max_trial_duration}


def _launch_plan(launch: Launch, commands: list[str], node: int) -> Message:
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


def stop_order(attempt_id: str) -> Message:
    return {"type": "stop", "attempt": attempt_id}


def meet_order(attempt: Attempt) -> Message:
    """Where node 0 waits for the other nodes of an attempt."""
    return {"type": "meet", "attempt": attempt.id, "at": attempt.progress["meeting"]}
