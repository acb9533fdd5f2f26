"""What `best` says of luck and of the edges of ranges. The commands that it gives are really run."""

import math
import random
import shlex

import pytest

from tests.search.harness import of
from tests.web.searches import Api, search
from tests.yard import ID
from trialyard.analysis.appraisal.widening import widened
from trialyard.result import read_result
from trialyard.spec.space import Space
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

LINE = {"x": of("uniform", -1, 1)}


def bowl(params):
    return 1 + params["x"] ** 2


def rows_of(space, loss, count=40, noise=0.0, **more):
    rng, space = random.Random(0), Space(space)
    settings = (space.params([d.domain.quantile(rng.random()) for d in space.dimensions]) for _ in range(count))
    return [{"params": one, "metrics": {"loss": loss(one) + rng.gauss(0, noise)}} | more for one in settings]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_lucky_winner_is_taken_down_everywhere(yard, sign):
    rows = rows_of(LINE, lambda params: sign * bowl(params), noise=0.1)
    objective = [{"metric": "loss", "mode": "minimize" if sign > 0 else "maximize"}]
    search(yard.folder, rows, searchSpace=LINE, objective=objective, startingPoints=[rows[0]["params"]])
    best = yard.json("best", ID, "--json")
    luck, truth = best["luck"], sign * bowl(best["params"])
    assert abs(luck["expected"] - truth) < abs(best["value"] - truth) * 0.7
    assert luck["noise"] == pytest.approx(0.1, rel=0.4)
    assert min(range(40), key=lambda n: bowl(rows[n]["params"])) in [best["sequence"], *luck["rivals"]]
    assert all(bowl(rows[number]["params"]) < 1.3 for number in luck["rivals"])
    assert 0 < best["gain"]["expected"] < best["gain"]["absolute"]
    said = yard.cli("best", ID).out
    assert f"trialyard confirm {ID}" in said and "Without its luck" in said
    result = read_result(yard.folder)
    assert result.luck.to_json() == luck == Api().get(f"experiments/{ID}/appraisal")["luck"]
    assert "result.confirm()" in result._repr_html_()


def test_a_gain_that_is_only_luck_is_said_to_be(yard):
    rows = rows_of(LINE, lambda params: 1, noise=0.1)
    search(yard.folder, rows, searchSpace=LINE, startingPoints=[rows[0]["params"]])
    assert "That is within the noise." in yard.cli("best", ID).out


@pytest.mark.parametrize(
    "loss",
    [bowl, lambda p: abs(p["x"]) ** 0.5, lambda p: abs(round(5 * p["x"])), lambda p: 9 if p["x"] > 0.2 else -p["x"]],
)
def test_nothing_is_said_of_results_without_noise(yard, loss):
    """Nor does it matter that trials which were stopped early lie far from their neighbours."""
    stopped = [row | {"values": (3.0 + n % 4,)} for n, row in enumerate(rows_of(LINE, loss, 9, state="early_stopped"))]
    search(yard.folder, rows_of(LINE, loss) + stopped, searchSpace=LINE)
    best = yard.json("best", ID, "--json")
    assert (best["luck"], best["edges"], best["widen"]) == (None, [], None)
    assert "confirm" not in yard.cli("best", ID).out


@pytest.mark.parametrize(
    ("results", "rivals"),
    [([[1, 3, 2], [3.1, 1, 2], [90, 91, 92]], [3]), ([[1, 3, 2], [30, 31, 32]], []), ([[1] * 3, [1.01] * 3], None)],
)
def test_repeats_tell_the_noise_however_few_the_settings(yard, results, rivals):
    rows = [
        {"params": {"x": 10**setting}, "repeat": repeat, "metrics": {"loss": float(loss)}}
        for setting, losses in enumerate(results)
        for repeat, loss in enumerate(losses)
    ]
    search(yard.folder, rows, repeats=3)
    luck = yard.json("best", ID, "--json")["luck"]
    assert (luck and luck["rivals"]) == rivals
    assert luck is None or luck["noise"] == pytest.approx(1, rel=0.05)


def test_a_long_history_is_sampled_without_favouring_the_lucky(yard):
    search(yard.folder, rows_of(LINE, bowl, count=400, noise=0.1), searchSpace=LINE)
    luck = read_result(yard.folder).luck
    assert luck.reported < 0.82 and luck.expected == pytest.approx(1, abs=0.06) and not luck.has_all_rivals


