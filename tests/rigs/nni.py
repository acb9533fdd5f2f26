"""The genuine NNI 3.0, from an environment of its own. Its manager listens on every interface, so only .ci/browser,
where loopback is the only network, may run it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.yard import WAIT_S, wait_for
from trialyard.runner.host import processes

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# NNI gives a request 5 or 20 seconds, its server 3 to start, and its tuner 10. These give longer, for a busy machine.
_PATIENT_REQUESTS = f"""
import requests
_send = requests.Session.send
requests.Session.send = lambda *given, **more: _send(*given, **dict(more, timeout={WAIT_S}))
"""
_PATIENT_NNICTL = f"""
from nni.experiment import launcher
from nni.tools.nnictl.nnictl import parse_args
launcher._check_rest_server.__defaults__ = ({WAIT_S}, None)
parse_args()
"""
_PATIENT_NODE = """
const {setTimeout, setInterval} = globalThis;
globalThis.setTimeout = (call, ms, ...more) => setTimeout(call, ms >= 10000 ? 18 * ms : ms, ...more);
globalThis.setInterval = (call, ms, ...more) => setInterval(call, ms >= 5000 ? 18 * ms : ms, ...more);
"""


class Answer(NamedTuple):
    code: int
    kind: str  # the media type
    text: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def request(port, method, path, body=None):
    """To NNI's REST API on this machine, whoever serves it."""
    data = None if body is None else json.dumps(body).encode()
    url = f"http://127.0.0.1:{port}/api/v1/nni{path}"
    try:
        reply = _DIRECT.open(
            urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method), timeout=WAIT_S
        )
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return Answer(reply.status, reply.headers.get_content_type(), reply.read().decode())


class Experiment:
    def __init__(self, nni, name, port):
        self._nni = nni
        self.id, self.port = name, port
        self.folder = nni.experiments / name

    def get(self, path):
        return json.loads(request(self.port, "GET", path).text)

    def wait(self, *statuses):
        def reached():
            now = self.get("/check-status")
            assert now["status"] in statuses or now["status"] != "ERROR", now
            return now["status"] in statuses

        wait_for(reached, f"NNI to be {statuses}")

    def stop(self):
        pid = self.get("/experiment-metadata")["pid"]
        request(self.port, "DELETE", "/experiment")
        wait_for(lambda: pid not in processes.table(), "NNI's manager to end")


class Nni:
    """With a HOME of its own below `root`. Its trials run in its own Python, also as `python` and `python3`."""

    def __init__(self, root):
        if not (os.environ.get("TRIALYARD_TEST_ISOLATED") and os.environ.get("TRIALYARD_TEST_NNI_PYTHON")):
            pytest.skip("needs the genuine NNI, with loopback as its only network: run .ci/browser, as root")
        self.executable = Path(os.environ["TRIALYARD_TEST_NNI_PYTHON"])
        self.home = Path(root) / "nni-home"
        self.home.mkdir()
        self.experiments = self.home / "nni-experiments"
        (patience := self.home / "patience.js").write_text(_PATIENT_NODE)
        self._own = {
            "NODE_OPTIONS": f"--require {json.dumps(str(patience), ensure_ascii=False)}",
            "HOME": str(self.home),
            "NNI_CONFIG_DIR": str(self.home / "config"),
            "PATH": f"{self.executable.parent}{os.pathsep}{os.environ['PATH']}",
            "OPENBLAS_NUM_THREADS": "1",  # idle ones spin
            "NO_PROXY": "*",
            "no_proxy": "*",
            "NNI_OF": str(self.home),
        }

    def python(self, code, *arguments, cwd=None):
        return self._run([self.executable, "-c", _PATIENT_REQUESTS + code, *arguments], cwd)

    def ctl(self, *arguments, cwd=None):
        return self.python(_PATIENT_NNICTL, *arguments, cwd=cwd)

    def create(self, config):
        port = free_port()
        output = self.ctl("create", "--config", config, "--port", port)
        return Experiment(self, re.search(r"Experiment ID: (?:\x1b\[\d+m)?(\w+)", output)[1], port)

    def static(self):
        """The folder of the stock web UI."""
        return next(self.executable.parents[1].glob("lib/*/site-packages/nni_node/static"))

    def close(self):
        for pid, owner in processes.variable(processes.table(), "NNI_OF").items():
            if owner == str(self.home):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _run(self, argv, cwd):
        done = subprocess.run(
            list(map(str, argv)),
            cwd=cwd or self.home,
            env=os.environ | self._own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=WAIT_S,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
