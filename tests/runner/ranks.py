"""What the tests of launch modes share."""

import json
import os
import sys
from collections import defaultdict

from trialyard.store.reader import Reader

# Reports, in each of the ways there are, what its rank knows of itself.
SCRIPT = """
import json, os, time
from trialyard import trial

me = {name: os.environ.get(name, "") for name in os.environ["NAMES"].split()}
with open(os.path.join(os.environ["STAGE"], "ranks"), "a") as file:
    file.write(json.dumps({"cwd": os.getcwd(), "pid": os.getpid(), **me}) + "\\n")
rank = int(os.environ["TRIALYARD_RANK"])
exec(os.environ.get("THEN", ""))
trial.report(rank)
print('trialyard: {"line": %d}' % rank)
print("matched=%d" % rank)
"""
NAMES = (
    "PROC_RANK RANK WORLD_SIZE LOCAL_RANK NNODES NODE_RANK MASTER_ADDR MASTER_PORT TRIALYARD_NODE TRIALYARD_TRIAL PATH "
    "SB_MODE_SERIAL_INDEX SB_MODE_PARALLEL_INDEX MINE GIVEN"
)
WAIT = "while not os.path.exists(os.environ['STAGE'] + '/gate'): time.sleep(0.05)"


def write(yard, launch, then="", **keys):
    yard.file("rank.py", SCRIPT)
    defaults = {
        "trialCommand": "python rank.py",
        "maxTrialNumber": 1,
        "metrics": [{"regex": r"^matched=(?P<regex>\d+)"}],
    }
    yard.write(launch=launch, env={"NAMES": NAMES, "THEN": then}, **defaults | keys)


def seen(yard):

    path = yard.stage / "ranks"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def measured(yard, trial=0):
    """name -> (node, rank) -> the last value."""
    found = defaultdict(dict)
    with Reader(yard.folder) as store:
        for node, rank, _, name, value in store.measurements(trial, 1):
            found[name][node, rank] = value
    return found


def on_hosts(yard, servers, **keys):
    """Each server has a home folder of its own, and a variable and a folder on PATH that tell it from the others."""
    machines = [
        server.machine(
            pythonPath=os.path.dirname(sys.executable), env={"MINE": f"host-{n}"}, setupCommand=f"PATH=$PATH:/host-{n}"
        )
        for n, server in enumerate(servers)
    ]
    yard.service = {"platform": "remote", "machineList": machines, "nodes": "all", **keys}
