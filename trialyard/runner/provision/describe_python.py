"""A script that prints, as JSON, what the Python that runs it has installed. It imports nothing of ours."""

from __future__ import annotations

import json
import os
import site
import sys
import sysconfig
from importlib import metadata
from typing import Any


def describe() -> dict[str, Any]:
    packages: dict[str, dict[str, Any]] = {}
    for found in metadata.distributions():
        fields: Any = found.metadata
        if fields and fields.get("Name") and fields.get("Version"):
            package = {
                "name": fields["Name"],
                "version": fields["Version"],
                "requires": found.requires or [],
                "extras": fields.get_all("Provides-Extra") or [],
                "source": json.loads(found.read_text("direct_url.json") or "{}"),
            }
            packages.setdefault(fields["Name"].lower().replace("_", "-"), package)
    site_folders = [*site.getsitepackages(), site.getusersitepackages()]
    return {
        "executable": sys.executable,
        "build": [os.path.realpath(sys.executable), sys.version, sysconfig.get_platform()],
        "siteFolders": [folder for folder in sys.path if folder in site_folders],
        "packages": [packages[name] for name in sorted(packages)],
    }


if __name__ == "__main__":
    print(f"\n{json.dumps(describe())}")  # Start-up files may have printed something before it.
