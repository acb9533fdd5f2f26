"""NNI's REST API and its stock web UI, for one experiment."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def app(folder: Path, *, dashboard: str | None = None, siblings: bool = False) -> "ASGIApp":
    """To be mounted under any prefix, behind a guard: it checks no access itself.

    `dashboard` is a URL for the stock UI to link to. With `siblings`, the UI lists all experiments, which have to be
    mounted beside this one under their folders' names.
    """
    from trialyard.compat.rest.routes import Api  # Starlette is slow to import, and nnictl does not need it

    return Api(folder, siblings=siblings).app(dashboard)
