"""How the nodes of one attempt find each other, and then make calls from node 0 to the others.

Node 0 listens on a free port, and announces that with its possible addresses and two one-time keys. The manager
passes this on. The others try each address until one answers with the right key, so the address is known to work.
"""

from __future__ import annotations

import contextlib
import hmac
import itertools
import os
import queue
import secrets
import signal
import socket
import sys
import threading
import time
from typing import Any, Callable, Dict, Iterator, Mapping

from trialyard.runner.attempt.pipelines import shell_argv
from trialyard.runner.protocol import decode, decode_commands, encode
from trialyard.runner.transport.mailbox import read_lines

CONNECT_S = 5.0
PATIENCE_S = 120.0  # The wait for a name to resolve, as a cluster's DNS may lag behind its pods.
REMIND_S = 60.0
# A link is silent while the ranks run. Firewalls forget such a connection, and nothing else would show its loss.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 16}

Message = Dict[str, Any]


class RendezvousError(Exception):
    pass


class JsonSocket:
    """JSON lines over a socket. Any thread may send."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._file = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(OSError):  # The receiver notices.
            self.socket.sendall(encode([message]))

    def receive(self, limit: int = -1) -> Message | None:
        try:
            return next(decode(self._file.readline(limit)), None)
        except (OSError, RecursionError):
            return None

    def close(self) -> None:
        self._file.close()
        self.socket.close()


class Peer:
    """Node 0's end of the link to another node. If that breaks, `on_loss` is called and calls never return."""

    def __init__(self, link: JsonSocket, hello: Message, on_loss: Callable[[int], None]) -> None:
        self.node: int = hello["node"]
        self.address: str = hello["address"]
        self.host: str = hello["host"]
        self.reached: str = hello["reached"]  # Node 0's address, as it worked for this node.
        self._link = link
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Any]] = {}
        threading.Thread(target=self._listen, args=(on_loss,), daemon=True).start()

    def call(self, name: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        answer = self._waiting[number] = queue.SimpleQueue()
        self._link.send({"n": number, "call": name, "arguments": arguments})
        return answer.get()

    def _listen(self, on_loss: Callable[[int], None]) -> None:
        while message := self._link.receive():
            self._waiting.pop(message["n"]).put(message["result"])
        on_loss(self.node)


def listen() -> socket.socket:
    with contextlib.suppress(OSError, ValueError):
        return socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
    return socket.create_server(("", 0), backlog=1024)


def gather(nodes: int, announce: Callable[[Message], None], on_loss: Callable[[int], None]) -> dict[int, Peer]:
    """Runs on node 0. It returns when all the other nodes have connected, and then listens no longer."""
    knock, answer = secrets.token_hex(16), secrets.token_hex(16)
    peers: dict[int, Peer] = {}
    with listen() as server:
        announce({"addresses": _own_addresses(), "port": server.getsockname()[1], "knock": knock, "answer": answer})
        server.settimeout(REMIND_S)
        while len(peers) < nodes - 1:
            try:
                link = JsonSocket(server.accept()[0])
            except ConnectionError:
                continue
            except socket.timeout:
                missing = ", ".join(str(node) for node in range(1, nodes) if node not in peers)
                print(f"trialyard waits for node {missing} to start and connect", file=sys.stderr, flush=True)
                continue
            link.socket.settimeout(CONNECT_S)
            hello = link.receive(4096) or {}
            if _same(hello.get("key"), knock):
                _keep_open(link.socket)
                link.send({"key": answer})
                peers[hello["node"]] = Peer(link, hello, on_loss)
            else:
                link.close()
    return peers


def join(node: int, announcements: Iterator[Message | None]) -> JsonSocket:
    """Connects another node to node 0. `announcements` gives node 0's latest, or None while there is none."""
    known, since = None, 0.0
    while True:
        at = next(announcements)
        if at != known:
            known, since = at, time.monotonic()
        if at is None:
            time.sleep(0.05)
            continue
        problems = []
        for address in dict.fromkeys(filter(None, [*at["addresses"], os.environ.get("MASTER_ADDR")])):
            try:
                return _greet(node, address, at)
            except (OSError, UnicodeError) as error:
                problems.append(f"{address} ({getattr(error, 'strerror', None) or error})")
        if time.monotonic() - since > PATIENCE_S:
            raise RendezvousError(
                f"cannot reach node 0 on port {at['port']}: {', '.join(problems)}. Allow TCP between the nodes, "
                "or give the first machine a `peerAddress` that the others reach."
            )
        time.sleep(0.5)


def announcements(commands: str, attempt: str) -> Iterator[Message | None]:
    """Follows the runner's commands for the manager's word on where to meet."""
    fd, offset, latest = os.open(commands, os.O_RDONLY), 0, None
    while True:
        while lines := read_lines(fd, offset):
            offset += len(lines)
            for command in decode_commands(lines) if attempt.encode() in lines else ():
                if command["type"] == "meet" and command["attempt"] == attempt:
                    latest = command["at"]
        yield latest


def choose_master(env: Mapping[str, str]) -> dict[str, str]:
    """Runs on node 0 of an attempt without a launch mode. Its nodes may never connect, so no address is tested."""
    with listen() as probe:
        port = probe.getsockname()[1]
    return {"MASTER_ADDR": _likely_addresses(env)[0], "MASTER_PORT": env.get("MASTER_PORT") or str(port)}


def main(commands: str, command: str) -> int:
    """On the other nodes of such an attempt: waits for node 0's choice, and becomes the command."""
    for master in announcements(commands, os.environ["TRIALYARD_ATTEMPT"]):
        if master:
            break
        time.sleep(0.05)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    argv = shell_argv(command)
    os.execve(argv[0], argv, {**os.environ, **(master or {})})


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address in ("localhost", "::1")


def _likely_addresses(env: Mapping[str, str]) -> list[str]:
    """The likeliest first. Behind NAT, the address on which SSH arrived is the private one, which peers share."""
    guesses = [env.get("MASTER_ADDR", ""), *env.get("SSH_CONNECTION", "").split()[2:3], socket.gethostname()]
    return list(filter(None, [env.get("TRIALYARD_ADDRESS"), *sorted(guesses, key=is_loopback)]))


def _own_addresses() -> list[str]:
    found = _likely_addresses(os.environ)
    with contextlib.suppress(OSError, UnicodeError):  # These addresses are for peers that cannot resolve the name.
        found += socket.gethostbyname_ex(socket.gethostname())[2]
    return found


def _greet(node: int, address: str, at: Message) -> JsonSocket:
    link = JsonSocket(socket.create_connection((address, at["port"]), CONNECT_S))
    own = os.environ.get("TRIALYARD_ADDRESS") or link.socket.getsockname()[0]
    link.send({"key": at["knock"], "node": node, "address": own, "host": socket.gethostname(), "reached": address})
    link.socket.settimeout(PATIENCE_S)  # Node 0 greets one at a time.
    if not _same((link.receive(4096) or {}).get("key"), at["answer"]):
        link.close()
        raise OSError("another program answers there")
    _keep_open(link.socket)
    return link


def _keep_open(connection: socket.socket) -> None:
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        with contextlib.suppress(AttributeError, OSError):  # Each system has only some of these options.
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _same(given: Any, key: str) -> bool:
    return hmac.compare_digest(str(given).encode(errors="replace"), key.encode())
