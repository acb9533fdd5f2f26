"""The names that tuners use in their annotations."""

from typing import Any, Dict

Parameters = SearchSpace = TrialRecord = Dict[str, Any]
TrialMetric = float
