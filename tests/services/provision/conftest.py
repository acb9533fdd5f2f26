import pytest

from tests.rigs.packages import Index


@pytest.fixture
def index(tmp_path):
    server = Index(tmp_path / "index")
    yield server
    server.close()


@pytest.fixture
def sent(monkeypatch):
    """The size of each batch of packages or data that a manager in this process sends."""
    from trialyard.runner.provision.transfer import _Batch

    sizes, flush = [], _Batch.flush

    def counting(batch):
        sizes.extend([len(batch._body)] if batch._pieces else [])
        flush(batch)

    monkeypatch.setattr(_Batch, "flush", counting)
    return sizes
