"""`python -m trialyard.runner.observer RECORD [-m] SCRIPT ARGS` runs the script, and writes what it saw to RECORD."""

from __future__ import annotations

import atexit
import contextlib
import os
import runpy
import signal
import sys
import traceback
from functools import partial

from trialyard.runner.observer import argparse_options, click_options, hydra_options, other_options
from trialyard.runner.observer.file_use import FileUse
from trialyard.runner.observer.import_hook import ImportHook
from trialyard.runner.observer.import_times import ImportTimes
from trialyard.runner.observer.observation import Observation
from trialyard.runner.observer.option import Option, is_below


class Observer:
    def __init__(self, record: str) -> None:
        self._record = record
        self._scratch = os.path.dirname(record)  # It has the folders of this run.
        self._pid = os.getpid()
        self._seen = Observation(sys.executable, os.getcwd())
        self._imports = ImportTimes()
        self._files = FileUse(self._scratch, self._about_to_overwrite)

    def run(self, argv: list[str]) -> None:
        is_module = argv[0] == "-m"
        sys.argv = argv[1:] if is_module else argv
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
        watchers = {
            "click.core": partial(click_options.watch, self._found_arguments),
            "typer.core": partial(click_options.watch_typer, self._found_arguments),
            "hydra.main": partial(hydra_options.watch, self._found_config),
            "absl.flags": partial(other_options.watch_absl, self._found_arguments),
            "fire.core": partial(other_options.watch_fire, self._found_arguments),
            "jsonargparse": partial(other_options.watch_jsonargparse, self._found_arguments),
            "tyro._cli": partial(other_options.watch_tyro, self._found_arguments),
        }
        sys.meta_path.insert(0, ImportHook(dict(watchers)))
        self._imports.watch()
        self._files.watch()
        # At the time limit, an orderly exit lets the script's loggers write what they hold back.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        atexit.register(self._save)
        self._save()

    def _found_arguments(self, options: list[Option]) -> None:
        if self._seen.style != "hydra":
            self._add(options)

    def _found_config(self, options: list[Option]) -> None:
        self._seen.style, self._seen.options = "hydra", []
        self._add(options)

    def _add(self, options: list[Option]) -> None:
        """A script may have several parsers. Where two have an option of the same name, the later counts."""
        by_name = {option.name: option for option in [*self._seen.options, *options]}
        self._seen.options = list(by_name.values())
        outputs = [option for option in options if option.writes_elsewhere and not option.obstacle]
        if elsewhere := [option.name for option in outputs if not is_below(option.value, self._scratch)]:
            self._seen.options_to_redirect = elsewhere
            self._stop()
        self._save()

    def _about_to_overwrite(self, path: str) -> None:
        self._seen.options_to_redirect = [one.name for one in self._seen.options if one.may_name_output_at(path)]
        self._seen.spared_file = path
        self._stop()

    def _stop(self) -> None:
        """Ends at once. The script could catch an exception, and go on to overwrite the user's files."""
        self._save()
        os._exit(1)

    def _crashed(self, error: Exception) -> None:
        """Ends as Python would have, with a traceback that has none of our frames at its top."""
        if isinstance(error, ModuleNotFoundError):
            self._seen.missing_module = error.name
        frames = traceback.extract_tb(error.__traceback__)
        ours = (os.path.dirname(__file__), runpy.run_path.__code__.co_filename)
        lines = traceback.format_list([frame for frame in frames if not frame.filename.startswith(ours)])
        sys.exit("".join(["\n", *lines, *traceback.format_exception_only(type(error), error)]).rstrip())

    def _save(self) -> None:
        """It is called at each step, as a script that hangs in native code can only be killed."""
        if os.getpid() != self._pid:
            return
        self._seen.import_seconds = self._imports.preloadable
        self._seen.read = sorted(self._files.read)
        self._seen.written_elsewhere = sorted(self._files.written_elsewhere)
        with contextlib.suppress(OSError):
            self._seen.save(self._record)


if __name__ == "__main__":
    Observer(sys.argv[1]).run(sys.argv[2:])
