"""One TPU on the platform, alone or behind a queued resource of the same name: created, waited for and deleted."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trialyard.runner.jobs.tpu_watchdog import unused_name
from trialyard.services import calls
from trialyard.services.base import ServiceError, Status
from trialyard.services.ownership import Stamp
from trialyard.services.tpu.api import Api, ApiError, Json, is_passing, library
from trialyard.services.tpu.request import startup_script
from trialyard.spec.leases import with_lease
from trialyard.spec.values import format_duration

DELETE_S = 1800  # a TPU that is being created cannot be deleted until it is
LOOKS = 3  # at least, for a TPU that may not be visible yet

_GONE = {
    "PREEMPTED": "was pre-empted",
    "TERMINATED": "was terminated, for maintenance or at the end of its life",
    "STOPPED": "was stopped",
    "DELETING": "was deleted",
}


class NameTaken(ServiceError):
    """The TPU of that name is not this lease's, so it is left alone."""


def pauses(first: float = 0.2, longest: float = 15) -> Iterator[float]:
    while True:
        yield first
        first = min(1.5 * first, longest)


def state_of(thing: Any) -> str:
    """Of a node or a queued resource. One that is newer than the client is a number."""
    state = getattr(thing.state, "state", thing.state)
    return str(getattr(state, "name", state))


def stamp_of(thing: Any) -> Stamp | None:
    nodes = [spec.node for spec in thing.tpu.node_spec] if hasattr(thing, "tpu") else [thing]
    return Stamp.read(dict(nodes[0].labels)) if len(nodes) == 1 else None


