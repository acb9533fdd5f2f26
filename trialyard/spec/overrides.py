"""Reads `--set a.b=value`, and applies it to a document."""

import re
from dataclasses import replace

from trialyard import wording
from trialyard.errors import InputError, Key
from trialyard.spec import document
from trialyard.spec.node import COMMAND_LINE, FREE_FORM, MAX_DEPTH, Node, fold


def parse(setting: str) -> Node:
    """The value of `a.b[0].c=value`, with its path as its key. The value is YAML, or else text."""
    path, equals, text = setting.partition("=")
    parts = re.sub(r"\[(\d+)\]", r".\1", path.strip()).split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        shown = re.split(r"[:\s]", path.strip())[0]  # what follows may be a password
        option, example = wording.current().option(COMMAND_LINE), wording.current().settings({"maxTrialNumber": "50"})
        raise InputError(f"{option} {shown:.100}: expected KEY=VALUE, such as {example}.")
    key = tuple(int(part) if re.fullmatch(r"[0-9]{1,9}", part) else part for part in parts)
    try:
        node = document.parse(text, COMMAND_LINE, key).mapped(lambda one: replace(one, line=0))  # no file, so no line
    except InputError:
        return Node(text, COMMAND_LINE, 0, key, text)
    if node.is_empty and text.strip() not in ("", "null", "~", "''", '""'):
        return Node(text, COMMAND_LINE, 0, key, text)  # text that YAML takes for a comment
    quoted = isinstance(node.value, str) and text[:1] in ("'", '"') and text[-1:] == text[:1]
    return node if quoted else replace(node, text=text)


def apply(root: Node, setting: Node, key: Key = ()) -> Node:
    """Puts the setting's value at `key`, or else at the key that the setting names."""
    if isinstance(setting.key[0], int):
        raise setting.error("expected a key, such as maxTrialNumber.")
    return _set(root, key or setting.key, setting, exact=False)


def _set(node: Node, key: Key, value: Node, exact: bool) -> Node:
    """Keys match in any spelling, unless `exact`."""
    if not key:
        return value
    part, rest = key[0], key[1:]
    here = replace(value, value=None, text=None, key=value.key[: len(value.key) - len(rest)])
    if isinstance(part, int) and not (exact and isinstance(node.value, dict)):
        items = [] if node.is_empty else list(node.items())
        if part > len(items):
            raise here.error(f"there is no such item: the list has {len(items)}, counted from 0.")
        items[part : part + 1] = [_set(items[part] if part < len(items) else here, rest, value, exact)]
        return node.holding(items)
    if isinstance(node.value, list):
        if len(node.value) != 1:
            raise here.error(f"this is a list of {len(node.value)}. Say which item, as in ...[0].{part}.")
        return node.holding([_set(node.value[0], key, value, exact)])
    if not node.is_empty and not isinstance(node.value, dict):
        raise here.error("what holds this key is a single value, not a mapping.")
    children = {} if node.is_empty else dict(node.value)
    name = str(part)
    if rest and name not in children:  # a parameter or an entry with dots in its name
        for length in range(2, len(key) + 1):
            if (joined := ".".join(map(str, key[:length]))) in children:
                name, rest = joined, key[length:]
    same = [old for old in children if (old == name if exact else fold(old) == fold(name))]
    child = next((children[old] for old in same if not children[old].is_empty), here)
    if rest and not exact:
        child = child.spelled_out(name)
    for old in same[1:]:
        del children[old]
    name = same[0] if same else name
    children[name] = _set(child, rest, value, exact or fold(name) in FREE_FORM)
    if exact and not rest and value.text == "":  # `searchSpace.x=` removes it, where `=null` is a value
        del children[name]
    return node.holding(children)
