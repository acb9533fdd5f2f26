"""Starts Azurite, runs a command, and ends it all. It listens on free ports of the loopback that it finds.

Each test makes a workspace of its own. A shell script gets one too, in the folder $TRIALYARD_TEST_AML:

    env            to be sourced: the certificate to trust, and the service principal's secret
    services.yml   for `--service aml --services FILE`
    set            the same section as lines of key=value, each for `--set trainingService.key=value`
"""

import base64
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.rigs.aml.workspace import ACCOUNT, Workspace


def start_azurite(folder):
    key, log = base64.b64encode(os.urandom(32)).decode(), folder / "azurite.log"
    certificate = [
        "-keyout",
        "tls.key",
        "-out",
        "tls.crt",
        "-subj",
        "/CN=rig",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", *curve, *certificate], cwd=folder, check=True, capture_output=True
    )
    argv = [
        os.environ["AZURITE_BLOB"],
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        "0",
        "--cert",
        "tls.crt",
        "--key",
        "tls.key",
    ]
    argv += ["--oauth", "basic", "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    env = {**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"}
    with log.open("wb") as file:
        azurite = subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    while not (address := re.search(r"listens on (https://\S+)\s", log.read_text())):
        if azurite.poll() is not None:
            sys.exit(f"Azurite did not start:\n{log.read_text()}")
        time.sleep(0.1)
    (folder / "azurite.json").write_text(json.dumps({"url": f"{address[1]}/{ACCOUNT}", "key": key}))
    return azurite


def main():
    folder = Path(os.environ["RIG"], "aml")
    folder.mkdir()
    os.environ["TRIALYARD_TEST_AML"] = str(folder)
    azurite = start_azurite(folder)
    try:
        workspace = Workspace(folder)
        section = workspace.section()
        variables = workspace.client_env().items()
        (folder / "env").write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables))
        (folder / "services.yml").write_text(json.dumps({"aml": {"trainingService": section}}, indent=2))
        lines = [f"{key}={value if isinstance(value, str) else json.dumps(value)}\n" for key, value in section.items()]
        (folder / "set").write_text("".join(lines))
        try:
            sys.exit(subprocess.call(sys.argv[1:]))
        finally:
            workspace.close()
    finally:
        azurite.kill()
