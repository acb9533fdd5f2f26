"""Commands that have a secret written into them, such as `train --hf-token X`. They run as written, and are shown
and stored without it."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, SerializationInfo, ValidatorFunctionWrapHandler, WrapValidator

from trialyard.runner.attempt import pipelines
from trialyard.runner.secrets.masking import OF_A_COMMAND
from trialyard.spec.node import Node
from trialyard.spec.secrets import MASK, ORIGIN_START, Secret, WithSecrets, parts_of

_STORE = "experiment.sqlite"
# Until a command goes to a worker, the name of a variable holds the place of each secret.
_NAME = re.compile(rf"({OF_A_COMMAND}[0-9A-F]{{8}})")
_QUOTED_OR_NAME = re.compile(rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|{_NAME.pattern}""", re.DOTALL)
_HAS_OTHER_QUOTING = re.compile(r"<<|`|\$[('\[]|(^|[\s;])#")


class CommandText(WithSecrets):
    """A command with secrets in it. Its own text has `***` in their places, so it is safe to show anywhere."""

    template: str  # has the name of a variable in place of each secret
    variables: dict[str, Secret]
    stored: str  # has the origin of each secret in its place

    @classmethod
    def of(cls, pieces: Sequence[str | Secret], stored: str | None = None) -> Self:
        self = cls("".join(piece if isinstance(piece, str) else MASK for piece in pieces))
        self.secrets = [piece for piece in pieces if isinstance(piece, Secret)]
        self.variables = {_name(secret): secret for secret in self.secrets}
        self.template = "".join(piece if isinstance(piece, str) else _name(piece) for piece in pieces)
        self.stored = stored or "".join(piece if isinstance(piece, str) else piece.origin for piece in pieces)
        return self


def read(node: Node, from_store: bool = False) -> str:
    """Gives a CommandText, or plain text if the command holds no secret."""
    text = node.as_text()
    # An earlier release stored commands whole. There is no other place to read such a secret from, so it stays there.
    is_stored = from_store and not node.file
    node = replace(node, file=_STORE) if is_stored else node
    pieces = list(_stored_pieces(text) if ORIGIN_START in text else _written_pieces(node))
    return text if len(pieces) == 1 else CommandText.of(pieces, text if is_stored else None)


def template(command: str) -> str:
    return command.template if isinstance(command, CommandText) else command


def as_stored(command: str) -> str:
    return command.stored if isinstance(command, CommandText) else command


def variables(*commands: str | None) -> dict[str, Secret]:
    """What the commands need in their environment, once they have been through `for_worker`."""
    return {name: one for text in commands if isinstance(text, CommandText) for name, one in text.variables.items()}


def revealed(command: str | None) -> str | None:
    """The command with its secrets. Send it only by a way that writes nothing to a disk."""
    if not isinstance(command, CommandText):
        return command
    return _NAME.sub(lambda name: command.variables[name[0]].reveal(), command.template)


def for_worker(command: str, filled: str | None = None) -> str:
    """Rewrites a command so that it reads its secrets from the environment that `variables` gives.

    For a trial, `filled` is the command's template with the placeholders filled in.
    """
    text = template(command) if filled is None else filled
    if not isinstance(command, CommandText):
        return text
    if _HAS_OTHER_QUOTING.search(text) or not all(secret.part and secret.part.is_plain for secret in command.secrets):
        # `eval` gives bash exactly the text that was written, whatever its quoting. But it hides the command from the
        # runner, so `preload` does not apply, and the checks of pipelines have to be added here.
        pieces = _NAME.split(text if filled is None else pipelines.checked(text))
        return "eval " + "".join(f'"${{{piece}}}"' if at % 2 else shlex.quote(piece) for at, piece in enumerate(pieces))
    return _QUOTED_OR_NAME.sub(_with_variables, text)


def _with_variables(piece: re.Match[str]) -> str:
    forms = {"'": r"""'"${\1}"'""", '"': r"${\1}"}
    return _NAME.sub(forms.get(piece[0][0], r'"${\1}"'), piece[0])


def _written_pieces(node: Node) -> Iterator[str | Secret]:
    text, end = node.as_text(), 0
    for part, found in parts_of(text).items():
        yield text[end : found.start]
        yield Secret.at(node, part=part)
        end = found.end
    yield text[end:]


def _stored_pieces(text: str) -> Iterator[str | Secret]:
    while (start := text.find(ORIGIN_START)) >= 0:
        try:
            end = json.JSONDecoder().raw_decode(text, start + len(ORIGIN_START))[1] + 1
        except ValueError:
            break
        if (secret := Secret(text[start:end])).part is None:
            break
        yield from (text[:start], secret)
        text = text[end:]
    yield text


def _name(secret: Secret) -> str:
    """The secret's variable. The name survives a resume, as a worker may still have queued trials that use it."""
    assert secret.key is not None and secret.part
    place = json.dumps([secret.key, secret.part.label, secret.part.number])
    return OF_A_COMMAND + hashlib.sha256(place.encode()).hexdigest()[:8].upper()


def _kept_as_it_is(value: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, CommandText) else as_text(value)


def _written(command: str, info: SerializationInfo) -> str:
    return as_stored(command) if info.context == "store" else str(command)


class InShell:
    """Marks a field as a command, for the builder."""


ShellText = Annotated[str, WrapValidator(_kept_as_it_is), PlainSerializer(_written, return_type=str), InShell]
