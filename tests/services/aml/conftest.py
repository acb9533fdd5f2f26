import pytest


@pytest.fixture
def azure(yard, rig):
    """The test needs the mark `platform`."""
    azure = rig("aml")
    yard.service = azure.service()
    return azure
