"""How many candidates SearchCV needs to match RandomizedSearchCV with 60. Prints that table of docs/figures.md.

    python benchmarks/searchcv.py --cache FOLDER [--seeds N]

Each run's result is kept in the cache folder under its class's name: delete that name to measure it again.
"""

import argparse
import functools
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform
from search import Array, print_table
from search_runs import cached
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from trialyard.sklearn import SearchCV

CANDIDATES, FOLDS, AIM = 60, 3, 25


@dataclass(frozen=True)
class Task:
    name: str
    data: Any
    estimator: Any
    distributions: dict[str, Any]


TASKS = [
    Task(
        "SVC, breast cancer",
        load_breast_cancer(),
        make_pipeline(StandardScaler(), SVC()),
        {
            "svc__C": loguniform(1e-2, 1e3),
            "svc__gamma": loguniform(1e-4, 1),
            "svc__class_weight": ["balanced", None],
        },
    ),
    Task(
        "Decision tree, digits",
        load_digits(),
        DecisionTreeClassifier(random_state=0),
        {
            "max_depth": randint(2, 30),
            "min_samples_split": randint(2, 20),
            "min_samples_leaf": randint(1, 20),
            "max_features": uniform(0.1, 0.9),
            "criterion": ["gini", "entropy"],
        },
    ),
    Task(
        "Gradient boosting, diabetes",
        load_diabetes(),
        GradientBoostingRegressor(random_state=0),
        {
            "n_estimators": randint(10, 100),
            "learning_rate": loguniform(0.01, 1),
            "max_depth": randint(1, 8),
            "min_samples_leaf": randint(1, 40),
            "subsample": uniform(0.5, 0.5),
            "max_features": ["sqrt", None],
        },
    ),
    Task(
        "SGD, breast cancer",
        load_breast_cancer(),
        make_pipeline(StandardScaler(), SGDClassifier(penalty="elasticnet", random_state=0)),
        {
            "sgdclassifier__alpha": loguniform(1e-6, 1),
            "sgdclassifier__l1_ratio": uniform(0, 1),
            "sgdclassifier__loss": ["hinge", "log_loss", "modified_huber"],
            "sgdclassifier__average": [True, False],
        },
    ),
    Task(
        "PCA and neighbours, digits",
        load_digits(),
        make_pipeline(PCA(random_state=0), KNeighborsClassifier(algorithm="brute")),
        {
            "pca__n_components": randint(2, 60),
            "pca__whiten": [True, False],
            "kneighborsclassifier__n_neighbors": randint(1, 50),
            "kneighborsclassifier__weights": ["uniform", "distance"],
        },
    ),
]


def run(kind: Any, task: Task, seed: int) -> list[float]:
    """The best mean score after each candidate. A seed gives both kinds of search the same folds."""
    folds = KFold(FOLDS, shuffle=True, random_state=seed)
    search = kind(task.estimator, task.distributions, n_iter=CANDIDATES, cv=folds, refit=False, random_state=seed)
    scores = search.fit(task.data.data, task.data.target).cv_results_["mean_test_score"]
    return [float(score) for score in np.fmax.accumulate(scores)]


def curves(kind: Any, task: Task, cache: Path, seeds: int) -> Array:
    """By seed and candidate."""
    measure = functools.partial(run, kind, task)
    folder = cache / kind.__name__
    return np.array([cached(folder, f"{task.name}-{s}", functools.partial(measure, s)) for s in range(seeds)])


def needed(ours: Array, theirs: Array) -> Array:
    """For each seed, after how many candidates we have the score that they end with. Infinity for never."""
    reached = ours >= theirs[:, -1:] - 1e-12  # Equal accuracies may differ by the order of a sum.
    return np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.inf)


def quartiles(counts: Array) -> str:
    found = np.quantile(counts, [0.5, 0.25, 0.75], method="higher")
    return "{} ({} to {})".format(*(f"{x:g}" if np.isfinite(x) else f"over {CANDIDATES}" for x in found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True, help="where each run's result is kept")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows, counts = [], []
    with threadpool_limits(1):
        for task in TASKS:
            ours, theirs = (curves(kind, task, options.cache, options.seeds) for kind in (SearchCV, RandomizedSearchCV))
            counts.append(needed(ours, theirs))
            scores = (theirs[:, -1], ours[:, AIM - 1], ours[:, -1])
            rows.append([task.name, quartiles(counts[-1]), *(f"{score.mean():.4f}" for score in scores)])
    rows.append(["All runs", quartiles(np.concatenate(counts)), "", "", ""])
    scores_of = [f"Random, {CANDIDATES}", f"SearchCV, {AIM}", f"SearchCV, {CANDIDATES}"]
    print_table(["Task", "Candidates to match", *scores_of], rows)


if __name__ == "__main__":
    main()
