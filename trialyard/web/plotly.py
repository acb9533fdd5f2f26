"""plotly's JavaScript, from its Python package."""

import functools
import gzip
import importlib.util
import re
from pathlib import Path

from trialyard.errors import TrialyardError

_KINDS = re.compile(r"(?<=\.register\(\[)([\w$]+)\(\)(?:,[\w$]+\(\)){20,}(?=\]\))")


def plotly_file() -> Path:
    """Found without importing plotly, which is slow."""
    found = importlib.util.find_spec("plotly")
    if not found or not found.origin:
        raise TrialyardError("The plots need plotly. Install it with: pip install plotly")
    return Path(found.origin).with_name("package_data") / "plotly.min.js"


@functools.cache
def script() -> str:
    return lean(plotly_file().read_text(encoding="utf-8"))


@functools.cache
def zipped() -> bytes:
    return gzip.compress(script().encode(), 1)


def lean(bundle: str) -> str:
    """Sets up only scatter plots, which are built in, and bars. The pages use no others.

    The bundle ends by listing some fifty kinds of plot, bars first. Setting up its maps and 3D scenes is most of a
    page's load. A bundle that is laid out otherwise stays whole.
    """
    kinds = _KINDS.search(bundle, max(0, len(bundle) - 20_000))
    alias = kinds and re.search(r"\.exports=([\w$]+)\(\)\}", _module(bundle, kinds[1]))
    if not kinds or not alias or 'moduleType:"trace",name:"bar"' not in _module(bundle, alias[1]):
        return bundle
    return f"{bundle[: kinds.start()]}{kinds[1]}(){bundle[kinds.end() :]}"


def _module(bundle: str, name: str) -> str:
    start = bundle.find(f"var {name}=")
    return bundle[start : bundle.find("});var ", start) + 1] if start >= 0 else ""
