"""Makes a pipeline fail when a program in front of a pipe crashes.

bash gives a pipeline the exit code of its last program, so `python train.py | tee log` hides a crash. Its option
`pipefail` goes too far the other way: it fails `yes | program` and `ls | head`, in which the writer is meant to be
cut off. So each pipeline is followed by a check of its own, which knows what each of its programs may exit with.
The text of a shell script that the command calls cannot be changed. It gets `pipefail` if it has a pipe into
`tee`, and no reader that is known to leave early.
"""

from __future__ import annotations

import os
import re
import shutil

SIGPIPE = 141  # The exit code that bash gives for this signal.
BROKEN_PIPE = (1, 120)  # Python and Node ignore SIGPIPE, and exit with one of these when their reader has gone
NO_MATCH = 1

# Its arguments are the pipeline's exit code, its harmless endings as " position:code ", and each program's exit code.
# It takes one line, so that bash's messages give the line numbers that the user wrote.
_CHECK = (
    "trialyard_check_pipe() { "
    'local last=$1 harmless=$2 position=0; shift 2; [ "$last" = 0 ] || return "$last"; '
    "while [ $# -gt 1 ]; do "
    f'case "$1" in 0|{SIGPIPE}) ;; *) [[ $harmless == *" $position:$1 "* ]] || return "$1";; esac; '
    "position=$((position + 1)); shift; "
    "done; }; "
)
# This is in the bundle. Before each script, bash reads the file that $BASH_ENV names.
SCRIPT_START_FILE = "startup/bash"
SCRIPT_START = r"""
[ -z "${TRIALYARD_OWN_BASH_ENV:-}" ] || eval "[ ! -r \"$TRIALYARD_OWN_BASH_ENV\" ] || . \"$TRIALYARD_OWN_BASH_ENV\""

trialyard_wants_pipefail() {
  local text=${BASH_EXECUTION_STRING:-}
  local uses_tee='[^|]\|&?[[:space:]]*([a-z/]*/)?tee[[:space:]]'
  local would_be_upset='pipefail|PIPESTATUS|[^|]\|&?[[:space:]]*(head|grep -[a-zA-Z]*[qm])'
  [ -n "$text" ] || [ ! -f "$0" ] || text=$(<"$0")
  [[ $text =~ $uses_tee && ! $text =~ $would_be_upset ]]
}

if trialyard_wants_pipefail; then
  set -o pipefail
  yes() { command yes "$@" || true; }
fi
"""
_BASH_ENV = "$TRIALYARD_BASH_ENV"  # bash expands this value, so a path in it could not hold a dollar sign.
_TOKEN = re.compile(
    r"""
    (?P<blank> [ \t]+ | \\\n | \#[^\n]* )
    | (?P<word> \[\[\s.*?\s\]\] | \(\(.*?\)\)(?!\))
        | (?: \$'(?:[^'\\]|\\.)*' | \$\(\(.*?\)\)(?!\)) | '[^']*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \$\{[^}]*\}
            | \\. | [<>]&|&>|>\| | [^\s;&|()'"`\\] )+ )
    | (?P<operator> && | \|\| | \|& | [|;&\n()] )
    """,
    re.VERBOSE | re.DOTALL,
)
# In these, brackets, quotes and bars have other meanings: here-documents, case and nested quotes.
_HARD_TO_READ = re.compile(r"""(?<!<)<<(?!<)|\bcase\b.*\besac\b|"[^"]*\$\([^")]*\"""", re.DOTALL)
_OPENERS = ("{", "if", "for", "while", "until", "select")
_CLOSERS = ("}", "fi", "done")
_LEAD_INS = ("!", "time", "then", "else", "elif", "do")
_SEARCHERS = ("grep", "egrep", "fgrep", "zgrep", "rg")
_STOPS_SEARCHING = re.compile(r"-[a-zA-Z]*[qml]\d*|--(quiet|silent|max-count.*)")


class _Pipeline:
    def __init__(self, substituted: bool = False) -> None:
        self.start: int | None = None
        self.end = 0
        self.programs: list[list[str]] = [[]]  # The words of each.
        self.substituted = substituted  # It is inside $(...) or <(...), where it only yields text.


