"""TensorBoard's own process. It listens nowhere: its parent hands it each connection, through its standard input."""

import importlib
import os
import socket
import socketserver
import sys
import threading
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer


class _Handler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Nobody reads a list of the requests."""


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    """It has what TensorBoard asks of a `server_class`."""

    daemon_threads = True
    server_name, server_port = "localhost", 0

    def __init__(self, app: Any, flags: object) -> None:
        super().__init__((self.server_name, self.server_port), _Handler, bind_and_activate=False)
        self.setup_environ()
        self.set_app(app)

    def serve_forever(self, poll_interval: float = 0) -> None:
        """Ends the process when the parent's end of the input closes, however the parent has ended."""
        parent = socket.socket(fileno=sys.stdin.fileno())
        try:
            parent.sendall(b".")
            while connections := socket.recv_fds(parent, 1, 1)[1]:
                self.process_request(socket.socket(fileno=connections[0]), self.server_address)
        finally:
            os._exit(0)

    def print_serving_message(self) -> None:
        """There is no address to tell."""

    def get_url(self) -> str:
        return ""


def main() -> None:
    program = importlib.import_module("tensorboard.program")  # It is optional, and has no type annotations.

    folder, runs = sys.argv[1:]
    board = program.TensorBoard(server_class=_Server)
    # The fast loader would be a further process, with a port of its own.
    board.configure(["tensorboard", "--load_fast=false", "--logdir_spec", runs])
    os.chdir(folder)
    board.launch()
    threading.Event().wait()


if __name__ == "__main__":
    main()
