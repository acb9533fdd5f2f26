"""The options of `report`."""

from dataclasses import dataclass

from trialyard.cli.options import value, word


@dataclass
class Report:
    ids: list[str] = word("ids", "experiments or a suite's runs; several are also compared", "+")
    output: str | None = value("FILE", "write here, not to stdout", flags=("-o", "--output"))
