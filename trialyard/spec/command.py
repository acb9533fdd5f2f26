"""Fills the `{{placeholders}}` in a trial's command. A value always reaches the program as text."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.spec import arguments, command_secrets
from trialyard.spec.arguments import as_word
from trialyard.spec.literals import as_text, key_text
from trialyard.spec.space import Space, flatten

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\n]*[^{}\s])\s*+\}\}")
_HEREDOC = re.compile(r"<<-?\s*(?:'([^']+)'|\"([^\"]+)\"|\\?([A-Za-z_]\w*))")
# Next to these, even a plain value has to be quoted, or bash would misread it: $OUT{{name}}, ~{{name}}, {{n}}>file.
_GLUED_BEFORE = re.compile(r"(\$\w+|[~{])\Z")
_GLUED_AFTER = ("<", ">", "}")
_LOOKS_LIKE_A_NAME = re.compile(r"\w[\w.-]*")
_WORD_END = re.compile(r"[\s;&|)<>]|\\\n|\Z")
_ABOUT_OUTPUT = re.compile(
    r">|(?<![a-z])(out|output|log|logging|save|run|exp|experiment|result|work|job|tag|comment|tee)(s|dir)?(?![a-z])"
    r"|--name\b",
    re.IGNORECASE,
)


class _Placeholder(NamedTuple):
    before: str  # the command's text since the placeholder before this one
    name: str
    style: str  # a key of arguments.STYLES, or empty for a plain value
    is_glued: bool  # whether it has to be quoted even if it is a plain word

    @property
    def is_all_arguments(self) -> bool:
        return bool(self.style) and self.name == "args"


class Command:
    """`names` are the parameters that can occur. Other `{{...}}` inside quotes are left as they are."""

    def __init__(
        self, written: str, names: set[str], key: Key = ("trialCommand",), names_are: str = "in the search space"
    ) -> None:
        self._written = written
        self._key = key
        self._placeholders: list[_Placeholder] = []
        self._placed: set[str] = set()  # the parameters that have a placeholder of their own
        template = command_secrets.template(written)
        end = 0
        for match, inside in _placeholders(template):
            name, style = _name_and_style(match[1], names)
            if name not in names and name != "args":
                if not inside and (style in arguments.STYLES or _LOOKS_LIKE_A_NAME.fullmatch(match[1])):
                    hint = did_you_mean(name, [*sorted(names), "args"])
                    raise InputError(f"{match[0]} is not {names_are}.{hint}", key)
                continue
            if style and style not in arguments.STYLES:
                if inside:
                    continue
                hint = did_you_mean(style, arguments.STYLES) or f" Use {' or '.join(arguments.STYLES)}."
                raise InputError(f"{match[0]}: there is no form '{style}'.{hint}", key)
            if inside:
                example = f"{'' if style else '--x='}{match[0]}"
                raise InputError(
                    f"{match[0]} is {inside}, where quoting cannot protect its value. Write it bare "
                    f"({example}), or read $TRIALYARD_PARAMS.",
                    key,
                )
            before, after = template[: match.start()], template[match.end() :]
            if style and not (before[-1:].isspace() and _WORD_END.match(after)):
                raise InputError(f"{match[0]} gives whole arguments. Put a space on each side of it.", key)
            is_glued = bool(_GLUED_BEFORE.search(before[end:])) or after.startswith(_GLUED_AFTER)
            placeholder = _Placeholder(before[end:], name, style, is_glued)
            self._placeholders.append(placeholder)
            if not placeholder.is_all_arguments and (style or not _names_an_output(before, after)):
                self._placed.add(name)
            end = match.end()
        self._tail = template[end:]

    @property
    def names(self) -> set[str]:
        return {placeholder.name for placeholder in self._placeholders}

    def check(self, space: Space) -> None:
        """Raises InputError if the space has a value that could not be passed."""
        if any(placeholder.style for placeholder in self._placeholders):
            for params in space.examples():
                self.render(params)

    def render(self, params: Mapping[str, Any], values: Mapping[str, Any] | None = None) -> str:
        """The command for a worker. `values` win over `params` in named placeholders, and are not in `{{args}}`.

        Raises InputError for a value that the script would not get as it is.
        """
        named = {**params, **values} if values else params
        parts = []
        for placeholder in self._placeholders:
            text, name, style, is_glued = placeholder
            if style:
                words = self._arguments(placeholder, params)
            elif name == "args" and name not in params:
                words = [f"--{key}={as_word(value)}" for key, value in flatten(params).items()]
            else:
                words = [as_word(_find(name, params if name == "args" else named), text.endswith(" -"))]
            if style and not words:
                text = text.removesuffix(" ")
            parts.append(text + " ".join(_quoted(word, is_glued) for word in words))
        return command_secrets.for_worker(self._written, "".join(parts) + self._tail)

    def _arguments(self, placeholder: _Placeholder, params: Mapping[str, Any]) -> list[str]:
        def is_wanted(parameter: str) -> bool:
            if placeholder.is_all_arguments:
                return not any(is_within(parameter, name) for name in self._placed)
            return is_within(parameter, placeholder.name)

        try:
            return arguments.words(placeholder.style, params, is_wanted)
        except InputError as error:
            raise InputError(f"{{{{{placeholder.name}:{placeholder.style}}}}}: {error.message}", self._key) from None


def is_within(parameter: str, name: str) -> bool:
    return parameter == name or parameter.startswith(f"{name}.")


def _name_and_style(term: str, names: set[str]) -> tuple[str, str]:
    if term in names or ":" not in term:
        return term, ""
    name, _, style = term.rpartition(":")
    return name.strip(), style.strip()


def _names_an_output(before: str, after: str) -> bool:
    """Whether a placeholder is only a part of an output's name, as in `--out runs/lr{{lr}}`.

    That does not give the script the parameter, so `{{args:...}}` still has to.
    """
    *earlier, word = re.split(r"\s+", _PLACEHOLDER.sub("0", before))
    if (not word or word.endswith("=")) and _WORD_END.match(after):
        return False
    context = word if "=" in word or not earlier else f"{earlier[-1]} {word}"
    return bool(_ABOUT_OUTPUT.search(context))


def as_typed(value: Any) -> str:
    """Like `as_text`, with quotes around text that would pass for something else, such as "1" or "null"."""
    try:
        json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return as_text(value)
    return json.dumps(value, ensure_ascii=False)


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
