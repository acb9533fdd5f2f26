"""Writes parameters as the arguments that a script takes: options for argparse and click, or overrides for Hydra."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from trialyard.errors import InputError
from trialyard.spec.literals import as_text, key_text

BRANCH_NAME = "_name"  # the key that names the chosen branch of a nested choice

# argparse takes a word that starts with one of these for an option, or for a file of more arguments.
_SPECIAL_STARTS = ("-", "@")
_NEGATIVE_NUMBER = re.compile(r"-(\d+|\d*\.\d+)")
_OPTION = re.compile(r"-+[^\s=-][^\s=]*")

# These follow Hydra's OverrideLexer.g4.
_HYDRA_ID = r"[A-Za-z_][A-Za-z0-9_-]*"
_HYDRA_STEP = r"(?:[A-Za-z_$][A-Za-z0-9_$-]*|0|[1-9][0-9]*)"
_HYDRA_PATH = rf"(?![0-9]+(?:@|\Z)){_HYDRA_STEP}(?:\.{_HYDRA_STEP})*"
_HYDRA_KEY = re.compile(rf"\+{{0,2}}(?:{_HYDRA_ID}(?:/{_HYDRA_ID})+|{_HYDRA_PATH})(?:@{_HYDRA_PATH})?")
_HYDRA_BARE_TEXT = re.compile(r"(?!(?:null|true|false|inf|nan)\Z)[a-z_/][a-z0-9_./-]*", re.IGNORECASE | re.ASCII)


class Argument(NamedTuple):
    parameter: str  # the dotted name in the trial's parameters
    name: str  # what the script calls it
    value: Any


class Style(NamedTuple):
    arguments: Callable[[Mapping[Any, Any]], Iterator[Argument]]
    words: Callable[[Argument], list[str]]


def words(
    style: str,
    params: Mapping[str, Any],
    is_wanted: Callable[[str], bool],
    before: Collection[str],
    after: Collection[str],
) -> list[str]:
    """The words for the parameters whose dotted names are wanted. Raises InputError for what would not arrive.

    `before` and `after` are the options that the command has on each side of them.
    """
    written: dict[str, str] = {}
    found = []
    for argument in STYLES[style].arguments(params):
        if not is_wanted(argument.parameter):
            continue
        if other := written.get(argument.name):
            raise InputError(
                f"'{_shown(other)}' and '{_shown(argument.parameter)}' would both be given as {argument.name}. "
                f"Rename one, or place it yourself with {{{{{argument.parameter}}}}}."
            )
        written[argument.name] = argument.parameter
        own = STYLES[style].words(argument)
        if any("\0" in word for word in own):
            raise _refusal(argument, "no argument of a command can hold a NUL character.")
        if argument.name in after or (argument.name in before and argument.value is False and not own):
            raise _refusal(argument, f"the {argument.name} that is written in the command would win. Remove it.")
        found += own
    return found


def as_word(value: Any, after_minus: bool = False) -> str:
    """A negative number is written without an exponent, since argparse takes -5e-05 for an option."""
    text = as_text(value)
    if isinstance(value, float) and (value < 0 or after_minus) and "e" in text:
        digits = format(Decimal(text), "f")
        return digits if "." in digits else f"{digits}.0"
    return text


def _options(params: Mapping[Any, Any], path: str = "", group: str = "") -> Iterator[Argument]:
    """A branch's parameters go by their own names, as in `--optimizer sgd --momentum 0.9`. Other nesting has dots."""
    for key, value in params.items():
        parameter, name = path + key_text(key), group + key_text(key)
        option = name if name.startswith("-") else f"--{name}"
        if not isinstance(value, Mapping) or not value:
            yield Argument(parameter, option, value)
        elif BRANCH_NAME in value:
            yield Argument(f"{parameter}.{BRANCH_NAME}", option, value[BRANCH_NAME])
            yield from _options(own_parameters(value), f"{parameter}.")
        else:
            yield from _options(value, f"{parameter}.", f"{name}.")