RATE = of("loguniform", 1e-5, 1e-3)


@pytest.mark.parametrize(
    "space_with",
    [
        lambda rate: {"lr": rate},
        lambda rate: {"optim.lr": rate, "optim.name": "adam"},
        lambda rate: {"optim": of("choice", {"_name": "none"}, {"_name": "adam", "lr": rate})},
        lambda rate: {"it's=odd": rate},
    ],
)
def test_the_line_that_widens_a_range_works_when_pasted(yard, space_with):
    def loss(params):
        (value, *_) = params.values()
        return -math.log(value.get("lr", 1e-6) if isinstance(value, dict) else value)

    space = space_with(RATE)
    keys = {"trialCommand": "echo loss=1", "metrics": [{"regex": r"loss=(?P<loss>\d)"}], "seed": 0}
    search(yard.folder, rows_of(space, loss), searchSpace=space, maxTrialNumber=40, **keys)
    command = yard.json("best", ID, "--json")["widen"]
    assert f"\n  {command}\n" in yard.cli("best", ID).out
    program, verb, *arguments = shlex.split(command)
    assert (program, verb) == ("trialyard", "resume")
    yard.cli("update", *arguments)  # It takes the same options, and starts no trial.
    with Reader(yard.folder) as store:
        assert spec_of(store).search_space == space_with(of("loguniform", 1e-5, 1e-2))
        assert spec_of(store).max_trial_number == 60


@pytest.mark.parametrize(
    "keys", [{"constraints": ["lr <= 0.001"]}, {"objective": [{"metric": "loss", "mode": "minimize", "target": 0}]}]
)
def test_no_wider_range_is_offered_where_it_is_of_no_use(yard, keys):
    search(yard.folder, rows_of({"lr": RATE}, lambda params: -params["lr"]), searchSpace={"lr": RATE}, **keys)
    assert yard.json("best", ID, "--json")["edges"] == []


@pytest.mark.parametrize(
    ("name", "given", "down", "up"),
    [
        ("lr", of("loguniform", 1e-4, 0.1), [1e-5, 0.1], [1e-4, 1]),
        ("C", of("loguniform", 0.01, 1), [0.001, 1], [0.01, 10]),
        ("dropout", of("uniform", 0, 0.5), None, [0, 0.75]),
        ("dropout", of("quniform", 0.1, 0.9, 0.1), None, None),
        ("momentum", of("uniform", 0.5, 0.99), [0.255, 0.99], None),
        ("momentum", of("uniform", 0.8, 0.95), [0.725, 0.95], [0.8, 0.975]),
        ("gamma", of("loguniform", 0.9, 0.9999), [0.8101, 0.9999], None),
        ("mix", of("uniform", 0, 1), None, None),
        ("shift", of("uniform", -5, 5), [-10, 5], [-5, 10]),
        ("power", of("uniform", 1, 2), None, [1, 2.5]),
        ("layers", of("randint", 1, 5), None, [1, 7]),
        ("layers", of("randint", 2, 6), [1, 6], [2, 8]),
        ("min_samples_split", of("randint", 2, 11), None, [2, 15]),
        ("units", of("stepped", 64, 256, 64), None, [64, 384, 64]),
        ("batch", of("choice", 64, 16, 32), [64, 16, 32, 8], [64, 16, 32, 128]),
        ("kernel", of("choice", 3, 5, 7), None, [3, 5, 7, 9]),
        ("decay", of("choice", 0, 1e-4, 1e-3, 1e-2), None, [0, 1e-4, 1e-3, 1e-2, 0.1]),
        ("max_depth", of("choice", -1, 4, 8, 16), None, [-1, 4, 8, 16, 32]),
        ("subsample", of("choice", 0.6, 0.8, 1.0), [0.6, 0.8, 1.0, 0.4], None),
        ("seed", of("choice", 1, 2, 3), None, None),
        ("width", of("choice", 64, 128), None, None),
        ("bias", of("normal", 0, 1), None, None),
    ],
)
def test_no_natural_limit_is_crossed(name, given, down, up):
    (dimension,) = Space({name: given}).dimensions
    found = [widened(dimension, upwards) for upwards in (False, True)]
    assert [one and one[0] for one in found] == [down, up]
