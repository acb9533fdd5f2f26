"""A crash in front of a pipe fails the command, and a writer that is meant to be cut off does not."""

import os
import subprocess
import sys

import pytest

from trialyard.runner.attempt.pipelines import SCRIPT_START, SCRIPT_START_FILE, shell_argv, variables_for_scripts

CRASH = "sh -c 'echo began; exit 7'"
FLOOD = f"{sys.executable} -c 'while True: print(1)'"


def run(command, folder):
    return subprocess.run(shell_argv(command), cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    "command",
    [
        f"{CRASH} | tee log",
        f"{CRASH} 2>&1 | grep -v noise | tee log  # keeps a copy",
        f"{CRASH} |& cat",
        f"{CRASH} |\n  tee log\n",
        f"yes | {CRASH} | tee log",
        f"{CRASH} | head -5",
        f"first=$(ls / | head -1) && {CRASH} | tee log && echo after",
        f"(cd / && {CRASH} | tail -1)",
        f"{{ echo a; {CRASH}; }} | tee log",
        f"for fold in 1 2; do {CRASH}; done 2>&1 | tee log",
        f"set -e; for fold in 1 2; do {CRASH} | tee log; echo after; done",
        f'{CRASH} | while read line; do echo "$line"; done',
        f"time {CRASH} | tee log",
        "sh <<END | tee log\nexit 7\nEND",
        f"[[ -d / ]] && {CRASH} | tee log",
        f"{CRASH} | tee log && [[ -d / && a =~ (a|b) ]] && echo after $((1 | 2))",
        f"echo a | {CRASH}",
    ],
)
def test_a_crash_gives_its_exit_code_and_ends_a_chain(command, tmp_path):
    done = run(command, tmp_path)
    assert done.returncode == 7, done.stderr
    assert "after" not in done.stdout


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -2",
        "yes | sh -c 'read answer' && echo after",
        "seq 1000000 | head -1 | tee log && echo after",
        f"{FLOOD} 2>/dev/null | head -1 && echo after",
        f"{FLOOD} 2>/dev/null | grep -m1 1",
        "echo a | grep b | wc -l && echo after",
        "count=$(ls *.pt 2>/dev/null | wc -l) && echo $count",
        f"{CRASH} | tee log; echo after",
        "if echo a | grep -q b; then echo yes; else echo no; fi",
        "! echo a | grep -q b",
        "echo 'a | b' \"c | $HOME\" d\\|e ${UNSET:-f|g} `echo h | cat`",
        'echo "$(echo "a | b" | cat)" | cat',
        "case a in a|b) echo c | cat;; esac",
        "cat <<END | cat\na | b && c\nEND",
        "echo a >| log; cat log | cat & wait",
        "pair=(a b); show() { echo ${pair[1]} | cat; }; show | cat; cat <(echo c | cat)",
        f"{CRASH} | cat; echo ${{PIPESTATUS[0]}}",
        "echo if done } | cat",
        "for ((n = 0; n < 2; n++)); do ((n | 1)) && echo $(((n | 2) * (1 + 1))) $'a\\'|b' | cat; done",
    ],
)
def test_what_worked_in_bash_works_alike(command, tmp_path):
    plain = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    done = run(command, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, plain.stdout, "")


def test_a_fallback_runs_after_a_crash(tmp_path):
    done = run(f"{CRASH} | tee {os.devnull} || echo rescued", tmp_path)
    assert (done.returncode, done.stdout) == (0, "began\nrescued\n")


@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        (f"echo first\n{CRASH} 2>&1 | tee log", 7, "first began"),
        (f"set -eu\nmain() {{\n  yes | {CRASH} | /usr/bin/tee -a log\n  echo after\n}}\nmain", 7, "began"),
        (f"{CRASH} | tee log | grep -v noise; code=$?; echo after; exit $code", 7, "began after"),
        (f"set -e\n{CRASH} | tee log || true\necho after", 0, "began after"),
        ("set -e\nyes | sh -c 'read answer' | tee log\necho after", 0, "after"),
        ("set -e\nseq 1000000 | head -1 | tee log", 0, "1"),
        ('echo $SITE | tee log\nmkdir out && cd "$_" && basename "$PWD"', 0, "set out"),
    ],
)
def test_a_script_that_the_command_calls_is_checked_too(script, code, printed, tmp_path):
    (tmp_path / "run.sh").write_text(script)
    (tmp_path / "site.sh").write_text("SITE=set")
    start = tmp_path / "$bundle" / SCRIPT_START_FILE
    start.parent.mkdir(parents=True)
    start.write_text(SCRIPT_START)
    env = {**os.environ, **variables_for_scripts({"BASH_ENV": "$PWD/site.sh"}, str(tmp_path / "$bundle"))}
    done = subprocess.run(["bash", "run.sh"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (code, printed.split(), "")
