"""The trial of most tests. It does what its parameter `do` says, word by word, and then reports `x`.

It needs nothing but python3. $STAGE is a folder shared with the test.
"""

import json
import os
import signal
import sys
import time

from trialyard import trial

params = trial.params()
stage = os.environ["STAGE"]
attempt = int(os.environ["TRIALYARD_ATTEMPT"].split(".")[1])
SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]


def note_start():
    start = {"pid": os.getpid(), "params": params, "attempt": attempt, "argv": sys.argv[1:], "cwd": os.getcwd()}
    if "POD_OF" in os.environ:
        start["namespace"] = os.readlink("/proc/self/ns/pid")
    start["env"] = {k: v for k, v in os.environ.items() if k.startswith(("TRIALYARD_", "NNI_", "CUDA_", "SEEN_"))}
    with open(os.path.join(stage, "starts"), "ab", buffering=0) as file:
        file.write(json.dumps(start).encode() + b"\n")


def wait(gate="gate"):
    while not os.path.exists(os.path.join(stage, gate)):
        time.sleep(0.01)


def steps(count, first="0"):
    for step in range(int(first), int(count)):
        trial.report(params["x"], step=step)


def fail(code="3"):
    print("the reason it failed", file=sys.stderr)
    sys.exit(int(code))


def hide():
    """Leaves descendants that are hard to find: in a new session, orphaned, and without our variables."""
    import subprocess  # here, as it would add a quarter to the cost of every other trial

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    subprocess.Popen(SLEEPER, **quiet)
    if os.fork() == 0:
        subprocess.Popen(SLEEPER, **quiet)
        if sys.platform == "linux":
            subprocess.Popen(SLEEPER, env={"STAGE": stage}, **quiet)
        os._exit(0)
    os.wait()


def save():
    with open(os.path.join(trial.output_dir(), "model.txt"), "a") as file:
        file.write(f"x={params['x']} attempt={attempt}\n")


ACTS = {
    "wait": wait,
    "steps": steps,
    "fail": fail,
    "hide": hide,
    "save": save,
    "hang": lambda: time.sleep(600),
    "nap": lambda seconds: time.sleep(float(seconds)),
    "print": lambda text: print(text),
    "spew": lambda size: print("x" * int(size)),
    "final": lambda value: trial.report(float(value)),
    "exit": lambda code="0": os._exit(int(code)),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill-runner": lambda: os.kill(os.getppid(), signal.SIGKILL),
    "deaf": lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    "mark": lambda name: open(os.path.join(stage, name), "w").close(),
}

note_start()
for word in params.get("do", "").split():
    # `1/fail` is for the first attempt only, and `n1/fail` for node 1 only.
    only, _, act = word.rpartition("/")
    if only in ("", str(attempt), "n" + os.environ["TRIALYARD_NODE"]):
        name, *arguments = act.split(":")
        ACTS[name](*arguments)
trial.report(params["x"])
