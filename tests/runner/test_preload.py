"""A forked trial behaves as a fresh process does. Where it could not, it starts cold, and the run says why."""

import gzip
import importlib.util
import os
import sys
import textwrap

import pytest
import yaml

from tests.yard import ID, Yard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="trials are forked only on Linux")

# Tells a trial whether it was forked. What it prints, and its exit handler, belong in every log.
HEAVY = """
import atexit, multiprocessing, os, nni
from sys import argv
from trialyard import trial
pid, seen, data = os.getpid(), [], open(__file__, "rb", buffering=0)
os.environ["SET_BY_IMPORT"] = "yes"
dict(os.environ)
print("heavy is imported")
atexit.register(print, "heavy's exit handler")
"""
START = """
import heavy, os, sys
os.dup2(1, 2)  # or the order of the two streams in a log would vary
if __name__ != "__mp_main__":
    heavy.trial.report(forked=heavy.pid != os.getpid())
"""
PROGRAMS = {
    "process": """
        import json, signal, threading, nni, __main__
        heavy.seen.append(heavy.argv == sys.argv)
        print(sys.argv[0], sys.argv[2:], sys.argv[1] == os.environ["TRIALYARD_OUTPUT_DIR"], type(sys.argv))
        print(sys.path, os.getcwd(), __file__, __spec__, __package__, type(__loader__), vars(__main__) is globals())
        variables = sorted(os.environ.keys() - {"_", "PWD", "SHLVL"})  # a shell sets these
        print(sorted(globals()), variables, heavy.seen, heavy.data.read(20), repr(sys.stdin.read()))
        print([(s.write_through, s.line_buffering, s.encoding, s.seekable()) for s in (sys.stdout, sys.stderr)])
        print(len(os.listdir("/proc/self/fd")), os.getsid(0) == os.getpid(), threading.enumerate()[0].name, sys.flags)
        print([signal.getsignal(number) for number in range(1, 32)], signal.set_wakeup_fd(-1))
        print(nni.get_next_parameter(), nni.get_trial_id() == os.environ["TRIALYARD_TRIAL"])
        print(f"TRIALYARD_ATTEMPT={os.environ['TRIALYARD_ATTEMPT']}" in open("/proc/self/environ").read().split("\\0"))
        print("trialyard_runner.py" in open(f"/proc/{os.getppid()}/cmdline").read())
        os.environ["LEAK"] = "1"
    """,
    "ending": """
        import atexit, ctypes, gzip, threading
        class Last:
            def __del__(self):
                print("finalised with", os.name, flush=True)
                ctypes.CDLL(None).puts(b"from C")
        last, folder = Last(), heavy.trial.output_dir()
        last.cycle = last
        last.file = open(f"{folder}/text", "w")
        last.file.write("never flushed")
        heavy.seen.append(gzip.open(f"{folder}/packed", "wt"))
        heavy.seen[0].write("never closed")
        atexit.register(print, "exit handler")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("a thread that is waited for"))).start()
        sys.exit(7)
    """,
    "daemon": """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        sys.exit("a message")
    """,
    "traceback": """
        def fail():
            raise ValueError("why")
        try:
            1 / 0
        finally:
            fail()
    """,
    "interrupt": "raise KeyboardInterrupt",
    "signal": "os.kill(os.getpid(), 10)",
    "pools": """
        def square(x):
            return x * x
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with heavy.multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(square, [3]), flush=True)
                    pool.close()
                    pool.join()
    """,
}
COMMANDS = {
    **{name: f"python src/{name}_.py" for name in PROGRAMS},
    "process": """python  -B src/process_.py "$TRIALYARD_OUTPUT_DIR" \\\n 'a "$HOME" b' --x""",
    "module": "python -uW ignore -m traceback_",
    "inline": "python -Oc 'import sys, heavy; print(sys.argv, sys.path, dir(), __debug__); import daemon_' word",
}


