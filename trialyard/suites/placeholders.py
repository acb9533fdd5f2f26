"""Fills the `{{placeholders}}` of one run. The nodes keep their places, so errors still name file, line and key."""

import contextlib
import datetime
import operator
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from trialyard.errors import InputError, did_you_mean
from trialyard.spec.command import Command
from trialyard.spec.literals import as_text
from trialyard.spec.node import Node, fold
from trialyard.spec.secrets import advice_on_variable, is_literal_secret, parts_of, secrets_in

BUILT_IN = ("suite", "entry", "run", "channel", "date")

_NAME = r"[^\W\d][\w.-]*"
_PLACEHOLDER = re.compile(
    rf"\{{\{{\s*({_NAME}|date:[^{{}}\n]*[^{{}}\s]|{_NAME}(?:\s*[*/+]\s*|\s+-\s+)[\w.-]+)\s*\}}\}}"
)
_SUM = re.compile(rf"({_NAME})(?:\s*([*/+])\s*|\s+(-)\s+)([\w.-]+)")
_OPERATORS = {"*": operator.mul, "/": operator.truediv, "+": operator.add, "-": operator.sub}


def has_placeholder(node: Node) -> bool:
    return isinstance(node.value, str) and bool(_PLACEHOLDER.search(node.value))


class Scope:
    """`values` may use each other. An empty one stands for a value that this run lacks."""

    def __init__(self, values: Mapping[str, Node], date: datetime.date) -> None:
        self.values = {**values, "date": Node(date.isoformat())}
        self._date = date
        self._open: list[str] = []
        self._filled: list[Node] = []

    def fill(self, node: Node, name: str = "", above: tuple[str, ...] = ()) -> Node:
        """A placeholder that stands alone keeps its value's type. In text that a shell reads, values are quoted."""
        if isinstance(node.value, dict):
            return node.holding({key: self.fill(child, key, (*above, fold(name))) for key, child in node.value.items()})
        if isinstance(node.value, list):
            return node.holding([self.fill(item) for item in node.value])
        found = _PLACEHOLDER.findall(node.value) if isinstance(node.value, str) else []
        is_setup = fold(name) == "setupcommand"
        if not found or (not is_setup and is_literal_secret(name, node.value) and not any(map(self._knows, found))):
            return node  # a password may look like anything
        for term in found if above[-2:] == ("launch", "env") else ():
            if re.search(r"[$`]", as_text(self._value(term, node).plain())):
                raise node.error(
                    f"a shell reads this, and {{{{{term}}}}} holds a $ or `. Use the `env` beside `launch`."
                )
        if fold(name) in ("setupcommand", "prefix") and not {"env", "parameters"} & set(above):
            values = self.for_command(node, ())
            filled = node.holding(Command(node.value, set(values)).render(values))
            if is_setup and not parts_of(filled.value).keys() <= parts_of(node.value).keys():
                raise node.error("a placeholder's value is stored and shown, so it cannot be part of a secret here.")
        elif _PLACEHOLDER.fullmatch(node.value.strip()):
            value = self._value(found[0], node)
            filled = replace(node, value=value.value, text=value.text)
        else:
            filled = node.holding(_PLACEHOLDER.sub(lambda match: self._text(match[1], node), node.value))
        self._filled.append(filled)
        return filled

    def for_command(self, node: Node, parameters: Collection[str]) -> dict[str, str]:
        """Checks a command, and gives the values that it needs besides its trial's `parameters`."""
        used = [term for term in _PLACEHOLDER.findall(node.as_text()) if self._knows(term) and term not in parameters]
        try:
            command = Command(node.as_text(), {*used, *self.values, *parameters}, (), "a known value")
        except InputError as error:
            raise node.error(error.message) from None
        values = {term: self._text(term, node) for term in used if term in command.names}
        for term, text in values.items():
            if advice := advice_on_variable(text):
                raise node.error(f"{{{{{term}}}}} would put a secret into the command. {advice}")
        return values

    def refuse_secrets(self, built: object) -> None:
        """Refuses a secret that came from a placeholder. A resume reads its line again, and would find no value."""
        literals = {secret.value for secret in secrets_in(built) if not secret.part}
        for node in self._filled:
            if node.is_scalar and node.as_text() in literals:
                raise node.error(
                    "this counts as a secret, and a placeholder's value is stored and shown. Write the secret "
                    "itself here, or ${env:NAME}. If it is no secret, give it another name."
                )

    def _knows(self, term: str) -> bool:
        return term.startswith("date:") or (parts[1] if (parts := _SUM.fullmatch(term)) else term) in self.values

    def _text(self, term: str, user: Node) -> str:
        value = self._value(term, user)
        if value.value is None:
            run = self.values.get("run") or self.values["entry"]
            raise user.error(f"{run.value} has no value for {{{{{term}}}}}. Give it one, or a default under `values`.")
        return value.as_text() if value.is_scalar else as_text(value.plain())

    def _value(self, term: str, user: Node) -> Node:
        if term.startswith("date:"):
            try:
                return Node(self._date.strftime(term.removeprefix("date:")))
            except ValueError:
                raise user.error(f"{{{{{term}}}}} is not a date format, such as {{{{date:%Y%m%d}}}}.") from None
        if parts := _SUM.fullmatch(term):
            return self._sum(parts[1], parts[2] or parts[3], parts[4], user)
        if term not in self.values:
            raise user.error(f"{{{{{term}}}}} is not a known value.{did_you_mean(term, self.values)}")
        if term in self._open:
            raise user.error(f"these values use each other: {' -> '.join([*self._open, term])}. Break the circle.")
        if len(self._open) > 5:
            raise user.error("values are nested more than 5 deep. Write some of them out.")
        self._open.append(term)
        try:
            return self.fill(self.values[term])
        finally:
            self._open.pop()

    def _sum(self, left: str, sign: str, right: str, user: Node) -> Node:
        texts = [term if term[0].isdigit() else self._text(term, user) for term in (left, right)]
        with contextlib.suppress(ArithmeticError, ValueError):
            result = _OPERATORS[sign](*map(float, texts))
            return Node(int(result) if result == int(result) else result)
        raise user.error(f"cannot work out {left} {sign} {right}, which is {texts[0]:.40} {sign} {texts[1]:.40}.")
