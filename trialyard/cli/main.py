"""Finds the command, and turns errors into messages and exit codes."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

import trialyard
from trialyard.errors import InputError, TrialyardError, did_you_mean

# Command -> its function, its options' class, and its line in the help.
COMMANDS = {
    "run": ("running.run", "Run", "Run an experiment file, with live progress"),
    "validate": ("checking.validate", "Validate", "Check a file and print the resolved experiment"),
    "doctor": ("checking.doctor", "Doctor", "Check a service before use"),
    "configure": ("configure.main", None, "Fill in a service's section in config/"),
    "schema": ("checking.schema", "Nothing", "Print the JSON Schema of experiment files"),
    "resume": ("running.resume", "Resume", "Go on after a stop or a crash"),
    "retry": ("running.retry", "Retry", "Run failed trials again"),
    "update": ("control.update", "Change", "Change concurrency, budgets or the search space, also live"),
    "exclude": ("control.exclude", "Exclude", "Take bad trials out of the ranking and the search"),
    "stop": ("control.stop", "Change", "End an experiment's manager and all its trials"),
    "cleanup": ("control.cleanup", "Cleanup", "Release what crashed experiments left running"),
    "delete": ("control.delete", "Delete", "Delete an experiment and its files"),
    "list": ("viewing.list_experiments", "Json", "List experiments"),
    "status": ("viewing.status", "Show", "Show where an experiment stands"),
    "trials": ("viewing.trials", "Show", "List an experiment's trials"),
    "logs": ("logs.logs", "Logs", "Print a trial's output"),
    "best": ("viewing.best", "Show", "Show the best trial, and which parameters matter"),
    "export": ("viewing.export", "Export", "Write all trials as JSON or CSV"),
    "compare": ("comparing.compare", "Compare", "Set experiments and services side by side"),
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code = 0
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return code
    except TrialyardError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `trialyard trials ID | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return code
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}.", file=sys.stderr)
        return 1


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_help(), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else InputError.exit_code
    name, *arguments = argv
    if name in ("-V", "--version"):
        print(f"trialyard {trialyard.__version__}")
        return 0
    if name not in COMMANDS:
        raise InputError(f"unknown command '{name}'.{did_you_mean(name, COMMANDS)}")
    function, options_class, summary = COMMANDS[name]
    parsed: object = arguments
    if options_class:
        from trialyard.cli import options

        parser = options.Parser(getattr(options, options_class), prog=f"trialyard {name}", description=f"{summary}.")
        parsed = parser.parse_args(arguments)
    module, _, attribute = function.partition(".")
    return int(getattr(importlib.import_module(f"trialyard.cli.{module}"), attribute)(parsed) or 0)


def _help() -> str:
    lines = [f"  {name:<10} {summary}" for name, (_, _, summary) in COMMANDS.items()]
    return "\n".join(
        [
            "usage: trialyard COMMAND [OPTIONS]",
            "",
            "Tunes hyperparameters on any training service.",
            "",
            *lines,
            "",
            "`trialyard COMMAND --help` shows a command's options.",
            "Exit status: 0 done, 1 failed, 2 bad input, 130 interrupted.",
        ]
    )
