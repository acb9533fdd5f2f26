"""Fills the `{{placeholders}}` in a trial's command. A value always reaches the program as one word of text."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.spec import command_secrets
from trialyard.spec.literals import as_text, key_text
from trialyard.spec.space import flatten

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\n]*[^{}\s])\s*+\}\}")
_HEREDOC = re.compile(r"<<-?\s*(?:'([^']+)'|\"([^\"]+)\"|\\?([A-Za-z_]\w*))")
# Next to these, even a plain value has to be quoted, or bash would misread it: $OUT{{name}}, ~{{name}}, {{n}}>file.
_GLUED_BEFORE = re.compile(r"(\$\w+|[~{])\Z")
_GLUED_AFTER = ("<", ">", "}")
_LOOKS_LIKE_A_NAME = re.compile(r"\w[\w.-]*")


class Command:
    """`names` are the parameters that can occur. Other `{{...}}` inside quotes are left as they are."""

    def __init__(
        self, written: str, names: set[str], key: Key = ("trialCommand",), names_are: str = "in the search space"
    ) -> None:
        self._written = written
        template = command_secrets.template(written)
        self._pieces: list[tuple[str, str, bool]] = []  # text, the name after it, and whether to always quote
        end = 0
        for match, inside in _placeholders(template):
            name = match[1]
            if name in names or name == "args":
                if inside:
                    raise InputError(
                        f"{match[0]} is {inside}, where quoting cannot protect its value. Write it bare "
                        f"(--x={match[0]}), or read $TRIALYARD_PARAMS.",
                        key,
                    )
                text = template[end : match.start()]
                glued = bool(_GLUED_BEFORE.search(text)) or template.startswith(_GLUED_AFTER, match.end())
                self._pieces.append((text, name, glued))
                end = match.end()
            elif not inside and _LOOKS_LIKE_A_NAME.fullmatch(name):
                hint = did_you_mean(name, [*sorted(names), "args"])
                raise InputError(f"{match[0]} is not {names_are}.{hint}", key)
        self._tail = template[end:]

    @property
    def names(self) -> set[str]:
        return {name for _, name, _ in self._pieces}

    def render(self, params: Mapping[str, Any], values: Mapping[str, Any] | None = None) -> str:
        """The command for a worker. `values` win over `params` in named placeholders, and are not in `{{args}}`."""
        named = {**params, **values} if values else params
        parts = []
        for text, name, glued in self._pieces:
            if name == "args" and name not in params:
                words = [f"--{key}={_as_word(value)}" for key, value in flatten(params).items()]
            else:
                words = [_as_word(_find(name, params if name == "args" else named), text.endswith(" -"))]
            parts.append(text + " ".join(_quoted(word, glued) for word in words))
        return command_secrets.for_worker(self._written, "".join(parts) + self._tail)


def as_typed(value: Any) -> str:
    """Like `as_text`, with quotes around text that would pass for something else, such as "1" or "null"."""
    try:
        json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return as_text(value)
    return json.dumps(value, ensure_ascii=False)


def _as_word(value: Any, after_minus: bool = False) -> str:
    """A negative number is written without an exponent, since argparse takes -5e-05 for an option."""
    text = as_text(value)
    if isinstance(value, float) and (value < 0 or after_minus) and "e" in text:
        digits = format(Decimal(text), "f")
        return digits if "." in digits else f"{digits}.0"
    return text


def _quoted(word: str, always: bool) -> str:
    quoted = shlex.quote(word)
    return f"'{word}'" if always and quoted == word else quoted


def _find(name: str, params: Any) -> Any:
    """The value of a dotted name, or None in a branch that lacks it."""
    if not isinstance(params, Mapping):
        return None
    params = {key_text(key): part for key, part in params.items()}
    if name in params:
        return params[name]
    found = (_find(name[len(key) + 1 :], part) for key, part in params.items() if name.startswith(f"{key}."))
    return next((value for value in found if value is not None), None)


def _placeholders(template: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each placeholder outside comments. If bash would not read it as a bare word, words that say why go with it."""
    names = {"'": "inside quotes", "$'": "inside quotes", '"': "inside quotes", "`": "inside backticks"}
    open_: list[str] = []  # quotes and $( not yet closed
    heredocs: list[str] = []
    at = 0
    while at < len(template):
        top, char = open_[-1] if open_ else "", template[at]
        bare = top in ("", "(", "((")
        if (match := _PLACEHOLDER.match(template, at)) is not None:
            inside = next((names[mark] for mark in open_ if mark in names), "")
            inside = inside or ("inside $((...))" if "((" in open_ else "")
            yield match, inside or ("after a $ or \\" if template[at - 1 : at] in ("$", "\\") else "")
            at = match.end()
        elif char == "\\" and top != "'":
            at += 1 if _PLACEHOLDER.match(template, at + 1) else 2
        elif top in names and char == top[-1]:
            open_.pop()
            at += 1
        elif top in ("'", "$'"):
            at += 1
        elif template.startswith("$((", at):
            open_ += ["((", "("]
            at += 3
        elif template.startswith("$(", at) or (bare and template.startswith("$'", at)):
            open_.append("(" if template[at + 1] == "(" else "$'")
            at += 2
        elif char == "`" or (bare and char in "'\"("):
            open_.append(char)
            at += 1
        elif top in ("(", "((") and char == ")":
            open_.pop()
            at += 1
        elif bare and char == "#" and template[at - 1 : at] in ("", " ", "\t", "\n", ";"):
            at += len(template[at:].split("\n", 1)[0])
        elif bare and template.startswith("<<<", at):
            at += 3
        elif bare and "((" not in open_ and (heredoc := _HEREDOC.match(template, at)):
            heredocs.append(heredoc[1] or heredoc[2] or heredoc[3])
            at = heredoc.end()
        elif bare and char == "\n" and heredocs:
            closing = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$", re.MULTILINE).search(template, at)
            end = closing.end() if closing else len(template)
            for match in _PLACEHOLDER.finditer(template, at, end):
                yield match, "inside a here-document"
            at = end
        else:
            at += 1
