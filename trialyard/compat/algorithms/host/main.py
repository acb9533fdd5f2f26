"""Holds one tuner or assessor. Each line on stdin is a call, [method, arguments...], and gets one line on stdout."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import inspect
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
import weakref
from typing import Any, Callable

HERE = os.path.dirname(os.path.abspath(__file__))
ORPHAN_S = 10  # How long a call may go on after the manager has gone.
THREAD_S = 60  # How long to wait for a tuner's own thread to deliver a trial, while no trial runs.


def load(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def mode_parameter(factory: Any) -> inspect.Parameter | None:
    """The constructor's `optimize_mode`, or that of a base class to which it may pass its keyword arguments."""
    for one in inspect.getmro(factory)[:-1] if inspect.isclass(factory) else [factory]:
        parameters = inspect.signature(one).parameters
        if "optimize_mode" in parameters:
            return parameters["optimize_mode"]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return None


def mode_of(value: Any) -> str | None:
    word = str(getattr(value, "value", value)).lower()
    return word if word in ("minimize", "maximize") else None


class Host:
    def __init__(self) -> None:
        self.algorithm: Any = None
        self.delivered: list[tuple[Any, Any]] = []  # not yet passed on
        self._given: dict[str, Any] = {}  # a tuner gets its own objects back
        self._callbacks: weakref.WeakSet[Any] = weakref.WeakSet()  # those that the tuner has kept
        self._histories: dict[str, list[Any]] = {}
        self._wants_dicts = False

    def examine(self, name: str, arguments: dict[str, Any], validator: str | None) -> dict[str, Any]:
        """Imports the class, and makes no object of it."""
        module, _, attribute = name.rpartition(".")
        try:
            found = vars(importlib.import_module(module))
        except ModuleNotFoundError as error:
            return {"noModule": error.name or "", "traceback": described()}
        if not callable(factory := getattr(sys.modules[module], attribute, None)):
            return {"noClass": [key for key, value in found.items() if inspect.isclass(value)]}
        parameters, mode = inspect.signature(factory).parameters.values(), mode_parameter(factory)
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        facts = {
            "methods": dir(factory) if inspect.isclass(factory) else None,
            "takes": None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in named],
            "needs": [p.name for p in named if p.default is p.empty],
            "mode": mode and mode_of(mode.default),
        }
        checker = load(validator)() if validator else None
        try:
            if checker:
                checker.validate_class_args(**arguments)
        except Exception as error:
            return {**facts, "invalid": str(error) or type(error).__name__}
        return facts

    def create(self, name: str, arguments: dict[str, Any], mode: str) -> None:
        factory = load(name)
        mend_metis()
        if not logging.getLogger().handlers:  # the genuine package has set this up
            logging.basicConfig(level=logging.INFO, format="[%(asctime)s] %(levelname)s (%(name)s) %(message)s")
        parameter = mode_parameter(factory)
        own: Any = arguments.get("optimize_mode", parameter and parameter.default)
        if own is inspect.Parameter.empty or mode_of(own) not in (mode, None):
            arguments["optimize_mode"] = type(own)(mode) if hasattr(own, "value") else mode
        self.algorithm = factory(**arguments)

    def tell(self, method: str, *arguments: Any) -> None:
        """For the methods that are optional."""
        if hasattr(self.algorithm, method):
            getattr(self.algorithm, method)(*arguments)

    def leave(self, hook: str) -> None:
        algorithm, self.algorithm = self.algorithm, None
        if hasattr(algorithm, hook):
            getattr(algorithm, hook)()

    def generate(self, parameter_id: int) -> bool:
        def deliver(parameter_id: Any, parameters: Any) -> None:
            self._given[str(parameter_id)] = parameters
            self.delivered.append((parameter_id, json.dumps(parameters, default=plain, allow_nan=False)))

        self._callbacks.add(deliver)
        for parameters in self.algorithm.generate_multiple_parameters([parameter_id], st_callback=deliver)[:1]:
            deliver(parameter_id, parameters)
        return bool(self.delivered)

    def linger(self) -> None:
        """Waits for a late trial, as long as the tuner has kept its callback and has a thread of its own."""
        deadline = time.monotonic() + THREAD_S
        while not self.delivered and self._callbacks and threading.active_count() > 2 and time.monotonic() < deadline:
            time.sleep(0.02)

    def conclude(self, parameter_id: Any, value: Any, trial: str | None, success: bool) -> None:
        parameters = self._given.pop(str(parameter_id), None)
        if value is not None:
            self._receive(parameter_id, parameters, value, customized=False, trial_job_id=trial)
        self.tell("trial_end", parameter_id, success)

    def offer(self, parameters: Any, value: Any, trial: str) -> None:
        """The result of a trial that the user added."""
        if getattr(self.algorithm, "_accept_customized", False):
            self._receive(None, parameters, value, customized=True, trial_job_id=trial)

    def import_data(self, records: list[tuple[Any, Any]]) -> None:
        self._with_values(
            lambda form: self.tell("import_data", [{"parameter": p, "value": form(v)} for p, v in records])
        )

    def assess(self, trial: str, first: int, values: list[Any], heed: bool) -> int | None:
        """With `heed`, stops at the first bad verdict, and says after how many reports that came."""
        history = self._histories.setdefault(trial, [])
        del history[first:]
        for value in values:
            history.append(value)
            verdict = self._with_values(lambda form: self.algorithm.assess_trial(trial, list(map(form, history))))
            good = verdict.item() if hasattr(verdict, "item") else getattr(verdict, "value", verdict)
            if not isinstance(good, bool):
                raise TypeError(f"assess_trial must return an AssessResult or a bool, not {verdict!r:.60}")
            if heed and not good:
                return len(history)
        return None

    def end_assessed(self, trial: str, success: bool) -> None:
        if self._histories.pop(trial, None):
            self.tell("trial_end", trial, success)

    def _receive(self, parameter_id: Any, parameters: Any, value: Any, **more: Any) -> None:
        self._with_values(
            lambda form: self.algorithm.receive_trial_result(parameter_id, parameters, form(value), **more)
        )

    def _with_values(self, call: Callable[[Callable[[Any], Any]], Any]) -> Any:
        """The store cannot tell 0.5 from {"default": 0.5}. An algorithm that fails on a number gets dicts from then."""
        if not self._wants_dicts:
            try:
                return call(lambda value: value)
            except (TypeError, AttributeError) as error:
                if not str(error).startswith(("'float' object", "argument of type 'float'")):
                    raise
                self._wants_dicts = True
                with contextlib.suppress(Exception):
                    return self._with_values(call)
                raise
        return call(lambda value: value if isinstance(value, dict) else {"default": value})


