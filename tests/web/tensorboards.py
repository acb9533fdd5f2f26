"""A stand-in for TensorBoard, which is too large for most stages of CI. The tests marked `stack` have the real one."""

import os
from pathlib import Path

PROGRAM = """
import json, threading

class TensorBoard:
    def __init__(self, server_class):
        self.server_class = server_class

    def configure(self, argv):
        self.runs = argv[-1]

    def launch(self):
        threading.Thread(target=self.server_class(self.app, None).serve_forever, daemon=True).start()

    def app(self, environ, start):
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"] or 0)).decode()
        asked = {key: environ.get(key) for key in ("PATH_INFO", "QUERY_STRING", "HTTP_COOKIE", "HTTP_AUTHORIZATION")}
        start("200 OK", [("Content-Type", "text/plain")])
        return [json.dumps({"runs": self.runs, "body": body, **asked}).encode()]
"""


def standin(yard):
    """Returns the folder to put on Python's path."""
    yard.file("standin/tensorboard/__init__.py", "")
    return yard.file("standin/tensorboard/program.py", PROGRAM).parents[1]


def listening_ports(pid):
    opened = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in opened]
