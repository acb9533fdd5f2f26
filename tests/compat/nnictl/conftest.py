import pytest

from tests.compat.nnictl.using import Ctl


@pytest.fixture
def ctl(yard):
    return Ctl(yard)
