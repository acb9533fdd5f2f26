"""Fills the `{{placeholders}}` in a trial's command. A value always reaches the program as text."""

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.runner.protocol import ConfigCopy
from trialyard.spec import arguments, command_secrets, command_syntax
from trialyard.spec.arguments import as_word
from trialyard.spec.configs.config_file import ConfigFile
from trialyard.spec.literals import as_text, key_text
from trialyard.spec.space import flatten

CONFIG = "config"  # the form of `{{config:FILE}}`

# Next to these, even a plain value has to be quoted, or bash would misread it: $OUT{{name}}, ~{{name}}, {{n}}>file.
_GLUED_BEFORE = re.compile(r"(\$\w+|[~{])\Z")
_GLUED_AFTER = ("<", ">", "}")
_LOOKS_LIKE_A_NAME = re.compile(r"\w[\w.-]*")
_OPEN_CONFIG = re.compile(r"\{\{\s*config:[^{}]*\Z")
_WORD_END = re.compile(r"[\s;&|)<>]|\\\n|\Z")
_IN_SINGLE_BRACES = re.compile(rf"(?<=[\s=])\{{({_LOOKS_LIKE_A_NAME.pattern})\}}(?={_WORD_END.pattern})")
_ABOUT_OUTPUT = re.compile(
    r">|(?<![a-z])(out|output|log|logging|save|run|exp|experiment|result|work|job|tag|comment|tee)(s|dir)?(?![a-z])"
    r"|--name\b",
    re.IGNORECASE,
)
# An experiment needs a command, so this one is stored for an import whose source has none.
NO_COMMAND = "echo 'The command was not imported. Give it with --set trialCommand=...' >&2; exit 1"


class _Placeholder(NamedTuple):
    before: str  # the command's text since the placeholder before this one
    name: str  # of a parameter, or of a config file
    form: str  # a key of arguments.STYLES, or CONFIG, or empty for a plain value
    is_glued: bool  # whether it has to be quoted even if it is a plain word
    beside: tuple[frozenset[str], frozenset[str]] = (frozenset(), frozenset())  # options written before and after it

    @property
    def gives_arguments(self) -> bool:
        return self.form in arguments.STYLES


