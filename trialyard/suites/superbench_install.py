"""Finds SuperBench on each host before a suite starts: in the container that `sb deploy` leaves, or else on PATH."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from trialyard.errors import InputError
from trialyard.services.base import Context, create
from trialyard.spec.load import Loaded
from trialyard.spec.sections import LocalSection, Machine, RemoteSection, Section
from trialyard.spec.suite import SB_EXEC, SuiteSpec
from trialyard.store import home

CONTAINER = "sb-workspace"
# Like `sb run`, this uses sudo for Docker, but only if Docker is there and refuses the user.
# The nodes of a trial find each other's addresses through SSH_CONNECTION.
_IN_CONTAINER = (
    "$(docker ps >/dev/null 2>&1; [ $? = 1 ] && echo sudo -n) "
    f'docker exec -i -e SSH_CONNECTION="$SSH_CONNECTION" {CONTAINER}'
)


class _Found(NamedTuple):
    host: str
    section: Section  # It has this one host, set up so that trials there find `sb`.
    in_container: bool = False
    problem: str | None = None


def located(loaded: Loaded, notify: Callable[[str], None]) -> Loaded:
    """Points each host at its container, if it has one. Raises InputError with every host that lacks SuperBench.

    Other services have no machine to ask until they are leased. There, the first run says what is missing.
    """
    spec = loaded.spec
    assert isinstance(spec, SuiteSpec)
    needed = {run.task.service for run in spec.runs if SB_EXEC in run.matrix and not run.skip}
    context = Context(spec, home.home(), "doctor", notify)
    sections: list[Section] = []
    found: list[_Found] = []
    for section in spec.training_service:
        if section.name in needed and isinstance(section, LocalSection):
            found.append(_on_this_machine(section, context))
            section = found[-1].section
        elif section.name in needed and isinstance(section, RemoteSection):
            section, hosts = _on_machines(section, context)
            found += hosts
        sections.append(section)

    if problems := [f"  {one.host}: {one.problem}" for one in found if one.problem]:
        advice = (
            "Run `sb deploy` for these hosts, or install SuperBench there. To run only what Trialyard has "
            "a model for, add --set superbench.built_in_models=true."
        )
        raise InputError("\n".join(["These benchmarks need SuperBench, which was not found on:", *problems, advice]))
    for in_container, where in ((True, f"in the container {CONTAINER}"), (False, "from PATH")):
        if names := [one.host for one in found if one.in_container == in_container]:
            notify(f"SuperBench runs {where} on {', '.join(names)}.")
    return replace(loaded, spec=spec.model_copy(update={"training_service": sections}))


def _on_this_machine(section: LocalSection, context: Context) -> _Found:
    fields = dict(section)
    machine = Machine(host="localhost", connection="local").model_copy(
        update={name: fields.pop(name) for name in LocalSection.model_fields.keys() - Section.model_fields.keys()}
    )
    remote = RemoteSection(platform="remote", machine_list=[machine]).model_copy(update=fields | {"platform": "remote"})
    return _look(machine.host, _alone(remote, _in_container(machine)), section, context)


def _on_machines(section: RemoteSection, context: Context) -> tuple[RemoteSection, list[_Found]]:
    def look(machine: Machine) -> _Found:
        direct = _alone(section, machine)
        if machine.shell_prefix:  # The user has chosen the container.
            return _Found(machine.host, direct, problem=_check(direct, context)[1])
        return _look(machine.host, _alone(section, _in_container(machine)), direct, context)

    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(look, section.machine_list))
    pairs = zip(section.machine_list, found, strict=True)
    machines = [_in_container(machine) if one.in_container else machine for machine, one in pairs]
    return section.model_copy(update={"machine_list": machines}), found


def _look(host: str, container: Section, direct: Section, context: Context) -> _Found:
    """The container comes first. The `sb` with which it was deployed lacks the benchmarks' programs."""
    check, reason = _check(container, context)
    if reason is None:
        return _Found(host, container, in_container=True)
    if check in ("reach", "login"):
        return _Found(host, direct, problem=reason)
    on_host = _check(direct, context)[1]
    return _Found(host, direct, problem=on_host and f"{on_host} In the container {CONTAINER}: {reason}")


def _check(section: Section, context: Context) -> tuple[str, str | None]:
    """The first of `doctor`'s checks that fails on the way to `sb`, and why. The reason is None if it was found."""
    with contextlib.closing(create(section.model_copy(update={"trial_command": "sb"}), context)) as service:
        last = next(one for one in service.doctor() if one.level == "problem" or one.check == "command")
    if last.level != "problem":
        return last.check, None
    return last.check, "`sb` is not on PATH." if last.check == "command" else last.text


def _in_container(machine: Machine) -> Machine:
    return machine.model_copy(update={"shell_prefix": _IN_CONTAINER, "python_path": None})


def _alone(section: RemoteSection, machine: Machine) -> RemoteSection:
    return section.model_copy(update={"machine_list": [machine], "nodes": None})
