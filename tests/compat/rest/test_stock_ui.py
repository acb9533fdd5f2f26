"""NNI's own web UI in Chromium, on our dashboard's server."""

import re
from urllib.parse import urlsplit

import pytest

from tests.rigs.browser import LOOPBACK, tab
from tests.web.searches import search
from tests.yard import ID, wait_for

pytestmark = pytest.mark.browser

HTML = "<img src=x onerror=alert(1)>"


def is_a_blocked_font(problem):
    return "cdn.office.net" in problem and ("Content Security Policy" in problem or problem.startswith("request"))


def test_the_stock_ui_shows_and_steers_a_live_experiment(yard, stock_ui):
    from playwright.sync_api import expect

    acts = [{"do": do, "note": HTML} for do in ("steps:3", "steps:3", "final:nan exit", "steps:2 wait", "wait")]
    yard.write(acts, objective={"mode": "minimize"}, maxTrialNumber=9)
    yard.start("run", "exp.yml", "--id", ID, "--no-ui")
    yard.wait_states("succeeded", "succeeded", "failed", "running")
    server = yard.start("ui", "--port", "0", "--url-prefix", "/a/b")
    link = wait_for(lambda: re.search(r"http://\S+token=\w+(?=\s|#)", server.text))[0]
    trials = [trial["id"] for trial in yard.trials()]

    with tab(tolerate=is_a_blocked_font, viewport={"width": 1600, "height": 1200}) as page:
        page.request.get(link)  # it shares the page's cookies
        answered, failed = [], []
        page.on("response", lambda reply: answered.append(urlsplit(reply.url).hostname))
        page.on("requestfailed", lambda request: failed.append((urlsplit(request.url).hostname, request.failure)))
        page.goto(f"{link.partition('?')[0]}nni/{ID}")
        page.wait_for_url("**/oview")
        expect(page.get_by_text("RUNNING", exact=True).first).to_be_visible()
        expect(page.locator(".succTable .id")).to_have_text(trials[:2])  # the lowest first

        page.locator(".trialConcurrency.show-params").click()
        page.locator("input.trialConcurrency").fill("2")
        page.locator(".confirm").click()
        yard.wait_states("succeeded", "succeeded", "failed", "running", "running")

        page.locator("a[href$='/detail']").first.click()
        row = page.get_by_role("row").filter(has_text=trials[3])
        expect(row).to_contain_text("4 (LATEST)")
        expect(page.get_by_role("row").filter(has_text=trials[2])).to_contain_text("NaN")
        row.get_by_title("kill").click()
        page.get_by_role("button", name="Yes").click()
        page.get_by_role("button", name="Close").click()
        yard.wait_states("succeeded", "succeeded", "failed", "cancelled", "running")
        page.reload()  # the page's own address works too
        expect(row).to_contain_text("USER_CANCELED")
        expect(page.get_by_role("link", name="Trialyard dashboard")).to_have_attribute("href", f"../../#/e/{ID}")

        assert set(answered) <= set(LOOPBACK)
        assert {why for host, why in failed if host not in LOOPBACK} == {"csp"}  # it was never sent


def test_the_stock_ui_lists_the_trials_that_rank_in_their_order(yard, stock_ui):
    from playwright.sync_api import expect

    rows = [
        {"metrics": {"loss": 1.0, "ms": 1.0}, "state": "failed"},
        {"metrics": {"loss": 2.0, "ms": 1.0}, "excluded": True},
        {"metrics": {"loss": 3.0, "ms": 99.0}},
        {"metrics": {"loss": 5.0, "ms": 1.0}},
        {"metrics": {"ms": 1.0}, "state": "timed_out", "curve": [6.0, 4.0], "values": (4.0,)},
    ]
    search(yard.folder, rows, metricConstraints=["ms < 20"])
    server = yard.start("ui", "--port", "0")
    link = wait_for(lambda: re.search(r"http://\S+token=\w+(?=\s|#)", server.text))[0]
    with tab(tolerate=is_a_blocked_font, viewport={"width": 1600, "height": 1200}) as page:
        page.request.get(link)
        page.goto(f"{link.partition('?')[0]}nni/{ID}")
        expect(page.locator(".succTable .id")).to_have_text(["t4", "t3"])
        page.locator("a[href$='/detail']").first.click()
        expect(page.get_by_role("row").filter(has_text="t4")).to_contain_text("4 (FINAL)")
        expect(page.get_by_role("row").filter(has_text="t1")).to_contain_text("SUCCEEDED")
