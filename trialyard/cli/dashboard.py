"""ui."""

import contextlib
import os
import re
import signal
import socket
import sys
from pathlib import Path

from trialyard.cli import text
from trialyard.cli.options import dashboard as options
from trialyard.errors import InputError
from trialyard.spec import document
from trialyard.store import database, home
from trialyard.web.server.address import LOOPBACK, Address, Note, listen, new_token

TOKEN_VARIABLE = "TRIALYARD_UI_TOKEN"
EVERYWHERE = ("0.0.0.0", "::")


def ui(given: options.Ui) -> None:
    host = (given.host or LOOPBACK).strip("[]")
    folders, prefix, own = list(map(_folder, given.ids)), _prefix(given.url_prefix or ""), _own_token(given.token_file)
    names = [name for name in re.split(r"[,\s]+", given.allow_host or "") if name]
    if wrong := [name for name in names if not re.fullmatch(r"[\w.-]+(:[0-9]+)?", name)]:
        raise InputError(f"--allow-host {wrong[0]}: expected a host's name, such as lab.example.org.")
    home.protect_all()
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listener(given.port, host))
        from trialyard.web.api.experiments import ExperimentIndex
        from trialyard.web.server import app, auth, main

        address, index = Address(listener.getsockname()[1], new_token(), prefix), ExperimentIndex(folders)
        local = auth.is_loopback(host)
        names += [] if local else [host, socket.gethostname()]
        guard = auth.Guard(app.create(index, nni=True), [address.token, *own], names, prefix)
        earlier = _link_of_running_server()
        # A run's link is to 127.0.0.1, so only a server that answers there is of use to it.
        if listener.getsockname()[0] in (LOOPBACK, "0.0.0.0") and (note := Note.write(address)):
            stack.callback(note.leave)
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)))
        only = index.name_of(folders[0]) if len(folders) == 1 else None
        stack.enter_context(main.reading_ahead(index))
        app.warm_up()
        print(address.link(only, socket.gethostname() if host in EVERYWHERE else host), flush=True)
        if earlier:  # A run's log has this address without its token, and a tunnel may lead only there.
            print(f"Also running already: {earlier}", flush=True)
        text.say(f"This link opens the dashboard of {home.home()}. Ctrl-C ends it.")
        if not local:
            text.say("Whoever has the link can run trials as you, and it is not encrypted. `ssh -L` is safer.")
        main.serve(listener, guard)


def _listener(port: int | None, host: str) -> socket.socket:
    try:
        return listen(port, host)
    except InputError as error:
        if not port or not (link := _link_of_running_server(port)):
            raise
        raise InputError(f"{error} This home's dashboard is there already: {link}") from None


def _link_of_running_server(port: int | None = None) -> str | None:
    if not (note := Note.join(port)):
        return None
    link = note.address().link()
    note.leave()
    return link


def _folder(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if name and not (path / database.FILE).is_file() and any(path.glob(f"*/{database.FILE}")):
        return path.resolve()
    return home.find(name)


def _prefix(given: str) -> str:
    parts = [part for part in given.split("/") if part]
    if not all(re.fullmatch(r"[A-Za-z0-9_.~@+-]+", part) and part.strip(".") for part in parts):
        raise InputError(f"--url-prefix {given}: expected a path of letters, digits and _.~@+-, such as /trialyard.")
    return "".join(f"/{part}" for part in parts)


def _own_token(file: str | None) -> list[str]:
    """It is neither printed nor stored. The link has another, which lasts as long as the server."""
    variable = os.environ.pop(TOKEN_VARIABLE, "")  # or the trials of an experiment resumed from a page would have it
    if file is None and not variable:
        return []
    token = document.read_text(Path(file).expanduser()) if file is not None else variable
    if not re.fullmatch(r"[A-Za-z0-9_.~+/=-]{16,1000}", token.strip()):
        raise InputError(
            f"The token in {file or f'${TOKEN_VARIABLE}'} must be one word of at least 16 letters, digits and _.~+/=-. "
            "To make one: openssl rand -hex 20"
        )
    return [token.strip()]
