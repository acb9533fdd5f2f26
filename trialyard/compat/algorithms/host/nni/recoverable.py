"""What NNI's tuners and assessors have in common."""

from __future__ import annotations

import os


class Recoverable:
    def load_checkpoint(self) -> None:
        """Called on a resume."""

    def save_checkpoint(self) -> None:
        """Never called, as in NNI."""

    def get_checkpoint_path(self) -> str | None:
        return os.environ.get("NNI_CHECKPOINT_DIRECTORY")

    def _on_exit(self) -> None:
        """The run has ended."""

    def _on_error(self) -> None:
        """The run has failed."""
