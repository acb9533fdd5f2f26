"""The actor that holds one worker's resources. It is sent by value, so it imports nothing of Trialyard's."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

FIRST_CONTACT_S = 120.0  # The least time that an actor waits for a runner to be started.
STALE_S = 120.0  # A shell that nobody has read for this long belongs to a dead manager.

# Ray ends an actor with SIGKILL, and the runner would live on. The guard is no child of the actor's, and in no group
# with it. Its stdin closes once the actor and its shells have gone, and its stdout once it has cleared up.
_GUARD = """
import os, shutil, sys
if os.fork():
    os._exit(0)
bundle, root, mailbox = sys.argv[1:]
sys.stdin.read()
if os.path.isdir(bundle):
    sys.path.insert(0, bundle)
    from trialyard.runner.lifecycle import release
    release(mailbox)
shutil.rmtree(root, ignore_errors=True)
"""


class Job(NamedTuple):
    """What an actor is told when it is created."""

    base: str
    root: str  # A folder below `base`, which is removed with the actor.
    mailbox: str  # A folder below `root`.
    patience_s: float  # This is `orphanTimeout`.
    group: str | None  # The name of its placement group.
    peers: list[str]  # The other actors in that group.
    records: str  # The prefix of its lease's keys in the cluster's key-value store.


class TrialyardWorker:
    """Runs shells for the manager. Its methods are called from several threads."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._base = os.path.abspath(os.path.expanduser(job.base))
        self._root = os.path.join(self._base, job.root)
        self._mailbox = os.path.join(self._root, job.mailbox)
        self._lock = threading.Lock()
        self._shells: dict[int, subprocess.Popen[bytes]] = {}
        self._used: dict[int, float] = {}
        self._guard: subprocess.Popen[bytes] | None = None
        self._ended = False
        self._called = self._ran = time.monotonic()
        threading.Thread(target=self._watch, daemon=True).start()

    def ping(self) -> None:
        self._called = time.monotonic()

    def open(self, command: str, bundle: str) -> int:
        """Starts a shell, and returns its number. It inherits what Ray has set, such as CUDA_VISIBLE_DEVICES."""
        import ray

        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        env = {"TRIALYARD_ADDRESS": address, **os.environ, "PATH": path}
        with self._lock:
            if self._ended:
                raise OSError("its actor is ending")
            if self._guard is None:
                paths = [os.path.join(self._base, bundle), self._root, self._mailbox]
                self._guard = _start([sys.executable, "-I", "-S", "-c", _GUARD, *paths])
                self._guard.wait()
            assert self._guard.stdin
            shell = _start(["sh", "-c", f"exec {command}"], env=env, pass_fds=[self._guard.stdin.fileno()])
            self._shells[shell.pid] = shell
            self._called = self._used[shell.pid] = time.monotonic()
        return shell.pid

    def read(self, number: int, timeout_s: float) -> bytes | None:
        """None if there is nothing yet, and empty at the end."""
        output = self._shell(number).stdout
        assert output
        waiter = select.poll()
        waiter.register(output, select.POLLIN)
        return output.read(1 << 20) if waiter.poll(1000 * timeout_s) else None

    def write(self, number: int, data: bytes) -> None:
        pipe, rest = self._shell(number).stdin, memoryview(data)
        assert pipe
        while rest:
            rest = rest[pipe.write(rest) :]

    def close(self, number: int) -> None:
        self._used.pop(number, None)
        if shell := self._shells.pop(number, None):
            shell.kill()
            shell.wait()  # Its pipes close with the last call that uses them.

    def end(self) -> None:
        """Returns once the runner, its trials and their files have gone."""
        with self._lock:
            self._ended = True
            for number in list(self._shells):
                self.close(number)
            if guard := self._guard:
                assert guard.stdin
                assert guard.stdout
                guard.stdin.close()
                guard.stdout.read()

    def abandoned(self) -> bool:
        """Whether it has had neither a runner nor a manager for long enough."""
        now, patience_s = time.monotonic(), self._job.patience_s
        try:
            with open(os.path.join(self._mailbox, "lock"), "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            with open(os.path.join(self._mailbox, "spool"), "rb") as spool:
                spool.seek(max(0, os.fstat(spool.fileno()).st_size - 200))
                if b'"reason":"idle"' in spool.read():  # The runner has already waited for a manager.
                    return now - self._called > patience_s
        except BlockingIOError:
            self._ran = now
            return False
        except OSError:
            patience_s = max(patience_s, FIRST_CONTACT_S)
        return now - max(self._called, self._ran) > patience_s

    def _shell(self, number: int) -> "subprocess.Popen[bytes]":
        if (shell := self._shells.get(number)) is None:
            raise OSError("the connection was closed")
        self._called = self._used[number] = time.monotonic()
        return shell

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            for number, used in list(self._used.items()):
                if time.monotonic() - used > STALE_S:
                    self.close(number)
            with contextlib.suppress(Exception):  # The head or a peer may be out of reach for now.
                if self.abandoned() and all(map(_has_given_up, self._job.peers)):
                    self._leave()

    def _leave(self) -> None:
        import ray
        from ray.experimental import internal_kv

        self.end()
        for key in internal_kv._internal_kv_list(self._job.records):
            internal_kv._internal_kv_del(key)
        if self._job.group:
            with contextlib.suppress(ValueError):  # A peer was faster.
                ray.util.remove_placement_group(ray.util.get_placement_group(self._job.group))
        os._exit(0)


def _has_given_up(name: str) -> bool:
    import ray

    try:
        peer = ray.get_actor(name)
    except ValueError:
        return True
    return bool(ray.get(peer.abandoned.remote(), timeout=30))


def _start(argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd="/", start_new_session=True, **options
    )
