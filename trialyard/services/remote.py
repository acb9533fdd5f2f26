"""Trials on machines reached by SSH."""

import contextlib
import os
import shlex
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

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
from trialyard.services.local_shell import LocalSession
from trialyard.services.shared_storage import Share
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.ssh.connection import Connection, Session
from trialyard.services.ssh.login import Config, Login
from trialyard.services.stream import SHELL, Pipe, StreamChannel
from trialyard.spec import command_secrets
from trialyard.spec.leases import Lease, LeaseState, Place
from trialyard.spec.secrets import MASK
from trialyard.spec.sections import Machine, RemoteSection, Section

T = TypeVar("T")


@dataclass
class _Host:
    machine: Machine
    login: Login
    connection: Connection

    def run(self, command: str) -> Session | LocalSession:
        return LocalSession(command) if self.machine.connection == "local" else self.connection.run(command)

    def shell(self) -> Session | LocalSession:
        if not (prefix := self.machine.shell_prefix):
            return self.run(SHELL)
        # If the prefix fails, its message is what the user has to see.
        return self.run(f"sh -c {shlex.quote(f'exec 2>&1; {prefix} {SHELL}')}")


class Remote(Service):
    keeps_files = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        assert isinstance(section, RemoteSection)
        self._config = Config(section.ssh_config_file)
        self._group_size = section.group_size
        self._connections: dict[Login, Connection] = {}
        self._hosts: dict[str, _Host] = {}
        seen: Counter[str] = Counter()
        for machine in section.machine_list:
            name = machine.host + (f":{machine.port}" if machine.port not in (None, 22) else "")
            seen[name] += 1
            self._hosts[name if seen[name] == 1 else f"{name}#{seen[name]}"] = self._host(machine)
        self._acquiring: dict[tuple[str, int], Session | LocalSession] = {}  # by lease and node
        self._uploading: dict[Login, threading.Lock] = defaultdict(threading.Lock)
        self._prepared: set[tuple[str, int]] = set()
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
        """Machines are grouped in the order of the list. Those that fill no group stay idle."""
        names, size = list(self._hosts), self._group_size
        return [self._place(names[at : at + size]) for at in range(0, len(names) - size + 1, size)]

    def acquire(self, lease: Lease) -> None:
        hosts = self._hosts_of(lease)
        with contextlib.ExitStack() as stack:

            def reach(node: int) -> StreamChannel:
                machine = hosts[node].machine
                try:
                    session = self._acquiring[lease.id, node] = hosts[node].shell()
                    if lease.id in self._interrupted:
                        session.close()
                    return stack.enter_context(contextlib.closing(self._start(machine, session, machine.setup_command)))
                except ServiceError as error:
                    raise ServiceError(str(error), permanent=error.permanent, untouched=True) from None

            channels = _on_each_node(lease, reach)  # all of them, before anything is put on any
            _on_each_node(lease, lambda node: self._launch(lease, node, hosts[node], channels[node]))

    def interrupt(self, lease: Lease) -> None:
        self._interrupted.add(lease.id)
        for node in range(lease.nodes):
            if session := self._acquiring.pop((lease.id, node), None):
                session.close()

    def connect(self, lease: Lease, node: int) -> Channel:
        host, mailbox = self._hosts_of(lease)[node], layout.mailbox(lease.id, node)
        if self._snapshot and lease.state is LeaseState.ACTIVE and (lease.id, node) not in self._prepared:
            # An earlier manager's. The code and the environment may have changed since.
            with contextlib.suppress(ServiceError), contextlib.closing(self._open_set_up(host)) as channel:
                channel.call("refresh", mailbox, self._secrets(host))
            with self._uploading[host.login], contextlib.closing(self._open(host)) as channel:
                channel.send_code(self._snapshot)
            self._prepared.add((lease.id, node))
        channel = self._open(host)
        channel.mailbox = mailbox
        return channel

    def release(self, lease: Lease) -> None:
        _on_each_node(lease, lambda node: self._call(lease, node, "release", layout.mailbox(lease.id, node)))

    def purge(self, lease: Lease) -> None:
        for node in range(lease.nodes):  # one by one, as they may share a home folder
            self._call(lease, node, "purge")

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
        login = login.with_secrets(machine.ssh_key_file, machine.password, machine.ssh_passphrase)
        if login not in self._connections:
            self._connections[login] = Connection(login, self.context.notify)
        return _Host(machine, login, self._connections[login])

    def _place(self, names: list[str]) -> Place:
        hosts = [self._hosts[name] for name in names]
        slots = min(filter(None, (host.machine.trial_concurrency for host in hosts)), default=None)
        machines = frozenset(name.partition("#")[0] for name in names)
        if len(hosts) == 1:
            return Place(
                names[0], self._request(hosts[0]), slots=slots, machines=machines, settings=self._settings(hosts[0])
            )
        return Place(
            "+".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}",
            {"nodes": [{"name": name, **self._request(self._hosts[name])} for name in names]},
            nodes=len(hosts),
            slots=slots,
            machines=machines,
            settings={"perNode": [self._settings(host) for host in hosts]},
        )

    def _launch(self, lease: Lease, node: int, host: _Host, channel: StreamChannel) -> None:
        if self._share:
            channel.call("mount", *self._share.prepare())
        with self._uploading[host.login]:  # a host may be listed twice
            channel.send_code(self._code())
        self._prepared.add((lease.id, node))
        if self._acquiring.pop(
            (lease.id, node), None
        ):  # from here it is not interrupted, or it could outrun its release
            channel.call("launch", layout.mailbox(lease.id, node), self._secrets(host))

    def _call(self, lease: Lease, node: int, name: str, *arguments: str) -> None:
        with contextlib.closing(self._open(self._hosts_of(lease)[node])) as channel:
            channel.call(name, *arguments)

    def _hosts_of(self, lease: Lease) -> list[_Host]:
        """Where the lease really is, even if the machine list has been changed since."""
        return [
            self._find(asked.get("name", lease.place), asked) for asked in lease.request.get("nodes", [lease.request])
        ]

    def _find(self, name: str, asked: Mapping[str, Any]) -> _Host:
        for host in [*filter(None, [self._hosts.get(name)]), *self._hosts.values()]:
            here = (host.machine.host, host.login.user, host.machine.working_directory)
            same_port = host.login.port == asked["port"] or host is self._hosts.get(name)
            same_shell = host.machine.shell_prefix == asked.get("shellPrefix")
            if same_port and same_shell and here == (asked["host"], asked["user"], asked["workingDirectory"]):
                return host
        keys = ("host", "port", "user", "workingDirectory", "pythonPath", "sshKeyFile", "connection", "shellPrefix")
        return self._host(Machine.model_validate({key: asked.get(key) for key in keys}))

    def _open(self, host: _Host) -> StreamChannel:
        """Only trials need the set-up command, unless it is also what provides Python."""
        if host.machine.setup_command:
            session = host.shell()
            with contextlib.suppress(ServiceError):
                return self._start(host.machine, session, None)
        return self._open_set_up(host)

    def _open_set_up(self, host: _Host) -> StreamChannel:
        return self._start(host.machine, host.shell(), host.machine.setup_command)

    def _start(self, machine: Machine, session: Pipe, setup: str | None) -> StreamChannel:
        setup, secrets = command_secrets.revealed(setup), self.context.secrets
        return StreamChannel(session, machine.working_directory, self.context.uid, machine.python_path, setup, secrets)

    def _secrets(self, host: _Host) -> dict[str, str]:
        """With those of the set-up command, so that the runner can mask them."""
        return secret_env(self.section.env | host.machine.env | command_secrets.variables(host.machine.setup_command))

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
            "connection": machine.connection,
            "shellPrefix": machine.shell_prefix,
            "pythonPath": machine.python_path,
            "setupCommand": machine.setup_command and str(machine.setup_command),
            "env": (dict.fromkeys(env, MASK) | plain_env(env)) or None,
            "code": self._code().name,
        }
        return {key: value for key, value in request.items() if value is not None}

    def _settings(self, host: _Host) -> dict[str, Any]:
        address = {"TRIALYARD_ADDRESS": host.machine.peer_address} if host.machine.peer_address else {}
        return {
            "cwd": self._snapshot.name if self._snapshot else ".",
            "env": plain_env(self.section.env | host.machine.env) | address,
            "gpus": gpu_settings(self.section, host.machine),
            "outputRoot": self._share.remote if self._share else None,
            "waitsForRoom": True,
        }

    def _examine(self, host: _Host) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        try:
            host.run("true").close()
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


def _on_each_node(lease: Lease, step: Callable[[int], T]) -> list[T]:
    """At the same time. An error is raised only when every node has had its turn."""
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}

    def run(node: int) -> None:
        try:
            results[node] = step(node)
        except Exception as error:
            errors[node] = error

    # Unlike a pool's, these threads do not hold up the manager's exit.
    threads = [threading.Thread(target=run, args=(node,), daemon=True) for node in range(lease.nodes)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[node] for node in range(lease.nodes)]
