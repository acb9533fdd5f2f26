"""The Overview says how much is luck, which range to widen, and what the run has used."""

import math

import pytest

from tests.analysis.test_appraisal import RATE, rows_of
from tests.search.harness import of
from tests.web.browser.dashboard import card, expect, go
from tests.web.searches import search
from trialyard.analysis.usage import Usage
from trialyard.store.lock import Lock

pytestmark = pytest.mark.browser


def test_luck_edges_and_usage(yard, served):
    space = {"lr": RATE, "dropout": of("uniform", 0, 0.5)}
    rows = rows_of(space, lambda params: -math.log10(params["lr"]) / 10, count=60, noise=0.015)
    facts = {"state": "running", "activeSeconds": 7300, "usage": Usage(11_520, 46_080, 30_000, 10_000, left_s=4830)}
    search(yard.folder, rows, facts, searchSpace=space, maxTrialNumber=100)
    with Lock(yard.folder), served.open("#/e/exp") as page:
        expect(card(page, "Best loss")).to_contain_text("expect about 0.3")
        expect(card(page, "Is the winner real?")).to_contain_text("cannot be told apart from trial")
        expect(card(page, "At the edge of a range")).to_contain_text(
            "trialyard update exp --set searchSpace.lr._value="
        )
        expect(card(page, "Time")).to_contain_text("about 1 h 21 min left")
        expect(card(page, "Machine time")).to_contain_text("3.2 hGPU time 12.8 hearly stopping saved about 2 h 50 min")
        go(page, "#/e/exp/analysis")
        expect(card(page, "Importance")).to_contain_text("dropout")
