"""Takes absolute paths out of a report. They would tell its readers the author's login and disks."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

_NAME = r"(?:[\w.@+~%-]|\{\{ *[\w.]+ *\}\})+"
# A slash starts a path unless it goes on from a word, a URL's host, a relative path, ${DATA} or <code>.
# A path may also follow an option, as in -I/home/me, or have its first slash doubled.
_START = (
    r"(?:(?<![\w/.~…*)}\]])(?<!<code>)(?<!<home>)(?<!<experiment>)|(?<=://)|(?<=(?<![\w-])-[A-Za-z])|(?<=(?<![\w:/])/))"
)
_PATH = re.compile(rf"{_START}(?!/dev/(?:null|std))(?:/{_NAME}){{2,}}")
# A long text has been cut short in the middle of a path. What is left of that may end with the login.
_CUT_PATH = re.compile(rf"{_START}(?:/{_NAME})+/?…")


def shortened(data: Any, known: Mapping[str, str]) -> Any:
    """`known` has what to write for some folders. Any other path keeps only as much of its end as tells it apart."""
    folders = sorted((folder for folder in known if folder.strip("/")), key=len, reverse=True)
    # YAML may have broken a line at a space in a folder's name.
    spelled = "|".join("(" + r"\s+".join(map(re.escape, folder.split(" "))) + ")" for folder in folders)
    pattern = re.compile(rf"{_START}(?:{spelled})(?![\w@+~%-]|\.\w)")
    others: set[str] = set()

    def without_known(text: str) -> str:
        if folders:
            text = pattern.sub(lambda match: known[folders[(match.lastindex or 1) - 1]], text)
        text = _CUT_PATH.sub("…", text)
        others.update(_PATH.findall(text))
        return text

    data = _rewritten(data, without_known)
    ends = _distinct_ends(others)
    return _rewritten(data, lambda text: _PATH.sub(lambda match: ends[match[0]], text))


def _distinct_ends(paths: Collection[str]) -> dict[str, str]:
    """Paths may be the options of a parameter, which must not come to look alike."""
    ends = {path: [path[slash.start() :] for slash in re.finditer("/", path)][::-1] for path in paths}
    uses = Counter(end for own in ends.values() for end in own)
    return {path: "…" + next((end for end in own if uses[end] == 1), path) for path, own in ends.items()}


def _rewritten(data: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {_rewritten(key, rewrite): _rewritten(value, rewrite) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_rewritten(value, rewrite) for value in data]
    return rewrite(data) if isinstance(data, str) and "/" in data else data
