"""What `isolate` costs for each trial, in code directories of several shapes.

    python benchmarks/isolate.py [--folder PATH] [--trials 20]

It times what the runner does: to make a trial's working folder, and to close it. `--folder` picks the file system.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from trialyard.runner.code.template import Template
from trialyard.runner.code.working_folder import WorkingFolder
from trialyard.runner.code.write_guard import WriteGuard
from trialyard.runner.protocol import Isolate

# The number of source files, and of files in data/images.
SHAPES = {
    "One script": (1, 0),
    "300 source files": (300, 0),
    "One script, and 5,000 files of data": (1, 5000),
    "One script, and 50,000 files of data": (1, 50_000),
}


def make_directory(directory: Path, sources: int, images: int) -> None:
    (directory / "data" / "images").mkdir(parents=True)
    with open(directory / "pretrained.pt", "wb") as file:
        file.truncate(10 << 30)  # It is sparse, and takes no room.
    for number in range(sources):
        (directory / f"package{number // 20}").mkdir(exist_ok=True)
        (directory / f"package{number // 20}" / f"module{number}.py").write_text("x = 1\n" * 1000)
    for number in range(images):
        (directory / "data" / "images" / f"{number}.png").touch()


def milliseconds(scratch: Path, trials: int) -> tuple[float, float]:
    """The CPU time to read the directory, which is done once, and the median for a trial."""
    settings: Isolate = {"data": [], "above": [], "private": [], "searchesFolders": False, "run": 0}
    began = time.process_time()
    template = Template(str(scratch / "code"), settings, str(scratch / "experiment"), WriteGuard(), print)
    once, each = time.process_time() - began, []
    for trial in range(trials):
        began = time.process_time()
        folder = WorkingFolder(str(scratch / "experiment" / str(trial) / "work"))
        cwd, output = template.stand_in(folder.top, template.directory), scratch / "experiment" / str(trial) / "output"
        folder.open(f"{trial}.1", cwd, str(output), template.fill(folder.top), 0)
        folder.close()
        each.append(time.process_time() - began)
    return 1000 * once, 1000 * statistics.median(each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder")
    parser.add_argument("--trials", type=int, default=20)
    given = parser.parse_args()
    print("| Code directory | Once | For each trial |\n|---|---|---|")
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
            make_directory(Path(scratch, "code"), *shape)
            once, each = milliseconds(Path(os.path.realpath(scratch)), given.trials)
        print(f"| {name} | {once:.0f} ms | {each:.0f} ms |")


if __name__ == "__main__":
    main()
