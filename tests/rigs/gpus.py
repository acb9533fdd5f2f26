"""A stand-in for nvidia-smi, whose cards a test can change while an experiment runs."""

import os


class Gpus:
    def __init__(self, folder, count):
        folder.mkdir()
        self.folder, self._listing = folder, folder / "listing"
        self.cards = [[index, f"GPU-{index}{index}aa", 3, 16000, 0] for index in range(count)]
        self.script(f'exec cat "{self._listing}"')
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

    def _write(self):
        self._listing.with_suffix(".new").write_text("".join(", ".join(map(str, card)) + "\n" for card in self.cards))
        self._listing.with_suffix(".new").rename(self._listing)
