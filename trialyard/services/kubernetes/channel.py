"""The way to the runner in one pod."""

from collections.abc import Callable

from trialyard.services.base import Channel
from trialyard.services.stream import StreamChannel


class PodChannel(Channel):
    """Opened on first use, by `open_stream(wait)`: only a follower waits for a pod that is pending.

    `prepare(stream, first)` readies the pod to be followed. `outputs` is the root of the trials' output folders.
    """

    def __init__(
        self,
        open_stream: Callable[[bool], StreamChannel],
        prepare: Callable[[StreamChannel, bool], None],
        outputs: str | None,
    ) -> None:
        self._open = open_stream
        self._prepare = prepare
        self._outputs = outputs
        self._opened: StreamChannel | None = None

    def follow(self, offset: int) -> None:
        stream = self._stream(wait=True)
        self._prepare(stream, offset == 0)
        stream.follow(offset)

    def send(self, lines: bytes) -> None:
        self._stream().send(lines)

    def receive(self) -> tuple[bytes, str | None]:
        return self._stream().receive()

    def read(self, path: str, offset: int) -> bytes:
        return self._stream().read(self._located(path), offset)

    def files(self, path: str) -> list[str]:
        return self._stream().files(self._located(path))

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _stream(self, wait: bool = False) -> StreamChannel:
        self._opened = self._opened or self._open(wait)
        return self._opened

    def _located(self, path: str) -> str:
        return f"{self._outputs}/{path}" if self._outputs and path.split("/")[2:3] == ["output"] else path
