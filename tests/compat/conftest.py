import contextlib
import os
import re
import signal

import pytest

from tests.rigs.nni import Nni
from trialyard.store import home, lock
from trialyard.web.server import registry


@pytest.fixture
def yard(yard):
    """Also ends the detached servers and managers of the test's experiments."""
    yield yard
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIALYARD_HOME", str(yard.home))
        pids = [server.pid for server in registry.running()]
        holders = [lock.holder(folder) for folder in home.experiments() if lock.is_held(folder)]
    pids += map(int, re.findall(r"process (\d+)", " ".join(holders)))
    for pid in set(pids) - {os.getpid()}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def nni(yard):
    """The genuine NNI. The test needs the mark `nni`."""
    genuine = Nni(yard.root)
    yield genuine
    genuine.close()


@pytest.fixture
def stock_ui(nni, yard, monkeypatch):
    """As if the `nni` extra were installed, for this process and its children, though `nni` cannot be imported."""
    extra = yard.root / "extra"
    extra.mkdir()
    (extra / "nni_node").symlink_to(nni.static().parent)
    monkeypatch.syspath_prepend(extra)
    monkeypatch.setenv("PYTHONPATH", str(extra), prepend=os.pathsep)
