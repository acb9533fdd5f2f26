"""`python dying.py STEP COMMAND...` is `trialyard COMMAND...`, killed as soon as that step has taken effect."""

import os
import signal
import sys

from trialyard.cli.main import main
from trialyard.manager import preflight
from trialyard.services import calls

LAST, *ARGUMENTS = sys.argv[1:]


def passed(step):
    if step == LAST:
        os.kill(os.getpid(), signal.SIGKILL)


def watched(method, before, after):
    def run(*arguments):
        passed(before)
        method(*arguments)
        passed(after)

    return run


def create(section, context, create=preflight.create):
    service = create(section, context)
    service.acquire = watched(service.acquire, "requested", "acquired")
    service.release = watched(service.release, "releasing", "released")
    return service


def send(step, request):
    reply = request()
    passed(step)
    return reply


preflight.create, calls.send = create, send
sys.exit(main(ARGUMENTS))