def _option_words(argument: Argument) -> list[str]:
    option, value = argument.name, argument.value
    if not _OPTION.fullmatch(option):
        raise _refusal(argument, f"{option!r} is not the name of an option. Rename the parameter.")
    if value is None or isinstance(value, bool):
        return [option] if value else []
    items = value if isinstance(value, list | tuple) else [value]
    if items is value and any(item is None or isinstance(item, bool | list | tuple | Mapping) for item in items):
        raise _refusal(argument, f"only numbers and text can be the words of a list. {_json_advice(argument)}")
    texts = [as_word(item) for item in items]
    if "--" in texts:
        raise _refusal(argument, "argparse drops the text '--'. Remove that value.")
    if len(texts) == 1 and texts[0].startswith(_SPECIAL_STARTS):
        # After an option of one letter, click would take the = for a part of the value.
        return [option + ("" if len(option) == 2 else "=") + texts[0]]
    for text in texts:
        if text.startswith(_SPECIAL_STARTS) and text != "-" and not _NEGATIVE_NUMBER.fullmatch(text):
            raise _refusal(argument, f"argparse would not read {text!r:.40} as a value. {_json_advice(argument)}")
    return [option, *texts]


def _overrides(params: Mapping[Any, Any], path: str = "", parent: str = "") -> Iterator[Argument]:
    for key, value in params.items():
        parameter, name = path + key_text(key), _below(parent, key_text(key))
        if isinstance(value, Mapping) and BRANCH_NAME in value:
            yield Argument(f"{parameter}.{BRANCH_NAME}", name, value[BRANCH_NAME])
            # The chosen file of a config group lands at the group's path, or at the package that follows an @.
            package = name.lstrip("+").rpartition("@")[2].replace("/", ".")
            yield from _overrides(own_parameters(value), f"{parameter}.", "" if package == "_global_" else package)
        elif isinstance(value, Mapping) and value and all(isinstance(inner, str) for inner in value):
            yield from _overrides(value, f"{parameter}.", name)
        else:
            yield Argument(parameter, name, value)


def _below(parent: str, name: str) -> str:
    """A + belongs in front of the whole key. A name with a / is a config group, whose path is always written whole."""
    if not parent or "/" in name:
        return name
    pluses = max(len(text) - len(text.lstrip("+")) for text in (parent, name))
    return f"{'+' * pluses}{parent.lstrip('+')}.{name.lstrip('+')}"


def _override_words(argument: Argument) -> list[str]:
    if not _HYDRA_KEY.fullmatch(argument.name):
        raise _refusal(argument, f"Hydra does not take {argument.name!r} as a key. Rename the parameter.")
    return [f"{argument.name}={_hydra_value(argument.value, argument)}"]


def _hydra_value(value: Any, argument: Argument) -> str:
    if isinstance(value, list | tuple):
        return "[" + ",".join(_hydra_value(item, argument) for item in value) + "]"
    if isinstance(value, Mapping):
        pairs = (f"{_hydra_dict_key(key, argument)}:{_hydra_value(item, argument)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else as_text(value)
    if value == "???":
        raise _refusal(argument, "to Hydra, ??? means that the value is missing. Remove that value.")
    if _HYDRA_BARE_TEXT.fullmatch(value):
        return value
    # OmegaConf would fill in a ${...} after Hydra has read the quotes, so that is escaped first.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda end: end[1] * 2 + (end[2] and '\\"'), text) + '"'


def _hydra_dict_key(key: Any, argument: Argument) -> str:
    """Hydra's grammar has no quotes for the keys of a dict."""
    if isinstance(key, int | float):
        return _hydra_value(key, argument)
    if not isinstance(key, str) or not _HYDRA_BARE_TEXT.fullmatch(key):
        raise _refusal(argument, f"Hydra cannot read {key!r:.40} as the key of a dict. Change the key.")
    return key


def own_parameters(branch: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in branch.items() if key != BRANCH_NAME}


def _shown(parameter: str) -> str:
    return parameter.removesuffix(f".{BRANCH_NAME}")


def _json_advice(argument: Argument) -> str:
    return f"Change that value, or pass it as JSON with {{{{{argument.parameter}}}}}."


def _refusal(argument: Argument, why: str) -> InputError:
    return InputError(f"cannot pass {_shown(argument.parameter)} = {as_text(argument.value):.60}: {why}")


STYLES = {"argparse": Style(_options, _option_words), "hydra": Style(_overrides, _override_words)}
