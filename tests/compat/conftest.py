import contextlib
import os
import signal

import pytest

from tests.rigs.nni import Nni
from trialyard.runner import processes


@pytest.fixture
def yard(yard):
    """Also ends the detached servers and managers of the test's experiments."""
    yield yard
    for pid, home in processes.variable(processes.table(), "TRIALYARD_HOME").items():
        if home == str(yard.home) and pid != os.getpid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def nni(yard):
    """The genuine NNI. The test needs the mark `nni`."""
    genuine = Nni(yard.root)
    yield genuine
    genuine.close()
