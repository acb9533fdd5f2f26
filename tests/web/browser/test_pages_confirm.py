"""The Overview starts a race, follows it and shows its verdict, and a report keeps that."""

import pytest

from tests.rigs import browser
from tests.web.browser.dashboard import button, card, expect
from tests.yard import choice

pytestmark = pytest.mark.browser

# A fresh run waits until the test has seen the race under way.
SCRIPT = """
while [ "$TRIALYARD_REPEAT" != 0 ] && [ ! -e "$STAGE/gate" ]; do sleep 0.05; done
echo "loss: $1.00$(( ($1 + 2) * TRIALYARD_REPEAT % 7 ))4821"
"""


def test_a_race_from_its_start_to_its_verdict(yard, served):
    yard.file("train.sh", SCRIPT)
    yard.write(
        trialCommand="sh train.sh {{x}}",
        searchSpace={"x": choice(1, 2, 3)},
        startingPoints=[{"_name": "defaults", "x": 3}],
        objective={"metric": "loss"},
        metrics=[{"regex": r"loss: (?P<loss>\S+)"}],
    )
    yard.run("--no-ui")
    with served.open("#/e/exp") as page:
        race = card(page, "Is the winner real?")
        button(race, "Confirm").click()
        page.get_by_label("Runs").fill("15")
        button(page, "Start").click()
        expect(race).to_contain_text("0 of up to 15 fresh runs", timeout=60_000)
        yard.open()
        expect(race).to_contain_text("is clearly the best. Tuning gained 2", timeout=60_000)
        expect(race.locator("tbody tr").last).to_contain_text("baselineclearly behind")
    yard.cli("report", "exp", "-o", "report.html")
    with browser.tab() as page:
        page.goto((yard.project / "report.html").as_uri())
        expect(card(page, "Is the winner real?")).to_contain_text("is clearly the best")
        expect(card(page, "Is the winner real?").get_by_role("button")).to_have_count(0)
