"""Samples a node while a trial runs. It is a process of its own, as nvidia-smi can take seconds, or hang."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import math
import os
import re
import select
import shutil
import subprocess
import time

from trialyard.runner.metrics.reports import append

SLOW_S = 20.0  # The time limit for nvidia-smi.
SHORTEST_S = 0.1  # The shortest time over which counters give a rate.

GPU_FIELDS = {
    "utilization.gpu": "gpu_usage",
    "temperature.gpu": "gpu_temperature",
    "power.draw": "gpu_power",
    "power.limit": "gpu_power_limit",
    "memory.used": "gpu_mem_used",
    "memory.total": "gpu_mem_total",
    "ecc.errors.corrected.volatile.total": "gpu_corrected_ecc",
    "ecc.errors.uncorrected.volatile.total": "gpu_uncorrected_ecc",
}
_REMAP = re.compile(r"^\s+(Correctable Error|Uncorrectable Error|Max|High|Partial|Low|None)\s*: (\d+)", re.MULTILINE)
_VIRTUAL_NIC = re.compile(r"lo$|veth|docker|br-|cali|cni|flannel|ifb|lxc")


def gpu_values(listing: str) -> dict[str, float]:
    values = {}
    for line in listing.splitlines():
        index, *fields = (field.strip() for field in line.split(","))
        if index.isdigit() and len(fields) == len(GPU_FIELDS):
            for name, text in zip(GPU_FIELDS.values(), fields):
                with contextlib.suppress(ValueError):  # [N/A], on a card that lacks it
                    values[f"{name}:{index}"] = float(text)
    return values


def remap_values(report: str) -> dict[str, float]:
    """From `nvidia-smi -q -d ROW_REMAPPER`, which lists the cards in the order of their indices."""
    return {
        f"gpu_remap_{name.lower().replace(' ', '_')}:{index}": float(count)
        for index, card in enumerate(re.split(r"^GPU \S+\s*$", report, flags=re.MULTILINE)[1:])
        for name, count in _REMAP.findall(card)
    }


def memory_values(meminfo: str) -> dict[str, float]:
    sizes = {name: int(size) / 1024 for name, size in re.findall(r"^(\w+):\s+(\d+) kB", meminfo, re.MULTILINE)}
    if "MemTotal" not in sizes:
        return {"mem_total": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**20}
    free = sizes.get("MemAvailable", sizes.get("MemFree", 0.0))
    return {"mem_used": sizes["MemTotal"] - free, "mem_total": sizes["MemTotal"]}


def counters(stat: str, network: str, now: float) -> dict[str, float]:
    """From /proc/stat and /proc/net/dev."""
    found = {"time": now}
    if stat.startswith("cpu "):
        # The later fields repeat time that these include.
        ticks = [float(field) for field in stat.split("\n", 1)[0].split()[1:9]]
        found.update(ticks=sum(ticks), idle=sum(ticks[3:5]))
    for line in network.splitlines():
        nic, _, rest = line.strip().rpartition(":")
        fields = rest.split()
        if nic and len(fields) > 8 and not _VIRTUAL_NIC.match(nic):
            found.update({f"{nic}_receive_bw": float(fields[0]), f"{nic}_transmit_bw": float(fields[8])})
    return found


def rates(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    change = {name: max(0.0, value - before[name]) for name, value in after.items() if name in before}
    values = {name: value / change["time"] for name, value in change.items() if name.endswith("_bw")}
    if change.get("ticks"):
        values["cpu_usage"] = max(0.0, 100 * (1 - change["idle"] / change["ticks"]))
    return values


class _Gpus:
    def __init__(self) -> None:
        self._present = bool(shutil.which("nvidia-smi"))
        self._remaps: bool | None = None  # Older cards have none.
        self._answered = False

    def sample(self) -> dict[str, float]:
        values, missed = {}, self._answered
        try:
            if self._present:
                query = f"--query-gpu=index,{','.join(GPU_FIELDS)}"
                values = gpu_values(_nvidia_smi(query, "--format=csv,noheader,nounits"))
            if values and self._remaps is not False:
                remaps = remap_values(_nvidia_smi("-q", "-d", "ROW_REMAPPER"))
                self._remaps = self._remaps or bool(remaps)
                values.update(remaps)
        except (OSError, subprocess.TimeoutExpired):
            missed = True
        if missed and not values:
            append({"note": "the monitor missed GPU samples: nvidia-smi did not answer"})
        self._answered = bool(values)
        return values


def _nvidia_smi(*arguments: str) -> str:
    return subprocess.run(
        ["nvidia-smi", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=SLOW_S,
    ).stdout


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""


def _count() -> dict[str, float]:
    return counters(_read("/proc/stat"), _read("/proc/net/dev"), time.monotonic())


def main(text: str) -> int:
    """Samples at the start, at each interval, and once more when stdin ends.

    It is started with SIGTERM ignored, so that last sample has until the runner's SIGKILL.
    """
    settings, gpus, last = json.loads(text), _Gpus(), False
    window = collections.deque([_count()])
    for step in itertools.count():
        time.sleep(max(0.0, window[-1]["time"] + SHORTEST_S - time.monotonic()))
        now = _count()
        while len(window) > 1 and now["time"] - window[1]["time"] >= settings["sampleDuration"]:
            window.popleft()
        # The node's own figures do not wait for nvidia-smi.
        _report({**rates(window[0], now), **memory_values(_read("/proc/meminfo"))}, step, settings["rank"])
        _report(gpus.sample(), step, settings["rank"])
        if last:
            break
        window.append(now)
        due = now["time"] + settings["sampleInterval"]
        if settings["sampleDuration"] < settings["sampleInterval"] and not _ended_by(due - settings["sampleDuration"]):
            window = collections.deque([_count()])
        last = _ended_by(due)
    return 0


def _ended_by(moment: float) -> bool:
    return bool(select.select([0], [], [], min(86400.0, max(0.0, moment - time.monotonic())))[0])


def _report(values: dict[str, float], step: int, rank: int) -> None:
    named = {f"monitor/{name}": round(value, 2) for name, value in values.items() if math.isfinite(value)}
    if named:
        append({"step": step, "rank": rank, "values": named})
