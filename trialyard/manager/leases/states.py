"""The states of a lease while a manager holds it, and what moves it from one to another."""

from enum import StrEnum, auto


class HeldState(StrEnum):
    NEW = auto()  # It waits for the store to have it on disk.
    ACQUIRING = auto()  # The service is being asked for the workers.
    DENIED = auto()  # That has failed. Something may have been created all the same, so it is released.
    STARTING = auto()  # The service has granted them, and not every runner has said yet how much room it has.
    READY = auto()  # It takes trials.
    UNREACHABLE = auto()  # A connection is down. Its trials are taken to go on until `lostAfter` has passed.
    DRAINING = auto()  # It takes no more trials. Those that it has may finish.
    RELEASING = auto()  # Its files are being fetched, or the service is being asked to end it.
    RELEASE_DUE = auto()  # A release has failed, or was cut short by a crash, and will be tried again.
    RELEASED = auto()
    ABANDONED = auto()  # A stop could not reach it. Its spool may hold results, so it is left for a later manager.

    @property
    def is_open(self) -> bool:
        """Whether its runners are still listened to."""
        return self not in _CLOSED


class Trigger(StrEnum):
    REQUESTED = auto()
    GRANTED = auto()
    CALL_FAILED = auto()
    CONNECTED = auto()
    DISCONNECTED = auto()
    DRAIN = auto()
    RESCALED = auto()
    RELEASE = auto()
    RELEASED = auto()
    ABANDON = auto()


_CLOSED = {HeldState.RELEASING, HeldState.RELEASE_DUE, HeldState.RELEASED, HeldState.ABANDONED}
_WHILE_GRANTED = {
    Trigger.DRAIN: HeldState.DRAINING,
    Trigger.RESCALED: HeldState.STARTING,
    Trigger.RELEASE: HeldState.RELEASING,
    Trigger.ABANDON: HeldState.ABANDONED,
}

# A trigger that is not listed for a state leaves the lease as it is.
TRANSITIONS: dict[HeldState, dict[Trigger, HeldState]] = {
    HeldState.NEW: {Trigger.REQUESTED: HeldState.ACQUIRING, Trigger.RELEASE: HeldState.RELEASING},
    HeldState.ACQUIRING: {
        Trigger.GRANTED: HeldState.STARTING,
        Trigger.CALL_FAILED: HeldState.DENIED,
        Trigger.RELEASE: HeldState.RELEASING,
    },
    HeldState.DENIED: {Trigger.RELEASE: HeldState.RELEASING},
    HeldState.STARTING: {
        Trigger.CONNECTED: HeldState.READY,
        Trigger.DISCONNECTED: HeldState.UNREACHABLE,
        **_WHILE_GRANTED,
    },
    HeldState.READY: {Trigger.DISCONNECTED: HeldState.UNREACHABLE, **_WHILE_GRANTED},
    HeldState.UNREACHABLE: {Trigger.CONNECTED: HeldState.READY, **_WHILE_GRANTED},
    HeldState.DRAINING: _WHILE_GRANTED,
    HeldState.RELEASING: {Trigger.RELEASED: HeldState.RELEASED, Trigger.CALL_FAILED: HeldState.RELEASE_DUE},
    HeldState.RELEASE_DUE: {Trigger.RELEASE: HeldState.RELEASING},
    HeldState.RELEASED: {},
    HeldState.ABANDONED: {},
}
