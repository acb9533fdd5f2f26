"""The mailbox channel: the runner's folder is one that the manager sees too."""

import threading
from pathlib import Path

from trialyard.runner import files
from trialyard.runner.transport.mailbox import MailboxClient
from trialyard.services.base import Channel


class FolderChannel(Channel):
    def __init__(self, root: Path, mailbox: str) -> None:
        self._root = root
        self._mailbox = root / mailbox
        self._client: MailboxClient | None = None
        self._sending = threading.Lock()  # a descriptor closed in mid-send could be another file's by then

    def follow(self, offset: int) -> None:
        self._client = MailboxClient(str(self._mailbox), offset)

    def send(self, lines: bytes) -> None:
        assert self._client
        with self._sending:
            self._client.send(lines)

    def receive(self) -> tuple[bytes, str | None]:
        assert self._client
        lines, ended = self._client.receive(0.5)
        self.full_disk = None if lines else self._client.full_disk()
        return lines, ended

    def read(self, path: str, offset: int) -> bytes:
        return files.read(str(self._root / path), offset)

    def files(self, path: str) -> list[str]:
        return files.below(str(self._root / path))

    def close(self) -> None:
        if self._client:
            with self._sending:
                self._client.close()
