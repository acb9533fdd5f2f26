"""A shell in an actor, as a pipe for the stream channel."""

import contextlib
import time
from typing import Any

from trialyard.runner.bundle import contents
from trialyard.services.base import ServiceError
from trialyard.services.calls import TIMEOUT_S
from trialyard.services.ray.cluster import Cluster
from trialyard.services.stream import SHELL

READ_S = 5.0  # The longest that one call waits in the actor.
FIND_S = 90.0  # To find an earlier manager's actor. Through Ray Client, the cluster starts a process for that.


class ActorPipe:
    """No call is repeated. After a failure, the channel is opened anew."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._broken = False
        self._number = self._tell("open", SHELL, contents.contents()[0], wait_s=FIND_S)

    def read(self, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        while (data := self._tell("read", self._number, READ_S)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("its actor does not answer.")
        return bytes(data)

    def write(self, data: bytes) -> None:
        self._tell("write", self._number, data)

    def close(self) -> None:
        if not self._broken:  # Otherwise the actor closes the shell by itself, later.
            with contextlib.suppress(ServiceError):
                self._tell("close", self._number)

    def _tell(self, method: str, *arguments: Any, wait_s: float = READ_S) -> Any:
        try:
            return self._cluster.call_once("tell", self._name, method, arguments, TIMEOUT_S, wait_s=wait_s)
        except ServiceError:
            self._broken = True
            raise
