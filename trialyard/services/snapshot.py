"""The code as it goes to other machines: one archive, named after its content."""

import hashlib
import io
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trialyard import wording
from trialyard.errors import InputError
from trialyard.runner import layout
from trialyard.runner.secrets.secret_forms import is_distinctive
from trialyard.services import credential_files
from trialyard.services.base import Context
from trialyard.services.ignore_files import IgnoreRules
from trialyard.spec.experiment import Spec
from trialyard.spec.secrets import declared_values, file_holds_secret, recognised_values, secrets_in
from trialyard.spec.sections import Section

if TYPE_CHECKING:
    from trialyard.services.provision.data import Data

VERSION_CONTROL = (".git", ".hg", ".svn")
MARKERS = {"pyvenv.cfg": "a virtual environment", "experiment.sqlite": "an experiment"}
_SETTINGS_FILES = (".yml", ".yaml", ".json", ".toml", ".ini", ".cfg", ".env", ".bak", ".tmp")
_SEARCHED_BYTES = 8 << 20
_CHUNK = 1 << 20
HOLDS_A_SECRET = "holds a secret"
CREDENTIALS = "credentials"


class Snapshot:
    """No file in `secret_files` goes in. Nor do credentials and files that hold one of the `secrets`, unless an
    ignore file asks for them by name. Each secret comes with its source.

    The paths in `data` are left out, as they travel another way. A worker puts them into its copy of the code, so with
    other data, which `data_digest` tells, the copy has another name.
    """

    def __init__(
        self,
        folder: Path,
        limit_mb: int,
        secret_files: Collection[Path] = (),
        secrets: Mapping[str, str] | None = None,
        data: Collection[str] = (),
        data_digest: str = "",
        attached: Mapping[str, bytes] | None = None,
    ) -> None:
        self._data = data
        # For ../data to be inside the copy, the code goes as many folders deep as the data is above it.
        depth = max((name.split("/").count("..") for name in data), default=0)
        self.inner = "".join(f"/{part}" for part in folder.resolve().parts[-depth:]) if depth else ""
        self.left_out: dict[str, str] = {}  # The reason for each path.
        self._secret_files = {os.path.realpath(path) for path in secret_files}
        self._secrets = secrets or {}
        self._attached = attached or {}
        self._sources: dict[str, str] = {}  # For each path, the source of the secret in it.
        self._asked_for: set[str] = set()
        self._never_sent: set[str] = set()
        self._archive = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            entries = dict(self._walk(folder, "", IgnoreRules(), ()))
            sizes = {name: path.stat().st_size for name, path in entries.items() if path.is_file()}
            _check_size(folder, sizes, limit_mb)
            self.name = f"code-{self._pack(entries)[:16]}" + (f".data-{data_digest[:12]}" if data_digest else "")
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. List it in .trialyardignore.") from None
        self.files = len(sizes.keys() - self.left_out.keys())
        self.bytes = sum(size for name, size in sizes.items() if name not in self.left_out)

    @property
    def cwd(self) -> str:
        """Where trials run, below the experiment's folder on a worker."""
        return self.name + self.inner

    @property
    def root(self) -> str:
        """The way from there to the experiment's folder."""
        return "/".join([".."] * (1 + self.inner.count("/")))

    def chunks(self) -> Iterator[bytes]:
        offset = 0
        while chunk := os.pread(self._archive.fileno(), _CHUNK, offset):
            offset += len(chunk)
            yield chunk

    def describe(self) -> str:
        private = [item for item in self.left_out.items() if item[1] in (HOLDS_A_SECRET, CREDENTIALS)]
        shown = private + [item for item in self.left_out.items() if item not in private][: max(0, 12 - len(private))]
        names = ", ".join(f"{name} ({why})" for name, why in shown)
        more = f" and {len(self.left_out) - len(shown)} more" if len(self.left_out) > len(shown) else ""
        text = f"Code: {self.files} files, {megabytes(self.bytes)}." + (f" Left out: {names}{more}." if names else "")
        text += "".join(f" {name} has the value of {source}." for name, source in list(self._sources.items())[:3])
        if wanted := next((name for name, _ in private if name not in self._never_sent), None):
            text += " Give secrets through `env`."
            text += f" To send such a file all the same, add !{wanted} to .trialyardignore."
        return text

    def _walk(
        self, folder: Path, prefix: str, rules: IgnoreRules, above: tuple[str, ...]
    ) -> Iterator[tuple[str, Path]]:
        above = (*above, os.path.realpath(folder))
        rules = rules.entering(folder, prefix)
        for path in sorted(folder.iterdir()):
            name = prefix + path.name + ("/" if path.is_dir() else "")
            if path.name == "__pycache__" or self._is_place_of_data(path, name):
                continue
            if why := self._why_not(path, name, rules):
                self.left_out[name] = why
            elif path.is_file():
                yield name, path
            elif path.is_dir() and not is_kept_as_link(path) and os.path.realpath(path) not in above:
                yield name, path
                yield from self._walk(path, name, rules, above)
            elif path.is_symlink():
                yield name.rstrip("/"), path

    def _is_place_of_data(self, path: Path, name: str) -> bool:
        """So is a link on the way to it, through which a worker would put the data outside its copy."""
        return name.rstrip("/") in self._data or (
            is_kept_as_link(path) and any(one.startswith(name) for one in self._data)
        )

    def _why_not(self, path: Path, name: str, rules: IgnoreRules) -> str | None:
        if path.name in VERSION_CONTROL:
            return "version control"
        if os.path.realpath(path) in self._secret_files:
            self._never_sent.add(name)
            return HOLDS_A_SECRET
        if ignored := rules.ignores(name):
            return "ignored"
        if ignored is False and rules.asks_for(name, credential_files.FOLDERS):
            self._asked_for.add(name)
        elif path.is_file() and credential_files.has_credential_name(path, name):
            return CREDENTIALS
        if ignored is False:
            return None
        return next((what for marker, what in MARKERS.items() if os.path.isfile(path / marker)), None)

    def _pack(self, entries: dict[str, Path]) -> str:
        digest = hashlib.sha256(os.fsencode(self.inner))
        with tarfile.open(fileobj=self._archive, mode="w:gz", compresslevel=1) as tar:
            for name, path in entries.items():
                info = tarfile.TarInfo(f"{self.inner}/{name}".removeprefix("/"))
                if not path.is_file():
                    info.type, info.mode = tarfile.DIRTYPE if name.endswith("/") else tarfile.SYMTYPE, 0o755
                    info.linkname = "" if name.endswith("/") else os.readlink(path)
                    digest.update(repr((name, info.linkname)).encode())
                    tar.addfile(info)
                    continue
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    info.size, info.mtime = status.st_size, int(status.st_mtime)
                    info.mode = 0o755 if status.st_mode & 0o100 else 0o644
                    source: io.BufferedIOBase = file
                    if info.size <= _SEARCHED_BYTES and name not in self._asked_for:
                        if holds_secret(path, content := file.read(), self._secrets):
                            self._leave_out(name, path, content)
                            continue
                        source, info.size = io.BytesIO(content), len(content)
                    digest.update(repr((name, info.mode, hashlib.file_digest(source, "sha256").digest())).encode())
                    source.seek(0)
                    tar.addfile(info, source)
            for name, content in self._attached.items():
                info = tarfile.TarInfo(f"{self.inner}/{layout.ATTACHED}/{name}".removeprefix("/"))
                info.size = len(content)
                digest.update(repr((info.name, hashlib.sha256(content).digest())).encode())
                tar.addfile(info, io.BytesIO(content))
        self._archive.flush()
        return digest.hexdigest()

    def _leave_out(self, name: str, path: Path, content: bytes) -> None:
        self.left_out[name] = CREDENTIALS if credential_files.holds_credentials(path, content) else HOLDS_A_SECRET
        if secret := _secret_in(path, content, self._secrets):
            self._sources[name] = self._secrets[secret]


