"""Runs a manager for a caller in Python, and turns its ending into what Python expects."""

from collections.abc import Sequence
from pathlib import Path

from trialyard.display.progress import Notices, showing_progress
from trialyard.errors import TrialyardError
from trialyard.manager.control import client
from trialyard.manager.session import Session
from trialyard.search.confirming.plan import Wish


def run(session: Session, prints_progress: bool) -> None:
    """A notebook always shows the progress. Raises as `Experiment.run` does."""
    with showing_progress(session, lines=prints_progress):
        ending = session.run()
    if ending.left_behind:
        Notices().notice(client.left_behind_message(session.id, ending.left_behind))
    if ending.signalled:
        raise KeyboardInterrupt
    if ending.state == "failed":
        raise TrialyardError(f"Experiment {session.id} failed. {ending.reason}")


def confirm(folder: Path, wish: Wish, settings: Sequence[str] = ()) -> None:
    """Blocks until the race ends, also if another process manages the experiment."""
    if client.confirm_live(folder, wish, settings):
        client.wait_for_race(folder)
    else:
        run(Session.resume(folder, Notices(), settings, confirm=wish), prints_progress=False)
