"""The commands of an experiment or a suite, with their config files read and their placeholders checked."""

import os
from collections.abc import Callable
from functools import partial
from itertools import chain

from trialyard.errors import InputError, Key
from trialyard.manager.provenance import config_files
from trialyard.search.source import added_parameters
from trialyard.spec.command import Command
from trialyard.spec.configs.config_file import ConfigFile
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Params
from trialyard.spec.search import SearchSpec
from trialyard.spec.sections import Section
from trialyard.spec.suite import Run, SuiteSpec

ReadConfig = Callable[[Section, str], ConfigFile]


def commands(spec: Spec, read_config: ReadConfig | None = None) -> dict[str, list[Command]]:
    """Per service, a command for each role. Raises InputError for a bad placeholder, or a value that cannot pass.

    By default, config files are read as they are now.
    """
    names = spec.space.names() | added_parameters(spec)
    found: dict[str, list[Command]] = {}
    for index, section in enumerate(spec.services):
        for own in section.role_commands():
            text = own or section.trial_command or ""
            key: Key = ("trainingService", index) if own else ("trainingService", index, "trialCommand")
            command = Command(text, names, ("trialCommand",) if text == spec.trial_command else key)
            _check(command, section, read_config or partial(config_files.read, spec), spec, {})
            found.setdefault(str(section.name), []).append(command)
    return found


def command_of_run(run: Run, section: Section, read_config: ReadConfig) -> Command:
    parameters = {*run.params, *(run.search.space.names() | added_parameters(run.search) if run.search else ())}
    try:
        command = Command(run.task.command or "", {*parameters, *run.task.values}, (), "a parameter")
        if values := sorted(command.names_with_a_style - parameters):
            raise InputError(f"'{values[0]}' is no parameter, so it has only the form {{{{{values[0]}}}}}.")
        _check(command, section, read_config, run.search, run.params)
    except InputError as error:
        raise InputError(f"the command of {run.id}: {error.message}") from None
    return command


def check(spec: Spec, read_config: ReadConfig | None = None) -> None:
    if not isinstance(spec, SuiteSpec):
        for command in chain.from_iterable(commands(spec, read_config).values()):
            command.check_braces(spec.space.names() | added_parameters(spec))
        return
    sections = {section.name: section for section in spec.services}
    files: dict[tuple[str | None, str], ConfigFile] = {}

    def read_once(section: Section, name: str) -> ConfigFile:
        if (section.name, name) not in files:
            files[section.name, name] = (read_config or partial(config_files.read, spec))(section, name)
        return files[section.name, name]

    # The plain placeholders were checked as the suite was read.
    for run in spec.runs:
        if not run.skip and Command.may_have_a_form(run.task.command or ""):
            command_of_run(run, sections[run.task.service], read_once)


def _check(
    command: Command, section: Section, read_config: ReadConfig, search: SearchSpec | None, fixed: Params
) -> None:
    if os.path.isdir(section.trial_code_directory or "."):  # A missing folder has its own message.
        command.read_configs(partial(read_config, section))
    if command.can_refuse:
        for params in search.space.examples() if search else [{}]:
            command.check(fixed | params)
