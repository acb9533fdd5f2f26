"""The options of `ui`."""

from dataclasses import dataclass

from trialyard.cli.options import value, word


@dataclass
class Ui:
    ids: list[str] = word("ids", "experiments, or folders of them, to show besides those in the home", "*")
    port: int | None = value("N", "default: 8642, or the next that is free", int)
    host: str | None = value("ADDRESS", "listen here, such as 0.0.0.0 (default: 127.0.0.1)")
    allow_host: str | None = value("A,B", "further names by which it is reached, such as a proxy's")
    url_prefix: str | None = value("PATH", "serve it below this path, such as /trialyard")
    token_file: str | None = value("FILE", "also accept the token in this file (default: $TRIALYARD_UI_TOKEN)")
