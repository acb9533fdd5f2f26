"""Finds the files that `data` names."""

import contextlib
import glob
import os
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from trialyard.errors import InputError
from trialyard.runner.code.survey import CROWDED, SMALL_BYTES
from trialyard.services import credential_files
from trialyard.services.base import Context
from trialyard.services.ignore_files import OWN_FILES, IgnoreRules
from trialyard.services.provision.hashes import Hashes
from trialyard.services.provision.local_files import LocalFiles
from trialyard.services.snapshot import CREDENTIALS, HOLDS_A_SECRET, MARKERS, VERSION_CONTROL, megabytes

QUIET_S = 2.0  # If reading takes longer, the user is told what goes on.
SHORTEST_SECRET = 8  # A shorter one turns up in data by chance.
SEARCHED_BYTES = 64 << 20  # So much of the small files is searched for secrets.
NAMED = 5  # So many of the files that are left out are named.


class Data:
    """`given` are the paths as the user wrote them. No file in `secret_files` is sent.

    `secrets` are the experiment's secret values, each with where it came from.
    """

    def __init__(
        self,
        given: Sequence[str],
        code: Path,
        context: Context,
        secret_files: Collection[Path],
        secrets: Mapping[str, str],
    ) -> None:
        self._secrets = {
            os.fsencode(value): source for value, source in secrets.items() if len(value) >= SHORTEST_SECRET
        }
        self._code = Path(os.path.realpath(code))
        self._context = context
        self._secret_files = {_identity(file) for file in secret_files if os.path.exists(file)}
        self._left_out: dict[str, str] = {}
        self.counts: Counter[str] = Counter()  # The number of entries in each of the folders among `paths`.
        self._searched_bytes = 0
        self._began = time.monotonic()
        names = {name for text in given for name in self._resolve(text, code)}
        # They are relative to the code directory, and none is inside another.
        self.paths = sorted(name for name in names if not any(name.startswith(f"{other}/") for other in names))
        try:
            with contextlib.closing(Hashes(context.folder, self._code)) as hashes:
                self.files = LocalFiles(self._find(), hashes.of)
        except OSError as error:
            fix = "Put that right, or list it in a .trialyardignore in its folder."
            raise InputError(f"cannot read {error.filename}: {error.strerror}. {fix}", ("data",)) from None

    def describe(self) -> str:
        text = f"Data: {self.files.count} files, {megabytes(self.files.summary['bytes'])}."
        names = ", ".join(f"{name} ({why})" for name, why in list(self._left_out.items())[:NAMED])
        more = f" and {len(self._left_out) - NAMED} more" if len(self._left_out) > NAMED else ""
        return text + (f" Left out: {names}{more}." if names else "")

    def _resolve(self, text: str, code: Path) -> Iterator[str]:
        written = os.path.expanduser(text)
        if os.path.isabs(written):
            inside = next((home for home in (code, self._code) if Path(written).is_relative_to(home)), None)
            if inside is None:
                raise InputError(
                    f"{text} cannot be given the same absolute path on a worker. If workers have it there already, "
                    f"leave it out. Otherwise link it into {code} (ln -s {text} data), and use that name here and in "
                    "the script.",
                    ("data",),
                )
            written = os.path.relpath(written, inside)
        matches = [written] if (self._code / written).exists() else glob.glob(written, root_dir=self._code)
        if not matches:
            fix = "Give it as trials would open it, relative to the code directory."
            raise InputError(f"there is no {text} in {code}. {fix}", ("data",))
        for match in matches:
            name = os.path.relpath(self._code / match, self._code)
            if set(name.split("/")) <= {".", ".."}:
                raise InputError(f"'{text}' holds the code too. Name the folders with data in them.", ("data",))
            yield name

    def _find(self) -> Iterator[tuple[str, str]]:
        for name in self.paths:
            path = os.path.normpath(self._code / name)
            if os.path.isdir(path):
                for found in self._walk(path, f"{name}/", IgnoreRules(OWN_FILES), ()):
                    self.counts[name] += 1
                    yield found
            elif not os.path.isfile(path) or _identity(path) in self._secret_files:
                raise InputError(f"{name} is not an ordinary file, or holds a secret. Leave it out.", ("data",))
            else:
                self._refuse_secret(path, name)
                yield name, path

    def _walk(self, folder: str, prefix: str, rules: IgnoreRules, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Links are followed. Only the ignore files inside the data count, as those of the code often exclude it."""
        above = (*above, os.path.realpath(folder))
        rules = rules.entering(Path(folder), prefix)
        yield prefix, folder
        own_names = sorted(os.listdir(folder))
        for own_name in own_names:
            if time.monotonic() - self._began > QUIET_S:
                self._context.notify_once("Reading the data. Later runs read only the files that have changed.")
            path = os.path.join(folder, own_name)
            is_folder = os.path.isdir(path)
            name = prefix + own_name + "/" * is_folder
            if own_name == "__pycache__" or rules.ignores(name):
                continue
            if why := self._why_not_folder(path, above) if is_folder else self._why_not_file(path, name, rules):
                self._left_out[name] = why
            elif is_folder:
                yield from self._walk(path, name, rules, above)
            else:
                if len(own_names) <= CROWDED:  # Scripts and settings do not lie among thousands of samples.
                    self._refuse_secret(path, name)
                yield name, path

    def _refuse_secret(self, path: str, name: str) -> None:
        """Workers would keep it in their caches. It is not just left out, as trials would then lack some data."""
        if not self._secrets or os.path.getsize(path) > SMALL_BYTES or self._searched_bytes > SEARCHED_BYTES:
            return
        content = Path(path).read_bytes()
        self._searched_bytes += len(content)
        for value, source in self._secrets.items():
            if value in content:
                fix = "Take it out of that file, or list the file in a .trialyardignore in its folder."
                raise InputError(f"{name} has the value of {source}, which must not be sent. {fix}", ("data",))

    def _why_not_folder(self, path: str, above: tuple[str, ...]) -> str | None:
        if os.path.basename(path) in VERSION_CONTROL:
            return "version control"
        if os.path.realpath(path) in above:
            return "a link to a folder above it"
        return next((what for marker, what in MARKERS.items() if os.path.isfile(os.path.join(path, marker))), None)

    def _why_not_file(self, path: str, name: str, rules: IgnoreRules) -> str | None:
        if not os.path.isfile(path):
            return "a broken link" if os.path.islink(path) else "not an ordinary file"
        if self._secret_files and _identity(path) in self._secret_files:
            return HOLDS_A_SECRET
        is_credential = credential_files.has_credential_name(Path(path), name)
        return CREDENTIALS if is_credential and not rules.asks_for(name, credential_files.FOLDERS) else None


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
