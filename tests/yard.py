"""A project folder and an experiments' home in which tests use the command line as a user does."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.rigs.forked import Forked, can_fork
from trialyard.cli.main import main
from trialyard.runner.host import processes
from trialyard.store.reader import Reader

ID = "exp"
WAIT_S = 180
DYING = Path(__file__).parent / "rigs" / "dying.py"
NO_SPINNING = {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


class Output(NamedTuple):
    code: int
    out: str
    err: str


def wait_for(condition, what=None):
    deadline = time.monotonic() + WAIT_S
    pause = 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(pause)
        pause = min(1.1 * pause, 0.3)  # a long wait leaves the processor to what it waits for
    return result


def choice(*options):
    return {"_type": "choice", "_value": list(options)}


def alive(pid):
    return pid in processes.table()


def all_pids():
    return (
        {int(name) for name in os.listdir("/proc") if name.isdigit()} if processes.HAS_PROC else set(processes.table())
    )


def command_lines(pids):
    """By pid, for those that are alive. Reading /proc costs a tenth of what `ps` does."""
    if not processes.HAS_PROC:
        listing = subprocess.run(["ps", "axww", "-o", "pid=,command="], capture_output=True, errors="replace").stdout
        return {pid: line for line in listing.splitlines() if (pid := int(line.split()[0])) in pids}
    lines = {}
    for pid in pids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            lines[pid] = os.fsdecode(file.read().replace(b"\0", b" "))
    return lines


def seen_from_here(namespace, pid):
    """The pid of a process in a container, or -1 if it has ended."""
    for ours in processes.table():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{ours}/ns/pid") == namespace:
                status = Path(f"/proc/{ours}/status").read_text()
                if status.partition("NSpid:")[2].partition("\n")[0].split()[-1:] == [str(pid)]:
                    return ours
    return -1


class Background:
    def __init__(self, argv, log, **options):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def text(self):
        return self._log.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self, code=0):
        assert self.process.wait(WAIT_S) == code, self.text
        assert "Traceback" not in self.text, self.text
        return self.text


class ForkedBackground(Background):
    def __init__(self, arguments, log, cwd, imports):
        self._log = log
        log.write_bytes(b"")
        self.process = Forked(arguments, log, cwd, imports)


class Yard:
    """Trials run tests/actor.py, which shares the folder `stage` with the test."""

    def __init__(self, root):
        self.root = root
        self.project = root / "my prøject 'a'"
        self.home = root / 'home "b" $c'
        self.stage = root / "stage"
        self.folder = self.home / ID
        self.service = {"platform": "local"}
        self.leftovers = list  # gives what is left on the platform
        self.libraries = []  # those that the service imports, which forked commands are to have loaded
        self._started = []
        self._pids = {}
        self._older_pids = all_pids()  # which `close` need not look at
        for folder in (self.project, self.stage):
            folder.mkdir()
        shutil.copy(Path(__file__).with_name("actor.py"), self.project)

    def write(self, acts=None, **keys):
        """An experiment with one trial for each of `acts`, or else with the actor over `x` from 0 to 1."""
        config = {
            "trialCommand": "python actor.py",
            "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
            "tuner": "Random",
            "trainingService": self.service,
        }
        if acts:
            settings = [act if isinstance(act, dict) else {"do": act} for act in acts]
            config["searchSpace"] = {"all": choice(*({"x": n + 1, **one} for n, one in enumerate(settings)))}
            config["tuner"] = "Batch"
        config |= keys
        config["env"] = {"STAGE": str(self.stage), **config.get("env", {})}
        (self.project / "exp.yml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False))

    def file(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *argv, fresh=False):
        """A command in a process of its own. By default, `run`. Unless `fresh`, it is forked with its imports done."""
        return self._python(["-m", "trialyard", *(argv or ("run", "exp.yml", "--id", ID))], fresh)

    def start_dying(self, step, *argv):
        """A command that is killed as soon as that step has taken effect."""
        return self._python([DYING, step, *argv], fresh=False)

    def _python(self, arguments, fresh):
        log = self.root / f"command-{len(self._started)}.log"
        if fresh or not can_fork():
            command = Background([sys.executable, *arguments], log, cwd=self.project)
        else:
            command = ForkedBackground(arguments, log, self.project, self.libraries)
        self._started.append(command)
        return command

    def cli(self, *argv, code=0):
        """A command in this process, which is quicker."""
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in "oe")
        with contextlib.chdir(self.project), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            result = main([str(word) for word in argv])
        output = Output(result, *(stream.buffer.getvalue().decode(errors="replace") for stream in (out, err)))
        assert output.code == code, output.out + output.err
        return output

    def run(self, *flags, code=0):
        return self.cli("run", "exp.yml", "--id", ID, *flags, code=code)

    def json(self, *argv):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.cli(*argv).out, parse_constant=refuse)

    def trials(self, name=ID):
        return self.json("export", name) if (self.home / name / "experiment.sqlite").exists() else []

    def states(self, name=ID):
        return [trial["state"] for trial in self.trials(name)]

    def wait_states(self, *states):
        wait_for(lambda: sorted(self.states()) == sorted(states), f"the states {states}")

    def leases(self):
        with Reader(self.folder) as store:
            return store.leases()

    def starts(self):
        """What each start of the actor has noted of itself."""
        path = self.stage / "starts"
        starts = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
        for index, start in enumerate(starts):
            if "namespace" in start:
                self._pids[index] = self._pids.get(index) or seen_from_here(start["namespace"], start["pid"])
                start["pid"] = self._pids[index]
        return starts

    def wait_starts(self, count):
        wait_for(lambda: len(self.starts()) >= count, f"{count} trials to start")
        return self.starts()

    def open(self, gate="gate"):
        (self.stage / gate).touch()

    def survivors(self, among=None):
        """This test's trials and their descendants."""
        stages = processes.variable(processes.table() if among is None else among, "STAGE")
        return [pid for pid, stage in stages.items() if stage == str(self.stage)]

    def runners(self, among=None):
        """This test's runners, whose command lines name a folder of the test's. In a pod, $POD_OF does."""
        lines = command_lines(all_pids() if among is None else among)
        lines = {pid: line for pid, line in lines.items() if "trialyard_runner.py" in line}
        owners = processes.variable(lines, "POD_OF")
        return [pid for pid, line in lines.items() if f"{self.root}/" in line or owners.get(pid) == str(self.root)]

    def assert_nothing_left(self):
        assert self.leases() == []
        assert self.survivors() == []
        assert self.runners() == []
        assert self.leftovers() == []

    def close(self):
        for command in self._started:
            command.kill()
        younger = all_pids() - self._older_pids
        for pid in self.runners(younger) + self.survivors(younger):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
