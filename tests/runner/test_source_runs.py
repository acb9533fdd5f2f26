"""Whole runs whose trials write their curves to files."""

from tests.yard import ID, choice, wait_for

# It never flushes its file. A poor setting waits to be stopped.
SCRIPT = """
import csv, os, signal, sys
x = int(sys.argv[1])
with open(os.path.join(sys.argv[2], "log.csv"), "a", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["epoch", "loss"])
    writer.writerows(enumerate([x + 3, x, x + 2, x + 1]))
    if x == 9:
        signal.pause()
"""


def write(yard, values, folder=".", **keys):
    yard.file("train.py", SCRIPT)
    command = f"python train.py {{{{x}}}} {folder}"
    yard.write(trialCommand=command, searchSpace={"x": choice(*values)}, tuner="GridSearch", **keys)


def test_a_trial_is_stopped_by_its_file_and_ranks_by_its_own_rows(yard):
    old = yard.file("log.csv", "epoch,loss\n0,-5\n")
    keys = {"objective": {"metric": "loss", "use": "best"}, "assessor": "Medianstop", "startingPoints": [{"x": 1}]}
    write(yard, [1, 9], isolate=True, metrics={"csv": "*.csv"}, **keys)
    yard.run()
    assert [(trial["state"], trial["value"]) for trial in yard.trials()] == [("succeeded", 1), ("early_stopped", 9)]
    assert old.read_text() == "epoch,loss\n0,-5\n"


def test_an_aggregate_is_no_sign_that_a_cancelled_trial_had_finished(yard):
    write(yard, [9], objective="loss", metrics={"csv": "log.csv", "aggregate": "min"})
    run = yard.start()
    wait_for(lambda: any(len(trial["intermediate"]) == 4 for trial in yard.trials()), "the curve")
    yard.cli("stop", ID)
    run.finish(130)
    assert [(trial["state"], trial["value"]) for trial in yard.trials()] == [("cancelled", None)]


def test_the_lowest_point_may_be_from_before_the_checkpoint_and_a_rewrite_takes_points_back(yard):
    command = """cd "$TRIALYARD_OUTPUT_DIR"
        [ -e log.csv ] || { printf 'epoch,loss\\n0,5\\n1,2\\n' >log.csv; exit 1; }
        printf '2,4\\n3,0\\n' >>log.csv
        until [ -e "$STAGE/gate" ]; do sleep 0.02; done
        printf 'epoch,loss\\n2,3\\n' >log.csv"""
    source = {"csv": "log.csv", "aggregate": "min"}
    yard.write(trialCommand=command, objective="loss", metrics=source, retries=1, maxTrialNumber=1)
    run = yard.start()
    wait_for(lambda: any(len(trial["intermediate"]) == 4 for trial in yard.trials()), "the second attempt's rows")
    yard.open()
    run.finish()
    (trial,) = yard.trials()
    assert (trial["value"], [row["loss"] for row in trial["intermediate"]]) == (2, [5, 2, 3])


def test_a_rank_aggregates_the_dicts_that_it_prints(yard):
    command = """for loss in 3 1 2; do echo "{'loss': '$loss'}"; done"""
    source = {"jsonl": "-", "aggregate": "min"}
    yard.write(trialCommand=command, objective="loss", metrics=source, launch="local", maxTrialNumber=1)
    yard.run()
    (trial,) = yard.trials()
    assert (trial["value"], [row["loss"] for row in trial["intermediate"]]) == (1, [3, 1, 2])
