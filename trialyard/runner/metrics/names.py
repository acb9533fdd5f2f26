"""Names a metric that several files or folders hold, so that their values are never mixed.

A *place* is the path of a CSV or JSON-lines file, or of a folder with TensorBoard files. A *tag* is what the metric
is called there.
"""

from __future__ import annotations

import os
import re
from typing import Collection, Sequence

# The parts of the data that a row or a printed line may say it was measured on.
SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test")


def names_of(tag: str, places: Sequence[str], judged: Collection[str], whole_paths: bool) -> list[str]:
    """One name for each place that has the tag: the tag itself, or else after what tells the places apart.

    `judged` are the names that objectives and constraints use. One such as `validation/loss` goes to the only place
    that has `validation` in its path, so it holds from the first point on, whichever other places appear later.
    """
    if len(places) == 1 and tag in judged:
        return [tag]
    paths = [re.sub(r"\.(csv|tsv|jsonl?)$", "", place).split("/") for place in places]
    labels = places if whole_paths and len(places) > 1 else _differences(paths)
    names = [os.path.join(label, tag) for label in labels]
    for name in sorted(judged):
        if name.endswith(f"/{tag}") and name not in names:
            part = name[: -len(tag)]
            fitting = [index for index, path in enumerate(paths) if f"/{part}" in f"/{'/'.join(path)}/"]
            if len(fitting) == 1:
                names[fitting[0]] = name
    return names


def _differences(paths: list[list[str]]) -> list[str]:
    """Each path without the folders at its start, and the names at its end, that all of them have."""
    for end in (0, -1):
        while all(paths) and len({path[end] for path in paths}) == 1:
            paths = [path[1:] if end == 0 else path[:-1] for path in paths]
    return ["/".join(path) for path in paths]
