"""Trials on machines reached by SSH."""

import contextlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, TrialyardError
from trialyard.runner import layout
from trialyard.services.base import (
    Channel,
    Context,
    Finding,
    Service,
    ServiceError,
    gpu_settings,
    plain_env,
    secret_env,
)
from trialyard.services.shared_storage import Share
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.ssh.connection import Connection, Session
from trialyard.services.ssh.login import Config, Login
from trialyard.services.stream import SHELL, StreamChannel
from trialyard.spec.leases import Lease, LeaseState, Place
from trialyard.spec.secrets import MASK
from trialyard.spec.sections import Machine, RemoteSection, Section


@dataclass
class _Host:
    machine: Machine
    login: Login
    connection: Connection


class Remote(Service):
    keeps_files = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        assert isinstance(section, RemoteSection)
        self._config = Config(section.ssh_config_file)
        self._connections: dict[Login, Connection] = {}
        self._hosts: dict[str, _Host] = {}
        seen: Counter[str] = Counter()
        for machine in section.machine_list:
            name = machine.host + (f":{machine.port}" if machine.port not in (None, 22) else "")
            seen[name] += 1
            self._hosts[name if seen[name] == 1 else f"{name}#{seen[name]}"] = self._host(machine)
        self._acquiring: dict[str, Session] = {}
        self._uploading: dict[Login, threading.Lock] = defaultdict(threading.Lock)
        self._prepared: set[str] = set()
        self._interrupted: set[str] = set()
        self._snapshot: Snapshot | None = None
        storage = context.spec.shared_storage
        self._share = Share(storage, context.uid) if storage else None
        self.shared_root = self._share.local if self._share else None

    def preflight(self) -> None:
        for host in self._hosts.values():
            named = host.machine.ssh_key_file
            if named and host.login.password is None and not os.path.isfile(named):
                raise InputError(f"There is no sshKeyFile {named} for {host.machine.host}. Correct the path.")
        if self._share:
            self._share.check()
        self._code()

    def plan(self, concurrency: int) -> list[Place]:
        return [
            Place(name, self._request(host), slots=host.machine.trial_concurrency, settings=self._settings(host))
            for name, host in self._hosts.items()
        ]

    def acquire(self, lease: Lease) -> None:
        host = self._host_of(lease)
        machine = host.machine
        try:
            session = self._acquiring[lease.id] = host.connection.run(SHELL)
            if lease.id in self._interrupted:
                session.close()
            channel = self._start(machine, session, machine.setup_command)
        except ServiceError as error:
            raise ServiceError(str(error), permanent=error.permanent, untouched=True) from None
        with contextlib.closing(channel):
            if self._share:
                channel.call("mount", *self._share.prepare())
            with self._uploading[host.login]:  # a host may be listed twice
                channel.send_code(self._code())
            self._prepared.add(lease.id)
            if self._acquiring.pop(lease.id, None):  # from here it is not interrupted, or it could outrun its release
                channel.call("launch", layout.mailbox(lease.id, 0), secret_env(self.section.env | machine.env))

    def interrupt(self, lease: Lease) -> None:
        self._interrupted.add(lease.id)
        if session := self._acquiring.pop(lease.id, None):
            session.close()

    def connect(self, lease: Lease, node: int) -> Channel:
        host, mailbox = self._host_of(lease), layout.mailbox(lease.id, node)
        if self._snapshot and lease.state is LeaseState.ACTIVE and lease.id not in self._prepared:
            # An earlier manager's. The code and the environment may have changed since.
            with contextlib.suppress(ServiceError), contextlib.closing(self._open_set_up(host)) as channel:
                channel.call("refresh", mailbox, secret_env(self.section.env | host.machine.env))
            with contextlib.closing(self._open(host)) as channel:
                channel.send_code(self._snapshot)
            self._prepared.add(lease.id)
        channel = self._open(host)
        channel.mailbox = mailbox
        return channel

    def release(self, lease: Lease) -> None:
        with contextlib.closing(self._open(self._host_of(lease))) as channel:
            channel.call("release", layout.mailbox(lease.id, 0))

    def purge(self, lease: Lease) -> None:
        with contextlib.closing(self._open(self._host_of(lease))) as channel:
            channel.call("purge")

    def checkpoints(self) -> str | None:
        if self._share:
            return f"{self._share.remote}/checkpoint"
        if len({host.login for host in self._hosts.values()}) > 1:
            return None
        base = next(iter(self._hosts.values())).machine.working_directory
        return f"{base}/{self.context.uid}/checkpoint" if base.startswith("/") else "../checkpoint"

    def doctor(self) -> Iterator[Finding]:
        with ThreadPoolExecutor(16) as pool:
            for name, rows in zip(self._hosts, pool.map(self._examine, self._hosts.values()), strict=True):
                yield from (Finding._make((f"{self.name} {name}", *row)) for row in rows)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _host(self, machine: Machine) -> _Host:
        login = self._config.login(machine.host, machine.user, machine.port)
        login = replace(
            login,
            key_files=(machine.ssh_key_file,) if machine.ssh_key_file else login.key_files,
            password=machine.password.reveal() if machine.password else None,
            passphrase=machine.ssh_passphrase.reveal() if machine.ssh_passphrase else None,
        )
        if login.jump:
            login = replace(login, jump=_with_keys_of(login, login.jump))
        if login not in self._connections:
            self._connections[login] = Connection(login, self.context.notify)
        return _Host(machine, login, self._connections[login])

    def _host_of(self, lease: Lease) -> _Host:
        """Where the lease really is, even if the machine list has been changed since."""
        asked = lease.request
        for host in [*filter(None, [self._hosts.get(lease.place)]), *self._hosts.values()]:
            here = (host.machine.host, host.login.user, host.machine.working_directory)
            same_port = host.login.port == asked["port"] or host is self._hosts.get(lease.place)
            if same_port and here == (asked["host"], asked["user"], asked["workingDirectory"]):
                return host
        keys = ("host", "port", "user", "workingDirectory", "pythonPath", "sshKeyFile")
        return self._host(Machine.model_validate({key: asked.get(key) for key in keys}))

    def _open(self, host: _Host) -> StreamChannel:
        """Only trials need the set-up command, unless it is also what provides Python."""
        if host.machine.setup_command:
            session = host.connection.run(SHELL)
            with contextlib.suppress(ServiceError):
                return self._start(host.machine, session, None)
        return self._open_set_up(host)

    def _open_set_up(self, host: _Host) -> StreamChannel:
        return self._start(host.machine, host.connection.run(SHELL), host.machine.setup_command)

    def _start(self, machine: Machine, session: Session, setup: str | None) -> StreamChannel:
        return StreamChannel(session, machine.working_directory, self.context.uid, machine.python_path, setup)

    def _code(self) -> Snapshot:
        if self._snapshot is None:
            keys = [Path(file) for host in self._hosts.values() for file in host.login.key_files]
            self._snapshot = take_snapshot(self.section, self.context, keys)
        return self._snapshot

    def _request(self, host: _Host) -> dict[str, Any]:
        machine, login = host.machine, host.login
        env = self.section.env | machine.env
        request = {
            "host": machine.host,
            "address": login.host,
            "port": login.port,
            "user": login.user,
            "via": str(login.jump) if login.jump else None,
            "password": MASK if machine.password else None,
            "sshKeyFile": machine.ssh_key_file,
            "workingDirectory": machine.working_directory,
            "pythonPath": machine.python_path,
            "setupCommand": machine.setup_command,
            "env": (dict.fromkeys(env, MASK) | plain_env(env)) or None,
            "code": self._code().name,
        }
        return {key: value for key, value in request.items() if value is not None}

    def _settings(self, host: _Host) -> dict[str, Any]:
        return {
            "cwd": self._snapshot.name if self._snapshot else ".",
            "env": plain_env(self.section.env | host.machine.env),
            "gpus": gpu_settings(self.section, host.machine),
            "outputRoot": self._share.remote if self._share else None,
        }

    def _examine(self, host: _Host) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        try:
            host.connection.run("true").close()
        except ServiceError as error:
            return [("login" if error.permanent else "reach", "problem", str(error))]
        rows += [("reach", "ok", f"{host.login.host}:{host.login.port}"), ("login", "ok", host.login.user)]
        check = "python"
        try:
            with contextlib.closing(self._open_set_up(host)) as channel:
                rows += map(tuple, channel.call("examine", self.section.trial_command or "", self._settings(host)))
                if self._share:
                    check = "storage"
                    self._share.check()
                    channel.call("mount", *self._share.prepare())
                    rows.append((check, "ok", "sharedStorage is mounted"))
        except TrialyardError as error:
            rows.append((check, "problem", str(error)))
        return rows


def _with_keys_of(target: Login, jump: Login) -> Login:
    """A jump host is offered the machine's keys after its own. It is never sent the machine's password."""
    behind = _with_keys_of(target, jump.jump) if jump.jump else None
    return replace(jump, spare_key_files=target.key_files, passphrase=target.passphrase, jump=behind)
