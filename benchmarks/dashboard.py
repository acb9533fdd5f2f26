"""How soon each page of the dashboard is usable in Chromium, on a large experiment.

    .ci/browser python benchmarks/dashboard.py [--trials 100000] [--log-mb 600] [--rounds 3] [--keep FOLDER]

Each trial has ten intermediate points. There are two times for each visit: when text, tables and controls work, and
when the plots in sight are drawn too. Times are medians. Linux only, for the server's peak memory.

cold: a new `trialyard ui`, as soon as it has printed its link, and an empty browser cache.
warm: the same page again, in a new tab.
while it runs: an empty browser cache, and a writer that holds the experiment and adds 100 trials a second.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import dashboard_stores as stores
from playwright.sync_api import sync_playwright

from trialyard.store.lock import Lock
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

LAST_LINE = "the very last line"
PAGES = {
    "experiments": "#/",
    "overview": "#/e/big",
    "trials": "#/e/big/trials",
    "sorted": "#/e/big/trials?sort=params.lr&q=dropout%3C0.2&page=9",
    "log": "#/e/big/trials/1",
    "analysis": "#/e/big/analysis",
    "compare": "#/compare?id=big&id=small",
    "suite": "#/suites/nightly",
}
VISITS = ("cold", "warm", "while it runs")
# The page's own clock starts with the navigation, and is read when the frame that shows the thing has been drawn.
STOPWATCH = """
window.times = {};
const done = (plot) => plot.querySelector(".main-svg") || plot.getBoundingClientRect().top >= innerHeight;
const reached = {
  text: () => document.body?.dataset.text,
  ready: () => document.body?.dataset.text && [...document.querySelectorAll(".plot")].every(done),
};
new MutationObserver(() => {
  for (const mark of ["text", "ready"]) {
    if (mark in times || !reached[mark]()) continue;
    times[mark] = null;
    requestAnimationFrame(() => setTimeout(() => (times[mark] = performance.now() / 1000)));
  }
}).observe(document, { subtree: true, childList: true, attributeFilter: ["data-text"] });
"""


class Server:
    peak_mb = 0.0

    def __init__(self) -> None:
        argv = [sys.executable, "-m", "trialyard", "ui", "--port", "0"]
        self._process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self.link = self._process.stdout.readline().strip()

    def fetch(self, path: str) -> int:
        """The size of the reply."""
        base, _, token = self.link.partition("?token=")
        request = urllib.request.Request(base + path, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return sum(map(len, iter(lambda: reply.read(1 << 20), b"")))

    def close(self) -> None:
        peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1]
        Server.peak_mb = max(Server.peak_mb, int(peak_kb) * 1024 / 1e6)
        self._process.terminate()
        self._process.communicate()


def write(folder: Path, started, done, slowest) -> None:
    with Lock(folder), Writer(folder) as store:
        store.set_facts(state="running")
        for sequence in itertools.count(store.counts().total()):
            began = time.monotonic()
            stores.add_trial(store, sequence, time.time())
            store.commit()
            slowest.value = max(slowest.value, time.monotonic() - began)
            started.set()
            if done.wait(0.01):
                break
        store.set_facts(state="done")
        store.commit()


@contextlib.contextmanager
def running(folder: Path) -> Iterator:
    spawn = multiprocessing.get_context("spawn")
    started, done, slowest = spawn.Event(), spawn.Event(), spawn.Value("d", 0)
    process = spawn.Process(target=write, args=(folder, started, done, slowest), daemon=True)
    process.start()
    assert started.wait(60), "the writer did not start"
    yield slowest
    done.set()
    process.join()
    assert process.exitcode == 0, "the writer failed"


def visit(context, server: Server, name: str, sizes: dict[str, int]) -> tuple[float, float]:
    page = context.new_page()
    page.add_init_script(STOPWATCH)
    page.goto(server.link + PAGES[name], wait_until="commit")
    page.wait_for_function("() => window.times?.text && times.ready", polling=100)
    times = page.evaluate("times")
    if name == "log":
        assert LAST_LINE in page.inner_text("main"), "the page was usable without the log's tail"
    for url, size, status in page.evaluate(
        "performance.getEntriesByType('resource').map(e => [e.name, e.encodedBodySize, e.responseStatus])"
    ):
        assert status < 400, f"{url} gave {status}"
        path = url.split("/", 3)[3]
        sizes[path] = max(size, sizes.get(path, 0))
    page.close()
    return times["text"], times["ready"]


def measure(browser, home: Path, names: list[str], rounds: int) -> None:
    times, sizes = defaultdict(list), {}

    visits = list(itertools.product(range(rounds), names))
    with browser.new_context() as context:  # the browser's own start is not the page's
        context.new_page().set_content("<p>Text")
    for _, name in visits:
        with browser.new_context() as context, contextlib.closing(Server()) as server:
            for kind in VISITS[:2]:
                times[name, kind].append(visit(context, server, name, sizes))
    with contextlib.closing(Server()) as server:  # one that sees everything, for its memory
        alone = {}
        for path in ("importance", "trials/1/log", "export?format=csv"):
            began = time.monotonic()
            server.fetch(f"api/experiments/big/{path}")
            alone[path] = time.monotonic() - began
        with running(home / "big") as slowest:
            for _, name in visits:
                with browser.new_context() as context:
                    times[name, VISITS[2]].append(visit(context, server, name, sizes))
    print("\nSeconds until text and controls work / until the plots in sight are drawn\n")
    print(f"| Page | {' | '.join(VISITS)} |\n|---|---|---|---|")
    for name in names:
        medians = (map(statistics.median, zip(*times[name, kind], strict=True)) for kind in VISITS)
        print(f"| {name} | {' | '.join(f'{usable:.2f} / {complete:.2f}' for usable, complete in medians)} |")
    print()
    for title, paths in (("reply of the API", [path for path in sizes if path.startswith("api/")]), ("file", sizes)):
        largest = max(paths, key=sizes.get)
        print(f"Largest {title}: {sizes[largest] / 1e6:.2f} MB ({largest})")
    print(f"The server's peak memory: {Server.peak_mb:.0f} MB")
    print(f"The writer's slowest commit: {slowest.value * 1000:.0f} ms")
    print("On their own:", ", ".join(f"{path} {seconds:.3f} s" for path, seconds in alone.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--log-mb", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PAGES, default=list(PAGES), metavar="PAGE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="build the experiments there, or use those there")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        home = (given.keep or Path(scratch)).absolute()
        os.environ["TRIALYARD_HOME"] = str(home)
        if not (home / "big").exists():
            stores.suite(home, "nightly", nights=20, count=20)
            stores.search(home / "small", min(1000, given.trials))
            stores.search(home / "big", given.trials)
            stores.log(home / "big", 1, given.log_mb, LAST_LINE)
            os.sync()
        with Reader(home / "big") as store:  # one that is kept grows with each use
            trials = store.counts().total()
        log_mb = max(path.stat().st_size for path in (home / "big").rglob("log")) / 1e6
        print(f"{trials:,} trials, {trials * stores.STEPS:,} intermediate points, a {log_mb:.0f} MB log")
        chromium = os.environ.get("TRIALYARD_TEST_CHROMIUM", "/usr/bin/chromium")
        flags = ["--disable-gpu", "--disable-software-rasterizer"]
        measure(playwright.chromium.launch(executable_path=chromium, args=flags), home, given.only, given.rounds)


if __name__ == "__main__":
    main()
