"""Serves each TensorBoard below the address of the server that started it, and so behind that server's guard."""

import contextlib
import http.client
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from trialyard.analysis import tensorboard
from trialyard.compat.rest.routes import with_slash

# TensorBoard's plugins have no use for the token, so it gets only these headers, and not the cookies.
REQUEST_HEADERS = ("accept", "accept-encoding", "content-type", "x-tensorboard-feature-flags", "x-xsrf-protected")
REPLY_HEADERS = ("cache-control", "content-disposition", "content-encoding", "content-security-policy", "content-type")
ENDED = "This TensorBoard has ended. Start it again from the page of its trials."


def routes(below: str = "") -> list[Route]:
    path = f"{below}/{tensorboard.PATH}/{{id}}"
    return [Route(path, with_slash), Route(path + "/{rest:path}", _relay, methods=["GET", "POST"])]


async def _relay(request: Request) -> Response:
    if (target := tensorboard.find(request.path_params["id"])) is None:
        return PlainTextResponse(ENDED, 404)
    try:
        return await run_in_threadpool(_ask, target, request, await request.body())
    except (OSError, http.client.HTTPException):
        return PlainTextResponse(ENDED, 502)


def _ask(target: tensorboard.TensorBoard, request: Request, body: bytes) -> Response:
    query = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
    path = f"/{quote(request.path_params['rest'])}?{query}"
    asked = {name: request.headers[name] for name in REQUEST_HEADERS if name in request.headers}
    is_page = not request.path_params["rest"]
    if is_page:
        asked.pop("accept-encoding", None)
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = target.connect()
        connection.request(request.method, path, body, asked)
        reply = connection.getresponse()
        content = reply.read()
    if is_page:  # Of all its links, only those to its fonts are not relative.
        content = content.replace(b"url(/font-roboto/", b"url(font-roboto/")
    headers = {name: reply.headers[name] for name in REPLY_HEADERS if name in reply.headers}
    if "content-security-policy" in headers:
        # Its pages show its plugins in frames. No other site may show them.
        headers["content-security-policy"] += ";frame-ancestors 'self'"
    return Response(content, reply.status, headers)
