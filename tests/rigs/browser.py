"""Debian's Chromium, driven by Playwright. Tests that use it carry the mark `browser`."""

import atexit
import contextlib
import functools
import os
from urllib.parse import urlsplit

import pytest

from tests.yard import WAIT_S

LOOPBACK = ("127.0.0.1", "localhost", "::1")


@functools.cache
def chromium():
    """One for each pytest worker. From then on its main thread has a running event loop, so no `asyncio.run`."""
    if not (os.environ.get("TRIALYARD_TEST_CHROMIUM") and os.environ.get("TRIALYARD_TEST_ISOLATED")):
        pytest.skip("needs Chromium in a network of its own: run .ci/browser, as root")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=WAIT_S * 1000)
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    # Without WebGL, as on many remote desktops.
    return playwright.chromium.launch(
        executable_path=os.environ["TRIALYARD_TEST_CHROMIUM"],
        args=["--disable-gpu", "--disable-software-rasterizer", "--disable-3d-apis"],
        timeout=WAIT_S * 1000,
    )


@contextlib.contextmanager
def tab(tolerate=lambda problem: False, **options):
    """A page with cookies of its own; `options` are those of Playwright's `new_context`.

    It fails the test on a console error, an uncaught exception or a request to another host, unless `tolerate`
    accepts the problem's text. `page.problems` lists them so far, and `page.requested` all URLs.
    """
    defaults = {"viewport": {"width": 1280, "height": 800}, "locale": "en-US", "timezone_id": "UTC"}
    context = chromium().new_context(**defaults | options)
    context.set_default_timeout(WAIT_S * 1000)
    problems, requested = [], []

    def on_request(request):
        requested.append(request.url)
        url = urlsplit(request.url)
        if url.scheme in ("http", "https", "ws", "wss") and url.hostname not in LOOPBACK:
            problems.append(f"request to another host: {request.url}")

    def on_console(message):
        if message.type == "error":
            problems.append(f"console: {message.text} ({message.location.get('url')})")

    context.on("request", on_request)
    context.on("console", on_console)
    context.on("weberror", lambda event: problems.append(f"uncaught: {event.error.stack or event.error.message}"))
    try:
        page = context.new_page()
        page.problems, page.requested = problems, requested
        yield page
        assert [problem for problem in problems if not tolerate(problem)] == []
    finally:
        context.close()
