"""`confirm` with real trials, and what every reader makes of its result."""

import contextlib
import csv
import json
import sqlite3
from pathlib import Path

from tests.web.searches import Api
from tests.yard import choice
from trialyard import Experiment
from trialyard.compat.rest.replies import Replies
from trialyard.manager.provenance import environment

# x=3 looks the best on the search's seed, and x=1 is. Each other seed adds a little noise of its own.
SCRIPT = """
echo "seed $SEED" > "$TRIALYARD_OUTPUT_DIR/best.pt"
if [ "$1$SEED" = 30 ]; then echo "loss: 0.1234567"; else echo "loss: $1.00$(( ($1 + 2) * SEED % 7 ))4321"; fi
"""


def test_all_name_the_confirmed_winner(yard):
    yard.file("train.sh", "SEED=0" + SCRIPT)
    yard.write(
        trialCommand="sh train.sh {{x}}",
        searchSpace={"x": choice(1, 2, 3)},
        startingPoints=[{"_name": "defaults", "x": 2}],
        objective={"metric": "loss"},
        metrics=[{"regex": r"loss: (?P<loss>\S+)"}],
        trialConcurrency=3,
    )
    yard.run("--no-ui")
    assert "seems to ignore $TRIALYARD_REPEAT" in yard.cli("confirm", "exp", "--no-ui").out
    assert len(yard.trials()) == 6

    yard.file("train.sh", "SEED=$TRIALYARD_REPEAT" + SCRIPT)
    found = yard.json("confirm", "exp", "--json", "--no-ui")
    winner, best = found["winner"], yard.json("best", "exp", "--json")
    assert (found["verdict"], best["sequence"], best["params"], best["confirmation"]) == (
        "clear",
        winner,
        {"x": 1},
        found,
    )
    assert best["gain"]["absolute"] == found["gain"]["mean"] and 0.9 < found["gain"]["low"] < 1.1
    assert (Path(best["checkpoints"][0]).read_text(), best["rerun"]["repeat"]) == ("seed 2\n", 2)
    assert f"Trial {winner} (the setting of trial" in yard.cli("best", "exp").out

    status, result, overview = (
        yard.json("status", "exp", "--json"),
        Experiment.open("exp").confirm(),
        Api().get("experiments/exp"),
    )
    assert (status["state"], status["best"]["sequence"], len(result.trials)) == ("done", winner, status["trials"])
    assert result.best.sequence == result.confirmation.winner.trial == overview["best"]["sequence"] == winner
    assert overview["confirmation"]["text"] == found["text"]
    assert Api().get("experiments/exp/progress")["best"]["sequence"][-1] == winner
    assert yard.json("compare", "exp", "--json")["experiments"][0]["bestTrial"] == winner
    assert set(result.to_dataframe().query("rank == 1")["params.x"]) == {1}
    finals = [one for one in Replies(yard.folder).metrics() if one["type"] == "FINAL"]
    assert min(finals, key=lambda one: json.loads(json.loads(one["data"]))["default"])["trialJobId"] == best["id"]
    yard.cli("export", "exp", "-o", "all.csv")
    rows = list(csv.DictReader((yard.project / "all.csv").read_text().splitlines()))
    assert (rows[0]["confirms"], rows[winner]["confirms"]) == ("", str(best["confirms"]))
    yard.cli("import", "all.csv")
    assert yard.json("best", "all", "--json")["sequence"] == Api().get("experiments/all")["best"]["sequence"] == winner


def test_a_variable_that_our_own_imports_set_is_no_change():
    assert environment.remembered({"KMP_DUPLICATE_LIB_OK": "True", "LANG": "C"})["values"] == {"LANG": "C"}


def test_a_store_of_format_1_is_confirmed(yard):
    (folder := yard.home / "old").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / "experiment.sqlite")) as db:
        db.executescript((Path(__file__).parents[1] / "store/format-1.sql").read_text())
    yard.file("train.sh", 'echo "trialyard: {\\"loss\\": 1.$TRIALYARD_REPEAT}"')
    settings = ["--set", "trialCommand=sh train.sh", "--set", f"trialCodeDirectory={yard.project}"]
    assert yard.json("confirm", "old", "--json", "--no-ui", "--trials", 4, *settings)["runs"] == 4
