"""The options of the commands that compare and judge results."""

from dataclasses import dataclass
from typing import Literal

from trialyard.cli.options import Json, word


@dataclass
class Compare(Json):
    ids: list[str] = word("ids", "experiments", "+")
    format: Literal["table", "csv", "json"] = "table"
