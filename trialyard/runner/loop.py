"""The runner itself: starts the attempts it is told to, watches them, and ends whole process trees."""

from __future__ import annotations

import contextlib
import functools
import os
import selectors
import signal
import time
from typing import TYPE_CHECKING, Any

from trialyard.runner import files
from trialyard.runner.attempt.attempt import Attempt, Start, base_environment
from trialyard.runner.attempt.output import TAIL
from trialyard.runner.attempt.prepared import Ahead
from trialyard.runner.attempt.spawn import spawn_trial
from trialyard.runner.code.kept_code import CodeKeeper
from trialyard.runner.code.written import WrittenFiles
from trialyard.runner.host import gpus, processes
from trialyard.runner.host.disk_full import DiskWatch
from trialyard.runner.host.gpu_watch import GpuWatch
from trialyard.runner.host.job_deadline import JobDeadline
from trialyard.runner.host.process_owners import ProcessOwners
from trialyard.runner.host.processes import GRACE_S
from trialyard.runner.protocol import VERSION, decode
from trialyard.runner.transport.mailbox import EnvironmentPipe, Mailbox, Wakeup, read_lines
from trialyard.runner.transport.spool import Spool

if TYPE_CHECKING:
    from trialyard.runner.preload.servers import ForkServers

LINGER_S = 0.5  # for what outlives the command, such as a `tee`, to finish by itself
GIVE_UP_S = 30.0  # on a process that SIGKILL does not end
TICK_S = 0.05
LOOKS_PER_S = 2000  # at running attempts' files. With many of them, ticks come less often
BATCH_S = 0.25  # how long the manager may be left asleep while orders are queued
SCAN_S = 1.0
HINT_S = (0.3, 60.0)  # imports cannot matter to a trial that is shorter or longer
FIRST_CONTACT_S = 3600.0  # until a manager says how long to wait for it
NO_FILES = "its runner may open no more files. Raise the hard limit (ulimit -Hn)"


