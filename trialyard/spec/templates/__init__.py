"""The blank service files. config/ in a checkout starts as a copy of them."""

from pathlib import Path

FOLDER = Path("config")
FILE_NAMES = {"v1": "training_service.yml", "v2": "training_service_v2.yml"}


def template(version: str) -> Path:
    return Path(__file__).with_name(FILE_NAMES[version])
