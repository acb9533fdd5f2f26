"""Turns nodes into a model. Spelling is forgiven here, and every error gets its file, line and key."""

import os
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.spec import command_secrets, plugins, secrets
from trialyard.spec.base import Block
from trialyard.spec.document import number
from trialyard.spec.launch import Launch, Pattern
from trialyard.spec.metrics import Monitor
from trialyard.spec.node import COMMAND_LINE, Node, fold
from trialyard.spec.search import Algorithm, Objective
from trialyard.spec.secrets import Secret
from trialyard.spec.sections import REQUIRED, SECTIONS, AdlSection, OpenPaiSection, PluginSection, Role, Section
from trialyard.spec.values import AsWritten, LocalPath, Verbatim

B = TypeVar("B", bound=Block)

# A block that may be written as one word, and the key that the word fills: `tuner: TPE`.
SHORTHANDS: dict[type, str] = {
    Algorithm: "name",
    Objective: "metric",
    Section: "platform",
    Launch: "mode",
    Monitor: "enable",
    Pattern: "type",
}
SHORTHAND_KEYS = dict.fromkeys(("tuner", "advisor", "assessor"), "name") | {
    "objective": "metric",
    "trainingservice": "platform",
    "launch": "mode",
    "monitor": "enable",
}
# Below these keys the names are the user's own, and their spelling matters.
FREE_FORM = ("searchspace", "startingpoints", "classargs", "env", "podtemplate", "openpaiconfig", "mca")
# What NNI does beside tuning: the values of experimentType, and the keys of such files.
_OUT_OF_SCOPE = {
    **dict.fromkeys(("nas", "executionengine", "modelformat"), "Architecture search is out of scope."),
    **dict.fromkeys(("compression", "compressionsetting"), "Model compression is out of scope."),
    "multiphase": "Multi-phase trials are out of scope.",
}
_REFUSED_PLATFORMS = {"dlc": "kubernetes", "dlts": "kubernetes"}
_MAX_ERRORS = 10

# Given the platform (if within a service) and the path of a missing key, a sentence on how to set it.
Advice = Callable[[str | None, Key], str]


def platform_name(text: str) -> str:
    return "openpai" if fold(text) == "pai" else fold(text)


def platform_of(node: Node) -> str:
    """The known platform that a node names, in its canonical spelling."""
    name = platform_name(node.as_text())
    if name in SECTIONS:
        return name
    if name in _REFUSED_PLATFORMS:
        raise node.error(f"NNI's '{name}' is not supported. The nearest is '{_REFUSED_PLATFORMS[name]}'.")
    if name == "hybrid":
        raise node.error("for hybrid mode, make trainingService a list of services.")
    others = plugins.installed("service")
    if node.as_text().lower() not in others:
        raise node.error(f"unknown platform '{node.as_text()}'.{did_you_mean(name, [*SECTIONS, *others])}")
    return node.as_text().lower()


def spelled_out(node: Node, model: type) -> Node:
    if model in SHORTHANDS and not isinstance(node.value, dict | list):
        return node.holding({SHORTHANDS[model]: node})
    return node


