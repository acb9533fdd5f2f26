"""The options of each command. Nothing heavy is imported here, so that `--help` is instant."""

import argparse
from dataclasses import dataclass, field
from typing import Any, Literal

import argparse_dataclass


class Parser(argparse_dataclass.ArgumentParser):  # type: ignore[misc]
    def add_argument(self, *flags: str, **details: Any) -> Any:
        if flags == ("--set",):  # the library has no repeatable options
            details |= {"action": "append", "default": argparse.SUPPRESS}
        return super().add_argument(*flags, **details)


def _word(name: str, help: str, nargs: str | None = None) -> Any:
    metadata = {
        "args": [name],
        "metavar": name.upper().removesuffix("S"),
        "type": str,
        "help": help,
        "nargs": nargs,
    }
    if nargs in ("*", "+"):
        return field(default_factory=list, metadata=metadata)
    return field(default=None, metadata=metadata)


def _value(metavar: str, help: str, kind: type = str, flags: tuple[str, ...] = ()) -> Any:
    metadata = {"metavar": metavar, "type": kind, "help": help} | ({"args": list(flags)} if flags else {})
    return field(default=None, metadata=metadata)


def _switch(help: str, flags: tuple[str, ...] = ()) -> Any:
    return field(default=False, metadata={"help": help} | ({"args": list(flags)} if flags else {}))


_ID = "an experiment's id, a prefix of it, or its folder"


@dataclass
class Nothing:
    pass


@dataclass
class Json:
    json: bool = _switch("print JSON")


@dataclass
class Settings:
    set: list[str] = field(
        default_factory=list,
        metadata={
            "metavar": "KEY=VALUE",
            "type": str,
            "help": "change a key of the experiment; may be repeated",
        },
    )


@dataclass
class Patch(Settings):
    service: str | None = _value("NAME", "patch the experiment with this service's section")
    services: str | None = _value("FILE", "where the section is (default: the files in config/)")


@dataclass
class File(Patch):
    file: str = _word("file", "an experiment file, v1 or v2")


@dataclass
class Stored:
    id: str = _word("id", _ID)


@dataclass
class Managing:
    port: int | None = _value("N", "accepted; this version has no dashboard", int)
    no_ui: bool = _switch("accepted; this version has no dashboard")
    detach: bool = _switch("print the id, and run in the background")
    strict: bool = _switch("exit with 1 if any trial fails")


@dataclass
class Run(Managing, File):
    id: str | None = _value("ID", "the new experiment's id (default: random)")
    dry_run: bool = _switch("print what would be sent, with secrets masked, and start nothing")
    replay: str | None = _value("ID", "run that experiment's parameters again")


@dataclass
class Validate(Json, File):
    pass


@dataclass
class Doctor(Json, Patch):
    file: str | None = _word("file", "an experiment file (default: check the service alone)", "?")


@dataclass
class Change(Settings, Stored):
    pass


@dataclass
class Resume(Managing, Change):
    pass


@dataclass
class Retry(Resume):
    trials: list[str] = _word("trials", "ids or numbers (default: all that failed)", "*")


@dataclass
class Exclude(Stored):
    trials: list[str] = _word("trials", "ids or numbers", "+")
    undo: bool = _switch("let them count again")


@dataclass
class Delete(Change):
    force: bool = _switch("delete it even if its machines cannot be reached")


@dataclass
class Cleanup(Settings):
    id: str | None = _word("id", f"{_ID} (default: all that have no manager)", "?")


@dataclass
class Show(Json, Stored):
    pass


@dataclass
class Logs(Stored):
    trial: str = _word("trial", "a trial's id or number")
    follow: bool = _switch("go on printing until the trial ends", ("-f", "--follow"))
    attempt: int | None = _value("N", "from 1 (default: the latest)", int)
    node: int | None = _value("N", "of a trial on several nodes (default: 0)", int)


@dataclass
class Export(Stored):
    format: Literal["json", "csv"] | None = field(
        default=None,
        metadata={"type": str, "choices": ["json", "csv"], "help": "default: by FILE's name, or json"},
    )
    output: str | None = _value("FILE", "write here, not to stdout", flags=("-o", "--output"))


@dataclass
class Compare(Json):
    ids: list[str] = _word("ids", "experiments", "+")
    format: Literal["table", "csv", "json"] = "table"
