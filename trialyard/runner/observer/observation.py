"""All that the observer has seen of a script's run. It reaches `init` as a JSON file."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass, field

from trialyard.runner.observer.option import Option


@dataclass
class Observation:
    python: str
    working_folder: str
    style: str = "argparse"  # The form of placeholder that passes its options: "argparse" or "hydra".
    options: list[Option] = field(default_factory=list)
    import_seconds: dict[str, float] = field(default_factory=dict)  # For the libraries that could be preloaded.
    read: list[str] = field(default_factory=list)  # Relative to its working folder.
    written_elsewhere: list[str] = field(default_factory=list)
    missing_module: str | None = None  # It crashed for want of this one.

    # If either of these is set, the script was ended before it could do harm.
    options_to_redirect: list[str] = field(default_factory=list)  # They send its output to another folder.
    spared_file: str | None = None  # It was about to overwrite this file.

    def save(self, path: str) -> None:
        with open(f"{path}.new", "w") as file:
            json.dump(dataclasses.asdict(self), file)
        os.replace(f"{path}.new", path)

    @classmethod
    def load(cls, path: str) -> Observation:
        with open(path) as file:
            data = json.load(file)
        return cls(**{**data, "options": [Option.from_json(option) for option in data["options"]]})