def shell_argv(command: str) -> list[str]:
    """How to run a trial's command in a shell."""
    bash = shutil.which("bash")
    return [bash, "-c", checked(command)] if bash else ["/bin/sh", "-c", command]


def variables_for_scripts(env: dict[str, str], bundle: str) -> dict[str, str]:
    """What a trial's environment needs, for the scripts that it calls to be checked."""
    own = {"TRIALYARD_OWN_BASH_ENV": env["BASH_ENV"]} if env.get("BASH_ENV", _BASH_ENV) != _BASH_ENV else {}
    return {**own, "BASH_ENV": _BASH_ENV, "TRIALYARD_BASH_ENV": os.path.join(bundle, SCRIPT_START_FILE)}


def has_own_start_file(env: dict[str, str]) -> bool:
    """Whether the user has bash read a file as it starts, which may change what a command means."""
    return "TRIALYARD_OWN_BASH_ENV" in env or env.get("BASH_ENV", _BASH_ENV) != _BASH_ENV


def checked(command: str) -> str:
    """The command with a check after each pipeline. One that looks at its pipelines itself is left as it is."""
    if "|" not in command or "PIPESTATUS" in command or "pipefail" in command:
        return command
    pipelines = None if _HARD_TO_READ.search(command) else _pipelines(command)
    if pipelines is None:  # The command cannot be parsed, so only the pipeline that runs last is checked.
        harmless = [f"0:{code}" for code in BROKEN_PIPE] if re.search(r"\|\s*head\b[^;&\n]*\s*\Z", command) else []
        return f"{_CHECK}{command}\n\n{_call(harmless)}"
    insertions = [(pipeline.start or 0, "{ ") for pipeline in pipelines]
    insertions += [(pipeline.end, f"; {_call(_harmless(pipeline.programs))}; }}") for pipeline in pipelines]
    for position, text in sorted(insertions, reverse=True):
        command = command[:position] + text + command[position:]
    return _CHECK + command if pipelines else command


def _call(harmless: list[str]) -> str:
    return f'trialyard_check_pipe "$?" " {" ".join(harmless)} " "${{PIPESTATUS[@]}}"'


def _harmless(programs: list[list[str]]) -> list[str]:
    """The exit codes that are no crash, each with the position of the program."""
    found: list[str] = []
    for position, words in enumerate(programs):
        if any(_leaves_early(later) for later in programs[position + 1 :]):
            found += (f"{position}:{code}" for code in BROKEN_PIPE)
        elif _name(words) in _SEARCHERS:
            found.append(f"{position}:{NO_MATCH}")
    return found


def _leaves_early(words: list[str]) -> bool:
    return _name(words) == "head" or (_name(words) in _SEARCHERS and any(map(_STOPS_SEARCHING.fullmatch, words)))


def _name(words: list[str]) -> str:
    return next((os.path.basename(word) for word in words if "=" not in word), "")


def _pipelines(command: str) -> list[_Pipeline] | None:
    """Those of two or more programs. None if the command cannot be followed."""
    ended: list[_Pipeline] = []
    nested = [_Pipeline()]  # The last is the pipeline that is being read, and the others enclose it.
    position = 0
    while position < len(command):
        token = _TOKEN.match(command, position)
        if token is None:
            return None
        text, position, pipeline = token[0], token.end(), nested[-1]
        words = pipeline.programs[-1]
        continues = text == "\n" and len(pipeline.programs) > 1 and not words
        if token.lastgroup == "blank" or continues or (text in _LEAD_INS and not words):
            continue
        if text in ("|", "|&"):
            pipeline.programs.append([])
        elif text == ")" or (text in _CLOSERS and not words):
            if len(nested) == 1:
                return None
            ended.append(nested.pop())
            nested[-1].end = position
        elif token.lastgroup == "operator" and text != "(":
            ended.append(pipeline)
            nested[-1] = _Pipeline(substituted=pipeline.substituted)
        else:
            if text == "(" or (text in _OPENERS and not words):
                nested.append(_Pipeline(substituted=pipeline.substituted or bool(words)))
            if pipeline.start is None:
                pipeline.start = token.start()
            pipeline.end = position
            words.append(text)
    if len(nested) > 1:
        return None
    return [one for one in ended + nested if len(one.programs) > 1 and one.programs[-1] and not one.substituted]