class Builder:
    """`folder` is what paths in files are relative to. Those from `--set` are relative to the cwd."""

    def __init__(
        self, folder: Path, advice: Advice | None = None, *, stored: bool = False, from_store: bool = False
    ) -> None:
        self._from_store = stored or from_store  # the nodes that name no file are the store's, and not from Python
        self._stored = stored  # checked when it was stored; it has to open without its plug-ins too
        self._folder = folder
        self._advice = advice
        self._problems: list[str] = []
        self._platform: str | None = None
        self._host: Node | None = None  # of the block being built

    def build(self, model: type[B], node: Node) -> B:
        try:
            block: B = self._block(model, node, ())
        except _Reported:
            shown = list(dict.fromkeys(self._problems))[:_MAX_ERRORS]
            raise InputError("\n".join(shown)) from None
        return block

    def _value(self, kind: Any, node: Node, key: Key, marks: tuple[Any, ...] = ()) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._value(arguments[0], node, key, (*marks, *arguments[1:]))
        if Verbatim in marks:
            return _expanded(node) if isinstance(node.value, str) else node.plain()
        if AsWritten in marks and isinstance(node.value, dict):
            return {name: child.written() for name, child in node.value.items()}
        if origin in (Union, types.UnionType):
            options = [option for option in arguments if option is not types.NoneType]
            if options == [Secret, str]:
                _refuse_nul(node)
                return Secret.or_text(str(key[-1]), node)
            return self._value(options[0], node, key, marks) if len(options) == 1 else node.plain()
        if origin is list:
            return self._each({i: (arguments[0], item) for i, item in enumerate(node.items())}, key, list)
        if origin is dict and isinstance(node.value, dict):
            return self._each({name: (arguments[1], item) for name, item in node.value.items()}, key, dict)
        if isinstance(kind, type) and issubclass(kind, Block):
            return self._block(kind, node, key)
        return self._scalar(kind, node, key, marks)

    def _scalar(self, kind: Any, node: Node, key: Key, marks: tuple[Any, ...]) -> Any:
        if kind is Secret:
            return Secret.at(node, self._host)
        if get_origin(kind) is Literal:
            words = {fold(word): word for word in get_args(kind)}
            text = node.as_text()
            if fold(text) not in words:
                raise node.error(f"unknown value '{text}'.{_hint(text, words.values())}")
            return words[fold(text)]
        if kind is str:
            text = self._text(node, key, LocalPath in marks)
            return command_secrets.read(node, self._from_store) if command_secrets.InShell in marks else text
        if kind in (int, float):
            value = number(_expanded(node).strip()) if isinstance(node.value, str) else node.plain()
            if value is None or isinstance(value, bool):
                raise node.error(f"expected a number, not '{node.as_text():.40}'.")
            return value
        return node.plain()

    def _text(self, node: Node, key: Key, is_path: bool) -> str:
        if fold(key[-1]).endswith("command") and (found := secrets.VARIABLE.search(node.as_text())):
            raise node.error(
                f"a secret in a command would be stored and shown. Pass it as env: {{{found[1]}: "
                f"'{found[0]}'}} and write ${found[1]} here."
            )
        return str(resolve_path(node, self._folder)) if is_path else _expanded(node)

    def _each(self, parts: dict[Any, tuple[Any, Node]], key: Key, shape: type) -> Any:
        """Converts every part before giving up, so that one run lists all the problems."""
        values, failed = {}, False
        for name, (kind, node) in parts.items():
            try:
                values[name] = self._value(kind, node, (*key, name))
            except InputError as error:
                self._problems.append(str(error))
                failed = True
            except _Reported:
                failed = True
        if failed:
            raise _Reported
        return list(values.values()) if shape is list else values

    def _block(self, model: type[Block], node: Node, key: Key) -> Any:
        node = spelled_out(node, model)
        if model is Section:
            given = node.get("platform")
            if given is None:
                raise node.error(f"{REQUIRED} Use one of: {', '.join(SECTIONS)}.", ("platform",))
            self._platform = given.as_text() if self._stored else platform_of(given)
            node = node.with_("platform", given.holding(self._platform))
            model = SECTIONS.get(self._platform, PluginSection)
        fields = {fold(field.alias): field for field in model.model_fields.values()}
        parts: dict[Any, tuple[Any, Node]] = {}
        unknown = False
        for folded, (name, child) in node.entries().items():
            if field := fields.get(folded):
                if not _asks_for_nothing(model, folded, child):
                    parts[field.alias] = field.rebuild_annotation(), child
            elif model is PluginSection:
                is_text = isinstance(child.value, str) or secrets.is_literal_secret(name, child.text or "")
                parts[name] = Secret | str if is_text else Any, child
            else:
                known = [str(field.alias) for field in fields.values()]
                self._problems.append(child.describe(_unknown_key(name, known)))
                unknown = True
        self._host = node.get("host")
        data = self._each(parts, key, dict)
        if unknown:
            raise _Reported
        try:
            return model.model_validate(data)
        except ValidationError as error:
            self._problems += [self._explain(detail, node, key) for detail in error.errors()]
            raise _Reported from None

    def _explain(self, detail: Any, node: Node, key: Key) -> str:
        location, cause = tuple(detail["loc"]), detail.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            location, message = (*location, *cause.key), cause.message
        elif detail["type"] == "missing":
            message = REQUIRED
        elif detail["type"] == "string_pattern_mismatch":
            message = "this name may hold only letters, digits and underscores."
        elif detail["type"] == "dict_type":
            message = "expected a mapping of `key: value` lines."
        elif detail["type"] in ("bool_parsing", "bool_type"):
            message = "expected true or false."
        elif detail["type"] == "int_from_float":
            message = "expected a whole number."
        else:
            message = str(cause or detail["msg"]).removeprefix("Input ").removesuffix(".") + "."
        if message.startswith(REQUIRED) and self._advice:
            within = self._platform if key[:1] == ("trainingService",) else None
            message += self._advice(within, (*key, *location))
        place, missing = node.nearest(tuple(part for part in location if part != "[key]"))
        return place.describe(message, missing)


class _Reported(Exception):
    """The problem is in the builder's list already."""


def resolve_path(node: Node, folder: Path) -> Path:
    base = Path.cwd() if node.file == COMMAND_LINE else folder
    path = base / os.path.expanduser(_expanded(node))
    # A file written on Windows.
    return Path(os.path.realpath(path if os.path.exists(path) else str(path).replace("\\", "/")))


def _asks_for_nothing(model: type[Block], folded: str, node: Node) -> bool:
    """NNI's files have keys that cannot be left out, and give 0 there."""
    if issubclass(model, Role | AdlSection | OpenPaiSection) and folded.endswith(("cpunumber", "memorysize")):
        return node.value == 0 and node.value is not False
    return folded == "tunergpuindices" and node.value == []


def _refuse_nul(node: Node) -> None:
    if "\0" in node.as_text():
        raise node.error("holds a NUL character. Remove it.")


def _expanded(node: Node) -> str:
    _refuse_nul(node)
    text = node.as_text()
    try:
        return secrets.expand(text)
    except InputError as error:
        raise node.error(error.message) from None


def _unknown_key(name: str, known: list[str]) -> str:
    if "trialCommand" in known and "searchSpace" in known and fold(name) in ("entries", "superbench"):
        return "this is a key of suite files. Use `trialyard suite run` or `trialyard suite plan`."
    if "trialCommand" in known and "searchSpace" in known and fold(name) in ("trial", "authorname"):
        return "this is a key of NNI's v1 files, which also need trainingServicePlatform."
    if "searchSpace" in known:
        known = [*known, "searchSpaceFile"]
    return f"unknown key.{_hint(name, known)}"


def _hint(word: str, known: Iterable[str]) -> str:
    return f" {_OUT_OF_SCOPE[fold(word)]}" if fold(word) in _OUT_OF_SCOPE else did_you_mean(word, known)
