"""experiment export."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialyard.analysis.csv_export import to_csv
from trialyard.compat.nnictl import finding
from trialyard.compat.rest.replies import Replies


def export(given: Namespace) -> Iterator[str]:
    replies = Replies(finding.one(given.id))
    records = list(replies.exported(with_repeats=True))
    if given.intermediate:
        curves: dict[str, list[str]] = {}
        for metric in sorted(replies.metrics(), key=lambda metric: metric["type"] == "FINAL"):
            curves.setdefault(metric["trialJobId"], []).append(json.loads(metric["data"]))
        records = [record | {"intermediate": curves.get(record["trialJobId"], [])} for record in records]
    text = json.dumps(records) if given.type == "json" else _csv(records)
    Path(given.filename).expanduser().write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    given.watcher.notice(f"Exported {len(records)} results to {given.filename}.")
    yield from ()  # the file may be /dev/stdout


def _csv(records: list[dict[str, Any]]) -> str:
    rows = []
    for record in records:
        value = json.loads(record["value"])
        row = record["parameter"] | (value if isinstance(value, dict) else {"reward": value})
        if "intermediate" in record:
            row["intermediate"] = f"[{','.join(record['intermediate'])}]"
        # NNI's readers expect these as Python writes them.
        row = {name: str(cell) if isinstance(cell, bool | dict | list) else cell for name, cell in row.items()}
        row["trialJobId"] = record["trialJobId"]
        if "repeats" in record:
            row |= {"repeats.count": record["repeats"], "repeats.spread": record["spread"]}
        rows.append(row)
    return to_csv(list(dict.fromkeys(name for row in rows for name in row)) or ["reward", "trialJobId"], rows)
