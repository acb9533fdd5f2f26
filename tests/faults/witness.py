"""The trial of the fault run. It writes down what it is and what it reports, where Trialyard never looks."""

import json
import os
import time

from trialyard import trial


def record(**facts):
    with open(os.path.join(os.environ["STAGE"], "journal"), "ab", buffering=0) as file:
        file.write(json.dumps({"pid": os.getpid(), "token": token, **facts}).encode() + b"\n")


def report(step, value):
    if token % 2:
        trial.report(value, step=step)
    else:
        print("trialyard:", json.dumps({"step": step, "default": value}))


token = int.from_bytes(os.urandom(5), "big")  # no two processes report the same numbers
params = trial.params()
with open("/proc/self/stat") as stat:
    born = stat.read().rpartition(")")[2].split()[19]  # tells this process from a later one with its pid
record(attempt=os.environ["TRIALYARD_ATTEMPT"], params=params, runner=os.environ["TRIALYARD_RUNNER"], born=born)
if token % 3 == 0 and os.fork() == 0:  # a descendant that would outlive the run
    os.setsid()
    os.closerange(0, 3)
    time.sleep(3600)
    os._exit(0)
curve = [token + step / 8 for step in range(1 + token % 7)]
for step, value in enumerate(curve):
    report(step, value)
    time.sleep(params["pause"])
record(curve=curve, final=-token)
report(None, -token)
