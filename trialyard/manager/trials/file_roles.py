"""Remembers what isolated trials have shown of the files that were left out. See runner/code/file_roles.py."""

from collections.abc import Callable, Mapping

from trialyard.errors import listed
from trialyard.runner.protocol import FileRole
from trialyard.store.writer import Writer

FACT = "fileRoles"


def learn(store: Writer, shown: Mapping[str, FileRole], notify: Callable[[str], None]) -> None:
    """A file that any trial has written stays a result, whatever another one shows."""
    known: dict[str, FileRole] = store.fact(FACT, {})
    changed = {name: role for name, role in shown.items() if known.get(name) not in (role, "result")}
    if not changed:
        return
    store.set_facts(**{FACT: known | changed})
    if inputs := [name for name, role in changed.items() if role != "result"]:
        notify(f"The script reads {listed(inputs)}, so trials now get that. List it under `data` for later runs.")
    if mistaken := [name for name, role in changed.items() if role == "result" and name in known]:
        notify(
            f"The script also writes {listed(mistaken)}, so trials start without yours again. "
            "Those that had it may have gone on from it: `exclude` them."
        )
