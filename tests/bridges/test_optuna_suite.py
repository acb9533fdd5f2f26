"""The tests that Optuna ships for samplers. Only the one for samplers that refuse several objectives is left out."""

import pytest
from optuna.testing import pytest_samplers as suite

from trialyard.optuna import Sampler

pytestmark = pytest.mark.stack


class TestSampler(suite.BasicSamplerTestCase, suite.RelativeSamplerTestCase, suite.MultiObjectiveSamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return lambda: Sampler(seed=0)
