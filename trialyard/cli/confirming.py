"""confirm: races the leading settings on fresh seeds, in a manager of its own or in the one that runs."""

import contextlib
from pathlib import Path

from trialyard.analysis.confirmation import confirmation_in
from trialyard.cli import options, running, text
from trialyard.errors import InputError
from trialyard.manager.control import client
from trialyard.manager.session import Session
from trialyard.search.confirming.confirmation import Verdict
from trialyard.search.confirming.plan import Wish
from trialyard.store import home
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def confirm(given: options.Confirm) -> int:
    folder, wish = home.find(given.id), Wish(given.top, given.trials, given.margin)
    if given.json and given.detach:
        raise InputError(f"--detach leaves no verdict for --json. Read it later with: trialyard best {given.id} --json")
    if answer := client.confirm_live(folder, wish, given.set, given.reload):
        text.say(answer)
        if given.detach:
            return 0
        client.wait_for_race(folder)
        if not given.json:
            running.print_outcome(folder, given.id)
        status = 0
    else:
        running.check_port(given)
        session = Session.resume(folder, text.Notices(), given.set, reload=given.reload, confirm=wish)
        status = running.manage(session, given, prints_outcome=not given.json)
        if given.detach:
            return status
    of_verdict = _conclude(folder, given.json)
    return status or of_verdict


def _conclude(folder: Path, as_json: bool) -> int:
    """Gives the exit status. The JSON is printed whatever that is."""
    with Reader(folder) as store:
        confirmation = confirmation_in(spec_of(store), store)
    if as_json:
        with contextlib.suppress(BrokenPipeError):
            text.print_json(confirmation and confirmation.to_json())
    return int(confirmation is None or confirmation.verdict in (Verdict.NO_WINNER, Verdict.UNFINISHED))
