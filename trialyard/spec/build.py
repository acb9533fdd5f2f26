"""Turns nodes into a pydantic model. Spelling is forgiven here, and every error gets its file, line and key."""

import os
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel, ValidationError

from trialyard.errors import InputError, Key, MissingKey, UnknownKey, as_one, did_you_mean
from trialyard.spec import command_secrets, platforms, secrets
from trialyard.spec.base import Block, keys_of
from trialyard.spec.document import number
from trialyard.spec.node import COMMAND_LINE, Node, fold
from trialyard.spec.secrets import Secret
from trialyard.spec.sections import PluginSection, Section
from trialyard.spec.values import AsWritten, LocalPath, Verbatim

M = TypeVar("M", bound=BaseModel)

# NNI does more than tuning. These are the values of experimentType for the rest, and the keys of such files.
_OUT_OF_SCOPE = {
    **dict.fromkeys(("nas", "executionengine", "modelformat"), "Architecture search is out of scope."),
    **dict.fromkeys(("compression", "compressionsetting"), "Model compression is out of scope."),
    "multiphase": "Multi-phase trials are out of scope.",
}
# Our words for some of pydantic's types of error.
_MESSAGES = {
    "string_pattern_mismatch": "this name may hold only letters, digits and underscores.",
    "dict_type": "expected a mapping of `key: value` lines.",
    "bool_parsing": "expected true or false.",
    "bool_type": "expected true or false.",
    "int_from_float": "expected a whole number.",
}

# Takes the path of a missing key, and returns a sentence on how to set it.
Advice = Callable[[Key], str]


