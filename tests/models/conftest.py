import json
import os

import pytest

from trialyard.models.command import main


@pytest.fixture(autouse=True)
def by_hand(monkeypatch):
    """No launcher and no GPU. JAX never looks for a TPU, and does not polish code that runs a few times."""
    for name in list(os.environ):
        if name in ("RANK", "PROC_RANK", "CUDA_VISIBLE_DEVICES", "TRIALYARD_PARAMS", "TRIALYARD_REPORTS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs torch: install the extra `models`")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    return pytest.importorskip("jax", reason="needs JAX: install the extra `xla`")


@pytest.fixture
def run(capsys):
    """Runs a model in this process. Gives its final report, or with `code` what it printed as an error."""

    def run(line, code=0):
        result = main(line.split())
        out, err = capsys.readouterr()
        assert result == code, err
        assert not (code and '"step_time_ms"' in out)
        return err if code else json.loads(out.splitlines()[-1].removeprefix("trialyard:"))

    return run
