"""Opens an Optuna storage to read it. Nothing is created, written or upgraded there."""

import contextlib
import io
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trialyard.errors import InputError, TrialyardError
from trialyard.spec.secrets import MASK

_TABLES = {"studies", "trials", "version_info", "alembic_version"}
_SECRET_OPTION = re.compile(r"(?<=[?&;])\w*(?:pass\w*|pwd|token|secret|connect)=([^&]*)", re.IGNORECASE)
_DRIVERS = {"postgresql": "psycopg", "mysql": "mysqlclient"}


def shown(url: str) -> str:
    """The URL without its login and its options. It need not be well formed, as a password may hold any sign."""
    scheme = re.match(r"[\w+]+:/+", url)
    rest = url[scheme.end() :] if scheme else url
    place = _SECRET_OPTION.sub("", rest).rpartition("@")[2].partition("?")[0]
    return (scheme[0] if scheme else "") + place


@contextlib.contextmanager
def from_journal(path: Path) -> Iterator[Any]:
    with _explained(str(path)):
        journal = _optuna().storages.journal
        yield journal.JournalStorage(journal.JournalFileBackend(str(path)))


@contextlib.contextmanager
def from_sqlite(path: Path) -> Iterator[Any]:
    """Optuna gets a private copy, which it may upgrade if an earlier release wrote the file."""
    with _explained(str(path)), tempfile.TemporaryDirectory() as folder:
        _copy(path, copy := Path(folder, "copy.db"))
        with _database(f"sqlite:///{copy}", str(path)) as storage:
            if storage.get_current_version() != storage.get_head_version():
                _check_not_newer(storage, str(path))
                _upgrade_silently(storage)
            yield storage


@contextlib.contextmanager
def from_server(url: str) -> Iterator[Any]:
    name = shown(url)
    with _explained(name, _secret_parts(url)), _database(url, name) as storage:
        if storage.get_current_version() != storage.get_head_version():
            _check_not_newer(storage, name)
            raise InputError(
                f"{name} was written by an earlier Optuna, and an import never changes its source. Import it where "
                "that Optuna is installed, or run `optuna storage upgrade` on a copy."
            )
        yield storage


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise InputError("Reading Optuna's storage needs Optuna. Install it: pip install 'optuna>=4.0'") from None
    return optuna


def _copy(path: Path, copy: Path) -> None:
    with path.open("rb") as file:
        uses_log = file.read(19)[18:] == b"\x02"
    if uses_log or os.path.exists(f"{path}-journal"):
        # To open such a file, SQLite would create others beside it, or undo what a killed writer began.
        for end in ("", "-journal", "-wal"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{end}", f"{copy}{end}")
        return
    source = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    with contextlib.closing(source), contextlib.closing(sqlite3.connect(copy)) as target:
        source.backup(target)  # Unlike a plain copy, this is whole even while a study runs.


@contextlib.contextmanager
def _database(url: str, name: str) -> Iterator[Any]:
    """Optuna would make a storage of any database that it is given, so its tables are looked for first."""
    optuna = _optuna()
    import sqlalchemy

    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        package = "psycopg2-binary" if error.name == "psycopg2" else _DRIVERS.get(url.partition(":")[0], error.name)
        raise InputError(f"{name} needs its database's driver. Install it: pip install {package}") from None
    with engine.connect() as connection:
        tables = set(sqlalchemy.inspect(connection).get_table_names())
        if not tables >= _TABLES:
            raise InputError(f"{name} is a database, but not a storage of Optuna's.")
        for table in ("version_info", "alembic_version"):
            if connection.exec_driver_sql(f"SELECT * FROM {table}").first() is None:
                raise InputError(f"{name} does not say which Optuna wrote it. Open it with Optuna once.")
    storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _upgrade_silently(storage: Any) -> None:
    """What Optuna prints meanwhile would make the user think that their own file is being changed."""
    unseen = io.StringIO()
    with contextlib.redirect_stdout(unseen), contextlib.redirect_stderr(unseen):
        storage.upgrade()


def _check_not_newer(storage: Any, name: str) -> None:
    if storage.get_current_version() not in storage.get_all_versions():
        raise InputError(f"{name} was written by a later Optuna than this one. Run: pip install -U optuna")


def _secret_parts(url: str) -> list[str]:
    """A driver may quote any piece of a password that it has taken for a host or a port."""
    login = _SECRET_OPTION.sub("", url).partition("://")[2].rpartition("@")[0]
    secrets = [login.partition(":")[2], *_SECRET_OPTION.findall(url)]
    pieces = [piece for secret in secrets for piece in (secret, unquote(secret), *re.split(r"[@:/?#]", secret))]
    return sorted(filter(None, pieces), key=len, reverse=True)


@contextlib.contextmanager
def _explained(name: str, secrets: list[str] | None = None) -> Iterator[None]:
    try:
        yield
    except TrialyardError:
        raise
    except Exception as error:  # Optuna, SQLAlchemy and each driver have errors of their own.
        cause = error.__cause__ or error
        text = " ".join(str(cause).split())[:1000] or type(cause).__name__
        for secret in secrets or ():
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        fix = "Check the URL and the login." if secrets is not None else "Is it damaged?"
        raise InputError(f"{name} cannot be read as a storage of Optuna's: {text.rstrip('.')}. {fix}") from None
