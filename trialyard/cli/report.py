"""report: experiments and their plots as one HTML file."""

import sys

from trialyard.cli import formats
from trialyard.cli.options.report import Report
from trialyard.errors import InputError
from trialyard.store import home
from trialyard.web.report import render


def report(given: Report) -> None:
    if not given.output and sys.stdout.isatty():
        raise InputError("A report is megabytes of HTML. Name its file, as in: -o report.html")
    formats.write(render([home.find(name) for name in given.ids]), given.output, None, "")
