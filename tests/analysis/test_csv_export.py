"""The CSV export works on whole columns, and has to say what each trial's record says."""

import csv
import io
import math
from datetime import UTC, datetime

import pytest

from tests.web.searches import search
from trialyard.analysis import csv_export, export
from trialyard.spec.literals import as_text
from trialyard.spec.space import flatten
from trialyard.store import scanner
from trialyard.store.reader import Reader

NUMBERS = [0.1, -2.5, 1e-4, 1.5e-5, 1e-7, 1e16, 1e15, 3, -0.0, 10**18, math.nan, math.inf, 1 / 3]
TEXTS = ["plain", "a,b", 'say "x"', "two\nlines", "", "é", "null", "1e5"]
OTHERS = [True, None, [1, 0.5], {"deep": {"er": 1}}, {}, "text"]


@pytest.mark.parametrize("held", [0, 10**6])
@pytest.mark.parametrize("span", [1, 4, 100])
def test_each_cell_is_that_of_the_trials_record(tmp_path, monkeypatch, span, held):
    monkeypatch.setattr(scanner, "SPAN", span)
    monkeypatch.setattr(csv_export, "HELD", held)
    rows = [
        {
            "params": {
                "text": TEXTS[n % len(TEXTS)],
                "other": OTHERS[n % len(OTHERS)],
                **({"late": n} if n > 9 else {}),
            },
            "metrics": {"loss": number, f"only{n // 5}": 1.0},
            "started": 1_700_000_039.9994 + n / 7,
            "excluded": n == 2,
            "reason": TEXTS[n % 3] if n % 2 == 0 else None,
        }
        for n, number in enumerate(NUMBERS)
    ]
    folder = search(tmp_path / "e", rows)
    table = csv.DictReader(io.StringIO("".join(csv_export.as_csv(folder)), newline=""))
    with Reader(folder) as store:
        for cells, trial in zip(table, store.trials(), strict=True):
            record = export.record(trial) | {"objective": "minimize loss"}
            record |= flatten(record.pop("params"), "params") | flatten(record.pop("metrics"), "metrics")
            assert record.keys() - cells.keys() == {"intermediate"}
            record |= {name: "null" for name in record if name.startswith("params.") and record[name] is None}
            assert cells == {name: "" if record.get(name) is None else as_text(record[name]) for name in cells}
            assert cells["started"] == datetime.fromtimestamp(trial.started, UTC).isoformat(timespec="milliseconds")
    assert table.fieldnames[-5:] == ["params.late", "metrics.loss", "metrics.only0", "metrics.only1", "metrics.only2"]


def test_a_whole_column_of_formulas_is_guarded(tmp_path):
    rows = [{"params": {"a": "=1", "b": "x;@y"}, "metrics": {"loss": -math.inf}}]
    assert "".join(csv_export.as_csv(search(tmp_path / "e", rows))).endswith(",'=1,x;'@y,'-Infinity\r\n")
