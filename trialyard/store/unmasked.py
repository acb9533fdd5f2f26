"""Masks the secrets in a store that was written before they were masked on the way in."""

import functools
import json
import os
import sqlite3
from typing import Any

from trialyard.errors import InputError, Key
from trialyard.runner.secrets import masking
from trialyard.spec.node import Node

FACT = "masked"  # Every store that was masked on the way in has this fact.

# For each table, the columns that may quote a trial or a command, each with the function that masks it.
_COLUMNS = {
    "trials": {"reason": "masked_text(reason)", "metrics": "masked_metrics(metrics)"},
    "attempts": {"reason": "masked_text(reason)"},
    "measurements": {
        "name": "masked_name(name)",
        "value": "CASE typeof(value) WHEN 'text' THEN masked_metric(name, value) ELSE value END",
    },
}
# What a reader sees in place of the stored columns.
COLUMNS_AS_READ = _COLUMNS | {"facts": {"value": "masked_fact(name, value)"}}
_COMMAND_KEYS = ("trialCommand", "setupCommand", "command")
_QUOTING_KEYS = ("reason", "earlierResult", "script")


class Unmasked:
    """The secrets of such a store, as far as they can be known here. They are looked up when first needed."""

    def __init__(self, db: sqlite3.Connection, spec: str) -> None:
        self._db = db
        self._spec = spec
        db.create_function("masked_text", 1, self._reason)
        db.create_function("masked_name", 1, functools.cache(lambda name: self.secrets.name(name)))
        db.create_function("masked_metric", 2, lambda name, text: self.secrets.metric(name, text))
        db.create_function("masked_fact", 2, self._fact)
        db.create_function("masked_metrics", 1, self._metrics)

    @classmethod
    def of(cls, db: sqlite3.Connection) -> "Unmasked | None":
        """Returns None for a store that is masked already."""
        if db.execute("SELECT 1 FROM facts WHERE name = ?", (FACT,)).fetchone():
            return None
        row = db.execute("SELECT value FROM facts WHERE name = 'spec'").fetchone()
        return cls(db, row[0]) if row else None

    @functools.cached_property
    def secrets(self) -> masking.Secrets:
        # Every reader imports this module, and these are slow to import.
        from trialyard.spec.load import load_stored
        from trialyard.spec.secrets import known_secrets

        try:
            return known_secrets(load_stored(json.loads(self._spec)))
        except (InputError, ValueError):
            return masking.of_environment(os.environ)

    def mask_for_good(self) -> None:
        """Rewrites a copy that is to be passed on. To run it again, a command with a secret has to be given anew."""
        for table, masked in _COLUMNS.items():
            self._db.execute(f"UPDATE {table} SET {', '.join(f'{name} = {how}' for name, how in masked.items())}")
        for table, key, column in (("facts", "name", "value"), ("leases", "id", "request")):
            for name, text in self._db.execute(f"SELECT {key}, {column} FROM {table}").fetchall():
                masked_json = json.dumps(self._data(json.loads(text), (), name.partition("/")[0]))
                self._db.execute(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", (masked_json, name))
        self._db.commit()
        self._db.execute("VACUUM")  # else the old text would stay in the file's free pages

    def _reason(self, text: str | None) -> str | None:
        return text and self.secrets.quoted(text)

    def _fact(self, name: str, text: str) -> str:
        """The spec stays whole here, as loading it takes the secrets out."""
        kind = name.partition("/")[0]
        return json.dumps(self._data(json.loads(text), (), kind)) if kind in _QUOTING_KEYS else text

    def _metrics(self, text: str) -> str:
        if '": "' not in text and self.secrets.name(text) == text:  # nearly all are numbers with plain names
            return text
        return json.dumps(self.secrets.metrics(json.loads(text)))

    def _data(self, data: Any, key: Key, name: str) -> Any:
        """Masks a fact or a lease's request. `name` is the last key that is not an index."""
        if isinstance(data, dict):
            return {inner: self._data(value, (*key, inner), inner) for inner, value in data.items()}
        if isinstance(data, list):
            return [self._data(value, (*key, index), name) for index, value in enumerate(data)]
        if isinstance(data, str) and name in _COMMAND_KEYS:
            from trialyard.spec import command_secrets

            return command_secrets.as_stored(command_secrets.read(Node(data, key=key)))
        return self.secrets.quoted(data) if isinstance(data, str) and name in _QUOTING_KEYS else data
