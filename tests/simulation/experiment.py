"""An experiment with the real manager, store and tuner, on a simulated clock and services in memory.

sim = Simulation(tmp_path, maxTrialNumber=5)
sim.at(30, sim.kill_manager)
assert sim.run() is None
assert sim.run().state == "done"
"""

import json

from tests.simulation.clock import Clock, SimulatedRuntime
from tests.simulation.cloud import Cloud, CloudService
from tests.simulation.runner import Plan
from trialyard.manager import preflight
from trialyard.manager.events import Notice
from trialyard.manager.loop import Manager
from trialyard.manager.progress import Watcher
from trialyard.services.base import Context
from trialyard.spec.load import load_data
from trialyard.store import lock, writer
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

LONGEST_S = 100_000  # A manager that runs for longer than this is stuck.
DEFAULTS = {
    "trialCommand": "train",
    "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
    "tuner": "Random",
    "seed": 0,
    "trainingService": {"platform": "local", "name": "cloud"},  # Only the keys that every service has are used.
}


class Killed(BaseException):
    """The manager's process is gone."""


class Store(writer.Writer):
    def __init__(self, folder):
        super().__init__(folder)
        self._db.execute("PRAGMA synchronous = OFF")  # A simulated hour has thousands of syncs.


def report_x(start):
    return Plan(final={"default": start["params"]["x"]})


class Simulation(Watcher):
    """`spec` is a resolved experiment or suite. Otherwise one is made from `keys`, which are an experiment file's."""

    open_store = Store

    def __init__(self, root, script=report_x, spec=None, clock_seed=0, **keys):
        spec = spec or preflight.resolved(load_data(DEFAULTS | keys)).spec
        self.folder = root / "exp"
        self.clock = Clock(clock_seed)
        self.script = script
        self.latency_s = 0.02
        self.clouds = {
            section.name: Cloud(self.clock.wall_time, lambda start: self.script(start)) for section in spec.services
        }
        self.cloud = next(iter(self.clouds.values()))
        self.notices = []
        self.runtime = None
        (self.folder / lock.REQUESTS).mkdir(parents=True)
        writer.create(self.folder, {"id": "exp", "uid": "exp-1", "spec": spec.to_store(), "state": "running"})

    def at(self, seconds, action):
        """`seconds` count from the beginning of the simulation."""
        self.clock.at(seconds, action)

    def run(self, stop_reason=None, runtime=None):
        """Runs one manager, as `run` or `resume` does. Gives its `Ending`, or None if it was killed."""
        runtime = self.runtime = runtime or SimulatedRuntime(self.clock, self.latency_s)
        runtime.call_later(LONGEST_S, self._fail_as_stuck)
        try:
            with self.open_store(self.folder) as store:
                store.set_facts(state="running")
                spec = spec_of(store)
                context = Context(spec, self.folder, "exp-1", lambda text: runtime.post(Notice(text)))
                services = [CloudService(section, context, self.clouds[section.name]) for section in spec.services]
                return Manager(spec, store, services, runtime, self).run(stop_reason)
        except Killed:
            runtime.close()  # The manager may have been killed before it began to run.
            return None

    def wait(self, seconds):
        """Lets time pass with no manager."""
        self.clock.run_until(self.clock.now + seconds)

    def kill_manager(self):
        raise Killed

    def ask(self, kind, **request):
        """Leaves a request for the manager. Gives a function that reads the answer."""
        path = self.folder / lock.REQUESTS / f"{self.clock.now:020.6f}-{kind}.request"
        path.write_text(json.dumps({"type": kind, **request}))
        return lambda: json.loads(path.with_suffix(".answer").read_text())

    def stop(self):
        self.ask("stop", reason="stopped by the test")

    def notice(self, text):
        self.notices.append(text)

    def said(self, words):
        return any(words in text for text in self.notices)

    def trials(self):
        with Reader(self.folder) as store:
            return store.trials()

    def states(self):
        return [trial.state for trial in self.trials()]

    def jobs(self):
        return [job for cloud in self.clouds.values() for job in cloud.jobs.values()]

    def processes(self):
        return sorted((one for cloud in self.clouds.values() for one in cloud.processes), key=lambda one: one.began_at)

    def assert_nothing_left(self):
        with Reader(self.folder) as store:
            assert (self.jobs(), store.leases()) == ([], [])

    def _fail_as_stuck(self):
        waiting = [(trial.id, trial.state, trial.reason) for trial in self.trials() if trial.state.is_open]
        raise AssertionError(f"the manager is stuck with {waiting}; it last said {self.notices[-5:]}")
