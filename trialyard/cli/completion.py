"""Shell completion of commands, options, files and experiments' ids."""

import argparse
from typing import Any

import argcomplete
from argcomplete.completers import FilesCompleter

from trialyard.cli import main, options
from trialyard.store import home

_NAME_EXPERIMENTS = ("id", "ids", "replay", "against")


def script(given: options.Completion) -> None:
    print(argcomplete.shell_integration.shellcode(["trialyard"], shell=given.shell, use_defaults=False))


def answer() -> None:
    """Gives the shell its words, and exits."""
    top = argparse.ArgumentParser(prog="trialyard")
    groups = {"": top.add_subparsers()}
    for name, (_, options_class, summary) in main.COMMANDS.items():
        group, _, word = name.rpartition(" ")
        if group not in groups:
            groups[group] = groups[""].add_parser(group).add_subparsers()
        parents = [main.parser_of(name)] if options_class else []
        parser = groups[group].add_parser(word, help=summary, parents=parents, add_help=False)
        if not options_class:  # it parses its own words, among which are files
            parser.add_argument("words", nargs=argparse.REMAINDER)
        for action in parser._actions:
            if action.dest in _NAME_EXPERIMENTS and action.option_strings != ["--id"]:  # that one names a new one
                action.completer = _experiments  # type: ignore[attr-defined]
    argcomplete.autocomplete(top, always_complete_options=False)


def _experiments(prefix: str, **details: Any) -> list[str]:
    ids = [folder.name for folder in home.experiments() if folder.name.startswith(prefix)]
    return ids or list(FilesCompleter()(prefix, **details))
