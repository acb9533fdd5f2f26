"""A user's tuners and assessors, on NNI's base classes. Each notes its calls in the file $CALLS."""

import json
import os
import random
import sys
import threading

import nni
from nni.assessor import Assessor, AssessResult
from nni.runtime.msg_dispatcher_base import MsgDispatcherBase
from nni.tuner import Tuner
from nni.utils import OptimizeMode, extract_scalar_reward


def note(*call):
    with open(os.environ["CALLS"], "a") as file:
        file.write(json.dumps(call) + "\n")


class Counting(Tuner):
    """Goes through the options of x from the start, whatever it is told. Skips the base constructor, as many do."""

    def __init__(self, optimize_mode="minimize", trouble=None):
        self.trouble, self.given = trouble, []
        note("init", OptimizeMode(optimize_mode).value, os.environ["NNI_MODE"])
        print("a tuner's print")
        self.maybe_fail("init")

    def maybe_fail(self, where):
        if self.trouble and self.trouble[0] == where and not os.path.exists(os.environ["CALLS"] + ".mended"):
            {"raise": lambda: 1 / 0, "exit": lambda: sys.exit(0), "die": lambda: os._exit(7)}[self.trouble[1]]()

    def update_search_space(self, space):
        self.options = space["x"]["_value"]
        note("space", self.options)

    def generate_parameters(self, parameter_id, **kwargs):
        for x in self.options:
            if x not in self.given:
                self.given.append(x)
                note("generate", parameter_id, x)
                return {"x": x}
        raise nni.NoMoreTrialError("all tried")

    def receive_trial_result(self, parameter_id, parameters, value, **kwargs):
        self.maybe_fail(f"result {parameters['x']}")
        extract_scalar_reward(value)
        note("result", parameter_id, parameters["x"], value, kwargs)

    def trial_end(self, parameter_id, success, **kwargs):
        note("end", parameter_id, success)

    def import_data(self, data):
        note("import", [[row["parameter"]["x"], row["value"]] for row in data])

    def load_checkpoint(self):
        note("checkpoint", os.path.isdir(self.get_checkpoint_path()))

    def _on_exit(self):
        note("exit")

    def _on_error(self):
        note("error")


class Hospitable(Counting):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self._accept_customized_trials()


class Subscripting(Counting):
    def receive_trial_result(self, parameter_id, parameters, value, **kwargs):
        note("result", value["default"])


class Deferring(Counting):
    """Has one trial out at a time, and delivers the others through the callback."""

    def generate_multiple_parameters(self, ids, **kwargs):
        if not self.given:
            self.owed = []
            return [self.generate_parameters(ids[0])]
        self.callback = kwargs["st_callback"]
        self.owed += ids
        return []

    def trial_end(self, parameter_id, success, **kwargs):
        if self.owed and len(self.given) < len(self.options):
            owed = self.owed.pop(0)
            self.callback(owed, self.generate_parameters(owed))


class Threaded(Counting):
    def generate_multiple_parameters(self, ids, **kwargs):
        if len(self.given) < len(self.options):
            threading.Timer(0.05, kwargs["st_callback"], [ids[0], self.generate_parameters(ids[0])]).start()
        return []


class Seeded(Counting):
    def generate_parameters(self, parameter_id, **kwargs):
        self.rng = getattr(self, "rng", None) or random.Random(0)
        return {"x": self.rng.random()}


class Hanging(Counting):
    def generate_parameters(self, parameter_id, **kwargs):
        note("hanging")
        threading.Event().wait()


class Wordy(Counting):
    def generate_parameters(self, parameter_id, **kwargs):
        return "x=1"


class Picky(Assessor):
    def __init__(self, least, as_bool=False, optimize_mode="minimize"):
        self.least, self.as_bool = least, as_bool

    def assess_trial(self, trial_job_id, trial_history):
        note("assess", trial_job_id, trial_history)
        good = extract_scalar_reward(trial_history[-1]) / (self.least or 0) >= 1
        return good if self.as_bool else AssessResult(good)

    def trial_end(self, trial_job_id, success):
        note("assessed", trial_job_id, success)


class Advisor(MsgDispatcherBase):
    def handle_request_trial_jobs(self, data):
        pass


class Validator(nni.ClassArgsValidator):
    def validate_class_args(self, **kwargs):
        assert "trouble" not in kwargs, "no trouble, please"
