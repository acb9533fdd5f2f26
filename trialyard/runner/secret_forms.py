"""Recognises the secrets that nobody has declared: by the name that they stand under, or by their own form."""

from __future__ import annotations

import functools
import os
import re
from typing import Iterator, NamedTuple

# Names are matched in snake case. These say that their value is a secret, whatever it looks like.
_PASSWORD_NAME = re.compile(r"pass_?(word|wd|phrase)$")
_SECRET_NAME = re.compile(
    r"(^|_)(secret|credentials?|connection_string|(api|auth|access)?token)$"
    r"|(api|access|account|private|secret|license|subscription)_?key$"
)
_VOCABULARY_NAME = re.compile(
    r"(^|_)(pad|eos|bos|eot|unk|sep|cls|class|mask|start|stop|end|special|image|instance|placeholder|initializer"
    r"|first|last|next|per|max|min|num|n)_token$"
)
# These may as well name a metric or a column, so the value decides.
_DOUBTFUL_NAME = re.compile(
    r"(^|_)(key|token|secret|credentials?|auth|authorization|pass|pat|sig|webhook)(_|$)|password|._pwd$"
)
_NAME_OF_A_PLACE = re.compile(r"_(file|path|dir|sock|name|id)$")

_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|auto|\*+|[<\[].*[>\]]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
_PATH = re.compile(r"(~|\.{0,2})/.*|[\w./-]+\.(json|pem|key|txt|ya?ml|toml|ini|cfg|env|csv|p12|pub|py|sh)")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/=]{32,}")
_WORD = re.compile(r"([A-Z]?[a-z]{0,20}([A-Z][a-z]{2,20}){0,4}|[A-Z]{1,12})\d{0,4}[a-z]?")

# A quotation that was cut short lacks its closing quote. What a shell would expand is not written out.
_SINGLE_QUOTED = r"'(?!\$)([^'\n]+)(?:'|\Z)"
_DOUBLE_QUOTED = r'\\?"([^"$`\n]+?)(?:\\?"|\Z)'
_BARE = r"""((?:[^\s;&|'"<>()$`\\]|\\[^\s"])+)(?![^\s;&|'"<>()`\\])"""
_VALUE = f"(?:{_SINGLE_QUOTED}|{_DOUBLE_QUOTED}|{_BARE})"
_BARE_GROUP = 3
# These are compiled when they are first used, as most runners never need them.
_NAMED = [
    r"(?<![\w.-])-{0,2}([A-Za-z_][\w.-]*)=",  # NAME=x, --name=x, and ?name=x in a URL
    r"(?<![\w-])--?([A-Za-z][\w.-]*)(?:[ \t]|\\\n)+(?!-)",  # --name x
    r"""["']([A-Za-z_][\w.-]*)(?:\\?["'] ?)?: ?(?!Bearer |Basic )""",  # JSON, and headers
]
_TOKEN = r"[\w.~+/=:-]"
_URL_PASSWORD = r"""://[^/:@\s'"]*:(?P<secret>[^/\s'"]+)@(?P<host>[\w.-]*)"""
_FORMS = {
    "authorization": rf"(?i:Authorization: *(?:Bearer|Basic|Token)) +(?P<secret>{_TOKEN}+)(?![$\w{{])",
    "bearer": rf"\b[Bb]earer +(?P<secret>{_TOKEN}+)(?![$\w{{])",
    "url": _URL_PASSWORD,
    "url-token": r"https?://(?P<secret>[\w-]{20,})@(?P<host>[\w.-]*)",
    "curl": r"""\bcurl\b[^|;\n]*? (?:-u|--user) *["']?[^\s:]+:(?P<secret>[^\s;&|'"$`\\]+)(?![^\s;&|'"])""",
    "login": r"\bwandb +login +(?:--\w+ +)*(?P<secret>\w[\w-]{19,})",
    "webhook": r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]{16,})",
    "issued": r"(?<![\w/-])(?P<secret>(hf|gh[pousr])_[A-Za-z0-9]{30,}|(github_pat_|glpat-|xox[abp]-|sk-)[\w-]{20,})",
}


