"""All that calls Ray. It runs in a process of its own, as Ray's driver prints, takes over signals and may abort."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray.experimental import internal_kv as store
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from trialyard.runner import layout
from trialyard.services.ownership import job_name
from trialyard.services.ray import actor
from trialyard.services.ray.names import actor_name, actor_names

Json = dict[str, Any]
THREADS = 16  # In each actor. An open channel may keep two of them busy.


class Driver:
    """Each call is safe to repeat, but for `tell`.

    A waiting actor cannot be asked anything, so a lease's stamp is a record in the cluster's key-value store.
    Beside it is a mark for each actor that has been seen to run, and so may have a runner.
    """

    def __init__(self) -> None:
        self._prefix = ""
        self._handles: dict[str, Any] = {}
        self._pings: dict[str, Any] = {}
        self._finding = threading.Lock()
        self._writing = threading.Lock()  # It keeps a record from being written after its lease's deletion.

    def connect(self, address: str, namespace: str) -> tuple[str, str]:
        """Ray's version, and the address that `auto` has led to."""
        ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
        ray.init(address, namespace=namespace, log_to_driver=False, logging_level=logging.WARNING)
        self._prefix = f"trialyard/{namespace}/"
        self._class = ray.remote(actor.TrialyardWorker)
        return ray.__version__, ray.get_runtime_context().gcs_address if address == "auto" else address

    def stamp(self, lease: str, record: Json) -> None:
        store._internal_kv_put(self._key(lease, "stamp"), json.dumps(record))

    def renew(self, lease: str, record: Json) -> None:
        self._add(lease, "stamp", json.dumps(record))

    def stamps(self) -> list[str]:
        values = [store._internal_kv_get(key) for key in self._keys() if key.endswith("/stamp")]
        return [value.decode(errors="replace") for value in values if value]

    def create(self, lease: str, nodes: int, request: Json) -> None:
        names, custom = actor_names(lease, nodes), dict(request["resources"])
        options = {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", None),
            "resources": custom,
            "runtime_env": request.get("runtimeEnv"),
            "lifetime": "detached",
            "get_if_exists": True,
            "max_restarts": 0,
            "max_concurrency": THREADS,
        }
        group = self._group(lease) if nodes > 1 else None
        if nodes > 1 and group is None:
            bundles = [request["resources"]] * nodes
            group = ray.util.placement_group(bundles, request["placement"], job_name(lease), "detached")
        for node, name in enumerate(names):
            if group:
                options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, node)
            job = actor.Job(
                base=request["workingDirectory"],
                root=name,
                mailbox=layout.mailbox(lease, node),
                patience_s=request["orphanTimeout"],
                group=job_name(lease) if group else None,
                peers=[peer for peer in names if peer != name],
                records=self._key(lease, ""),
            )
            self._handles[name] = self._class.options(name=name, **options).remote(job)

    def survey(self, leases: dict[str, int]) -> Json:
        """For the actors of these leases: which have `started`, and why any is `gone`. And the cluster's room."""
        living, keys = set(ray.util.list_named_actors()), set(self._keys())
        actors = {actor_name(lease, node): (lease, str(node)) for lease in leases for node in range(leases[lease])}
        started = {name for name, parts in actors.items() if self._key(*parts) in keys}
        for name in self._answering((actors.keys() & living) - started):
            self._add(*actors[name], "started")
            started.add(name)
        gone = {name: self._cause_of_death(name) for name in actors.keys() - living}
        return {"started": started, "gone": gone, **(self.room() if actors.keys() - started else {})}

    def room(self) -> Json:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        return {"nodes": [node["Resources"] for node in nodes if node["Alive"]], "free": ray.available_resources()}

    def tell(self, name: str, method: str, arguments: list[Any], timeout_s: float) -> Any:
        return ray.get(getattr(self._handle(name), method).remote(*arguments), timeout=timeout_s)

    def end(self, lease: str, nodes: int, timeout_s: float) -> None:
        """Ends the trials in good order. Where that fails, the guard does it once the actor is killed."""
        calls = []
        for node, name in enumerate(actor_names(lease, nodes)):
            if store._internal_kv_exists(self._key(lease, str(node))):
                with contextlib.suppress(LookupError):
                    calls.append(self._handle(name).end.remote())
        if calls:
            ray.wait(calls, num_returns=len(calls), timeout=timeout_s)

    def delete(self, lease: str, nodes: int) -> None:
        for name in actor_names(lease, nodes):
            with contextlib.suppress(ValueError):  # It is raised once the name is free.
                while True:
                    ray.kill(ray.get_actor(name))
                    time.sleep(0.05)
            self._handles.pop(name, None)
            self._pings.pop(name, None)
        if nodes > 1 and (group := self._group(lease)):
            ray.util.remove_placement_group(group)
        with self._writing:
            for part in (*map(str, range(nodes)), "stamp"):
                store._internal_kv_del(self._key(lease, part))

    def _answering(self, names: set[str]) -> list[str]:
        """Each of these actors is pinged once, and answers when it has started."""
        for name in names - self._pings.keys():
            with contextlib.suppress(LookupError):
                self._pings[name] = self._handle(name).ping.remote()
        pings = {ping: name for name in names if (ping := self._pings.get(name))}
        answering = []
        for ping in ray.wait(list(pings), num_returns=len(pings), timeout=0.2)[0] if pings else ():
            self._pings.pop(pings[ping], None)
            with contextlib.suppress(ray.exceptions.RayError):  # It has died, which the next survey will show.
                ray.get(ping)
                answering.append(pings[ping])
        return answering

    def _handle(self, name: str) -> Any:
        """Ray Client learns a found actor's methods through a task on first use, which is not thread-safe."""
        if (handle := self._handles.get(name)) is None:
            with self._finding:
                try:
                    handle = self._handles.get(name) or ray.get_actor(name)
                except ValueError:
                    raise LookupError(name) from None
                handle.ping  # noqa: B018
                self._handles[name] = handle
        return handle

    def _group(self, lease: str) -> Any:
        try:
            return ray.util.get_placement_group(job_name(lease))
        except ValueError:
            return None

    def _cause_of_death(self, name: str) -> str:
        """Known only if this process has seen it alive."""
        try:
            if name in self._handles:
                self.tell(name, "ping", [], 2)
        except ray.exceptions.GetTimeoutError:
            pass
        except Exception as error:
            return str(error)
        return ""

    def _key(self, lease: str, part: str) -> str:
        return f"{self._prefix}{lease}/{part}"

    def _keys(self) -> list[str]:
        return [key.decode() for key in store._internal_kv_list(self._prefix)]

    def _add(self, lease: str, part: str, value: str) -> None:
        with self._writing:
            if store._internal_kv_exists(self._key(lease, "stamp")):
                store._internal_kv_put(self._key(lease, part), value)


def serve() -> None:
    """Answers the manager, each call in a thread, and ends with it."""
    driver, manager, sending = Driver(), Connection(int(sys.argv[1])), threading.Lock()

    def answer(number: int, method: str, arguments: list[Any]) -> None:
        reply: tuple[int, Any, Any]
        try:
            reply = number, getattr(driver, method)(*arguments), None
        except BaseException as error:
            # As plain text, for the manager does not import Ray.
            cause = getattr(error, "cause", None) or error
            reply = number, None, ([kind.__name__ for kind in type(cause).__mro__], str(cause))
        with sending:
            manager.send(reply)

    # The pool's threads stay: Ray ties some of its state to the thread that connected.
    pool = ThreadPoolExecutor(10_000)
    try:
        while True:
            pool.submit(answer, *manager.recv())
    finally:
        os._exit(0)  # It exits at once, so that nothing is created after the manager's death.
