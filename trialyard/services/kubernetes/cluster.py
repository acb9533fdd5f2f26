"""One experiment's objects in one namespace, as three watches show them, however many trials there are."""

import contextlib
import threading
from collections import defaultdict

from trialyard.services.kubernetes.api import EVENT, POD, Api, ApiError, Json, Kind
from trialyard.services.kubernetes.login import Login
from trialyard.services.kubernetes.mirror import Mirror
from trialyard.services.kubernetes.template import EXPERIMENT_LABEL, LEASE_LABEL


class Cluster:
    def __init__(self, login: Login, kind: Kind, experiment: str) -> None:
        self.api = Api(login)
        self.kind = kind
        self.changed = threading.Condition()
        selector = f"{EXPERIMENT_LABEL}={experiment}"
        self._jobs = Mirror(self.api, kind, self.changed, labelSelector=selector)
        self._pods = Mirror(self.api, POD, self.changed, self._remember, labelSelector=selector)
        self._warnings = Mirror(self.api, EVENT, self.changed, fieldSelector="type=Warning")
        self._unstarted = [self._jobs, self._pods, self._warnings]
        self._starting = threading.Lock()
        self._deleted: defaultdict[str, list[Json]] = defaultdict(list)  # pods, which say why they ended, by lease
        self._released: set[str] = set()
        self._closed = False

    def watch(self) -> None:
        """Comes before reading. Raises while the copies are out of date."""
        with self._starting:
            while self._unstarted:
                self._unstarted[0].start()
                del self._unstarted[0]
        if error := self._jobs.error or self._pods.error:
            raise ApiError(error)

    def job(self, name: str) -> Json | None:
        """One that has only just been created may not be in the copy yet, so the server has the last word."""
        found = (job for job in self._jobs.objects() if job["metadata"]["name"] == name)
        return next(found, None) or self.api.get(self.kind, name)

    def pods(self, lease: str) -> list[Json]:
        """Oldest first. Those that exist no more have the key `deleted`."""
        with self.changed:
            pods = [pod for pod in self._pods.objects() if _lease_of(pod) == lease]
            return sorted([*self._deleted.get(lease, []), *pods], key=lambda pod: pod["metadata"]["creationTimestamp"])

    def warning(self, prefix: str) -> str:
        """The latest failure of any object whose name starts so."""
        events = [e for e in self._warnings.objects() if e["involvedObject"].get("name", "").startswith(prefix)]
        events = [event for event in events if "Failed" in event.get("reason", "")]
        latest = max(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default=None)
        return f"{latest.get('reason')}: {' '.join(latest.get('message', '').split())[:400]}" if latest else ""

    def holds(self, lease: str) -> bool:
        return not self._closed and lease not in self._released

    def forget(self, lease: str) -> None:
        with self.changed:
            self._released.add(lease)
            self._deleted.pop(lease, None)
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self._closed = True
            self.changed.notify_all()
        for mirror in (self._jobs, self._pods, self._warnings):
            mirror.close()
        with contextlib.suppress(OSError):
            self.api.close()

    def _remember(self, pod: Json) -> None:
        if self.holds(_lease_of(pod)):
            self._deleted[_lease_of(pod)].append({**pod, "deleted": True})


def _lease_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"].get(LEASE_LABEL))
