"""Hands out a machine's GPUs."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from typing import NamedTuple

from trialyard.runner.protocol import GpuSettings

QUERY = [
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.used,memory.total,utilization.gpu",
    "--format=csv,noheader,nounits",
]
# A desktop or an idle notebook stays below both of these; somebody's training does not.
BUSY_MEMORY = 0.25
BUSY_PERCENT = 50
SETTLE_S = 2.0  # A card's figures show our own trial for a moment after it has ended.
QUERY_PAUSE_S = 3.0


class GpuError(Exception):
    """The request can never be met on this machine."""


class Card(NamedTuple):
    name: str  # As CUDA_VISIBLE_DEVICES spells it.
    uuid: str
    busy: str | None  # What shows that it is in use.


def probe() -> str:
    fix = "Repair the driver, or ask for no GPUs to run without GPU scheduling."
    try:
        done = subprocess.run(QUERY, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GpuError(f"trials ask for GPUs, but nvidia-smi cannot be run ({error}). {fix}") from None
    if not parse(done.stdout):
        said = " ".join((done.stdout + done.stderr).split())[:300] or "it printed nothing"
        raise GpuError(f"trials ask for GPUs, but nvidia-smi lists none: {said}. {fix}")
    return done.stdout


def parse(listing: str) -> list[Card]:
    cards = []
    for line in listing.splitlines():
        index, uuid, used, total, percent = ([field.strip() for field in line.split(",")] + [""] * 4)[:5]
        if index.isdigit():
            busy = None
            with contextlib.suppress(ValueError):  # Any figure may read [N/A].
                busy = f"{percent}% load" if float(percent) >= BUSY_PERCENT else None
            with contextlib.suppress(ValueError):
                busy = f"{used} of {total} MiB" if float(used) >= BUSY_MEMORY * float(total) > 0 else busy
            cards.append(Card(index, uuid, busy))
    return cards


def allowed(listing: str, settings: GpuSettings, inherited: str | None) -> list[Card]:
    """The cards that trials may get. `gpuIndices` counts within an inherited CUDA_VISIBLE_DEVICES, as CUDA does."""
    cards = parse(listing)
    limit = ""
    if inherited is not None:
        cards, limit = _visible(cards, inherited), f" within CUDA_VISIBLE_DEVICES={inherited}"
    indices = settings.get("indices")
    if indices:
        if max(indices) >= len(cards):
            raise GpuError(
                f"gpuIndices names GPU {max(indices)}, but there are {len(cards)}{limit}, counted from 0. "
                "Correct gpuIndices."
            )
        cards, limit = [cards[index] for index in indices], " within gpuIndices"
    if (settings["count"] or 0) > len(cards):
        raise GpuError(
            f"trialGpuNumber is {settings['count']}, but the number of GPUs{limit} is {len(cards)}. "
            "Lower trialGpuNumber or allow more GPUs."
        )
    return cards


def _visible(cards: list[Card], inherited: str) -> list[Card]:
    visible = []
    for name in (part.strip() for part in inherited.split(",")):
        match = [card for card in cards if name == card.name or (name[:4] == "GPU-" and card.uuid.startswith(name))]
        if match:
            visible.append(match[0]._replace(name=name))
        elif name.startswith("MIG-"):
            visible.append(Card(name, name, None))
        else:
            break  # CUDA, too, stops at the first name that it does not know.
    return visible


class GpuPool:
    """Cards are handed out only for a `count` above 0."""

    def __init__(self) -> None:
        self._settings: GpuSettings = {"count": None}
        self._inherited: str | None = None
        self._cards: list[Card] = []
        self._load: dict[str, int] = {}
        self._freed_at: dict[str, float] = {}

    def configure(self, settings: GpuSettings, inherited: str | None) -> None:
        """After a GpuError, the earlier settings stand."""
        if (settings, inherited) == (self._settings, self._inherited):
            return
        began = time.monotonic()
        listing = probe() if settings["count"] else ""
        if listing:
            allowed(listing, settings, inherited)
        self._settings, self._inherited = settings, inherited
        if listing:
            self.refresh(listing, began)

    @property
    def avoids_busy_cards(self) -> bool:
        return bool(self._settings["count"]) and not self._settings.get("useActive")

    def refresh(self, listing: str, probed_at: float) -> None:
        """Our own trials would make a card look busy, so a card that had one keeps its last verdict."""
        before = {card.name: card.busy for card in self._cards}
        self._cards = [
            card._replace(busy=before.get(card.name))
            if self._load.get(card.name) or self._freed_at.get(card.name, -SETTLE_S) + SETTLE_S > probed_at
            else card
            for card in allowed(listing, self._settings, self._inherited)
        ]

    def capacity(self) -> tuple[int | None, str | None]:
        """How many trials fit at once, and why no more do."""
        count = self._settings["count"]
        if not count:
            return None, None
        usable, per_gpu = self._usable(), self._settings.get("perGpu", 1)
        slots = len(usable) * per_gpu // count if len(usable) >= count else 0
        busy = [f"GPU {card.name} ({card.busy})" for card in self._cards if card not in usable]
        if busy:
            return (
                slots,
                f"waiting for a GPU: other programs use {', '.join(busy)}. Set useActiveGpu: true to share.",
            )
        return slots, (
            f"waiting for a GPU: the {len(usable)} allowed hold {slots} of this experiment's trials at a time. "
            "Raise maxTrialNumberPerGpu to share them."
        )

    def take(self) -> list[str] | None:
        """The least loaded cards for one trial, or None if it has to wait."""
        count = self._settings["count"] or 0
        free = [c.name for c in self._usable() if self._load.get(c.name, 0) < self._settings.get("perGpu", 1)]
        if len(free) < count:
            return None
        names = sorted(free, key=lambda name: self._load.get(name, 0))[:count]
        for name in names:
            self._load[name] = self._load.get(name, 0) + 1
        return [name for name in free if name in names]

    def give_back(self, names: list[str]) -> None:
        for name in names:
            self._load[name] -= 1
            self._freed_at[name] = time.monotonic()

    def environment(self, names: list[str]) -> dict[str, str]:
        if self._settings["count"] is None:
            if not (indices := self._settings.get("indices")):
                return {}
            names = [str(index) for index in indices]
            if self._inherited is not None:
                names = [name for i, name in enumerate(self._inherited.split(",")) if str(i) in names]
        env = {"CUDA_VISIBLE_DEVICES": ",".join(names)}
        if self._inherited is None and "CUDA_DEVICE_ORDER" not in os.environ:
            # This is nvidia-smi's numbering. CUDA's own puts the fastest card first.
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return env

    def _usable(self) -> list[Card]:
        return [card for card in self._cards if not card.busy or self._settings.get("useActive")]


class GpuWatch:
    """Asks nvidia-smi now and then which cards others are using. That can take seconds, so it runs in the background.

    `path` is a file for its output.
    """

    def __init__(self, pool: GpuPool, path: str) -> None:
        self._pool = pool
        self._path = path
        self._process: subprocess.Popen[bytes] | None = None
        self._since = time.monotonic()  # When its process started, or else when the last one ended.

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def tick(self, now: float) -> bool:
        """Returns whether the pool has been refreshed."""
        if self._process is None and self._pool.avoids_busy_cards and now - self._since > QUERY_PAUSE_S:
            self._since = now
            with contextlib.suppress(OSError), open(self._path, "wb") as file:
                self._process = subprocess.Popen(QUERY, stdout=file, stderr=subprocess.DEVNULL)
        elif self._process and self._process.poll() is not None:
            asked_at, self._process, self._since = self._since, None, now
            with contextlib.suppress(OSError, GpuError), open(self._path, errors="replace") as listing:
                self._pool.refresh(listing.read(), asked_at)
                return True
        return False
