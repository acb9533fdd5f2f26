"""Why a model gives no figures. Bad settings raise ValueError in `catalog`, before any of these."""


class Refused(Exception):
    """The trial fails. The message has the cause and the fix."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


class Skipped(Exception):
    """This device cannot do what was asked, and that is no fault."""
