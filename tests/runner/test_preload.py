"""A forked trial behaves as a fresh process does. Each program runs cold and warm in one suite, and they are compared."""

import json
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
from trialyard import trial
pid, seen, data = os.getpid(), [], open(__file__, "rb", buffering=0)
os.environ["SET_BY_IMPORT"] = "yes"
dict(os.environ)
print("heavy is imported")
atexit.register(print, "heavy's exit handler")
"""
START = """
import heavy, os, sys
if __name__ == "__main__":
    heavy.trial.report(forked=heavy.pid != os.getpid())
"""
PROGRAMS = {
    "process": """
        import json, signal, threading, nni, __main__
        heavy.seen.append(1)
        print(sys.argv[0], sys.argv[2:], sys.argv[1] == os.environ["TRIALYARD_OUTPUT_DIR"], type(sys.argv))
        print(sys.path, os.getcwd(), __file__, __spec__, __package__, type(__loader__), vars(__main__) is globals())
        print(sorted(globals()), sorted(os.environ), heavy.seen, heavy.data.read(20), repr(sys.stdin.read()))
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
                print("finalised with", os.name)
        last, folder = Last(), heavy.trial.output_dir()
        last.cycle = last
        last.file = open(f"{folder}/text", "w")
        last.file.write("never flushed")
        heavy.seen.append(gzip.open(f"{folder}/packed", "wt"))
        heavy.seen[0].write("never closed")
        atexit.register(print, "exit handler")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("a thread that is waited for"))).start()
        ctypes.CDLL(None).puts(b"from C")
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
    "inline": "python -Oc 'import traceback_' word",
}


def run_suite(yard, entries, **keys):
    yard.file("s.yml", yaml.safe_dump({"entries": entries, "concurrency": 2, "exclusive": False, **keys}))
    said = yard.cli("suite", "run", "s.yml", "--id", ID, code=int("quarantine" not in keys and "fails" in entries)).err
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
        yard.file(f"src/{name}_.py", START.replace('__name__ == "__main__"', '"mp" not in __name__') + textwrap.dedent(text))
    for name, command in COMMANDS.items():
        # Buffered, where the order of the two streams in a log cannot vary.
        env = {"PYTHONUNBUFFERED": "" if name in ("ending", "pools") else "1", "PYTHONPATH": "" if "src/" in command else "src"}
        entry = {"command": command, "env": env}
        entries[f"{name}-cold"] = {**entry, "parameters": {"name": f"{name}-cold"}}
        entries[f"{name}-warm"] = {**entry, "parameters": {"name": f"{name}-warm"}, "preload": ["heavy"], "repeats": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIALYARD_HOME", str(yard.home))
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        try:
            yield run_suite(yard, entries, quarantine=["*"])[0]
        finally:
            yard.close()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_forked_trial_gives_what_a_fresh_one_gives(pairs, name):
    [cold] = pairs[f"{name}-cold"]
    assert cold["metrics"]["forked"] == 0
    assert len(pairs[f"{name}-warm"]) == 2
    for warm in pairs[f"{name}-warm"]:
        assert warm["metrics"]["forked"] == 1
        lines = [trial["log"].replace("-warm", "-cold").splitlines() for trial in (warm, cold)]
        assert sorted(lines[0]) == sorted(lines[1])  # two streams share a log
        assert warm["metrics"]["node/return_code"] == cold["metrics"]["node/return_code"]


def test_it_ends_in_the_interpreters_order_and_loses_no_output(pairs):
    import gzip

    for trial in pairs["ending-warm"]:
        order = ["a thread that is waited for", "exit handler", "heavy's exit handler", "finalised with posix", "from C"]
        assert trial["log"].splitlines()[1:] == order
        assert (trial["folder"] / "output/text").read_text() == "never flushed"
        assert gzip.decompress((trial["folder"] / "output/packed").read_bytes()) == b"never closed"
        assert trial["reason"].startswith("exit code 7")
