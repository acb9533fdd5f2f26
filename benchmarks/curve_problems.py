"""Problems with learning curves of 50 epochs, for judging stoppers. docs/figures.md says where the data comes from."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from problems import Params, lcbench, of

EPOCHS = 50
LCBENCH_TASKS = (167168, 189873, 126026, 167152, 168330, 189906)

# Name -> the ends of its range, and how much it counts in finding the nearest recorded run.
TASKSET_PARAMETERS = {
    "learning_rate": (1e-8, 10, 3),
    "one_minus_beta1": (1e-4, 1, 0.5),
    "one_minus_beta2": (1e-6, 1, 0.5),
    "epsilon": (1e-10, 1e3, 2),
    "l1": (1e-8, 10, 2),
    "l2": (1e-8, 10, 1.5),
    "linear_decay": (1e-7, 1e-4, 0.3),
    "exponential_decay": (1e-6, 1e-3, 0.3),
}


@dataclass(frozen=True)
class CurveProblem:
    name: str
    space: Params
    curve: Callable[[Params], list[float]]  # the validation loss after each epoch

    def curve_at(self, point: Iterable[float]) -> list[float]:
        """The curve for a point of the unit cube."""
        nodes = self.space.items()
        return self.curve({name: _value(node, x) for (name, node), x in zip(nodes, point, strict=True)})

    def shortened(self, epochs: int) -> "CurveProblem":
        """The same trainings, ended after that many epochs, when most are still improving."""
        return CurveProblem(f"{self.name}-{epochs}-epochs", self.space, lambda params: self.curve(params)[:epochs])

    def scale(self) -> tuple[float, float]:
        """Regret 0 and regret 1: the lowest loss known, and what random search finds with 100 whole trainings."""
        rng = np.random.default_rng(0)
        points = rng.random((3000, len(self.space)))
        losses = np.array([lowest(self.curve_at(point)) for point in points])
        by_chance = np.mean([rng.choice(losses, 100).min() for _ in range(2000)])
        for radius in np.geomspace(0.3, 0.02, 10):
            centres = points[rng.choice(np.argsort(losses)[:10], 200)]
            near = np.clip(centres + radius * rng.normal(size=centres.shape), 0, 1)
            points = np.vstack([points, near])
            losses = np.append(losses, [lowest(self.curve_at(point)) for point in near])
        return float(losses.min()), float(by_chance)


def lowest(curve: Iterable[float]) -> float:
    return min(filter(math.isfinite, curve), default=math.inf)


def main_curves(data: Path) -> list[CurveProblem]:
    recorded = [_taskset(path) for path in sorted(data.glob("taskset-*.npz"))]
    return recorded + [_lcbench(data, task) for task in LCBENCH_TASKS]


def other_curves(data: Path) -> list[CurveProblem]:
    """The LCBench tasks that the main set leaves out."""
    tasks = json.loads((data / "lcbench.encoding.json").read_text())["OpenML_task_id"]
    return [_lcbench(data, int(task)) for task in tasks if task.isdigit() and int(task) not in LCBENCH_TASKS]


def _lcbench(data: Path, task: int) -> CurveProblem:
    problem = lcbench(data, task)

    def curve(params: Params) -> list[float]:
        assert problem.curve
        return problem.curve(params)[:EPOCHS]

    return CurveProblem(problem.name, problem.space, curve)


def _taskset(path: Path) -> CurveProblem:
    """A setting gets the nearest of 1,000 recorded runs, with its plateaus, noise, overfitting and NaNs."""
    recorded = np.load(path)
    settings, curves = recorded["settings"].astype(float), recorded["curves"].astype(float)
    settings[:, 1:3] = 1 - settings[:, 1:3]  # The file holds the betas themselves.
    low, high, weights = np.array(list(TASKSET_PARAMETERS.values())).T
    logs, stretch = np.log(settings), weights / np.log(high / low)

    def curve(params: Params) -> list[float]:
        offsets = (logs - np.log([params[name] for name in TASKSET_PARAMETERS])) * stretch
        return list(map(float, curves[(offsets**2).sum(axis=1).argmin()]))

    space = {name: of("loguniform", *entry[:2]) for name, entry in TASKSET_PARAMETERS.items()}
    return CurveProblem(path.stem, space, curve)


def _value(node: Params, position: float) -> float:
    low, high = node["_value"]
    if node["_type"] == "loguniform":
        return float(low * (high / low) ** position)
    if node["_type"] == "randint":
        return int(min(low + position * (high - low), high - 1))
    return float(low + position * (high - low))
