"""Reads a `range`, and the distributions of scipy and Optuna, without importing either library."""

import math
import sys
from decimal import Decimal
from typing import Any

from trialyard.errors import InputError
from trialyard.spec.distributions import Distribution, choice, loguniform, numeric, randint, uniform

# A distribution that has no type of its own here is described by this many of its quantiles.
_QUANTILES = 101
_ENDLESS_TAIL = 1e-3  # the share of draws that is cut from a tail that has no end
# Tuners try the ends of a range, which scipy never draws, and many parameters must not be exactly 0 or 1.
# So `C=uniform(0, 4)` must not give C=0, nor `beta_1=uniform(0.8, 0.2)` give 1.
_OPEN_END = 1e-6
_DRAWS = 2000
_OTHER_TUNERS = {"ConfigSpace", "flaml", "hyperopt", "nevergrad", "ray", "skopt"}


def is_distribution(thing: Any) -> bool:
    if isinstance(thing, type):
        return False
    if isinstance(thing, Distribution | range) or _is_optunas(thing):
        return True
    return hasattr(type(thing), "rvs") or _library(thing) in _OTHER_TUNERS or _is_random_variable(thing)


def as_distribution(thing: Any) -> Distribution:
    """Converts what `is_distribution` accepts. Raises InputError, with no key."""
    if isinstance(thing, Distribution):
        return thing
    if isinstance(thing, range):
        return _of_range(thing)
    if _is_optunas(thing):
        return _of_optuna(thing)
    if _library(thing) in _OTHER_TUNERS:
        raise InputError(
            f"the distributions of {_library(thing)} are not read. "
            "Use trialyard.uniform, loguniform, randint or choice in its place."
        )
    try:
        return _of_scipy(thing)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"this distribution cannot be drawn from: {error}. Check its arguments.") from None


def _library(thing: Any) -> str:
    return str(type(thing).__module__).partition(".")[0]


def _is_optunas(thing: Any) -> bool:
    module = sys.modules.get("optuna.distributions")
    return module is not None and isinstance(thing, module.BaseDistribution)


def _is_random_variable(thing: Any) -> bool:
    """Whether it is of scipy's newer kind, such as `scipy.stats.Normal()`."""
    return _library(thing) == "scipy" and hasattr(thing, "icdf")


def _of_range(values: range) -> Distribution:
    if not values:
        raise InputError(f"{values} is empty. A range excludes its end.")
    low, high = sorted((values[0], values[-1]))
    return randint(low, high + 1, step=abs(values.step))


def _of_optuna(given: Any) -> Distribution:
    if hasattr(given, "choices"):
        return choice(given.choices)
    if isinstance(given, sys.modules["optuna.distributions"].IntDistribution):
        return randint(given.low, given.high + 1, step=given.step, log=given.log)
    if given.log:
        return loguniform(given.low, given.high)
    return uniform(given.low, given.high, step=given.step and float(given.step))


def _of_scipy(given: Any) -> Distribution:
    if _is_random_variable(given):
        is_discrete = any(base.__name__ == "DiscreteDistribution" for base in type(given).__mro__)
        return _by_quantiles(given.icdf, given.cdf, given.support(), is_discrete)
    stats = sys.modules.get("scipy.stats")
    if stats is not None and isinstance(given, stats.rv_continuous | stats.rv_discrete):
        given = given()  # Like scikit-learn, take one that is not frozen with its default arguments.
    family: Any = getattr(given, "dist", None)
    if stats is None or not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        return _by_drawing(given)
    low, high = support = given.support()
    if math.isnan(low):
        raise InputError(f"scipy's {family.name} does not take these arguments, and would give only NaN.")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    arguments = {"loc": 0, "scale": 1, **dict(zip(names, given.args, strict=False)), **given.kwds}
    loc, scale = float(arguments["loc"]), float(arguments["scale"])
    is_discrete = isinstance(family, stats.rv_discrete)
    if hasattr(family, "xk"):  # rv_discrete(values=...)
        return choice(family.xk[family.pk > 0] + arguments["loc"])
    if is_discrete and not loc.is_integer():
        raise InputError(f"a discrete distribution needs a whole loc, not {loc}. For other values, give a list.")
    # A subclass may draw in another way, so only the very type counts.
    if type(family) is type(stats.uniform):
        # The sum is taken in decimal, as 0.1 + 0.2 is above 0.3.
        end = float(Decimal(repr(loc)) + Decimal(repr(scale)))
        return uniform(loc or scale * _OPEN_END, 1 - scale * _OPEN_END if end == 1 else end)
    if type(family) is type(stats.randint):
        return randint(int(low), int(high) + 1)
    if type(family) is type(stats.loguniform) and loc == 0:
        return loguniform(low, high)
    if type(family) is type(stats.norm):
        return numeric("normal", loc, scale)
    if type(family) is type(stats.lognorm) and loc == 0:
        return numeric("lognormal", math.log(scale), arguments["s"])
    return _by_quantiles(given.ppf, given.cdf, support, is_discrete)


def _by_quantiles(inverse_cdf: Any, cdf: Any, support: tuple[float, float], is_discrete: bool) -> Distribution:
    import numpy as np

    below, above = (_OPEN_END if math.isfinite(end) else _ENDLESS_TAIL for end in support)
    shares = np.linspace(below, 1 - above, _QUANTILES)
    values = np.sort(inverse_cdf(shares))  # Many are found numerically, and so need not rise where they are close.
    if is_discrete:
        # The draws of each integer are spread over the numbers that round to it, so that it keeps its weight.
        before, after = cdf(values - 1), cdf(values)
        values = values + 0.999 * ((shares - before) / (after - before) - 0.5)
    return numeric("intquantiles" if is_discrete else "quantiles", *values)


def _by_drawing(given: Any) -> Distribution:
    """For a class of the user's own, of which scikit-learn asks only that it has `rvs`."""
    import numpy as np

    state = np.random.RandomState(0)
    draws = [given.rvs(random_state=state) for _ in range(_DRAWS)]
    distinct = {repr(draw): draw for draw in draws}
    values = np.array(draws) if all(map(np.isscalar, draws)) else None
    if values is None or values.dtype.kind not in "if" or len(distinct) < _QUANTILES:
        return choice([distinct[text] for text in sorted(distinct)])
    kind = "intquantiles" if values.dtype.kind == "i" else "quantiles"
    return numeric(kind, *np.quantile(values, np.linspace(0, 1, _QUANTILES)))
