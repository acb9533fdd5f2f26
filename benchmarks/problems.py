"""The search benchmark's problems: each is an NNI search space and a cheap, deterministic loss.

Ordered table columns are randint indices, so that every tuner may use their order. Log-scaled integers are
loguniform and rounded here. docs/figures.md says where the data comes from.
"""

import functools
import json
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Params = dict[str, Any]
EPOCHS = 52

# Name -> (the lowest loss known, random search's expected loss after 100 trials): regret 0 and regret 1.
SCALES = {
    "lcbench-167168": (0.10573783874511722, 0.18782217995238376),
    "lcbench-189873": (0.007582321166992201, 0.1622981368692883),
    "xgb-12": (0.009582102298736572, 0.01864950180536312),
    "xgbnested-1501": (0.0, 0.07699394933860404),
    "rpart-14": (0.19765669107437134, 0.23639172537581557),
    "hpolib-protein_structure": (0.2213788628578186, 0.2517584454781823),
    "hpolib-naval_propulsion": (3.191134601365775e-05, 0.00016311947522204995),
    "hpobench-phoneme": (0.055530279874801636, 0.06291677321750516),
    "nasbench201-cifar10": (0.08393333107233047, 0.08974535251997523),
    "sklearn-svr-diabetes": (0.4992972600581845, 0.5191239594495848),
    "bbob-f8-5d": (0.0, 1265.5764815052466),
    "bbob-f17-10d": (0.0, 11.17860165906972),
}


@dataclass(frozen=True)
class Problem:
    name: str
    space: Params
    evaluate: Callable[[Params], float]
    curve: Callable[[Params], list[float]] | None = None  # the loss after each epoch
    optimum: float | None = None  # where it is known and SCALES lacks it


def main_set(data: Path) -> list[Problem]:
    tables = ["hpolib-protein_structure", "hpolib-naval_propulsion", "hpobench-phoneme"]
    return [
        lcbench(data, 167168),
        lcbench(data, 189873),
        xgboost(data, 12),
        xgboost(data, 1501, nested=True),
        rpart(data, 14),
        *(table(data, name) for name in [*tables, "nasbench201-cifar10"]),
        svr_diabetes(),
        bbob(8, 5),
        bbob(17, 10),
    ]


def second_set(data: Path) -> list[Problem]:
    """Other tasks and functions, to show that nothing fits the main set only."""
    return [
        *(lcbench(data, task) for task in (126026, 167152, 168330, 189906)),
        xgboost(data, 54),
        xgboost(data, 40979, nested=True),
        rpart(data, 40499),
        bbob(10, 4),
        bbob(15, 6),
        bbob(21, 5),
        off_centre(8, matter=8),
        off_centre(50, matter=10),
    ]


def of(kind: str, *value: Any) -> Params:
    return {"_type": kind, "_value": list(value)}


IMPUTE = of("choice", "impute.mean", "impute.median", "impute.hist")


