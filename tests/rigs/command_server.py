"""Forks the tests' commands from a process that has done their imports, which are most of a short command's cost.

A command is still a process of its own, with the test's variables, folder and umask, its own signals and its own exit
code. It runs the same `__main__` and ends as Python always does. Only faults in the order of imports would be hidden,
so some tests pass `fresh=True` to `Yard.start`.

This file is the server. It reads one request from each line of its input, and answers with the command's pid. When a
command ends, it writes the exit code to the file that the request names. tests/rigs/forked.py is the other side.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import sys

# What nearly every command imports: these modules, and all the modules of these packages.
COMMON = ["trialyard.cli.running", "trialyard.cli.options", "trialyard.services.local", "trialyard.search.tuners.plain"]
PACKAGES = ["trialyard.manager", "trialyard.spec", "trialyard.store"]


def import_common():
    for name in COMMON:
        importlib.import_module(name)
    for name in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)


def serve():
    """Returns only in a forked process, with its request."""
    exit_files = {}

    def note_exits(*_):
        for pid in list(exit_files):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                path = exit_files.pop(pid)
                with open(f"{path}.partial", "w") as file:
                    file.write(str(os.waitstatus_to_exitcode(status)))
                os.rename(f"{path}.partial", path)

    signal.signal(signal.SIGCHLD, note_exits)
    for line in sys.stdin:
        request = json.loads(line)
        for name in request["imports"]:
            importlib.import_module(name)
        gc.freeze()  # or a collection in the command would copy every page
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # until the pid is noted
        pid = os.fork()
        if pid:
            exit_files[pid] = request["exit_file"]
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not pid:
            return request
        print(pid, flush=True)
    sys.exit()


def become(request):
    """Does what `python -m MODULE ARGUMENTS` or `python SCRIPT ARGUMENTS` does."""
    with open(os.devnull) as nothing, open(request["log"], "ab") as log:
        for source, target in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)
    os.environ.clear()
    os.environ.update(request["env"])
    os.umask(request["umask"])
    os.chdir(request["cwd"])
    sys.path[:0] = request["path"]
    match request["argv"]:
        case ["-m", module, *arguments]:
            sys.argv[1:] = arguments
            sys.path.insert(0, os.getcwd())
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments]:
            sys.argv[1:] = arguments
            sys.path.insert(0, os.path.dirname(script))
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    import_common()
    become(serve())