class Found(NamedTuple):
    start: int
    end: int
    label: str  # what it stands under. It tells the secrets of one text apart, and gives none of them away


def is_secret(name: str, value: str) -> bool:
    """For a variable, a flag or a field. `--max-tokens 512`, `--key accuracy` and the path of a key file are none."""
    name = _snake_case(name)
    if _PASSWORD_NAME.search(name):
        return not (_is_no_secret(value) or value in ("0", "1"))
    if names_a_secret(name):
        return not (_is_no_secret(value) or (_NUMBER.fullmatch(value) and len(value) < 12))
    if _may_name_a_secret(name):
        return looks_random(value) and not (_is_no_secret(value) or _NUMBER.fullmatch(value))
    return False


@functools.lru_cache(maxsize=1024)
def names_a_secret(name: str) -> bool:
    """True for `api_key`, and not for `key`, where only the value can tell."""
    name = _snake_case(name)
    return bool(_PASSWORD_NAME.search(name) or (_SECRET_NAME.search(name) and not _VOCABULARY_NAME.search(name)))


def _may_name_a_secret(name: str) -> bool:
    name = _snake_case(name)
    return names_a_secret(name) or bool(_DOUBTFUL_NAME.search(name) and not _NAME_OF_A_PLACE.search(name))


def is_distinctive(value: str) -> bool:
    """It would not turn up in a file by chance, as the password `postgres` would."""
    return looks_random(value) or len(value) >= 12


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()


def looks_random(value: str) -> bool:
    """False for what is made of words and short numbers, such as `val/top5_accuracy`."""
    return len(value) >= 8 and not all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


def _is_no_secret(value: str) -> bool:
    if _PATH.fullmatch(value):  # but a key in base64 may begin with a slash
        return not _BASE64.fullmatch(value) or os.path.exists(value)
    return not value.strip() or bool(_SWITCH.fullmatch(value))


def url_passwords(text: str) -> list[str]:
    return [match["secret"] for match in re.finditer(_URL_PASSWORD, text)] if "@" in text else []


def found_in(text: str) -> list[Found]:
    """The secrets that are written out in a command or a message, from left to right."""
    found: list[Found] = []
    for one in sorted(_candidates(text), key=lambda one: (one.start, -one.end)):
        has_placeholder = "{{" in text[one.start : one.end]
        if not has_placeholder and (not found or one.start >= found[-1].end):
            found.append(one)
    return found


def shows_a_secret(text: str) -> bool:
    """Stricter than `found_in`, for data, in which a field named `key` or `token` is common."""
    for found in found_in(text):
        value = text[found.start : found.end]
        if found.label.partition(" ")[0] in _FORMS or names_a_secret(found.label):
            is_long = len(value) >= 12 or not found.label.lower().endswith("token")
            if is_long and looks_random(value):
                return True
    return False


def _candidates(text: str) -> Iterator[Found]:
    for pattern in _NAMED:
        for match in re.finditer(pattern, text):
            after = re.compile(_VALUE).match(text, match.end()) if _may_name_a_secret(match[1]) else None
            if after is None:
                continue
            group = after.lastindex or 0
            start, value = after.start(group), after[group]
            if group == _BARE_GROUP and value.endswith(("}", ",")) and "{{" not in value:  # the end of a field in JSON
                value = value.rstrip("},")
            if is_secret(match[1], value):
                yield Found(start, start + len(value), match[1])
    for label, pattern in _FORMS.items():
        for match in re.finditer(pattern, text):
            value = match["secret"]
            is_variable = value.startswith(("$", "`")) or "${" in value or not value.strip("*")
            if not is_variable and (label not in ("bearer", "issued") or looks_random(value)):
                yield Found(*match.span("secret"), f"{label} {match.groupdict().get('host', '')}".strip())
