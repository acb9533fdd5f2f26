import contextlib
import json
import math

from hypothesis import assume, given
from hypothesis import strategies as st

from tests.properties.drawing import DATA, SCALARS, examples
from trialyard.errors import InputError
from trialyard.spec.load import load_data
from trialyard.spec.ranges import ARGUMENTS, parse_range
from trialyard.spec.space import TYPES, Space

NAMES = st.sampled_from(["a", "b", "lr", "opt.x", "_name"])
SHARES = st.floats(0, 1)
# As people write them: a few digits, and an exponent.
NUMBERS = st.builds(lambda digits, power: float(f"{digits}e{power}"), st.integers(-999, 999), st.integers(-5, 3))
EXTREMES = NUMBERS | st.floats() | st.integers() | st.sampled_from([1e308, -1e308, 5e-324, 2**53 + 1, 10**400])


@st.composite
def ranges(draw):
    kind = draw(st.sampled_from(list(ARGUMENTS)))
    positive = NUMBERS.map(lambda x: abs(x) or 1)
    if "quantiles" in kind:
        points = st.integers(-999, 999) if kind == "intquantiles" else NUMBERS
        return {"_type": kind, "_value": sorted(draw(st.lists(points, min_size=2, max_size=5)))}
    if kind == "randint":
        value = [low := draw(st.integers(-(2**62), 2**62)), low + draw(st.integers(1, 2**62))]
    elif "normal" in kind:
        value = [draw(st.integers(-5, 5)), draw(st.sampled_from([0.01, 0.5, 1, 3]))]
    else:
        value = sorted(draw(positive if "log" in kind else NUMBERS) for _ in "ab")
    return {"_type": kind, "_value": value + [draw(positive)] * (len(ARGUMENTS[kind]) - 2)}


def choices(inner):
    options = st.lists(SCALARS | inner | st.dictionaries(NAMES, inner, max_size=2), min_size=1, max_size=3)
    return options.map(lambda options: {"_type": "choice", "_value": options})


SPACES = st.dictionaries(NAMES, st.recursive(ranges(), choices, max_leaves=4), min_size=1, max_size=3)


@examples
@given(ranges(), SHARES, SHARES)
def test_draws_keep_their_order_their_bounds_and_their_type(written, one, other):
    domain = parse_range(written["_type"], written["_value"], ())
    low, high = (domain.quantile(share) for share in sorted([one, other]))
    assert low <= high or math.isclose(low, high)
    for value in (low, high):
        assert domain.holds(value)
        assert domain.snap(value) == value
        if "normal" not in domain.type:
            assert written["_value"][0] <= value <= written["_value"][-1 if domain.quantiles else 1]
        if domain.step and all(x == int(x) for x in written["_value"]):
            assert type(value) is int
    assert domain.type != "randint" or high < written["_value"][1]


@examples
@given(ranges(), SHARES)
def test_a_stepped_range_lists_each_value_that_it_draws_once(written, share):
    domain = parse_range(written["_type"], written["_value"], ())
    assume(domain.size and domain.size <= 2000)
    values = [domain.nth(n) for n in range(domain.size)]
    assert values == sorted(set(values))
    assert domain.quantile(share) in values


@examples
@given(SPACES, st.data())
def test_parameters_come_back_from_the_store_to_the_same_point(written, data):
    space = Space(written)
    point = space.active([dimension.domain.quantile(data.draw(SHARES)) for dimension in space.dimensions])
    params = json.loads(json.dumps(space.params(point), allow_nan=False))
    found = space.point(params)
    assert space.params(found) == params
    assert space.params(space.complete(params, ())) == params


@examples
@given(st.sampled_from(TYPES), st.lists(EXTREMES, min_size=2, max_size=3) | DATA, SHARES, DATA)
def test_any_parameter_is_refused_or_can_be_drawn_from(kind, value, share, stranger):
    try:
        space = Space({"x": {"_type": kind, "_value": value}})
    except InputError as error:
        assert error.key[:2] == ("searchSpace", "x")
        return
    params = space.params([dimension.domain.quantile(share) for dimension in space.dimensions])
    json.dumps(params, allow_nan=False)
    assert space.point(params) is not None
    with contextlib.suppress(InputError):
        space.complete({"x": stranger}, ())


def test_a_key_beside_type_and_value_is_not_dropped_in_silence():
    space = {"lr": {"_type": "uniform", "_value": [0, 1], "log": True}}
    [notice] = load_data({"trialCommand": "true", "searchSpace": space}).notices
    assert notice.startswith("searchSpace.lr.log: is not used")
