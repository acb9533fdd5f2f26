"""The threads that one service's leases share."""

import math

from trialyard.manager.runtime import Runtime

MAX_THREADS = 128  # For each kind of call. Threads are only started when all the others are busy.


class Executors:
    """Each kind of call has threads of its own, so that calls that wait for hours cannot hold up a release."""

    def __init__(self, runtime: Runtime, service: str) -> None:
        self.acquiring = runtime.executor(f"{service}-acquire", MAX_THREADS)
        self.connecting = runtime.executor(f"{service}-connect", MAX_THREADS)
        self.messages = runtime.executor(f"{service}-messages", MAX_THREADS)  # Sends, and looks at mailboxes.
        self.streams = runtime.executor(f"{service}-stream", math.inf)  # A read from a live stream always waits.
        self.fetching = runtime.executor(f"{service}-fetch", MAX_THREADS)
        self.releasing = runtime.executor(f"{service}-release", MAX_THREADS)
        self.upkeep = runtime.executor(f"{service}-upkeep", MAX_THREADS)  # Statuses, renewals and interruptions.

    def close(self) -> None:
        for executor in vars(self).values():
            executor.close()
