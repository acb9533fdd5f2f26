"""Turns data and errors into HTTP replies."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import quote

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from trialyard.analysis.readings import label
from trialyard.errors import InputError, TrialyardError, dotted, explain
from trialyard.web.api.experiments import NotFound, digest


def encoded(data: object) -> bytes:
    """Strict JSON, whatever a trial has reported."""
    try:
        return json.dumps(data, allow_nan=False, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    except ValueError:
        return encoded(_labelled(data))


def _labelled(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _labelled(value) for key, value in data.items()}
    return list(map(_labelled, data)) if isinstance(data, list | tuple) else label(data)


def tagged(request: Request, data: object, kind: str = "application/json") -> Response:
    """With no body if the asker has it already."""
    body = data if isinstance(data, bytes) else encoded(data)
    headers = {"etag": f'"{digest(body)}"'}
    if headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(body, 200, headers, kind)


def download(pieces: Iterator[bytes], name: str, kind: str) -> Response:
    return StreamingResponse(pieces, 200, {"content-disposition": f'attachment; filename="{quote(name)}"'}, kind)


def whole(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(1 << 20), b"")


def problem(request: Request, error: Exception) -> Response:
    status, text = 500, explain(error)
    if isinstance(error, HTTPException):
        status, text = error.status_code, f"{error.detail}. The API is described in api/openapi.json."
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        hint = " Send a JSON object, as Content-Type: application/json." if len(first["loc"]) == 1 else ""
        status, text = 400, f"{dotted(first['loc'][1:3]) or first['loc'][0]:.100}: {first['msg']}.{hint}"
    elif isinstance(error, TrialyardError):
        status, text = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InputError) else 409, str(error)
    return Response(encoded({"error": text}), status, getattr(error, "headers", None), "application/json")
