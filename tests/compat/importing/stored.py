"""Writes an experiment's folder as NNI does. The shapes are those of real runs of 2.10.1 and 3.0."""

import json
import sqlite3

START = 1_700_000_000_000
TABLES = """
CREATE TABLE TrialJobEvent (
    timestamp integer, trialJobId text, event text, data text, logPath text, sequenceId integer, message text{});
CREATE TABLE MetricData (timestamp integer, trialJobId text, parameterId text, type text, sequence integer, data text);
CREATE TABLE ExperimentProfile (params text, id text, execDuration integer, startTime integer, endTime integer,
    logDir text, nextSequenceId integer, revision integer);
"""


def record(number, x):
    source = "customized" if number is None else "algorithm"
    return json.dumps({"parameter_id": number, "parameter_source": source, "parameters": {"x": x}})


class Stored:
    """A trial's value is ten times its x."""

    def __init__(self, parent, code, name="abcd1234", v3=True, **keys):
        self.folder, self.name, self.v3, self.now, self.sequence = parent / name, name, v3, START, 0
        (self.folder / "db").mkdir(parents=True)
        (self.folder / "log").mkdir()
        self.db = sqlite3.connect(self.folder / "db" / "nni.sqlite", isolation_level=None)
        self.db.executescript("PRAGMA synchronous = OFF;" + TABLES.format(", environmentId text" if v3 else ""))
        shared = {"trialCommand": "sh trial.sh", "trialCodeDirectory": str(code), "debug": False}
        self.config = {
            "experimentName": "real",
            "experimentType": "hpo",
            "searchSpace": {"x": {"_type": "choice", "_value": list(range(1, 9))}},
            "trialConcurrency": 4,
            "useAnnotation": False,
            "logLevel": "info",
            "experimentWorkingDirectory": "/where/it/was",
            "tuner": {"name": "GridSearch"},
            "trainingService": {"platform": "local", "maxTrialNumberPerGpu": 1, "reuseMode": False, **shared},
            **shared,
            **keys,
        }
        self.profile(self.config, 2)

    def profile(self, config, revision):
        row = (json.dumps(config), self.name, 78, START, None, f"/where/it/was/{self.name}", 0, revision)
        self.db.execute("INSERT INTO ExperimentProfile VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def place(self, trial):
        return f"environments/local-env/trials/{trial}" if self.v3 else f"trials/{trial}"

    def event(self, trial, name, data=None, sequence=None, after=1000):
        self.now += after
        path = f"{'' if self.v3 else 'file://localhost:'}/where/it/was/{self.name}/{self.place(trial)}"
        row = [self.now, trial, name, data, trial and path, sequence, None, *["local-env"] * self.v3]
        self.db.execute(f"INSERT INTO TrialJobEvent VALUES ({', '.join('?' * len(row))})", row)

    def start(self, trial, number, x):
        self.event(trial, "RUNNING" if self.v3 else "WAITING", record(number, x), self.sequence)
        self.sequence += 1

    def report(self, trial, number, value, step=None):
        self.now += 1
        kind = "FINAL" if step is None else "PERIODICAL"
        row = (self.now, trial, number, kind, step or 0, json.dumps(json.dumps(value)))
        self.db.execute("INSERT INTO MetricData VALUES (?, ?, ?, ?, ?, ?)", row)

    def trial(self, trial, number, x, got=None, end="SUCCEEDED"):
        """It is listed with the parameters (number, x), but it `got` others."""
        self.start(trial, number, x)
        number, x = got or (number, x)
        if end == "SUCCEEDED":
            self.report(trial, number, 10 * x)
        if end:
            self.event(trial, end)

    def log(self, line, module="NNIManager"):
        with (self.folder / "log" / "nnimanager.log").open("a") as file:
            file.write(f"[2023-11-14 22:13:20] INFO ({module}) {line}\n")

    def delivered(self, trial, number, x):
        self.log(f"Trial parameter: {trial} {record(number, x)}", "LocalV3.local")

    def file(self, trial, name, text):
        path = self.folder / self.place(trial) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
