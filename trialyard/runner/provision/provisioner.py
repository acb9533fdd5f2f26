"""The runner's side of provisioning. A child process does the work, so the runner goes on answering its manager."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import subprocess
import time
from typing import Callable, Mapping

from trialyard.runner import entry
from trialyard.runner.protocol import INDEX_LOGIN, Provision, decode
from trialyard.runner.provision import environments
from trialyard.runner.provision.progress import CHECKING

LABEL = "provision"  # Its processes have this in place of an attempt's id.
TOUCH_EVERY_S = 3600.0


class Provisioner:
    """Starts at once. `changed` is called whenever `doing`, `awaited` or `failure` has.

    `code` is the folder that trials run in, and `mailbox` the runner's own.
    """

    def __init__(
        self,
        provision: Provision,
        root: str,
        code: str,
        mailbox: str,
        env: Mapping[str, str],
        selector: selectors.BaseSelector,
        changed: Callable[[], None],
    ) -> None:
        self.id = provision["id"]
        self.doing: str | None = CHECKING  # None once trials can start.
        self.awaited: list[str] = []  # The digests of the file sets that the manager is to send.
        self.failure: str | None = None
        self._serves = _identity(provision, code, env)
        self._selector = selector
        self._changed = changed
        self._environments: list[str] = []
        self._in_use: list[str] = []
        self._touched_at = time.monotonic()
        self._unread = b""
        self._process: subprocess.Popen[bytes] | None = None
        order = os.path.join(mailbox, "provision.json")
        try:
            with open(order, "w") as file:
                json.dump(provision, file)
            self._process = subprocess.Popen(
                entry.argv("provision.prepare", root, code, order),
                env={**env, "TRIALYARD_ATTEMPT": LABEL},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            self.failure = f"it cannot be prepared: {error}."
            return
        assert self._process.stdout
        self._output = self._process.stdout
        selector.register(self._output, selectors.EVENT_READ, self._read)

    @property
    def labels(self) -> dict[str, int]:
        """As for fork servers: its processes are no strays."""
        return {LABEL: self._process.pid} if self._process else {}

    @property
    def is_working(self) -> bool:
        """Whether it could get on without a manager."""
        return self._process is not None and not self.awaited

    def serves(self, provision: Provision, code: str, env: Mapping[str, str]) -> bool:
        return not self.failure and self._serves == _identity(provision, code, env)

    def for_trial(self, env: Mapping[str, str]) -> dict[str, str]:
        """With the environment activated. The logins for package indexes are only for the installer."""
        without_logins = {name: value for name, value in env.items() if not name.startswith(INDEX_LOGIN)}
        return environments.activated(without_logins, self._environments)

    def tick(self, now: float) -> None:
        """Keeps the cache from pruning what a long run uses."""
        if now - self._touched_at > TOUCH_EVERY_S:
            self._touched_at = now
            for path in self._in_use:
                with contextlib.suppress(OSError):
                    os.utime(path)

    def close(self) -> None:
        """Ends the process, and the installer with it."""
        if self._process:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._selector.unregister(self._output)
            self._output.close()
            self._process.returncode = 0  # The supervisor collects every child.
            self._process = None

    def _read(self) -> None:
        data = os.read(self._output.fileno(), 1 << 16)
        lines, _, self._unread = (self._unread + data).rpartition(b"\n")
        for message in decode(lines):
            self.doing, self.awaited = message.get("doing"), message.get("awaits", [])
            self._environments, self._in_use = message.get("environments", []), message.get("inUse", [])
            self.failure = message.get("failure")
        if not data:
            self.failure = "the process that prepared it was killed. Has the worker run out of memory?"
        if self.failure or self.doing is None:
            self.close()
        self._changed()


def _identity(provision: Provision, code: str, env: Mapping[str, str]) -> tuple[str | None, ...]:
    """With the variables that choose Python, which a resume may change."""
    return provision["id"], code, env.get("PATH"), env.get("PYTHONPATH")
