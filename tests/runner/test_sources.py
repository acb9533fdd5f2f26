"""TensorBoard files, as real writers made them, and JSON lines with dimensions."""

import random
import shutil
from pathlib import Path

import pytest

from trialyard.runner.metrics.reports import Reports
from trialyard.spec.metrics import MetricSource

EVENTS = Path(__file__).with_name("events")
TORCH = (EVENTS / "torch.tfevents").read_bytes()


class Reading:
    def __init__(self, folder, **settings):
        self.folder, self.values, self.notes = folder, {}, []
        self.reports = Reports("a.1", str(folder), str(folder), [MetricSource(**settings).to_json()], self._emit)

    def _emit(self, event):
        self.values.update(event.get("values", ()))
        self.notes += [event["text"]] if "text" in event else []

    def of(self, data, name="logs/events.out.tfevents.1.host"):
        """The values at the trial's end."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)
        self.reports.read_files(to_end=True)
        return self.values


TYPED = {f"typed/{name}": -3 for name in ("float64", "float16", "bfloat16", "int32", "int64")}


@pytest.mark.parametrize(
    ("writer", "others"),
    [
        ("tensorflow", {"note": "3.10", **TYPED}),
        ("torch", {"note/text_summary": "3.10", "zero": 0}),
        ("torch-tensors", {"note/text_summary": "3.10", "zero": 0}),
        ("tensorboard", {}),
    ],
)
def test_scalars_and_text_of_each_writer(tmp_path, writer, others):
    reading = Reading(tmp_path, tensorboard=".")
    assert reading.of((EVENTS / f"{writer}.tfevents").read_bytes()) == {"perf/time": 4, **others}
    assert reading.notes == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [  # Steps 1, 3 and 2 have the values 2, 4 and 9.
        ({"aggregate": "mean"}, 5),
        ({"aggregate": "median"}, 4),
        ({"aggregate": "mean", "skip_first": 1}, 6.5),
        ({"skip_last": 1}, 9),
    ],
)
def test_points_are_reduced_in_the_order_of_their_steps(tmp_path, settings, expected):
    assert Reading(tmp_path, tensorboard="log*", include=["perf"], **settings).of(TORCH) == {"perf/time": expected}


def test_patterns_are_anchored_and_exclusion_wins(tmp_path):
    reading = Reading(tmp_path, tensorboard=".", include=["time", "z", "note"], exclude=["n.te", "ero"])
    assert reading.of(TORCH) == {"zero": 0}


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"tensorboard": "other"}, "found no TensorBoard file with a new point at other"),
        ({"tensorboard": ".", "include": ["x"]}, "found no metric that `include` and `exclude` leave"),
        ({"tensorboard": ".", "include": ["p"], "skip_first": 2, "skip_last": 4}, "leave none of the 3 points"),
    ],
)
def test_finding_nothing_is_explained(tmp_path, settings, note):
    reading = Reading(tmp_path, **settings)
    assert reading.of(TORCH) == {}
    assert note in reading.notes[0]


def test_folders_that_share_a_tag_stay_apart_and_an_earlier_attempt_does_not_count(tmp_path):
    Reading(tmp_path, tensorboard=".").of(TORCH, "old/tfevents")
    reading = Reading(tmp_path, tensorboard=".", include=["perf"])
    shutil.copytree(tmp_path / "old", tmp_path / "train")
    assert reading.of(TORCH, "validation/tfevents") == {"train/perf/time": 4, "validation/perf/time": 4}


def test_a_file_is_followed_as_it_grows(tmp_path):
    (tmp_path / "tfevents").touch()
    reading = Reading(tmp_path, tensorboard="tfevents", aggregate="mean", include=["perf"])
    for size in range(0, len(TORCH), 7):
        (tmp_path / "tfevents").write_bytes(TORCH[:size])
        reading.reports.read_files()
    assert (reading.of(TORCH, "tfevents"), reading.notes) == ({"perf/time": 5}, [])


def test_a_torn_or_damaged_file_never_gives_a_wrong_value(tmp_path):
    chance, results = random.Random(0), set()
    for number in range(60):
        at = chance.randrange(len(TORCH))
        torn, damaged = (Reading(tmp_path / f"{number}{kind}", tensorboard=".", include=["perf"]) for kind in "td")
        results.add(torn.of(TORCH[:at]).get("perf/time"))
        assert damaged.of(TORCH[:at] + bytes([TORCH[at] ^ 64]) + TORCH[at + 1 :]).get("perf/time") in (None, 2, 4, 9)
        assert "damaged" in damaged.notes[0]
    assert results == {None, 2, 4}


def test_json_lines_with_dimensions_and_tensorboard_together_keep_both(yard):
    shutil.copy(EVENTS / "tensorflow.tfevents", yard.project)
    yard.file(
        "lines",
        '{"metrics": {"rate": 5}, "dimensions": {"batch": 32}}\n'
        '{"metrics": {"rate": 7}, "dimensions": {"batch": 64}}\n',
    )
    yard.write(
        trialCommand='cp lines tensorflow.tfevents "$TRIALYARD_OUTPUT_DIR"',
        metrics=[{"jsonl": "lines"}, {"tensorboard": ".", "aggregate": "AVERAGE", "include": "perf/"}],
        objective="perf/time",
        maxTrialNumber=1,
    )
    yard.run()
    (trial,) = yard.trials()
    assert (trial["value"], trial["metrics"]["rate"]) == (5, 7)
    assert trial["intermediate"] == [
        {"step": 0, "rate": 5, "dimensions.batch": "32"},
        {"step": 1, "rate": 7, "dimensions.batch": "64", "perf/time": 2},
        {"step": 2, "perf/time": 9},
        {"step": 3, "perf/time": 4},
    ]