def mend_metis() -> None:
    """It hands scipy a starting point of the shape (1, n), which scipy flattened up to 1.10 and now refuses."""
    module: Any = sys.modules.get("nni.algorithms.hpo.metis_tuner.lib_acquisition_function")
    if minimize := getattr(module, "minimize", None):
        module.minimize = lambda fun, x0, **more: minimize(fun, x0.ravel(), **more)


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a trial's parameters travel as JSON, and cannot hold a {type(value).__name__}")


def described() -> str:
    """The current exception, from the first frame that is not ours or the import system's."""
    kind, error, frame = sys.exc_info()
    while frame and (frame.tb_frame.f_globals is globals() or "importlib" in frame.tb_frame.f_code.co_filename):
        frame = frame.tb_next
    return "".join(traceback.format_exception(kind, error, frame)).rstrip()


def listen(descriptor: int, calls: queue.SimpleQueue[Any]) -> None:
    with open(descriptor, "rb") as lines:
        for line in lines:
            calls.put(line)
    calls.put(None)
    time.sleep(ORPHAN_S)
    os.killpg(0, signal.SIGKILL)  # this process leads a group of its own


def main() -> None:
    # Our stand-in for `nni` comes last on the path. A project's modules come after the installed ones, as in NNI.
    sys.path[:] = [*(entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)), *sys.argv[1:]]
    sys.path.append(HERE)
    del sys.argv[1:]
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(os.dup(0), calls), daemon=True).start()
    replies = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    host = Host()
    for line in iter(calls.get, None):
        method, *arguments = json.loads(line)
        try:
            result, count = getattr(host, method)(*arguments), len(host.delivered)
            reply = json.dumps({"result": result, "delivered": host.delivered[:count]}, default=plain)
            del host.delivered[:count]
        except BaseException:
            print(text := described(), flush=True)
            with contextlib.suppress(BaseException):
                host.leave("_on_error")
            print(json.dumps({"error": text}), file=replies, flush=True)
            return
        print(reply, file=replies, flush=True)
    host.leave("_on_exit")


if __name__ == "__main__":
    main()
