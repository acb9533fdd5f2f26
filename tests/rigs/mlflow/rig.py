"""One test's way to the MLflow server that with.sh starts: through a proxy that can fail as networks and servers do."""

import base64
import contextlib
import http.client
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.yard import wait_for
from trialyard.manager.tracking.process import FORCED_VARIABLES

READS = ("get-by-name", "search", "get")


class Rig:
    """`fault` takes the last part of a request's path. It returns None, a status to refuse with, "hang", "drop" to
    close the connection, or "lose" to do so after the server has carried the request out."""

    LIBRARIES = ()

    def __init__(self, yard, monkeypatch):
        for name, value in FORCED_VARIABLES.items():
            monkeypatch.setenv(name, value)
        from mlflow import MlflowClient

        self.port = int(os.environ["TRIALYARD_TEST_MLFLOW_PORT"])
        self.client = MlflowClient(f"http://127.0.0.1:{self.port}")
        self.experiment = yard.root.name
        self.fault = lambda call: None
        self.calls, self.logins = [], set()
        self.closing = threading.Event()
        wait_for(self._is_up, "MLflow's server")
        self._proxy = ThreadingHTTPServer(("127.0.0.1", 0), Forwarder)
        self._proxy.rig = self
        self.place = f"127.0.0.1:{self._proxy.server_port}"
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()

    def _is_up(self):
        with contextlib.suppress(OSError), contextlib.closing(self.connect()) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port)

    def runs(self):
        """The parent run, and its children by name. Asserts that there is one of each."""
        found = self.client.get_experiment_by_name(self.experiment)
        runs = self.client.search_runs([found.experiment_id]) if found else []
        named = {run.info.run_name: run for run in runs}
        assert len(named) == len(runs), [run.info.run_name for run in runs]
        parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
        for parent in parents:
            del named[parent.info.run_name]
            assert {run.data.tags["mlflow.parentRunId"] for run in named.values()} <= {parent.info.run_id}
        return next(iter(parents), None), named

    def curve(self, run, name):
        points = self.client.get_metric_history(run.info.run_id, name)
        return [(point.step, point.value) for point in sorted(points, key=lambda point: (point.step, point.timestamp))]

    def leftovers(self):
        return []

    def close(self):
        self.closing.set()
        self._proxy.shutdown()
        self._proxy.server_close()


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        rig = self.server.rig
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = self.path.partition("?")[0].rpartition("/")[2]
        rig.calls.append(call)
        if login := self.headers.get("Authorization"):
            rig.logins.add(base64.b64decode(login.split()[1]).decode())
        fault = rig.fault(call)
        if fault == "hang":
            rig.closing.wait()
        elif isinstance(fault, int):
            self.reply(fault, b"Refused")
        elif fault != "drop":
            with contextlib.closing(rig.connect()) as connection:
                connection.request(self.command, self.path, body, {"Content-Type": "application/json"})
                answer = connection.getresponse()
                if fault != "lose":
                    self.reply(answer.status, answer.read())

    do_GET = do_POST = forward

    def reply(self, status, body):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
