"""Markdown and JUnit XML, in which names and reasons stay text whatever they hold."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
# An underscore inside a word is plain text, and metrics are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


class Check(NamedTuple):
    """A JUnit test case."""

    group: str
    name: str
    outcome: str | None = None  # failure, error or skipped
    message: str = ""
    output: str = ""
    seconds: float | None = None


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def junit(name: str, checks: Sequence[Check]) -> str:
    counts = {"tests": str(len(checks))}
    for outcome, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        counts[total] = str(sum(check.outcome == outcome for check in checks))
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=_xml(name))
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=_xml(check.group), name=_xml(check.name))
        if check.seconds is not None:
            case.set("time", f"{check.seconds:.3f}")
        if check.outcome:
            ElementTree.SubElement(case, check.outcome, message=_xml(check.message)).text = _xml(check.message)
        if check.output:
            ElementTree.SubElement(case, "system-out").text = _xml(check.output)
    ElementTree.indent(root)
    # All in ASCII, so that it is right whatever the terminal's encoding.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'


def _xml(text: str) -> str:
    """XML has no way to write most control characters."""
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)
