"""The VMs of one slice, reached by SSH."""

import contextlib
import shlex
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trialyard.runner.jobs import tpu_watchdog
from trialyard.services.base import Context, ServiceError
from trialyard.services.calls import wait_until
from trialyard.services.ssh.connection import Connection, Session
from trialyard.services.ssh.host_keys import UnpublishedKey
from trialyard.services.ssh.login import Config, Login
from trialyard.services.stream import SHELL, StreamChannel
from trialyard.services.tpu.keys import key_file, key_line
from trialyard.services.tpu.slice import Slice
from trialyard.spec.sections.tpu import TpuSection

BASE = ".trialyard"  # It is in the user's home folder.
BOOT_S = 300  # How long a ready TPU's workers may take to publish their host keys and to accept our key.
VERDICT_S = 180  # How long the start-up script may take to say whether it may delete the TPU.


class Workers:
    def __init__(self, tpu: Slice, section: TpuSection, context: Context) -> None:
        self.addresses: list[str] = []  # The internal addresses, by which the workers reach each other.
        self.tpu = tpu
        self._section = section
        self._context = context
        self._logins: list[Login] = []
        self._connections: dict[Login, Connection] = {}
        self._lock = threading.Lock()

    def await_login(self, worker: int) -> None:
        errors = []

        def log_in() -> bool:
            try:
                self._run(worker, "true").close()
            except ServiceError as error:
                self.check_there()
                self.tpu.note_wait(f"waiting for SSH on worker {worker}: {error}")
                errors.append(error)
                return False
            return True

        if not wait_until(log_in, BOOT_S, 15):
            fix = "Does a firewall rule let this machine reach port 22? Does the organisation enforce OS Login?"
            raise ServiceError(f"{errors[-1]} {fix}", permanent=True)

    def check_there(self) -> Any:
        """The node. Raises if it has gone, which is then the true cause of any trouble with SSH."""
        node = self.tpu.node()
        if status := self.tpu.gone(node):
            raise ServiceError(f"{status.reason}.")
        return node

    def open(self, worker: int, setup: str | None = None) -> StreamChannel:
        return StreamChannel(
            self._run(worker, SHELL), f"~/{BASE}", self._context.uid, None, setup, self._context.secrets
        )

    def set_up(self, worker: int, code: str, script: str, env: Mapping[str, str]) -> StreamChannel:
        """A channel with what `script` exports. That has a shell of its own, so that it stops at its first error."""
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in env.items())
        folder = shlex.quote(f"{BASE}/{self._context.uid}/{code}")
        inner = shlex.quote('{ eval "$0"; } >&2; export -p')
        run = f"_set=$(cd ~/{folder} || exit; {exports}bash -ec {inner} {shlex.quote(script)})"
        return self.open(worker, f'{run} && eval "$_set"')

    def why_no_self_deletion(self) -> str | None:
        """Waits for the watchdog's word."""
        file = tpu_watchdog.VERDICT
        wait = f"for _ in $(seq {VERDICT_S}); do [ -e {file} ] && exec cat {file}; sleep 1; done"
        command = f"{wait}; echo its start-up script has not run"
        with contextlib.closing(self._run(0, f"sh -c {shlex.quote(command)}")) as session:
            said = session.read(2 * VERDICT_S).decode(errors="replace").strip()
        return None if said in (tpu_watchdog.ALLOWED, "") else said  # Nothing is said if the TPU has gone meanwhile.

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()

    def _run(self, worker: int, command: str) -> Session:
        with self._lock:
            self._logins = logins = self._logins or self._locate()
            connection = self._connections.setdefault(logins[worker], Connection(logins[worker], self._context.notify))
        try:
            session = connection.run(command)
        except UnpublishedKey:
            self._logins = []  # A repair gives a worker a new host key.
            raise
        if self.tpu.record.cancelled.is_set():  # `close` may have come while it was connecting.
            connection.close()
            raise ServiceError("it is being deleted.")
        return session

    def _locate(self) -> list[Login]:
        node, section, user = self.check_there(), self._section, self.tpu.request["sshUser"]
        line, known = key_line(section, user), node.metadata.get("ssh-keys", "")
        if line not in known:  # It was created from another machine.
            self.tpu.update("add key", "metadata", {"ssh-keys": f"{known}\n{line}".strip()})
        host_keys, endpoints = self.tpu.host_keys(), list(node.network_endpoints)
        if not endpoints or len(host_keys) < len(endpoints) or not all(host_keys):
            raise ServiceError("its workers have not published their host keys in their guest attributes.")
        self.addresses = [endpoint.ip_address for endpoint in endpoints]
        config, logins = Config(section.ssh_config_file), []
        for endpoint, pinned in zip(endpoints, host_keys, strict=False):
            external = "" if section.use_internal_ips else endpoint.access_config.external_ip
            login = config.login(external or endpoint.ip_address, user)
            login = replace(login, key_files=(str(key_file(section)),), only_these_keys=True, host_keys=pinned)
            logins.append(login)
        return logins
