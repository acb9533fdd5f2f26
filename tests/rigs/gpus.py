"""A stand-in for nvidia-smi, whose cards a test can change while an experiment runs."""

import os

# What the monitor asks for beyond the load and the memory, in its order.
HEALTH = {"temperature": 40, "power": 61.5, "limit": 400.0, "corrected": 0, "uncorrected": 0}
REMAPPER = """GPU 00000000:0{index}:00.0
    Remapped Rows
        Correctable Error                 : {remapped}
        Uncorrectable Error               : 0
        Pending                           : No
        Remapping Failure Occurred        : No
        Bank Remap Availability Histogram
            Max                           : {whole} bank(s)
            High                          : {remapped} bank(s)
            Partial                       : 0 bank(s)
            Low                           : 0 bank(s)
            None                          : 0 bank(s)

"""
_QUERIES = {
    "listing": "--query-gpu=index,uuid,memory.used,memory.total,utilization.gpu --format=csv,noheader,nounits",
    "health": "--query-gpu=index,utilization.gpu,temperature.gpu,power.draw,power.limit,memory.used,memory.total,"
    "ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total --format=csv,noheader,nounits",
    "remapper": "-q -d ROW_REMAPPER",
}


class Gpus:
    def __init__(self, folder, count):
        folder.mkdir()
        self.folder = folder
        self.cards = [[index, f"GPU-{index}{index}aa", 3, 16000, 0] for index in range(count)]
        self._health = [{**HEALTH, "remapped": 0} for _ in range(count)]
        cases = "".join(f"'{query}') exec cat \"{folder / name}\";;\n" for name, query in _QUERIES.items())
        self.script(f'case "$*" in\n{cases}esac\necho "Invalid combination of input arguments."; exit 2')
        self._write()

    def put_on_path(self, monkeypatch):
        monkeypatch.setenv("PATH", f"{self.folder}{os.pathsep}{os.environ['PATH']}")
        return self

    def script(self, text):
        (self.folder / "nvidia-smi").write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / "nvidia-smi").chmod(0o755)

    def set(self, index, used, total=16000, load=0):
        self.cards[index][2:] = used, total, load
        self._write()

    def set_health(self, index, **figures):
        """Any of HEALTH, or `remapped` rows. A figure may be "[N/A]"."""
        self._health[index].update(figures)
        self._write()

    def _write(self):
        health, remapper = [], f"\n{'=' * 14}NVSMI LOG{'=' * 14}\n\nAttached GPUs : {len(self.cards)}\n"
        for (index, _, used, total, load), card in zip(self.cards, self._health, strict=False):
            figures = [card[name] for name in HEALTH]
            health.append([index, load, *figures[:3], used, total, *figures[3:]])
            remapper += REMAPPER.format(index=index, remapped=card["remapped"], whole=640 - card["remapped"])
        for name, text in (("listing", _csv(self.cards)), ("health", _csv(health)), ("remapper", remapper)):
            (self.folder / "new").write_text(text)
            (self.folder / "new").rename(self.folder / name)


def _csv(rows):
    return "".join(", ".join(map(str, row)) + "\n" for row in rows)