class Builder:
    """Paths in files are relative to `folder`, and those from `--set` are relative to the working directory.

    With `from_store`, the nodes that name no file come from a stored experiment, and not from Python. With
    `to_view` as well, it is only looked at, so the plug-ins that it names need not be installed.
    """

    def __init__(
        self, folder: Path = Path(), advice: Advice | None = None, *, from_store: bool = False, to_view: bool = False
    ) -> None:
        self._folder = folder
        self._advice = advice
        self._from_store = from_store
        self._to_view = to_view
        self._platform: str | None = None  # of the service that is being built
        self._host: Node | None = None  # of the block that is being built
        self._expands = True

    def build(self, model: type[M], node: Node) -> M:
        """Raises InputError, with all the problems that it finds."""
        # An algorithm's arguments are stored and shown, so a variable that may hold a secret is not read into them.
        self._expands = issubclass(model, Block)
        return cast(M, self._block(model, node, ()))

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
            return list(self._each({i: (arguments[0], item) for i, item in enumerate(node.items())}, key).values())
        if origin is dict and isinstance(node.value, dict):
            return self._each({name: (arguments[1], item) for name, item in node.value.items()}, key)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            name = next(part for part in reversed(key) if isinstance(part, str))
            return self._block(kind, node.spelled_out(name) if node.is_scalar else node, key)
        return self._scalar(kind, node, key, marks)

    def _scalar(self, kind: Any, node: Node, key: Key, marks: tuple[Any, ...]) -> Any:
        if kind is Secret:
            return Secret.at(node, self._host)
        if get_origin(kind) is Literal:
            words = {fold(word): word for word in get_args(kind)}
            text = node.as_text()
            if fold(text) not in words:
                raise node.error(f"unknown value '{text}'.{_hint(text, map(str, words.values()))}")
            return words[fold(text)]
        if kind is str and self._expands:
            if fold(key[-1]).endswith("command") and (advice := secrets.advice_on_variable(node.as_text())):
                raise node.error(f"a secret in a command would be stored and shown. {advice}")
            text = str(resolve_path(node, self._folder)) if LocalPath in marks else _expanded(node)
            return command_secrets.read(node, self._from_store) if command_secrets.InShell in marks else text
        if kind in (int, float):
            value = number(_expanded(node).strip()) if isinstance(node.value, str) else node.plain()
            if value is None or isinstance(value, bool):
                raise node.error(f"expected a number, not '{node.as_text():.40}'.")
            return value
        return node.plain()

    def _each(self, parts: dict[Any, tuple[Any, Node]], key: Key, found: Iterable[InputError] = ()) -> dict[Any, Any]:
        """Converts every part before it gives up, so that their problems and those `found` are listed together."""
        values, problems = {}, list(found)
        for name, (kind, node) in parts.items():
            try:
                values[name] = self._value(kind, node, (*key, name))
            except InputError as error:
                problems += error.problems
        if problems:
            raise as_one(problems)
        return values

    def _block(self, model: type[BaseModel], node: Node, key: Key) -> BaseModel:
        if model is Section:
            given = node.get("platform")
            if given is None:
                raise node.locate(MissingKey(("platform",), f"Use one of: {', '.join(platforms.names())}."))
            self._platform = given.as_text() if self._to_view else platforms.platform_of(given)
            node = node.with_("platform", given.holding(self._platform))
            model = platforms.section_class(self._platform) or PluginSection
        known = keys_of(model)
        fields = {fold(name): (name, field) for name, field in zip(known, model.model_fields.values(), strict=True)}
        parts: dict[Any, tuple[Any, Node]] = {}
        unknown = []
        for folded, (written, child) in node.entries().items():
            if folded in fields:
                name, field = fields[folded]
                if not self._asks_for_nothing(folded, child):
                    parts[name] = field.rebuild_annotation(), child
            elif model is PluginSection:
                is_text = isinstance(child.value, str) or secrets.is_literal_secret(written, child.text or "")
                parts[written] = Secret | str if is_text else Any, child
            else:
                unknown.append(UnknownKey(_about_unknown_key(written, known), child.key, child.place))
        self._host = node.get("host")
        data = self._each(parts, key, unknown)
        written_keys = () if node.is_empty else node.value
        # An empty key means the default, except in a field that has None as a further choice.
        for name, field in (fields[fold(written)] for written in written_keys if fold(written) in fields):
            if field.default is not None and types.NoneType in get_args(field.annotation):
                data.setdefault(name, None)
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise as_one([node.locate(self._translated(detail, key)) for detail in error.errors()]) from None

    def _translated(self, detail: Any, key: Key) -> InputError:
        """One of pydantic's errors about the block at `key`, in our words. Its own key starts from that block."""
        location = tuple(part for part in detail["loc"] if part != "[key]")
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            error = cause
            error.key = (*location, *cause.key)
        elif detail["type"] == "missing":
            error = MissingKey(location)
        elif detail["type"] in _MESSAGES:
            error = InputError(_MESSAGES[detail["type"]], location)
        else:
            # Only a number is quoted, as text may be a secret.
            found = f", not {detail['input']}" if not cause and isinstance(detail["input"], int | float) else ""
            error = InputError(f"{str(cause or detail['msg']).removeprefix('Input ').rstrip('.')}{found}.", location)
        if isinstance(error, MissingKey) and self._advice:
            error.message += self._advice((*key, *error.key))
        return error

    def _asks_for_nothing(self, folded: str, node: Node) -> bool:
        """NNI requires some keys, so its files have 0 or [] where we would leave the key out."""
        if folded.endswith(("cpunumber", "memorysize")):
            is_nnis = self._platform in ("kubeflow", "frameworkcontroller", "adl", "openpai")
            return is_nnis and node.value == 0 and node.value is not False
        return folded == "tunergpuindices" and node.value == []


def resolve_path(node: Node, folder: Path) -> Path:
    base = Path.cwd() if node.file == COMMAND_LINE else folder
    path = base / os.path.expanduser(_expanded(node))
    # A file that was written on Windows has backslashes in its paths.
    return Path(os.path.realpath(path if os.path.exists(path) else str(path).replace("\\", "/")))


def _refuse_nul(node: Node) -> None:
    if "\0" in node.as_text():
        raise node.error("holds a NUL character. Remove it.")


def _expanded(node: Node) -> str:
    _refuse_nul(node)
    try:
        return secrets.expand(node.as_text())
    except InputError as error:
        raise node.error(error.message) from None


def _about_unknown_key(name: str, known: list[str]) -> str:
    if "trialCommand" in known and "searchSpace" in known:
        if fold(name) in ("entries", "superbench"):
            return "this is a key of suite files. Use `trialyard suite run` or `trialyard suite plan`."
        if fold(name) in ("trial", "authorname"):
            return "this is a key of NNI's v1 files, which also need trainingServicePlatform."
    if "searchSpace" in known:
        known = [*known, "searchSpaceFile"]
    return f"unknown key.{_hint(name, known)}"


def _hint(word: str, known: Iterable[str]) -> str:
    return f" {_OUT_OF_SCOPE[fold(word)]}" if fold(word) in _OUT_OF_SCOPE else did_you_mean(word, known)
