"""Says why a script's one run leaves nothing to tune, and what to do about it."""

import shlex

from trialyard.errors import InputError, TrialyardError, listed
from trialyard.init import config_files
from trialyard.init.probe import Probe
from trialyard.init.proposal import Proposal
from trialyard.init.script import assignment
from trialyard.init.selection import Selection

SHOWN_LINES = 12


def check_run(probe: Probe) -> None:
    """Raises if the script did not get as far as training."""
    name = probe.script.shown
    if path := probe.observed.spared_file:
        raise TrialyardError(
            f"{name} was about to overwrite {path}, and was ended. That file is unchanged.\n"
            "All trials would overwrite it too. Have the script write to a relative path, and run init again."
        )
    if probe.crashed and (missing := [option for option in probe.observed.options if option.is_missing]):
        is_hydra = probe.observed.style == "hydra"
        wanted = [assignment(one, "VALUE") if one.spellings or is_hydra else one.name.upper() for one in missing]
        given = " ".join([*map(shlex.quote, probe.script.arguments), *wanted])
        raise InputError(f"{name} needs more arguments. Give them after --, as in:\n  {_again(probe)} {given}")
    if probe.crashed:
        raise TrialyardError(f"{name} failed, so nothing was written.{ending(probe)}\n{_advice(probe)}")
    if probe.observed.options:
        return
    if probe.was_cut_off:
        raise TrialyardError(
            f"{name} had read no options when it was ended at the time limit.{ending(probe)}\n"
            "If it is only slow to start, give it longer: --time-limit 10m"
        )
    for path in probe.observed.read:
        if config_files.options_in(probe.script.folder / path):
            raise InputError(
                f"{name} reads no options from its command line, but it reads {path}. Give it an option for that "
                "file's path, and the values in the file will be tuned:\n"
                f'  parser.add_argument("--config", default="{path}")'
            )
    raise InputError(
        f"{name} reads no options from its command line with argparse, click, Hydra or a similar library, so there is "
        "nothing to set. Give it an option for each value to tune:\n"
        '  parser.add_argument("--lr", type=float, default=0.001)\n'
        "If it gets its settings in another way, write its command by hand: `trialyard init starter` gives a file "
        "to begin with."
    )


def check_space(proposal: Proposal) -> None:
    if proposal.selection.tuned:
        return
    raise InputError(
        f"None of the options of {proposal.script.shown} looks like one to tune.{reasons(proposal.selection)}\n"
        "A number needs a type and a default, or a value after --. To tune one of these all the same, write the "
        "search space by hand: `trialyard init starter` gives a file to begin with."
    )


def reasons(selection: Selection) -> str:
    """Why each option stays as it is, to follow a sentence."""
    return "".join(f"\n  {reason}: {listed(names)}" for reason, names in selection.fixed.items())


def ending(probe: Probe) -> str:
    """The last lines of its output, to follow a sentence."""
    printed = probe.printed.replace(probe.observed.working_folder, str(probe.script.folder)).replace("\r\n", "\n")
    lines = [line.rpartition("\r")[2][:300] for line in printed.split("\n")]
    shown = [line for line in lines if line.strip()][-SHOWN_LINES:]
    return " Its output ended with:" + "".join(f"\n  | {line}" for line in shown) if shown else " It printed nothing."


def _advice(probe: Probe) -> str:
    if module := probe.observed.missing_module:
        return (
            f"It ran with {probe.observed.python}, which lacks {module}. Activate the script's environment, "
            "or install that package, and run init again."
        )
    if probe.printed.rstrip().endswith("EOFError: EOF when reading a line"):
        return "It asked for input, and a trial has nobody to answer. Give it arguments with which it asks nothing."
    code = f"It {probe.trial.reason}. " if not probe.printed.strip() else ""
    return f"{code}Make it run by hand first. If it needs arguments, give them after --:\n  {_again(probe)} ARGS"


def _again(probe: Probe) -> str:
    return f"trialyard init {shlex.quote(probe.script.shown)} --"
