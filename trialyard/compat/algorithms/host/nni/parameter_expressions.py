"""One draw for each type of the search space. `random_state` is numpy's RandomState."""

from __future__ import annotations

import math
from typing import Any


def choice(options: Any, random_state: Any) -> Any:
    return options[random_state.randint(len(options))]


def randint(lower: int, upper: int, random_state: Any) -> int:
    return int(random_state.randint(lower, upper))


def uniform(low: float, high: float, random_state: Any) -> float:
    return float(random_state.uniform(low, high))


def loguniform(low: float, high: float, random_state: Any) -> float:
    return math.exp(uniform(math.log(low), math.log(high), random_state))


def normal(mu: float, sigma: float, random_state: Any) -> float:
    return float(random_state.normal(mu, sigma))


def lognormal(mu: float, sigma: float, random_state: Any) -> float:
    return math.exp(normal(mu, sigma, random_state))


def quniform(low: float, high: float, q: float, random_state: Any) -> float:
    return _rounded(uniform(low, high, random_state), q, low, high)


def qloguniform(low: float, high: float, q: float, random_state: Any) -> float:
    return _rounded(loguniform(low, high, random_state), q, low, high)


def qnormal(mu: float, sigma: float, q: float, random_state: Any) -> float:
    return _rounded(normal(mu, sigma, random_state), q)


def qlognormal(mu: float, sigma: float, q: float, random_state: Any) -> float:
    return _rounded(lognormal(mu, sigma, random_state), q)


def _rounded(value: float, q: float, low: float = -math.inf, high: float = math.inf) -> float:
    return float(min(max(round(value / q) * q, low), high))
