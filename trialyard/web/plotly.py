"""plotly's JavaScript, from its Python package."""

import functools
import gzip
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

from trialyard.errors import TrialyardError

_KINDS = re.compile(r"(?<=\.register\(\[)([\w$]+)\(\)(?:,[\w$]+\(\)){20,}(?=\]\))")
_ENTRY = re.compile(r"\}\);var ([\w$]+)=([\w$]+)\([^;]*;[^;]*\.register\([^;]*;[^;]*\}\);return \1\(\)")
_WRAP = re.compile(r"([\w$]+)=\([\w,]+\)=>\(\)=>")
_CALLED = re.compile(r"\)\(([\w$]+)")  # backwards, which is several times quicker


def plotly_file() -> Path:
    """Found without importing plotly, which is slow."""
    found = importlib.util.find_spec("plotly")
    if not found or not found.origin:
        raise TrialyardError("The plots need plotly. Install it with: pip install plotly")
    return Path(found.origin).with_name("package_data") / "plotly.min.js"


@functools.cache
def script() -> str:
    return pruned(lean(plotly_file().read_text(encoding="utf-8")))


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


def pruned(bundle: str) -> str:
    """Leaves out the modules that nothing calls: of a lean bundle, three quarters. The licences at its end stay.

    esbuild makes each module a function without arguments, which its users call. Any other bundle stays whole.
    """
    entry = _ENTRY.search(bundle, max(0, len(bundle) - 20_000))
    if not entry or len(_WRAP.findall(bundle, 0, 10_000)) != 2:  # one for each style of module
        return bundle
    wrap = re.escape(entry[2])
    pieces = re.split(rf"\}}\);(?=var [\w$]+={wrap}\()", bundle)
    # After the module that a piece starts with, it may have further ones.
    wraps = "|".join([wrap, *map(re.escape, _WRAP.findall(pieces[0]))])
    defined = re.compile(rf"[ ,]([\w$]+)=(?:{wraps})\(")
    places = defaultdict(list)
    for place, piece in enumerate(pieces):
        for name in defined.findall(piece):
            places[name].append(place)
    kept, wanted = set(), [0, len(pieces) - 1]
    while wanted:
        if (place := wanted.pop()) not in kept:
            kept.add(place)
            for name in set(_CALLED.findall(pieces[place][::-1])):
                wanted += places[name[::-1]]
    return "});".join(pieces[place] for place in sorted(kept))


def _module(bundle: str, name: str) -> str:
    start = bundle.find(f"var {name}=")
    return bundle[start : bundle.find("});var ", start) + 1] if start >= 0 else ""
