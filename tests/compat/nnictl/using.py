"""What the tests of nnictl share."""

import json
import re

from tests.rigs.nni import free_port
from tests.yard import wait_for


class Ctl:
    def __init__(self, yard):
        self.yard = yard

    def __call__(self, *words, code=0):
        return self.yard.cli("nnictl", *words, code=code)

    def json(self, *words):
        return json.loads(self(*words).out)

    def create(self, *flags):
        """The id and the port."""
        port = free_port()
        return experiment_id(self("create", "-c", "exp.yml", "-p", port, *flags).out), port

    def status(self, *name):
        return self.json("experiment", "status", *name)["status"]

    def wait(self, status, *name):
        wait_for(lambda: self.status(*name) == status, status)

    def states(self, *name):
        return [trial["status"] for trial in self.json("trial", "ls", *name)]

    def listed(self, *flags):
        return listed(self("experiment", "list", *flags).out)


def experiment_id(output):
    return re.search(r"^\[[\d: -]+\] \w+ experiment, Experiment ID: (\w+)$", output, re.MULTILINE)[1]


def listed(output):
    return [dict(re.findall(r"(\w+): (.*?)(?:    |$)", line)) for line in output.splitlines() if line.startswith("Id:")]
