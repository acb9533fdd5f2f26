"""`isolate: true` in a runner: gives each attempt a working folder, looks after it while it runs, and closes it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Iterator, Mapping

from trialyard.runner import layout
from trialyard.runner.code import earlier_results
from trialyard.runner.code.kept_code import START_UP_S
from trialyard.runner.code.template import Template, copy
from trialyard.runner.code.working_folder import WorkingFolder
from trialyard.runner.code.write_guard import WriteGuard, Writer
from trialyard.runner.protocol import Configure, Emit, Start

if TYPE_CHECKING:
    from trialyard.runner.attempt.attempt import Attempt

_CONTAINER = re.compile(r"\b(docker|podman|singularity|apptainer|enroot|bwrap)\b")


@dataclass
class _Open:
    order: Start  # As it came.
    folder: WorkingFolder
    template: Template
    always_copied: set[str]  # The template's, when this folder was made.
    copied_for: set[tuple[int, int]] = field(default_factory=set)  # The process and the inode of each write so far.


class Isolation:
    """`mailbox` is the runner's own folder."""

    def __init__(self, root: str, mailbox: str, emit: Emit) -> None:
        self._root = root
        self._mailbox = mailbox
        self._emit = emit
        self._guard = WriteGuard()
        self._templates: dict[str, Template] = {}  # By the settings that each was made for.
        self._for_imports: dict[Template, str] = {}
        self._open: dict[str, _Open] = {}  # By attempt.
        self._needed: set[str] = set()  # What looked like an earlier run's result, and has proved to be an input.
        self._not_needed: set[str] = set()
        self._said: set[str] = set()

    def prepare(self, settings: Configure) -> Template:
        """Reads the code directory, unless that has been done. Raises OSError."""
        isolate = settings["isolate"].copy()
        isolate["data"] = [*isolate["data"], *sorted(self._needed)]
        key = repr([settings["cwd"], isolate])
        if key not in self._templates:
            directory = os.path.join(self._root, os.path.expanduser(settings["cwd"]))
            template = self._templates[key] = Template(directory, isolate, self._root, self._guard, self._say)
            if len(self._templates) == 1 and template.survey.left_out:
                names = _listed([template.survey.name(path) for path in template.survey.left_out])
                self._say(
                    f"Trials start without what earlier runs left: {names}. List under `data` any that they need."
                )
        return self._templates[key]

    @contextlib.contextmanager
    def opened(self, order: Start, settings: Configure, env: dict[str, str]) -> Iterator[tuple[Start, dict[str, str]]]:
        """Makes the attempt's working folder, and gives the order and the environment to start it with there."""
        template = self.prepare(settings)
        outputs = os.path.expanduser(settings.get("outputRoot") or self._root)
        folder = WorkingFolder(
            os.path.join(os.path.realpath(outputs), layout.working(order["trial"], settings["node"]))
        )
        folder.close()  # An earlier attempt's runner may have been killed.
        self._open[order["attempt"]] = _Open(order, folder, template, set(template.always_copied))
        try:
            marks = os.path.join(self._mailbox, layout.OPEN_FOLDERS)
            os.makedirs(marks, exist_ok=True)
            os.symlink(os.path.relpath(folder.top, os.path.realpath(marks)), self._mark(order["attempt"]))
            copies = template.fill(folder.top, bool(_CONTAINER.search(order["command"])))
            folder.open(order["attempt"], template.stand_in(folder.top, template.directory), copies, settings["node"])
            yield _redirected(template, folder.top, order, settings, env)
        except (OSError, ValueError):  # It could not be started.
            with contextlib.suppress(OSError):
                self._open.pop(order["attempt"]).folder.close()
                os.unlink(self._mark(order["attempt"]))
            raise

    def for_imports(self, order: Start, settings: Configure, env: dict[str, str]) -> tuple[Start, dict[str, str]]:
        """The same for a fork server, which has a working folder of its own."""
        template = self.prepare(settings)
        if template not in self._for_imports:
            top = os.path.join(os.path.realpath(self._mailbox), f"preload-{len(self._for_imports)}")
            shutil.rmtree(top, ignore_errors=True)
            template.fill(top)
            self._for_imports[template] = top
        return _redirected(template, self._for_imports[template], order, settings, env)

    def close(self, attempt: Attempt) -> Start | None:
        """Moves what it wrote to its output folder. Gives its order if it has to start again, with what it lacked."""
        if attempt.id not in self._open:
            return None
        opened = self._open.pop(attempt.id)
        template, top = opened.template, opened.folder.top
        try:
            written = {f"{top}/{name}" for name in opened.folder.close(attempt.id)}
            os.unlink(self._mark(attempt.id))
        except OSError as error:
            attempt.reports.note("isolate", f"some of what it wrote is still in {top}: {error}")
            return None
        left_out = {template.survey.name(path) for path in template.survey.left_out}
        if attempt.code != 0:
            has_lacked = self._lacked(attempt, left_out - self._not_needed)
            return {**opened.order, "logFrom": attempt.output.size} if has_lacked else None
        self._not_needed |= left_out
        # What a trial writes may be a result after all, so the next one tries without it again.
        cwd = template.stand_in(top, template.directory)
        self._needed -= {name for name in self._needed if os.path.normpath(f"{cwd}/{name}") in written}
        return None

    def attend(self, running: Mapping[str, Attempt]) -> None:
        """Deals with the processes that were about to write to a file of the user's."""
        for writer in list(self._guard.writers):
            attempt = running.get(writer.attempt or "")
            may_go_on = attempt is not None and attempt.id in self._open and self._give_copy(attempt, writer)
            self._guard.release(writer, signal.SIGCONT if may_go_on else signal.SIGKILL)

    def _give_copy(self, attempt: Attempt, writer: Writer) -> bool:
        """Returns whether the process will now find a copy of its own in the place of the link."""
        opened = self._open[attempt.id]
        template, top = opened.template, opened.folder.top
        paths = [path for path in template.survey.sizes if _inode(path) == writer.inode]
        name = template.survey.name(paths[0]) if paths else "a file"
        own = sorted(set(paths) & set(template.survey.files) - opened.always_copied)
        if not own:
            attempt.reports.note("isolate", f"it was killed as it was about to write to your own {name}")
            return False
        if (writer.pid, writer.inode) in opened.copied_for:  # It had resolved the link, and so holds the user's path.
            template.always_copied.update(own)
            attempt.discard(f"it needs a copy of {name} from its start")
            return False
        opened.copied_for.add((writer.pid, writer.inode))
        try:
            for path in own:
                stand_in = template.stand_in(top, path)
                if os.path.islink(stand_in):
                    copy(path, stand_in + ".partial")
                    os.replace(stand_in + ".partial", stand_in)
                    opened.folder.add_copy(stand_in)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(stand_in + ".partial")
            attempt.reports.note("isolate", f"it was killed, as it could not get a copy of {name} to write to: {error}")
            return False
        return True

    def _lacked(self, attempt: Attempt, left_out: set[str]) -> bool:
        """Whether it failed at once for want of something that was left out, which it then gets."""
        lacked = earlier_results.named_in_error(attempt.output.error_tail.decode(errors="replace"), sorted(left_out))
        if not lacked or attempt.cause != "exit":
            return False
        # A trial that has trained may be missing a checkpoint of its own, and the user's must not stand in for that.
        has_trained = attempt.has_reported or time.monotonic() - attempt.began > START_UP_S
        if has_trained or "launch" in attempt.order or attempt.settings["nodes"] > 1:
            attempt.reports.note(
                "isolate", f"it started without {_listed(lacked)}. If that is an input, list it under `data`"
            )
            return False
        self._needed.update(lacked)
        self._say(f"A trial could not do without {_listed(lacked)}, so it starts again with that.")
        return True

    def _mark(self, attempt: str) -> str:
        """If the runner is killed, this tells whoever releases it that a working folder is still open."""
        return os.path.join(self._mailbox, layout.OPEN_FOLDERS, attempt)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._emit({"type": "notice", "text": text})


def _redirected(
    template: Template, top: str, order: Start, settings: Configure, env: dict[str, str]
) -> tuple[Start, dict[str, str]]:
    def redirect(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redirect(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redirect(item) for item in value]
        return template.redirect(value, top) if isinstance(value, str) else value

    order = order.copy()
    order["command"] = redirect(order["command"])
    if "launch" in order:
        order["launch"] = redirect(order["launch"])
    cwd = template.stand_in(top, template.directory)
    return order, {
        "GIT_OPTIONAL_LOCKS": "0",  # Otherwise `git status` would write to the user's index.
        **env,
        **{
            name: redirect(env[name]) for name in ["PYTHONPATH", *settings["env"], *order.get("env", {})] if name in env
        },
        "PWD": cwd,
        "NNI_CODE_DIR": cwd,
        "TRIALYARD_ISOLATED": f"{template.directory}\n{cwd}\n{top}",  # For sitecustomize.py and the fork server.
    }


def _inode(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino
    return None


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