@functools.cache
def _surrogate(data: Path, scenario: str) -> tuple[Any, list[str], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    model = onnxruntime.InferenceSession(str(data / f"{scenario}.model.onnx"), options)
    codes = json.loads((data / f"{scenario}.encoding.json").read_text())
    return model, [entry.name for entry in model.get_inputs()], codes


def _predict(data: Path, scenario: str, labels: dict[str, str], rows: list[list[float]]) -> Any:
    model, inputs, codes = _surrogate(data, scenario)
    coded = np.array([[codes[name][label] for name, label in labels.items()]] * len(rows), "i4")
    return model.run(None, {inputs[0]: coded, inputs[1]: np.array(rows, "f4")})[0].astype(float)


def lcbench(data: Path, task: int) -> Problem:
    space = {
        "batch_size": of("loguniform", 16, 512),
        "learning_rate": of("loguniform", 1e-4, 0.1),
        "momentum": of("uniform", 0.1, 0.99),
        "weight_decay": of("uniform", 1e-5, 0.1),
        "num_layers": of("randint", 1, 6),
        "max_units": of("loguniform", 64, 1024),
        "max_dropout": of("uniform", 0, 1),
    }

    def errors(params: Params, epochs: Iterable[int]) -> list[float]:
        row = [round(params[name]) if name in ("batch_size", "max_units") else params[name] for name in space]
        outputs = _predict(data, "lcbench", {"OpenML_task_id": str(task)}, [[e, *row] for e in epochs])
        return [float(1 - accuracy / 100) for accuracy in outputs[:, 1]]

    return Problem(
        f"lcbench-{task}", space, lambda p: errors(p, [EPOCHS])[0], lambda p: errors(p, range(1, EPOCHS + 1))
    )


def xgboost(data: Path, task: int, nested: bool = False) -> Problem:
    wide = math.exp(7)
    tree = {
        "eta": of("loguniform", 1 / wide, 1),
        "gamma": of("loguniform", 4.54e-5, 7.389),
        "max_depth": of("quniform", 1, 15, 1),
        "min_child_weight": of("loguniform", 2.7183, 148.41),
        "colsample_bytree": of("uniform", 0.01, 1),
        "colsample_bylevel": of("uniform", 0.01, 1),
    }
    dart = {"_name": "dart", **tree, "rate_drop": of("uniform", 0, 1), "skip_drop": of("uniform", 0, 1)}
    booster = of("choice", {"_name": "gblinear"}, {"_name": "gbtree", **tree}, dart)
    space = {
        "nrounds": of("loguniform", 7, 2981),
        "lambda": of("loguniform", 1 / wide, wide),
        "alpha": of("loguniform", 1 / wide, wide),
        "subsample": of("uniform", 0.1, 1),
        "impute": IMPUTE,
        **({"booster": booster} if nested else tree),
    }
    columns = ["nrounds", "eta", "gamma", "lambda", "alpha", "subsample", "max_depth", "min_child_weight"]
    columns += ["colsample_bytree", "colsample_bylevel", "rate_drop", "skip_drop"]

    def error(params: Params) -> float:
        p = {**params, **params.get("booster", {"_name": "gbtree"}), "nrounds": round(params["nrounds"])}
        labels = {"task_id": str(task), "booster": p["_name"], "num.impute.selected.cpo": p["impute"]}
        row = [p.get(column, 0) for column in columns]
        return float(1 - _predict(data, "rbv2_xgboost", labels, [[*row, 1, 10]])[0, 0])

    return Problem(f"xgb{'nested' if nested else ''}-{task}", space, error)


def rpart(data: Path, task: int) -> Problem:
    space = {
        "cp": of("loguniform", 9.12e-4, 1),
        "maxdepth": of("randint", 1, 31),
        "minbucket": of("randint", 1, 101),
        "minsplit": of("randint", 1, 101),
        "impute": IMPUTE,
    }

    def error(p: Params) -> float:
        labels = {"task_id": str(task), "num.impute.selected.cpo": p["impute"]}
        row = [p["cp"], p["maxdepth"], p["minbucket"], p["minsplit"], 1, 10]
        return float(1 - _predict(data, "rbv2_rpart", labels, [row])[0, 0])

    return Problem(f"rpart-{task}", space, error)


def table(data: Path, name: str) -> Problem:
    activation = ["relu", "tanh"]
    operations = ["none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3"]
    # An axis is its labels, or the number of its ordered values.
    families: dict[str, dict[str, Any]] = {
        "hpolib": {"act1": activation, "act2": activation, "batch": 4, "drop1": 3, "drop2": 3, "lr": 6}
        | {"schedule": ["cosine", "const"], "units1": 6, "units2": 6},
        "hpobench": {"alpha": 10, "batch": 10, "depth": 3, "lr": 10, "width": 10},
        "nasbench201": {f"op{i}": operations for i in range(6)},
    }
    axes = families[name.split("-")[0]]
    losses = functools.cache(lambda: np.load(data / f"{name}.npz")["loss"])

    def loss(p: Params) -> float:
        cell = (int(p[key]) if isinstance(axis, int) else axis.index(p[key]) for key, axis in axes.items())
        return float(losses()[tuple(cell)])

    space = {k: of("randint", 0, a) if isinstance(a, int) else of("choice", *a) for k, a in axes.items()}
    return Problem(name, space, loss)


def bbob(function: int, dimensions: int) -> Problem:
    import ioh

    f = ioh.get_problem(function, 1, dimensions)
    space = {f"x{i}": of("uniform", -5, 5) for i in range(dimensions)}
    name = f"bbob-f{function}-{dimensions}d"
    return Problem(name, space, lambda p: float(f([float(p[x]) for x in space]) - f.optimum.y), optimum=0)


def off_centre(dimensions: int, matter: int) -> Problem:
    """A cone whose tip lies near a corner. Only `matter` of the parameters count, and unequally."""
    rng = np.random.default_rng(dimensions)
    tip = 0.5 + rng.choice([-1, 1], dimensions) * rng.uniform(0.3, 0.48, dimensions)
    weights = rng.permutation(np.r_[np.geomspace(1, 0.1, matter), np.zeros(dimensions - matter)])
    space = {f"x{i}": of("uniform", 0, 1) for i in range(dimensions)}

    def distance(p: Params) -> float:
        return math.sqrt(weights @ (np.array([p[x] for x in space]) - tip) ** 2)

    return Problem(f"off-centre-{dimensions}d", space, distance, optimum=0)


def svr_diabetes() -> Problem:
    from sklearn.datasets import load_diabetes
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVR

    warnings.simplefilter("ignore", ConvergenceWarning)  # the cap on iterations is part of the problem
    x, y = load_diabetes(return_X_y=True)
    x, y = x / x.std(0), (y - y.mean()) / y.std()
    space = {
        "C": of("loguniform", 1e-2, 1e3),
        "gamma": of("loguniform", 1e-4, 1),
        "epsilon": of("loguniform", 1e-3, 1),
        "coef0": of("uniform", -1, 1),
        "kernel": of("choice", "rbf", "poly", "sigmoid"),
    }

    def error(params: Params) -> float:
        model = SVR(max_iter=2000, **params).fit(x[:200], y[:200])
        return float(np.mean((model.predict(x[200:]) - y[200:]) ** 2))

    return Problem("sklearn-svr-diabetes", space, error)