def run_suite(yard, entries):
    """The trials of each entry, which may fail, and what the command said."""
    named = {name: {**entry, "parameters": {"name": name}} for name, entry in entries.items()}
    yard.file("s.yml", yaml.safe_dump({"entries": named, "concurrency": 2, "exclusive": False, "quarantine": ["*"]}))
    said = yard.cli("suite", "run", "s.yml", "--id", ID, "--no-ui").err
    runs = {name: [] for name in entries}
    for trial in yard.trials():
        trial["folder"] = yard.folder / "trials" / trial["id"]
        trial["log"] = (trial["folder"] / "attempt-1/log").read_text()
        runs[trial["params"]["name"]].append(trial)
    yard.assert_nothing_left()
    return runs, said


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("pairs"))
    yard.file("src/heavy.py", HEAVY)
    entries = {}
    for name, text in PROGRAMS.items():
        yard.file(f"src/{name}_.py", START + textwrap.dedent(text))
    for name, command in COMMANDS.items():
        env = {
            "PYTHONUNBUFFERED": "" if name in ("ending", "pools") else "1",
            "PYTHONPATH": "" if "src/" in command else "src",
        }
        entry = {"command": command, "env": env}
        entries[f"{name}-cold"] = entry
        entries[f"{name}-warm"] = {**entry, "preload": ["heavy"], "repeats": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIALYARD_HOME", str(yard.home))
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        try:
            yield run_suite(yard, entries)[0]
        finally:
            yard.close()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_forked_trial_gives_what_a_fresh_one_gives(pairs, name):
    [cold] = pairs[f"{name}-cold"]
    assert cold["metrics"]["forked"] == 0
    assert len(pairs[f"{name}-warm"]) == 2
    for warm in pairs[f"{name}-warm"]:
        assert warm["metrics"]["forked"] == 1
        assert warm["log"].replace("-warm", "-cold") == cold["log"]
        assert (warm["state"], warm["reason"]) == (cold["state"], cold["reason"])


def test_it_ends_in_the_interpreters_order_and_loses_no_output(pairs):
    for trial in pairs["ending-warm"]:
        order = [
            "a thread that is waited for",
            "exit handler",
            "heavy's exit handler",
            "finalised with posix",
            "from C",
        ]
        assert trial["log"].splitlines()[1:] == order
        assert (trial["folder"] / "output/text").read_text() == "never flushed"
        assert gzip.decompress((trial["folder"] / "output/packed").read_bytes()) == b"never closed"
        assert trial["reason"].startswith("exit code 7")


def draws(yard, imports, seeding, drawing):
    """What is drawn where nothing seeds, where the script does, and where a preloaded module does. And once cold."""
    yard.file("plain.py", f"import os, {imports}\npid = os.getpid()")
    yard.file("seeding.py", f"from plain import *\n{seeding}")
    ending = f"print(pid != os.getpid(), {drawing})"
    yard.file("script.py", f"from plain import *\nimport sys\nif sys.argv[1:]: import seeding\n{ending}")
    entries = {
        "unseeded": {"command": "python script.py", "preload": ["plain"], "repeats": 2},
        "by-script": {"command": "python script.py seed", "preload": ["plain"]},
        "by-import": {"command": "python script.py seed", "preload": ["seeding"], "repeats": 2},
        "cold": {"command": "python script.py seed"},
    }
    runs, said = run_suite(yard, entries)
    found = {name: [trial["log"].split() for trial in trials] for name, trials in runs.items()}
    [cold] = found.pop("cold")
    assert "still being imported" in said or {words[0] for logs in found.values() for words in logs} == {"True"}, said
    assert [words[1:] for words in found["by-script"] + found["by-import"]] == [cold[1:]] * 3
    first, second = (words[1:] for words in found["unseeded"])
    assert first
    assert not set(first) & set(second)


def test_seeds(yard):
    drawing = "random.random(), (numpy.random.rand(300, 300) @ numpy.ones((300, 300))).sum()"  # BLAS has its threads
    draws(yard, "random, numpy.random", "random.seed(3), numpy.random.seed(3)", drawing)


def test_a_modules_own_generators_are_renewed_unless_it_seeded_them(yard):
    made = """import copy, random, numpy.random as r
free = [random.Random(), r.default_rng(), r.RandomState(), r.default_rng()]
free[3].random()
fixed = [random.Random(1), copy.copy(random.Random(2)), r.default_rng(2**127), r.RandomState(4), r.default_rng()]
fixed[4].bit_generator.state = r.PCG64(5).state"""
    yard.file("made.py", made)
    yard.file("script.py", "from made import *\nprint(*(one.random() for one in free + fixed))")
    runs, said = run_suite(yard, {"warm": {"command": "python script.py", "preload": ["made"], "repeats": 2}})
    assert "cold in spite" not in said or "still being imported" in said
    first, second = (trial["log"].split() for trial in runs["warm"])
    assert [one == other for one, other in zip(first, second, strict=True)] == [False] * 4 + [True] * 5


@pytest.mark.stack
def test_torchs_seeds_and_threads(yard):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    drawing = "(torch.rand(500, 500, dtype=float) @ torch.ones(500, 500, dtype=float)).sum().item()"
    draws(yard, "torch", "torch.manual_seed(3)", drawing)


UNSAFE = {
    "thread": ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", "a Python thread"),
    "native": (
        "import ctypes as c; libc = c.CDLL(None); libc.pthread_create(c.byref(c.c_ulong()), None, libc.pause, None)",
        "native threads",
    ),
    # There is no GPU in the tests. This is how torch says that it has started CUDA.
    "cuda": ("import sys; is_initialized = lambda: True; sys.modules['torch.cuda'] = sys.modules[__name__]", "CUDA"),
    "params": ("from trialyard import trial; mine = trial.params()", "reads TRIALYARD_PARAMS"),
    "copy": ("import os; kept = dict(os.environ)", "a copy of the environment"),
    "argv": ("import argparse; argparse.ArgumentParser().parse_known_args()", "reads sys.argv"),
    "socket": ("import socket; kept = socket.socketpair()", "a socket open"),
    "lock": ("import multiprocessing; kept = multiprocessing.get_context('fork').Lock()", "shared memory"),
    "folder": ("import tempfile; kept = tempfile.TemporaryDirectory()", "a temporary folder"),
    "process": ("import os; os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '600')", "started a process"),
    "crash": ("import os; b'_preload.py' in open('/proc/self/cmdline', 'rb').read() and os._exit(3)", "died while"),
}


def test_what_makes_a_fork_unsafe_starts_trials_cold_and_is_said_once(yard):
    yard.file("check.py", "import os, sys\nprint(__import__(sys.argv[1]).pid == os.getpid())")
    yard.file("late.py", "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport check")
    entries, reasons = {}, [reason for _, reason in UNSAFE.values()]
    for name, (source, _) in {**UNSAFE, "safe": ("", "")}.items():
        yard.file(f"{name}_.py", f"{source}\nimport os\npid = os.getpid()")
        entries[name] = {"command": f"python check.py {name}_", "preload": [f"{name}_"]}
    safe = entries.pop("safe")
    entries["missing"] = {**safe, "preload": ["safe_", "nowhere"], "repeats": 2}
    entries["shell"] = {**safe, "command": "true && python check.py safe_", "repeats": 2}
    entries["launch"] = {**safe, "launch": "local"}
    entries["late"] = {**safe, "command": "python late.py safe_"}
    reasons += ["No module named 'nowhere'", "not plain Python", "a launch mode", "sets OMP_NUM_THREADS"]
    runs, said = run_suite(yard, entries)
    assert {name: {(t["state"], "True" in t["log"]) for t in trials} for name, trials in runs.items()} == {
        name: {("succeeded", True)} for name in entries
    }
    notices = [line for line in said.splitlines() if line.startswith("Trials start cold")]
    assert {reason: sum(reason in line for line in notices) for reason in reasons} == dict.fromkeys(reasons, 1)
