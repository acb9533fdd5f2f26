"""The main process of a job that the manager cannot reach. It copies commands and events through storage."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import Callable

from trialyard.runner import lifecycle
from trialyard.runner.host import processes
from trialyard.runner.protocol import decode, encode
from trialyard.runner.transport.encryption import KeyPair
from trialyard.runner.transport.mailbox import CHUNK, EnvironmentPipe, Mailbox, MailboxClient
from trialyard.runner.transport.storage import (
    BEAT_S,
    FolderStorage,
    ObjectStorage,
    commands_folder,
    spool_piece,
    state_file,
)

LAST_TRIES_S = 900.0  # How long a job stays on for results that the storage will not take.
LONGEST_HOLD_S = 15.0  # The longest that intermediate reports are held back, to be stored together.
_SET_PIPE_SIZE = 1031  # Linux's F_SETPIPE_SZ


class StorageSync:
    """`root` is where the runner keeps code and trials. `patience_s` is for the first word from a manager."""

    def __init__(self, storage: ObjectStorage, mailbox: str, bundle: str, root: str, patience_s: float) -> None:
        self.storage = storage
        self.root = root
        self._mailbox = mailbox
        self._bundle = bundle
        self._first_contact_by: float | None = time.monotonic() + patience_s
        self._key = KeyPair()
        self._delivered: set[str] = set()
        self._uploaded = threading.Event()  # Events have gone out, so commands may soon come in.
        self._done = threading.Event()
        self._give_up_at: float | None = None
        self._runner: subprocess.Popen[bytes] | None = None

    def run(self) -> int:
        """Returns the runner's exit code."""
        if earlier := self.retry(lambda: self.storage.get(state_file(self._mailbox))):
            if not json.loads(earlier)["ended"]:  # A new spool would not fit the offsets of the old one.
                self.retry(lambda: self._write_state(0, "the platform started its job anew"))
            print("This job has had its runner. The manager starts another job for its trials.", file=sys.stderr)
            return 1
        # On this machine's own disk, where locks and FIFOs work.
        box = Mailbox(os.path.join(tempfile.mkdtemp(prefix="trialyard-"), os.path.basename(self._mailbox)))
        runner = self._start(box)
        client = MailboxClient(box.folder, 0)
        downloader = threading.Thread(target=self._download_commands, args=(box, client), daemon=True)
        downloader.start()
        try:
            why = self._upload_events(client)
        finally:
            lifecycle.release(box.folder)  # Also ends what a killed runner has left.
            os.rmdir(os.path.dirname(box.folder))
        self._done.set()
        self._uploaded.set()
        downloader.join()
        self.retry(lambda: self._write_state(0, why))
        return processes.shell_code(runner.wait())

    def publish(self, offset: int, lines: bytes) -> None:
        """Called with each piece of the spool, and twice a second with none. Another thread keeps the heartbeat."""
        if lines:
            self.retry(lambda: self.storage.put(spool_piece(self._mailbox, offset), lines))
            self._uploaded.set()

    def retry(self, step: Callable[[], bytes | None]) -> bytes | None:
        """Repeats a step on the storage until it works. Only a job that runs nothing any more gives up."""
        pause = 0.1
        while True:
            try:
                result = step()
            except OSError as error:
                if self._runner is None or self._runner.poll() is not None:
                    self._give_up_at = self._give_up_at or time.monotonic() + LAST_TRIES_S
                    if time.monotonic() > self._give_up_at:
                        raise
                print(f"The mailbox cannot be reached: {error}", file=sys.stderr, flush=True)
                time.sleep(pause)
                pause = min(2 * pause, 15)
            else:
                self._give_up_at = None
                return result

    def _start(self, box: Mailbox) -> subprocess.Popen[bytes]:
        early_signals = []

        def pass_on(number: int, _: object) -> None:
            if self._runner:
                self._runner.terminate()
            else:
                early_signals.append(number)

        # Set first, or a job that is cancelled just as it starts would end, and leave its runner behind.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, pass_on)
        os.makedirs(box.folder)
        argv = [sys.executable, "-I", "-S", os.path.join(self._bundle, lifecycle.ENTRY), self.root, box.folder]
        with open(box.log, "ab") as log:
            self._runner = runner = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: processes.end_with_parent(signal.SIGTERM),  # A platform may kill only this process.
            )
        if early_signals:
            runner.terminate()
        while not os.path.exists(box.spool) and runner.poll() is None:
            time.sleep(0.01)
        return runner

    def _upload_events(self, client: MailboxClient) -> str:
        """Each piece costs a file and a round trip, so reports are held back, and longer as the pieces add up."""
        offset, pieces, held, due = 0, 0, b"", 0.0
        while True:
            lines, ended = client.receive(0.5)
            held += lines
            urgent = ended is not None or len(held) >= CHUNK or any(e.get("step") is None for e in decode(lines))
            if held and (urgent or time.monotonic() >= due):
                self.publish(offset, held)
                offset, pieces, held = offset + len(held), pieces + 1, b""
                due = time.monotonic() + min(0.5 + pieces / 1000, LONGEST_HOLD_S)
            else:
                self.publish(offset, b"")
            if ended is not None:
                return ended

    def _download_commands(self, box: Mailbox, client: MailboxClient) -> None:
        environment_pipe = EnvironmentPipe(box.environment_pipe)
        # With environment modules, the variables may not fit a pipe's default size.
        with contextlib.suppress(OSError, ValueError):
            fcntl.fcntl(environment_pipe.fd or -1, _SET_PIPE_SIZE, CHUNK)
        beat, beat_at, pause = 0, -BEAT_S, 0.0
        while not self._done.is_set():
            with contextlib.suppress(OSError):
                if time.monotonic() - beat_at >= BEAT_S:
                    beat, beat_at = beat + 1, time.monotonic()
                    self._write_state(beat, None)
                pause = 0.0 if self._deliver(client, environment_pipe) else pause
            if self._first_contact_by and time.monotonic() > self._first_contact_by:
                self._first_contact_by = None
                client.send(encode([{"type": "shutdown"}]))
            pause = min(1.5 * pause + 0.005, self.storage.poll_s)
            if self._uploaded.wait(pause):
                self._uploaded.clear()
                pause = 0.0

    def _deliver(self, client: MailboxClient, environment_pipe: EnvironmentPipe) -> bool:
        """Passes new commands to the runner, and returns whether there were any."""
        folder, any_lines = commands_folder(self._mailbox), False
        for name in self.storage.names(folder):
            if name not in self._delivered:  # A listing may lag behind a removal.
                data = self.storage.get(f"{folder}/{name}")
                if data is None:
                    break  # Later commands must not overtake this one.
                message = json.loads(data)
                if message.get("secrets"):
                    environment_pipe.give({**os.environ, **json.loads(self._key.open(message["secrets"]))})
                client.send(message["lines"].encode())
                if message["lines"]:
                    self._delivered.add(name)
                    self._first_contact_by, any_lines = None, True
            self.storage.remove(f"{folder}/{name}")
        return any_lines

    def _write_state(self, beat: int, ended: str | None) -> None:
        state = {"key": self._key.public, "beat": beat, "ended": ended}
        self.storage.put(state_file(self._mailbox), json.dumps(state).encode())


def main(bundle: str) -> int:
    """`python trialyard_courier.py ROOT MAILBOX PATIENCE_S`, where ROOT is a shared folder."""
    root, mailbox, patience_s = sys.argv[1:4]
    root = os.path.abspath(root)
    return StorageSync(FolderStorage(root), mailbox, bundle, root, float(patience_s)).run()
