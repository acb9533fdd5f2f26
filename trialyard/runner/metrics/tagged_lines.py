"""Finds `trialyard: {...}` in a line of a trial's output, and reads the object as JSON or as Python prints it."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from typing import Any, Iterator, NamedTuple

TAG = "trialyard:"

_OBJECT = re.compile(r"\s*(?:[\w.]+\((?:<[^>]*>, )?)?(?=\{)|\s*(?=OrderedDict\()")
# Not an object, but meant as a result: `0.4`, `[0.4]`, `loss=0.4`, `tensor(0.4)`. Our own messages are none of these.
_OTHER_RESULT = re.compile(r"""\s*(?:[-+.\d\[("']|nan\b|inf\b|[\w./-]+(?:[=(]|: *[-+.\d]))""")
# A traceback, a warning or `set -x` shows the code that prints a result. There the tag opens a quoted string.
_SOURCE_CODE = re.compile(r"""(?:\w\(\s*|\b(?:echo|printf)(?: -\w)* +| = |^\s+)[frb]{0,2}["']+(?:\\[nr])*\Z""")
_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|<[^<>]*(?:<[^<>]*>[^<>]*)*>|[{}()\[\]]|[^'"<{}()\[\]]+""")
_TENSORFLOW = re.compile(r"<(?:tf\.|Variable).*(?:numpy|value)=(.+)>")
_NUMBER_TYPE = re.compile(r"\w*(?:tensor|array)|(?:b?float|u?int|bool)\w*|(?:long)?double|half|decimal", re.IGNORECASE)
_KEY = re.compile(r"""["'{, ]([^"'{,:\s\\]+)\\?["']?\s*[:=]""")
_WORDS = {"true": True, "false": False, "null": None}
_DECODER = json.JSONDecoder()
_DICT_START = re.compile(r"""\{\s*["']""")
_NOT_READABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_MOST_DICTS = 10  # No more are tried in one line, as each try may read the line to its end.


class Unreadable(NamedTuple):
    text: str  # The line, from the tag on.

    @property
    def names(self) -> list[str]:
        """The metrics that it seems to give."""
        return _KEY.findall(self.text)


def results(line: str) -> Iterator[dict[str, Any] | Unreadable]:
    """Yields one result for each tag, as two writers may share a line."""
    tag = line.find(TAG)
    while tag >= 0:
        before, end = line[max(0, tag - 200) : tag], tag + len(TAG)
        start = _OBJECT.match(line, end)
        if _SOURCE_CODE.search(before):
            pass
        elif start:
            try:
                record, end = _read(line, start.end())
                yield record
            except _NOT_READABLE:
                yield Unreadable(line[tag:])
        elif _is_meant_as_result(before, line[end:]):
            yield Unreadable(line[tag:])
        tag = line.find(TAG, end)


def untagged(line: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each dict that stands anywhere in a line, with the text before it."""
    position = 0
    for _ in range(_MOST_DICTS):
        start = _DICT_START.search(line, position)
        if not start:
            return
        before, position = line[position : start.start()], start.end()
        try:
            record, position = _read(line, start.start())
        except _NOT_READABLE:
            continue
        yield before, record


def printed_value(text: str) -> Any:
    """The number in a text such as `tensor(0.4, device='cuda:0')`, or else text."""
    with contextlib.suppress(*_NOT_READABLE):
        return _evaluated(ast.parse(_python_source(text, 0)[0], mode="eval").body)
    return text


def _is_meant_as_result(before: str, after: str) -> bool:
    """Judges a tag that no object follows. It may be part of a path or a logger's name, or begin an error."""
    if not before.strip():
        return not re.match(r" (error|command not found|not found)", after)
    return bool(_OTHER_RESULT.match(after)) and not re.search(r"[\w/:-]\Z", before)


def _read(line: str, start: int) -> tuple[dict[str, Any], int]:
    """The object at `start`, and where it ends."""
    try:
        return _DECODER.raw_decode(line, start)
    except ValueError:
        pass
    if line.startswith('{\\"', start):  # A logger has put the line into a JSON string.
        line = line[:start] + line[start:].replace('\\"', '"')
    source, end = _python_source(line, start)
    record = _evaluated(ast.parse(source, mode="eval").body)
    if not isinstance(record, dict):
        raise ValueError("it is no mapping")
    return record, end


def _python_source(line: str, start: int) -> tuple[str, int]:
    """The text up to the bracket that closes the first, and where it ends.

    What Python prints in angle brackets is no source, and is replaced.
    """
    source, depth, position = [], 0, start
    while piece := _PIECE.match(line, position):
        text, position = piece[0], piece.end()
        if text.startswith("<"):
            tensor = _TENSORFLOW.fullmatch(text)
            text = f"tensor({tensor[1]})" if tensor else repr(text)
        source.append(text)
        if text in ("{", "(", "["):
            depth += 1
        elif text in ("}", ")", "]"):
            depth -= 1
            if not depth:
                return "".join(source), position
    raise ValueError("a bracket is not closed")


def _evaluated(node: ast.expr | None) -> Any:
    """Runs nothing. An object of an unknown class becomes its name, as text."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, (int, float, type(None))) else str(node.value)
    if isinstance(node, ast.Name):  # nan and inf stay text, and are read as any quoted number is.
        return _WORDS.get(node.id, node.id)
    if isinstance(node, ast.Attribute):
        return {"True_": True, "False_": False}.get(node.attr, node.attr)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.USub, ast.UAdd)):
        return float(_evaluated(node.operand)) * (-1 if isinstance(node.op, ast.USub) else 1)
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_evaluated(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {str(_evaluated(key)): _evaluated(value) for key, value in zip(node.keys, node.values)}
    if isinstance(node, ast.Call):
        return _constructed(str(_evaluated(node.func)), node.args)
    raise ValueError("it is no value")


def _constructed(kind: str, arguments: list[ast.expr]) -> Any:
    """The content of `tensor(0.4, device='cuda:0')`, `np.float32(0.4)` or `OrderedDict([('loss', 0.4)])`."""
    if arguments and kind in ("OrderedDict", "defaultdict", "Counter"):
        return {str(name): value for name, value in dict(_evaluated(arguments[-1])).items()}
    if arguments and (kind == "str_" or _NUMBER_TYPE.fullmatch(kind)):
        value = _evaluated(arguments[0])
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
        return value
    return f"{kind}(...)"
