"""What a function needs of a Python other than the one that pickled it, and what this Python lacks of that."""

from __future__ import annotations

import importlib.util
import sys
from typing import NamedTuple

# A trial gives the reason under this name, in place of metrics, if no call of the function could work on its worker.
UNFIT_WORKER = "unfit worker"


class Needs(NamedTuple):
    python: str  # The minor version, such as 3.11. Bytecode, which the pickle holds, differs between those.
    packages: dict[str, str]  # For each module that is imported, its distribution as pip takes it.
    folders: list[str]  # Where the user's own modules are, relative to the code directory.

    def wrong_python(self) -> str | None:
        if self.python == python_version():
            return None
        return (
            f"it was pickled by Python {self.python}, and {sys.executable} is Python {python_version()}. "
            f"Give the service a Python {self.python}, with its pythonPath, setupCommand or image."
        )

    def lacking(self, error: ImportError) -> str | None:
        """Names all the packages that are missing, if the error is about one of them."""
        missing = [module for module in self.packages if importlib.util.find_spec(module) is None]
        if (error.name or "").partition(".")[0] not in missing:
            return None
        wanted = " ".join(sorted({self.packages[module] for module in missing}))
        return f"{sys.executable} lacks {wanted}. Install that there, or list it in a file and give `requirements`."


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"
