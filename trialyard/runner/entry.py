"""Starts the runner's helper programs: `python -I -S entry.py MODULE [ARGUMENT]...` calls that module's `main`."""

from __future__ import annotations

import importlib
import os
import sys


def argv(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", os.path.abspath(__file__), module, *arguments]


if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    code = importlib.import_module(f"trialyard.runner.{sys.argv[1]}").main(*sys.argv[2:])
    sys.stderr.flush()
    os._exit(code)  # Threads may still wait for what the runner is about to end.