class Command:
    """`names` are the parameters that can occur. Other `{{...}}` inside quotes are left as they are."""

    def __init__(
        self, written: str, names: set[str], key: Key = ("trialCommand",), names_are: str = "in the search space"
    ) -> None:
        self._written = written
        self._key = key
        self._placeholders: list[_Placeholder] = []
        self._placed: set[str] = set()  # the parameters that have a placeholder of their own
        self._configs: dict[str, ConfigFile] = {}
        template = command_secrets.template(written)
        end = 0
        for match, inside in command_syntax.scan(template):
            name, form = (match[1], "") if match[1] in names else _name_and_form(match[1])
            if form != CONFIG and name not in names and name != "args":
                if not inside and (form in arguments.STYLES or _LOOKS_LIKE_A_NAME.fullmatch(match[1])):
                    hint = did_you_mean(name, [*sorted(names), "args"])
                    raise InputError(f"{match[0]} is not {names_are}.{hint}", key)
                continue
            if form not in ("", CONFIG, *arguments.STYLES):
                if inside:
                    continue
                hint = did_you_mean(form, arguments.STYLES) or f" Use {' or '.join(arguments.STYLES)}."
                raise InputError(f"{match[0]}: there is no form '{form}'.{hint}", key)
            before, after = template[end : match.start()], template[match.end() :]
            is_glued = bool(_GLUED_BEFORE.search(before)) or after.startswith(_GLUED_AFTER)
            placeholder = _Placeholder(before, name, form, is_glued)
            if problem := _problem_with_place(placeholder, match[0], inside, after):
                raise InputError(problem, key)
            if placeholder.gives_arguments:
                placeholder = placeholder._replace(
                    beside=command_syntax.options_beside(template[: match.start()], after)
                )
            self._placeholders.append(placeholder)
            if form != CONFIG and name != "args" and (form or not _names_an_output(template[: match.start()], after)):
                self._placed.add(name)
            end = match.end()
        self._tail = template[end:]

    @staticmethod
    def may_have_a_form(written: str) -> bool:
        """A quick test for those who have thousands of commands."""
        return any(":" in term for term in command_syntax.PLACEHOLDER.findall(written))

    @property
    def names(self) -> set[str]:
        return {placeholder.name for placeholder in self._placeholders if placeholder.form != CONFIG}

    @property
    def names_with_a_style(self) -> set[str]:
        return {placeholder.name for placeholder in self._placeholders if placeholder.gives_arguments} - {"args"}

    @property
    def can_refuse(self) -> bool:
        """A plain placeholder takes any value, and the other forms do not."""
        return any(placeholder.form for placeholder in self._placeholders)

    def read_configs(self, read: Callable[[str], ConfigFile]) -> None:
        """Until this is called, a `{{config:FILE}}` is rendered as it is written."""
        with self._naming_the_key():
            self._configs = {one.name: read(one.name) for one in self._placeholders if one.form == CONFIG}

    def check(self, params: Mapping[str, Any], optional: Collection[str] = ()) -> None:
        """Raises InputError if a parameter would not reach the script. A config file may lack the `optional` ones."""
        self.render(params)
        self.config_copies(params)
        for name in self.left_out(params) if self._configs else ():
            for config in self._configs.values():
                setting = next((one for one in config.settings(params) if is_within(name, one.parameter)), None)
                if setting and name not in optional:
                    raise InputError(config.lacks(setting), self._key)

    def check_braces(self, names: Collection[str]) -> None:
        """Raises InputError for a bare `{lr}` as the value of an option, unless a placeholder passes lr too."""
        if self._configs or "args" in self.names:
            return
        doubled = _IN_SINGLE_BRACES.sub(r"{{\1}}", command_secrets.template(self._written))
        for match, inside in command_syntax.scan(doubled):
            if not inside and (name := match[1]) in names and not any(is_within(name, one) for one in self.names):
                raise InputError(
                    f"{{{name}}} would reach the script as it is written. For the parameter's value, write "
                    f"{{{{{name}}}}}. If the braces are meant, put them in quotes.",
                    self._key,
                )

    def left_out(self, params: Mapping[str, Any]) -> list[str]:
        """The dotted names of the parameters that no placeholder passes. None, if the command has no placeholders."""
        if not self._placeholders or ("args" in self.names and "args" not in params):
            return []
        passed = self.names | self._in_configs(params)
        return [name for name in flatten(params) if not any(is_within(name, other) for other in passed)]

    def config_copies(self, params: Mapping[str, Any]) -> list[ConfigCopy]:
        with self._naming_the_key():
            return [
                {"file": name, "copy": config.place, "text": config.text_with(params), "encoding": config.encoding}
                for name, config in self._configs.items()
            ]

    def render(self, params: Mapping[str, Any], values: Mapping[str, Any] | None = None) -> str:
        """The command for a worker. `values` win over `params` in named placeholders, and are not in `{{args}}`.

        Raises InputError for a value that the script would not get as it is.
        """
        paths = {name: f'"$NNI_SYS_DIR"/{shlex.quote(config.place)}' for name, config in self._configs.items()}
        return command_secrets.for_worker(self._written, self.filled(params, values, paths))

    def filled(self, params: Mapping[str, Any], values: Mapping[str, Any] | None, configs: Mapping[str, str]) -> str:
        """The command's template with its placeholders filled. `configs` has a shell's word for each copy's path."""
        named = {**params, **values} if values else params
        parts = []
        for placeholder in self._placeholders:
            text, name, form, is_glued, _ = placeholder
            if form == CONFIG:
                parts.append(text + configs.get(name, f"{{{{config:{name}}}}}"))
                continue
            if form:
                words = self._arguments(placeholder, params)
                text = text if words else text.removesuffix(" ")
            elif name == "args" and name not in params:
                words = [f"--{key}={as_word(value)}" for key, value in flatten(params).items()]
            else:
                words = [as_word(_find(name, params if name == "args" else named), text.endswith(" -"))]
            parts.append(text + " ".join(_quoted(word, is_glued) for word in words))
        return "".join(parts) + self._tail

    def _arguments(self, placeholder: _Placeholder, params: Mapping[str, Any]) -> list[str]:
        is_for_all = placeholder.name == "args"
        names = self._placed | self._in_configs(params) if is_for_all else {placeholder.name}

        def is_wanted(parameter: str) -> bool:
            return any(is_within(parameter, name) for name in names) != is_for_all

        with self._naming_the_key(f"{{{{{placeholder.name}:{placeholder.form}}}}}: "):
            return arguments.words(placeholder.form, params, is_wanted, *placeholder.beside)

    def _in_configs(self, params: Mapping[str, Any]) -> set[str]:
        return {one.parameter for config in self._configs.values() for one in config.settings(params) if one.keys}

    @contextlib.contextmanager
    def _naming_the_key(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(prefix + error.message, self._key) from None


def config_names(written: str) -> list[str]:
    """The files that a command's `{{config:FILE}}` placeholders name."""
    if CONFIG not in written:
        return []
    terms = (_name_and_form(match[1]) for match, _ in command_syntax.scan(command_secrets.template(written)))
    return list(dict.fromkeys(name for name, form in terms if form == CONFIG))


def is_within(parameter: str, name: str) -> bool:
    return parameter == name or parameter.startswith(f"{name}.")


def _name_and_form(term: str) -> tuple[str, str]:
    """Reads `lr`, `lr:argparse` or `config:FILE`. A parameter may be called config, too."""
    first, _, rest = (part.strip() for part in term.partition(":"))
    if first == CONFIG and rest and rest not in arguments.STYLES:
        return rest, CONFIG
    return (first, rest) if rest != CONFIG else (term, "")


def _problem_with_place(placeholder: _Placeholder, written: str, inside: str, after: str) -> str | None:
    if inside:
        example = written if placeholder.form else f"--x={written}"
        return (
            f"{written} is {inside}, where quoting cannot protect its value. Write it bare ({example}), "
            "or read $TRIALYARD_PARAMS."
        )
    if _OPEN_CONFIG.search(placeholder.before):
        return f"{written} is part of a config file's name, and that file has to be the same for all trials."
    if placeholder.gives_arguments and not (placeholder.before[-1:].isspace() and _WORD_END.match(after)):
        return f"{written} gives whole arguments. Put a space on each side of it."
    return None


def _names_an_output(before: str, after: str) -> bool:
    """Whether a placeholder is only a part of an output's name, as in `--out runs/lr{{lr}}`.

    That does not give the script the parameter, so `{{args:...}}` still has to.
    """
    *earlier, word = re.split(r"\s+", command_syntax.PLACEHOLDER.sub("0", before))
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
