"""`python -m trialyard.runner.observer RECORD [-m] SCRIPT ARGS` runs the script, and writes what it saw to RECORD."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import json
import os
import runpy
import signal
import sys
import traceback
from typing import Any

from trialyard.runner.observer import STOP_FOR_OUTPUTS, argparse_options, click_options, hydra_options
from trialyard.runner.observer.activity import Activity
from trialyard.runner.observer.option import Option


class Observer:
    def __init__(self, record: str) -> None:
        self._record = record
        self._pid = os.getpid()
        self._stops_for_outputs = os.environ.pop(STOP_FOR_OUTPUTS, None)
        self._style = "argparse"
        self._options: dict[str, Option] = {}
        self._activity = Activity()
        self._facts: dict[str, Any] = {"python": sys.executable, "folder": os.getcwd()}

    def run(self, argv: list[str]) -> None:
        is_module = argv[0] == "-m"
        sys.argv = argv[is_module:]
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.abspath(sys.argv[0]))
        self._watch()
        try:
            if is_module:
                runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
        except Exception as error:
            self._crashed(error)
        finally:
            self._save()

    def _watch(self) -> None:
        argparse_options.watch(self._found_arguments)
        click_options.watch(self._found_arguments)
        hydra_options.watch(self._found_config)
        self._activity.watch()
        # At the time limit, an orderly exit lets the script's loggers write what they hold back.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        atexit.register(self._save)
        self._save()

    def _found_arguments(self, options: list[Option]) -> None:
        is_hydras_own = any(option.name == "hydra-help" for option in options)
        if self._style != "hydra" and not is_hydras_own:
            self._add(options)

    def _found_config(self, options: list[Option]) -> None:
        self._style, self._options = "hydra", {}
        self._add(options)

    def _add(self, options: list[Option]) -> None:
        self._options.update({option.name: option for option in options})
        elsewhere = [option.name for option in options if option.writes_elsewhere]
        self._facts["stopped_for"] = elsewhere if self._stops_for_outputs else []
        self._save()
        if self._facts["stopped_for"]:
            os._exit(0)  # The script could catch an exception, and go on to overwrite the user's files.

    def _crashed(self, error: Exception) -> None:
        """Ends as Python would have, with a traceback that has none of our frames at its top."""
        if isinstance(error, ModuleNotFoundError):
            self._facts["missing_module"] = error.name
        elif isinstance(error, FileNotFoundError) and error.filename:
            self._facts["missing_file"] = str(error.filename)
        frames = traceback.extract_tb(error.__traceback__)
        ours = (os.path.dirname(__file__), runpy.run_path.__code__.co_filename)
        lines = traceback.format_list([frame for frame in frames if not frame.filename.startswith(ours)])
        sys.exit("".join([*lines, *traceback.format_exception_only(type(error), error)]).rstrip())

    def _save(self) -> None:
        """It is called at each step, as a script that hangs in native code can only be killed."""
        if os.getpid() != self._pid:
            return
        activity = self._activity
        record = {
            **self._facts,
            "style": self._style,
            "options": [dataclasses.asdict(option) for option in self._options.values()],
            "import_seconds": {} if activity.prepares_imports else activity.import_seconds,
            "read": sorted(activity.read),
            "written_elsewhere": sorted(activity.written_elsewhere - {f"{self._record}.new"}),
        }
        with contextlib.suppress(OSError):
            with open(f"{self._record}.new", "w") as file:
                json.dump(record, file)
            os.replace(f"{self._record}.new", self._record)


if __name__ == "__main__":
    Observer(sys.argv[1]).run(sys.argv[2:])