class Runner:
    def __init__(self, box: Mailbox, root: str, bundle: str) -> None:
        self._box = box
        self._root = root
        self._bundle = bundle
        self._spool = Spool(box)
        self._room = DiskWatch(box.spool)
        self._commands = os.open(box.commands, os.O_RDONLY | os.O_CREAT, 0o600)
        self._offset = 0
        self._wakeup = Wakeup(box.command_wakeup)
        self._selector = selectors.DefaultSelector()
        self._mark = box.mark()
        self._handover = EnvironmentPipe(box.environment_pipe)
        self._inherited = dict(os.environ)
        self._families = ProcessOwners(self._mark)
        self._pool = gpus.GpuPool()
        self._lifetime = JobDeadline(root)
        self._code = CodeKeeper(box.folder, bundle, self._spool.emit)
        self._written: WrittenFiles | None = None
        self._needed = [path for path in (box.lock, root) if os.path.exists(path)]
        self._gpu_watch = GpuWatch(self._pool, os.path.join(box.folder, "gpus"))
        self._settings: dict[str, Any] = {}
        self._env: dict[str, str] = {}
        self._seen: set[str] = set()
        self._queue: dict[str, dict[str, Any]] = {}
        self._ahead = Ahead()
        self._running: dict[str, Attempt] = {}
        self._strays: dict[int, float] = {}  # left by attempts that have ended, with when they were told to go
        self._unscanned = False
        self._capacity: object = None
        self._leaving: str | None = None
        self._said_leaving = False
        self._slots = 0
        self._exit_code = 0
        self._oom_kills = processes.oom_kills()
        self._ticked = self._scanned = self._attended = self._rung = time.monotonic()
        self._ping = 0
        self._warm: ForkServers | None = None
        self._hinted = False
        self._terse = False  # the last attempt was very short, and printed only a little, all to stdout
        self._max_running = 0

    def run(self) -> int:
        self._listen()
        self._spool.emit("ready", version=VERSION, pid=os.getpid(), born=processes.born(os.getpid()), mark=self._mark)
        while True:
            self._obey()
            self._reap()
            self._start_queued()
            now = time.monotonic()
            tick_s = min(max(TICK_S, len(self._running) / LOOKS_PER_S), SCAN_S)
            tick = now - self._ticked >= tick_s
            if tick or (self._leaving and self._unscanned and not self._running):
                self._tick(now)
            can_wait = len(self._queue) > 2 * self._slots  # then the manager hears of many ends at once
            if ring := tick and (not can_wait or now - self._rung >= BATCH_S):
                self._rung = now
            self._spool.flush(ring, can_wait)
            if self._terse and self._queue and self._pool.capacity()[0] is None and not self._room.full:  # no GPUs
                self._ahead.fill(self._queue.values(), self._prepared)
            if self._leaving and not (self._running or self._unscanned or self._strays):
                break
            busy = self._running or self._queue or self._leaving or self._strays or self._wakeup.fd is None
            for key, _ in self._selector.select(tick_s if busy else 0.5):
                key.data()
        self._code.close()
        self._spool.emit("exit", reason=self._leaving, code=self._exit_code)
        self._spool.flush()
        return self._exit_code

    def _listen(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_leaving", self._leaving or "preempted"))
        self._selector.register(woken, selectors.EVENT_READ, lambda: os.read(woken, 4096))
        if self._wakeup.fd is not None:
            self._selector.register(self._wakeup.fd, selectors.EVENT_READ, self._wakeup.clear)

    # Commands

    def _obey(self) -> None:
        lines = read_lines(self._commands, self._offset)
        self._offset += len(lines)
        for command in decode(lines):
            self._attended = time.monotonic()
            kind, name = command["type"], command.get("attempt", "")
            if kind == "configure":
                self._configure(command)
            elif kind == "start" and name not in self._seen:
                self._seen.add(name)
                self._queue[name] = command
            elif kind == "stop":
                self._stop(name, "stopped")
            elif kind == "limit":
                self._slots = command["slots"]
                self._max_running = processes.make_room_for(self._slots)
                for attempt in self._running.values():
                    attempt.limit_s = command.get("limit", attempt.limit_s)  # in a suite, each has its own
                for order in self._queue.values():
                    order["limit"] = command.get("limit", order["limit"])
            elif kind == "shutdown":
                self._leaving = self._leaving or "stopped"
        if not all(map(files.is_there, self._needed)):  # no manager could reach it, or stop its trials
            self._leaving = self._leaving or "folder_gone"
        if self._leaving:
            if not self._said_leaving:  # its trials may take seconds to end, and no new one is to come meanwhile
                self._said_leaving = True
                self._spool.emit("leaving", reason=self._leaving)
            for name in [*self._queue, *self._running]:
                self._stop(name, self._leaving)
            if self._warm and self._warm.close():
                self._unscanned = True

    def _configure(self, settings: dict[str, Any]) -> None:
        # A job whose code cannot be replaced is told no version, and keeps the one that it has.
        self._settings = {"code": self._settings.get("code"), **settings, "commands": self._box.commands}
        self._capacity = None
        self._code.configure(settings)
        if "written" in settings:
            self._written = self._written or WrittenFiles(self._root, **settings["written"])
            self._written.watch(settings["cwd"])
        self._inherited = self._handover.take() or self._inherited
        self._ahead.clear()
        self._env = base_environment(self._inherited, settings, self._bundle, self._mark)
        try:
            self._pool.configure(settings["gpus"], self._env.get("CUDA_VISIBLE_DEVICES"))
        except gpus.GpuError as error:
            self._spool.emit("refused", reason=str(error))
        else:
            self._announce()

    def _announce(self) -> None:
        capacity = self._pool.capacity()
        if capacity != self._capacity:
            self._capacity = capacity
            self._spool.emit("capacity", version=VERSION, slots=capacity[0], reason=capacity[1])

    def _stop(self, name: str, cause: str) -> None:
        if name in self._running:
            self._running[name].end(cause)
        elif self._queue.pop(name, None) or name not in self._seen:
            self._seen.add(name)
            self._ahead.drop(name)
            self._ended(name, cause=cause, code=None)

    def _start_queued(self) -> None:
        for name, order in list(self._queue.items()):
            if len(self._running) >= self._slots:  # it was sent in advance, or `limit` is yet to come
                break
            if self._room.full:
                break
            if not self._running and not self._lifetime.admits(order):
                self._leaving = "idle"  # the manager gives the trial to a new job
                break
            crowded = len(self._running) >= self._max_running
            cards = None if crowded else self._pool.take()
            if cards is None:
                if not order.get("waits"):
                    order["waits"] = True
                    self._spool.emit("waiting", attempt=name, reason=NO_FILES if crowded else self._pool.capacity()[1])
                continue
            try:
                attempt = self._begin(order, cards)
            except (OSError, ValueError) as error:
                self._pool.give_back(cards)
                if self._room.probe():
                    break
                del self._queue[name]
                self._ended(name, cause="error", code=None, error=str(error))
                continue
            if attempt is None:  # the fork server's answer wakes the loop
                self._pool.give_back(cards)
                break
            del self._queue[name]
            attempt.gpus = cards
            self._running[name] = attempt
            if not (self._terse and self._queue):  # else it may well be over by the next tick, and wakes us only once
                self._watch(attempt)
            self._spool.emit("started", attempt=name, gpus=cards, code=self._settings["code"])

    def _begin(self, order: dict[str, Any], cards: list[str]) -> Attempt | None:
        """None if it has to wait for a fork server."""
        mirror, order = self._code.prepare(order)
        if mirror:
            self._settings = {**self._settings, "cwd": mirror}
            self._ahead.clear()
        start: Start | None = spawn_trial
        if "preload" in order:
            start = self._warmth().starter(order, self._settings, self._environment(cards))
        if start is None:
            return None
        attempt = self._ahead.take(order["attempt"]) or self._prepared(order, cards)
        attempt.begin(start)
        self._code.started(attempt)
        return attempt

    def _prepared(self, order: dict[str, Any], cards: list[str] | None = None) -> Attempt:
        emit = functools.partial(self._spool.emit, attempt=order["attempt"])
        return Attempt(order, self._root, self._settings, self._environment(cards or []), emit, start=None)

    def _environment(self, cards: list[str]) -> dict[str, str]:
        return {**self._env, **self._pool.environment(cards)}

    def _warmth(self) -> ForkServers:
        if self._warm is None:
            from trialyard.runner.preload.servers import ForkServers

            self._warm = ForkServers(self._root, self._bundle, self._selector, self._spool.emit)
        return self._warm

    def _hint(self, attempt: Attempt) -> None:
        """Only the first trial that succeeds is looked at."""
        self._hinted, took = True, time.monotonic() - attempt.began
        if self._settings.get("hintPreload") and HINT_S[0] < took < HINT_S[1] and not self._leaving:
            self._warmth().survey(attempt.order, self._settings, self._env, took)

    # Processes

    def _watch(self, attempt: Attempt) -> None:
        if not attempt.watched:
            attempt.watched = True
            for fd in attempt.pipes:
                self._selector.register(fd, selectors.EVENT_READ, functools.partial(self._pump, attempt, fd))

    def _pump(self, attempt: Attempt, fd: int) -> bool:
        moved = attempt.pump(fd)
        if moved is None:
            self._close_pipe(attempt, fd)
        return bool(moved)

    def _close_pipe(self, attempt: Attempt, fd: int) -> None:
        if attempt.watched:
            self._selector.unregister(fd)
        os.close(fd)
        del attempt.pipes[fd]

    def _drain(self, attempt: Attempt) -> None:
        for fd in list(attempt.pipes):
            for _ in range(32):  # more than a pipe holds; a survivor may never stop writing
                if not self._pump(attempt, fd):
                    break

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            if (probe := self._gpu_watch.process) and probe.pid == pid:
                probe.returncode = code
            for attempt in [a for a in self._running.values() if a.code is None and a.process.pid == pid]:
                attempt.exited(code)
                self._exited(attempt)

    def _exited(self, attempt: Attempt) -> None:
        self._drain(attempt)
        now = time.monotonic()
        # Reading the process table costs more than a very short trial does. If one of those left something
        # that holds neither its output nor its group, the next regular scan finds it.
        brief = now - attempt.began < SCAN_S and not attempt.gpus
        tidy = attempt.end_from is None and not attempt.pipes and not attempt.killed_from_outside
        if tidy and attempt.group_is_gone() and (brief or self._families.has_only(self._leaders())):
            self._unscanned = True
            self._finish(attempt)
            return
        self._watch(attempt)
        if attempt.end_from is None:
            attempt.end_from = now + LINGER_S
            self._ticked = 0

    def _finish(self, attempt: Attempt) -> None:
        self._drain(attempt)
        for fd in list(attempt.pipes):
            self._close_pipe(attempt, fd)
        attempt.close()
        self._code.ending(attempt)
        wrote = self._written and not self._queue and self._written.update()  # only very short trials are queued
        output = attempt.output
        self._terse = time.monotonic() - attempt.began < 2 * TICK_S and output.size <= TAIL and not output.error_tail
        del self._running[attempt.id]
        self._pool.give_back(attempt.gpus)
        if self._warm and attempt.order["sequence"] + 1 == self._settings.get("trialsInAll"):
            self._warm.end_survey()
        if not self._hinted and attempt.code == 0:
            self._hint(attempt)
        self._ended(
            attempt.id,
            cause=attempt.cause,
            code=attempt.code,
            size=output.size,
            tail=output.tail.decode(errors="surrogateescape"),
            error=output.error_tail.decode(errors="replace") if attempt.code else "",
            **({"unread": attempt.reports.unread} if attempt.reports.unread else {}),
            **({"discarded": attempt.discarded} if attempt.discarded else {}),
            **({"wrote": True} if wrote else {}),
            **self._memory_verdict(attempt),
            **self._room.verdict(attempt.began, attempt.code, output.error_tail),
            **self._lifetime.ended(attempt.id, attempt.cause),
        )

    def _memory_verdict(self, attempt: Attempt) -> dict[str, bool]:
        """Only a container's count is the runner's own. The victim may have been any process of the trial."""
        if not self._settings.get("inContainer"):
            return {}
        before, self._oom_kills = self._oom_kills, processes.oom_kills()
        return {"outOfMemory": True} if attempt.code and self._oom_kills > before else {}

    def _ended(self, name: str, **fields: Any) -> None:
        self._spool.emit("ended", attempt=name, **fields)
        if self._settings.get("once"):  # the platform is to see the trial's own exit code
            code = 1 if fields["code"] is None else fields["code"]
            self._exit_code = code if code >= 0 else 128 - code
            self._leaving = self._leaving or "done"

    def _tick(self, now: float) -> None:
        self._ticked = now
        self._code.tick(now)
        for attempt in self._running.values():
            if not attempt.recorded and now - attempt.began > TICK_S:  # at once, this would wait for its exec
                self._watch(attempt)
                attempt.recorded, pid = True, attempt.process.pid
                self._spool.emit("process", of=attempt.id, pid=pid, born=processes.born(pid))
            if attempt.watched:
                attempt.reports.read_files()
            if attempt.limit_s is not None and now - attempt.began > attempt.limit_s:
                attempt.end("timeout")
        ending = [attempt for attempt in self._running.values() if attempt.end_from is not None]
        if ending or self._strays or (self._unscanned and (self._leaving or now - self._scanned > SCAN_S)):
            self._end_processes(ending, now)
        if self._pool.watches and self._gpu_watch.tick(now):
            self._announce()
        self._room.watch(now, bool(self._running), self._spool.stuck)
        if self._room.hopeless(now) and not self._settings.get("waitsForRoom"):
            self._leaving = self._leaving or "disk_full"
        # Events that are only in memory would go with it. A queue that is held needs a manager to go on.
        if self._running or (self._queue and self._slots) or self._spool.stuck:
            self._attended = now
        elif self._unattended_s(now) > self._settings.get("orphanTimeout", FIRST_CONTACT_S):
            self._leaving = self._leaving or "idle"

    def _leaders(self) -> dict[str, int]:
        return {name: attempt.process.pid for name, attempt in self._running.items()}

    def _end_processes(self, ending: list[Attempt], now: float) -> None:
        self._scanned, self._unscanned = now, False
        leaders = self._leaders()
        if not ending and not self._strays and self._families.has_only(leaders):
            return
        idle = self._warm.labels if self._warm else None
        probe = self._gpu_watch.process
        found = self._families.scan(leaders, probe.pid if probe else None, idle)
        for attempt in ending:
            pids = {process.pid for process, owners in found.items() if owners & leaders.keys() == {attempt.id}}
            waited = now - (attempt.end_from or now)
            over = not pids and attempt.code is not None and not (attempt.killed_from_outside and waited < 0)
            grace = self._settings.get("preemptionGrace", GRACE_S) if attempt.cause == "preempted" else GRACE_S
            if over or waited > GIVE_UP_S - GRACE_S + grace:
                self._unscanned = True
                self._finish(attempt)
            elif waited > grace:
                processes.send_signal(pids, signal.SIGKILL)
            elif waited >= 0 and not attempt.told:  # once: what it starts to save its state is left in peace
                attempt.told = True
                processes.send_signal(pids, signal.SIGTERM)
        strays = [process.pid for process, owners in found.items() if not owners & leaders.keys()]
        processes.send_signal(set(strays) - self._strays.keys(), signal.SIGTERM)
        self._strays = {pid: self._strays.get(pid, now) for pid in strays}
        processes.send_signal([pid for pid, told in self._strays.items() if now - told > GRACE_S], signal.SIGKILL)
        if all(now - told > GIVE_UP_S for told in self._strays.values()):
            self._strays = {}

    def _unattended_s(self, now: float) -> float:
        with contextlib.suppress(OSError):
            ping = os.stat(self._box.ping).st_mtime_ns
            if ping != self._ping:
                self._ping, self._attended = ping, now
        return now - self._attended