def holds_secret(path: Path, content: bytes, secrets: Collection[str]) -> bool:
    if _secret_in(path, content, secrets) or credential_files.holds_credentials(path, content):
        return True
    # It may hold another experiment's secret, or an unused one.
    return path.name.endswith(_SETTINGS_FILES) and file_holds_secret(path)


def _secret_in(path: Path, content: bytes, secrets: Collection[str]) -> str | None:
    """A short secret turns up in code by chance, so it is looked for only where settings are kept."""
    shortest = 1 if path.name.endswith(_SETTINGS_FILES) else 8
    return next((secret for secret in secrets if len(secret) >= shortest and os.fsencode(secret) in content), None)


def secret_values(spec: Spec) -> list[str]:
    """Those that no file may carry to another place."""
    return list(secret_sources(spec))


def secret_sources(spec: Spec) -> dict[str, str]:
    """The same, each with where it came from."""
    recognised = {value: source for value, source in recognised_values(spec).items() if is_distinctive(value)}
    return recognised | declared_values(spec)


def secret_files(spec: Spec) -> list[Path]:
    """The files that the experiment's secrets are written in."""
    return [secret.file for secret in secrets_in(spec) if secret.file]


def take_snapshot(
    section: Section, context: Context, never_sent: Collection[Path], data: "Data | None" = None
) -> Snapshot:
    """A service's code, without its data, the experiment's secrets and the files in `never_sent`."""
    spec, folder = context.spec, Path(section.trial_code_directory or ".")
    paths, digest = (data.paths, data.files.summary["digest"]) if data else ([], "")
    files = [*secret_files(spec), *never_sent]
    snapshot = Snapshot(folder, spec.max_code_size, files, secret_sources(spec), paths, digest, context.attached)
    context.notify(snapshot.describe())
    return snapshot


def is_kept_as_link(path: Path) -> bool:
    """An absolute link to a folder is usually to data that the workers have at the same place."""
    return path.is_symlink() and os.path.isabs(os.readlink(path))


def _check_size(folder: Path, sizes: dict[str, int], limit_mb: int) -> None:
    if sum(sizes.values()) > limit_mb << 20:
        folders: Counter[str] = Counter()
        for name, size in sizes.items():
            if "/" in name:
                folders[name[: name.index("/") + 1]] += size
        key = wording.current().key("maxCodeSize")
        largest = Counter(sizes).most_common(5) + folders.most_common(2)
        raise InputError(
            f"The code in {folder} is {megabytes(sum(sizes.values()))}, over {key} of {limit_mb} MB. "
            f"The largest: {', '.join(f'{name} ({megabytes(size)})' for name, size in largest)}. "
            f"List data sets under `data`, and what trials do not need in .trialyardignore, or raise {key}."
        )


def megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MB"