class Slice:
    """`lease` is None where it is not known: then any TPU of that name with a whole stamp is the one."""

    def __init__(self, api: Api, request: Mapping[str, Any], lease: str | None, visible_within_s: float) -> None:
        self.request: Json = with_lease(dict(request), lease or "")
        self.name: str = self.request["name"]
        self.parent = f"projects/{self.request['project']}/locations/{self.request['zone']}"
        self.path = f"{self.parent}/nodes/{self.name}"
        self.doing = "asking for a TPU"  # why its trial waits
        self.requested = False  # a create of this process may have been taken
        self.settled = False  # no create can still bring it into sight: if it is not found, it is gone
        self.interrupted = threading.Event()
        self._api = api
        self._lease = lease
        self._visible_within_s = visible_within_s
        self._queue = f"{self.parent}/queuedResources/{self.name}" if self.request["queued"] else None

    def __str__(self) -> str:
        return f"the TPU {self.name} ({self.request['zone']}, {self.request['project']})"

    def check_deletable(self) -> None:
        """Deletes a name that nothing has: "not found" shows that the account may delete."""
        kind = "queued_resource" if self._queue else "node"
        try:
            self._api.find(f"delete_{kind}", {"name": unused_name(self._queue or self.path)}, self.interrupted.is_set)
        except ApiError as error:
            if error.status != 403 or not error.permanent:
                raise
            raise ServiceError(f"{error} No TPU is created by a login that may not delete.", permanent=True) from None

    def bring_up(self, metadata: Mapping[str, str], notify: Callable[[str], None]) -> Any:
        """Returns the node once it is ready. Where the zone has no capacity, it asks again until interrupted."""
        waits, told = pauses(1, 120), False
        while True:
            try:
                return self._await_ready(self._create(metadata))
            except ApiError as error:
                if not error.no_capacity or self._queue:
                    raise
                self.doing = str(error)
            if not told:
                notify(f"{self.name}: {self.doing} Asking again until startTimeout.")
                told = True
            self.pause(next(waits))

    def pause(self, seconds: float) -> None:
        if self.interrupted.wait(seconds):
            raise ServiceError(f"it was given up: {self.doing}")

    def node(self, given_up: Callable[[], bool] = lambda: False) -> Any:
        return self._ours(self._api.find("get_node", {"name": self.path}, given_up))

    def exists(self) -> bool:
        try:
            return self._deletable() is not None
        except NameTaken:
            return False

    def host_keys(self) -> list[tuple[tuple[str, str], ...]]:
        """By worker, as each has published them at its boot."""
        reply = self._api.find("get_guest_attributes", {"name": self.path}, self.interrupted.is_set)
        return [
            tuple(
                (item.key, item.value) for item in worker.query_value.items if item.key.startswith(("ssh-", "ecdsa-"))
            )
            for worker in (reply.guest_attributes if reply else [])
        ]

    def gone(self, node: Any) -> Status | None:
        """Why it is. None for any state that it may come back from, such as a repair or one that we do not know."""
        if node is not None and state_of(node) not in _GONE:
            return None
        words = _GONE[state_of(node)] if node is not None else "was deleted"
        if words == "was deleted" and self._queue:
            queued = self._queued()
            if queued is not None and getattr(queued.state.state_initiator, "name", "") == "SERVICE":
                words = "was pre-empted"
        return Status("gone", f"the TPU {self.name} {words}")

    def update(self, step: str, field: str, values: Mapping[str, str]) -> None:
        """Adds to the node's `labels` or `metadata`."""
        if (node := self.node()) is not None and state_of(node) == "READY":
            changed = {"name": self.path, field: {**getattr(node, field), **values}}
            try:
                self._api.call(step, "update_node", {"node": changed, "update_mask": {"paths": [field]}})
            except ApiError as error:
                if error.status not in (404, 409):  # gone meanwhile, or busy with another change
                    raise

    def renew(self) -> None:
        assert self._lease
        self.update("renew", "labels", Stamp.now(self._lease, self.request["ttl"]).labels())

    def delete(self, notify: Callable[[str], None]) -> bool:
        """Returns when neither the node nor its queued resource is there. False if they never were."""
        began, found, refusal = time.monotonic(), False, ""
        for look, pause in enumerate(pauses(0.1), 1):
            waited = time.monotonic() - began
            thing = self._deletable()
            if thing is not None:
                found = True
                refusal = self._ask_deletion(thing) if state_of(thing) != "DELETING" else "it is still being deleted."
            elif self.settled or (look >= LOOKS and waited >= self._visible_within_s):
                break
            elif look == 1:
                wait = format_duration(self._visible_within_s)
                notify(f"There is no sign of {self}. Looking for {wait}, as a new one may not be visible yet.")
            if thing is not None and waited > DELETE_S:
                raise ServiceError(f"{self} may still bill: {refusal}")
            time.sleep(pause)
        return found

    def _deletable(self) -> Any:
        """A queued resource takes its node with it, and would be left behind by the node."""
        node = self.node()
        queued = self._queued() if node is None or node.queued_resource else None
        return node if queued is None else queued

    def _ask_deletion(self, thing: Any) -> str:
        try:
            if hasattr(thing, "tpu"):
                self._api.call("delete", "delete_queued_resource", {"name": self._queue, "force": True})
            else:
                self._api.call("delete", "delete_node", {"name": self.path})
        except ApiError as error:
            if error.status not in (400, 404, 409):  # those mean "not in this state"
                raise ServiceError(f"{self} may still bill: {error}") from None
            return str(error)
        return "its deletion has no effect."

    def _queued(self, given_up: Callable[[], bool] = lambda: False) -> Any:
        if self._queue:
            return self._ours(self._api.find("get_queued_resource", {"name": self._queue}, given_up))
        return None

    def _ours(self, thing: Any) -> Any:
        if thing is not None:
            stamp = stamp_of(thing)
            if stamp is None or self._lease not in (None, stamp.lease):
                raise NameTaken(f"{self} was created by somebody else, and is left alone.")
            self.settled = True
        return thing

    def _create(self, metadata: Mapping[str, str]) -> str | None:
        """The operation's name. None if an earlier create was taken: the name is unique, so there is no second TPU."""
        method, request = self._creation(metadata)

        def send() -> Any:
            before, self.requested, self.settled = (self.requested, self.settled), True, False
            try:
                return self._api.once(method, request)
            except ApiError as error:
                if error.no_capacity or (400 <= error.status < 500 and error.status not in (408, 409)):
                    self.requested, self.settled = before  # a plain no
                raise

        self.pause(0)
        try:
            return str(calls.call("create", send, is_passing, given_up=self.interrupted.is_set).operation.name)
        except ApiError as error:
            if error.status == 409 and not error.no_capacity:
                return None
            raise

    def _creation(self, metadata: Mapping[str, str]) -> tuple[str, Json]:
        assert self._lease
        asked, types = self.request, library()
        script = startup_script(f"{asked['apiEndpoint']}/v2/{self._queue or self.path}", asked["selfDeletion"])
        node = asked["node"] | {
            "labels": asked["node"]["labels"] | Stamp.now(self._lease, asked["ttl"]).labels(),
            "metadata": {**metadata, "startup-script": script},
        }
        where = {"parent": self.parent}
        if not self._queue:
            return "create_node", where | {"node_id": self.name, "node": types.Node.from_json(json.dumps(node))}
        body = asked["queuedResource"] | {"tpu": {"nodeSpec": [where | {"nodeId": self.name, "node": node}]}}
        queued = types.QueuedResource.from_json(json.dumps(body))
        return "create_queued_resource", where | {"queued_resource_id": self.name, "queued_resource": queued}

    def _await_ready(self, operation: str | None) -> Any:
        given_up, expected_at, waits = self.interrupted.is_set, time.monotonic(), pauses()
        misses, seen = 0, False
        while True:
            if operation:  # only it knows why a node that never came to be has failed
                progress = self._api.find("get_operation", {"name": operation}, given_up)
                if progress is not None and progress.HasField("error"):
                    self.settled = True
                    raise ApiError.of_operation(progress.error)
                operation = operation if progress is not None and not progress.done else None
                expected_at = time.monotonic()
            queued = self._queued(given_up)
            node = self.node(given_up) if not self._queue or self._granted(queued) else None
            seen = seen or node is not None or queued is not None
            if node is not None:
                if status := self.gone(node):
                    raise ServiceError(f"{status.reason} while it started.")
                if state_of(node) == "READY":
                    return node
                self.doing = f"the TPU {self.name} is {state_of(node)}. {node.health_description}".strip(". ")
            elif queued is None and not operation:
                misses += 1
                if seen or (misses > LOOKS and time.monotonic() - expected_at > self._visible_within_s):
                    raise ServiceError(f"{self} was requested, but is not there.")
            self.pause(next(waits))

    def _granted(self, queued: Any) -> bool:
        if queued is None:
            return False
        state = state_of(queued)
        if state == "FAILED":
            raise ApiError.of_operation(queued.state.failed_data.error)
        if state in ("SUSPENDING", "SUSPENDED", "DELETING"):
            raise ServiceError(f"the queued resource {self.name} was taken back before it started: it is {state}.")
        self.doing = f"the queued resource {self.name} is {state}"
        return state == "ACTIVE"
