"""Recognises the secrets that nobody has declared: by the name that they stand under, or by their own form."""

from __future__ import annotations

import functools
import os
import re
from typing import Iterator, NamedTuple

# Names are matched in snake case. These say that their value is a secret, whatever it looks like.
_PASSWORD_NAME = re.compile(r"pass_?(word|wd|phrase)$|(^|_)(db|smtp)_?pass$")
_SECRET_NAME = re.compile(
    r"(^|_)(secret|connection_string)$|(api|access|account|private|secret|license|subscription)_?key$"
    r"|(^|_)(api|o?auth|access|bearer|refresh|secret|session|bot|hf|hub|huggingface|gh|github|gitlab|slack|wandb)_?token$"
)
# These may as well name a metric, a column or a word of a vocabulary, so the value decides.
_DOUBTFUL_NAME = re.compile(r"(^|_)(key|token|credentials?|auth|authorization|pass|pat|sig|webhook(_url)?)$|._pwd$")
_HARMLESS_NAME = re.compile(r"^no_|(cache|public)_key$")

_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|auto|\*+|[<\[].*[>\]]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
_PATH = re.compile(
    r"(~|\.{0,2})/.*|[\w./-]+(/[\w-]+\.\w{2,8}|\.(json|pem|key|txt|ya?ml|toml|ini|cfg|env|csv|p12|pub|py|sh))"
)
_BASE64 = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/=]{32,}")
_WORD = re.compile(r"([A-Z]?[a-z]{0,20}([A-Z][a-z]{2,20}){0,4}|[A-Z]{1,12})\d{0,4}[a-z]?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

# A quotation that was cut short lacks its closing quote. What a shell would expand is not written out.
_SINGLE_QUOTED = r"'(?!\$)([^'\n]+)(?:'|\Z)"
_DOUBLE_QUOTED = r'\\?"((?:\\[$`]|[^"$`\n])+?)(?:\\?"|\Z)'
_DEFAULT = r"""["]?\$\{\w+:?[-=]([^\s${}"'`]+)\}"""  # ${NAME:-x}
_BARE = r"""((?:[^\s;&|'"<>()$`\\]|\\[^\s"])+)(?![^\s;&|'"<>()`\\])"""
_VALUE = f"(?:{_SINGLE_QUOTED}|{_DOUBLE_QUOTED}|{_BARE}|{_DEFAULT})"
_BARE_GROUP = 3
_JOINED = r"""(["'])([\w.~+/=-]+)\1"""  # A further piece of the same word, as in "one"'two'.
# These are compiled when they are first used, as most runners never need them.
_NAMED = [
    r"(?<![\w.-])-{0,2}([A-Za-z_][\w.-]*)=",  # NAME=x, --name=x, and ?name=x in a URL
    r"(?<![\w-])--?([A-Za-z][\w.-]*)(?:[\"'],?)?(?:[ \t]|\\\n)+(?!-)",  # --name x, and "--name", "x"
    r"(?=\$\{(\w+):?[-=])",  # ${NAME:-x}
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
_HINT_OF_A_FORM = re.compile(r"@|hf_|gh\w+_|glpat-|xox|sk-|[Bb]earer|[Aa]uthorization|hooks|login")


class Found(NamedTuple):
    start: int
    end: int
    # The name or form that it was found by. It tells the secrets of one text apart, and reveals none of them.
    label: str


def is_secret(name: str, value: str) -> bool:
    """Judges a variable, flag or field. `--max-tokens 512`, `--key accuracy` and a key file's path are no secrets."""
    if not _may_name_a_secret(name) or _is_no_secret(value):
        return False
    if names_a_password(name):
        return value not in ("0", "1")
    if names_a_secret(name):
        return not (_NUMBER.fullmatch(value) and len(value) < 6)
    return has_random_run(value)


def names_a_password(name: str) -> bool:
    return names_a_secret(name) and bool(_PASSWORD_NAME.search(_snake_case(name)))


@functools.lru_cache(maxsize=1024)
def names_a_secret(name: str) -> bool:
    """True for `api_key` and `hf_token`, and not for `key` and `token`, where only the value can tell."""
    name = _snake_case(name)
    return bool(_PASSWORD_NAME.search(name) or _SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


@functools.lru_cache(maxsize=1024)
def _may_name_a_secret(name: str) -> bool:
    name = _snake_case(name)
    return names_a_secret(name) or bool(_DOUBTFUL_NAME.search(name) and not _HARMLESS_NAME.search(name))


def has_random_run(value: str, length: int = 16) -> bool:
    """Whether it has a UUID, or so many letters and digits in a row that are not mostly words."""
    runs = [run for run in re.findall(r"[A-Za-z0-9]+", value) if len(run) >= length]
    return bool(_UUID.search(value)) or not all(map(_is_mostly_words, runs))


def _is_mostly_words(run: str) -> bool:
    """True for `mobilenetv3large100`. A word has 4 to 15 letters, can be spoken, and is no hexadecimal number."""
    words = re.findall(r"[A-Z]?[a-z]+", run)
    spoken = [word for word in words if 4 <= len(word) <= 15 and not re.search(r"[^aeiouyAEIOU]{4}|^[a-f]+$", word)]
    return sum(map(len, spoken)) >= sum(map(str.isalpha, run)) * 0.6


def is_distinctive(value: str) -> bool:
    """It would not turn up in a file by chance, as the password `postgres` would."""
    return looks_random(value) or len(value) >= 12


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()


def looks_random(value: str) -> bool:
    """False for what is made of words and short numbers, such as `val/top5_accuracy`."""
    return len(value) >= 8 and not all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


def _is_no_secret(value: str) -> bool:
    if _PATH.fullmatch(value):  # A key in base64 may look like a path.
        return not _BASE64.fullmatch(value) or os.path.exists(value)
    return not value.strip() or bool(_SWITCH.fullmatch(value))


def url_passwords(text: str) -> list[str]:
    return [match["secret"] for match in re.finditer(_URL_PASSWORD, text)] if "@" in text else []


def by_form(text: str) -> list[str]:
    """The secrets that need no name to be known, such as `hf_...`. For any text, so one of words is passed over."""
    if not _HINT_OF_A_FORM.search(text):
        return []
    return [value for found in _of_known_forms(text) if looks_random(value := text[found.start : found.end])]


def found_in(text: str) -> list[Found]:
    """The secrets that are written out in a command or a message, from left to right."""
    found: list[Found] = []
    for one in sorted([*_named(text), *_of_known_forms(text)], key=lambda one: (one.start, -one.end)):
        has_placeholder = "{{" in text[one.start : one.end]
        if not has_placeholder and (not found or one.start >= found[-1].end):
            found.append(one)
    return found


def shows_a_secret(text: str) -> bool:
    """Stricter than `found_in`, for data, in which a field named `key` or `token` is common."""
    named = (found for found in _named(text) if names_a_secret(found.label) or found.label.isupper())
    return bool(by_form(text)) or any(looks_random(text[found.start : found.end]) for found in named)


def _named(text: str) -> Iterator[Found]:
    for pattern in _NAMED:
        for match in re.finditer(pattern, text):
            after = re.compile(_VALUE).match(text, match.end()) if _may_name_a_secret(match[1]) else None
            if after is None:
                continue
            group = after.lastindex or 0
            start, value = after.start(group), after[group]
            # These characters end a field in JSON, and are no part of the value.
            if group == _BARE_GROUP and value.endswith(("}", ",")) and "{{" not in value:
                value = value.rstrip("},")
            if is_secret(match[1], value):
                yield Found(start, start + len(value), match[1])
                if joined := re.compile(_JOINED).match(text, after.end()):
                    yield Found(*joined.span(2), match[1])


def _of_known_forms(text: str) -> Iterator[Found]:
    for label, pattern in _FORMS.items():
        for match in re.finditer(pattern, text):
            value = match["secret"]
            is_variable = value.startswith(("$", "`")) or "${" in value or not value.strip("*")
            may_be_prose = label == "bearer" or value.startswith("sk-")
            if not is_variable and (not may_be_prose or has_random_run(value)):
                yield Found(*match.span("secret"), f"{label} {match.groupdict().get('host', '')}".strip())
