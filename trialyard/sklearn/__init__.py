"""`SearchCV`: scikit-learn's RandomizedSearchCV, with Auto choosing the candidates."""

import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, Self

try:
    from sklearn.base import _fit_context, clone, is_classifier
except ImportError as error:
    raise ImportError("SearchCV needs scikit-learn. Run: pip install 'scikit-learn>=1.6'") from error
from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.model_selection import RandomizedSearchCV, check_cv
from sklearn.model_selection._validation import _fit_and_score, _insert_error_scores, _warn_or_raise_about_fit_failures
from sklearn.utils import check_random_state, indexable
from sklearn.utils.parallel import delayed
from sklearn.utils.validation import _check_method_params

from trialyard.sklearn.candidates import Candidates
from trialyard.sklearn.fitting import Fit, run_fits

__all__ = ["SearchCV"]


class SearchCV(RandomizedSearchCV):
    """Takes the arguments of `RandomizedSearchCV`, and has its attributes, but learns from each candidate's scores.

    Of several scorers, the one that `refit` names leads the search. If it names none, all of them do: the search looks
    for the best trade-offs between them. The same `random_state` and `n_jobs` give the same candidates.
    """

    # scikit-learn's hook for searches, `_run_search`, is not used. It would raise for a batch of candidates whose fits
    # all fail, split the data anew for each batch, and leave workers idle at the end of each.
    @_fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Evaluates `n_iter` candidates, and refits the best. `params` are passed on as in `RandomizedSearchCV`."""
        scorers, _ = self._get_scorers()
        X, y = indexable(X, y)
        params = _check_method_params(X, params=params)
        routed = self._get_routed_params_for_fit(params)
        candidates = Candidates(self.param_distributions, int(check_random_state(self.random_state).randint(2**31 - 1)))
        splits = self._splits(X, y, routed.splitter.split)
        self.n_splits_ = len(splits)
        weights = params.get("sample_weight")
        data = {"X": X, "y": y, "metadata": None if weights is None else {"sample_weight": weights}}
        # Callbacks came with scikit-learn 1.9. Before that, each context is None.
        has_callbacks = hasattr(self, "set_callbacks")
        root = self._init_callback_context(max_subtasks=1 + (self.refit is not False)) if has_callbacks else None
        with self._task(root, **data):
            size = {"max_subtasks": self.n_iter * len(splits), "sequential_subtasks": False}
            with self._task(root and root.subcontext("search", **size)) as context:
                fits = self._search(candidates, X, y, splits, scorers, routed, context)
            self._keep_results(candidates.asked, fits, scorers)
            if self.refit:
                with self._task(root and root.subcontext("refit-with-best-params"), **data) as context:
                    self._refit(X, y, routed.estimator.fit, context)
        return self

    def _splits(self, X: Any, y: Any, params: dict[str, Any]) -> list[Any]:
        """They are drawn once, as a splitter without a seed would give each candidate others."""
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits, expected = list(cv.split(X, y, **params)), cv.get_n_splits(X, y, **params)
        if len(splits) != expected:
            raise ValueError(
                f"cv.split and cv.get_n_splits return inconsistent results. Expected {expected} splits, "
                f"got {len(splits)}."
            )
        if not splits:
            raise ValueError("No fits were performed, as cv has no splits. If it is a generator, it may be used up.")
        return splits

    def _search(
        self, candidates: Candidates, X: Any, y: Any, splits: list[Any], scorers: Any, routed: Any, context: Any
    ) -> list[Fit]:
        def ask(most: int) -> range:
            return candidates.ask(min(most, self.n_iter - len(candidates.asked)))

        def tasks(number: int) -> Iterator[Any]:
            for index, (train, test) in enumerate(splits):
                own = context and context.subcontext("candidate-split-evaluation", number * len(splits) + index)
                yield delayed(_fit_and_score)(
                    clone(self.estimator),
                    X,
                    y,
                    train=train,
                    test=test,
                    parameters=candidates.asked[number],
                    scorer=scorers,
                    fit_params=routed.estimator.fit,
                    score_params=routed.scorer.score,
                    return_train_score=self.return_train_score,
                    return_n_test_samples=True,
                    return_times=True,
                    error_score=self.error_score,
                    verbose=self.verbose,
                    split_progress=(index, len(splits)),
                    candidate_progress=(number, self.n_iter),
                    **({"caller": self, "callback_ctx": own} if own else {}),
                )

        if self.verbose > 0:
            total = len(splits) * self.n_iter
            print(f"Fitting {len(splits)} folds for each of {self.n_iter} candidates, totalling {total} fits")
        fits: list[Fit] = []
        with closing(run_fits(ask, tasks, len(splits), self.n_jobs, self.pre_dispatch)) as results:
            for number, own_fits in results:
                fits += own_fits
                candidates.tell(number, self._leading_scores(own_fits))
        if (count := len(candidates.asked)) < self.n_iter:
            message = f"The total space of parameters {count} is smaller than n_iter={self.n_iter}. Ran all of it."
            warnings.warn(message, UserWarning, stacklevel=4)
        return fits

    def _leading_scores(self, fits: list[Fit]) -> dict[str, float]:
        """A failed fit is no score to learn from, whichever number `error_score` puts in the results for it."""
        if any(fit["fit_error"] for fit in fits):
            return {}
        scores = [fit["test_scores"] for fit in fits]
        if not any(isinstance(one, dict) for one in scores):
            return {"score": sum(scores) / len(scores)}
        if not all(isinstance(one, dict) for one in scores):  # A function that gives several scores has failed.
            return {}
        self._check_refit_for_multimetric(scores[0])
        names = [self.refit] if isinstance(self.refit, str) else scores[0]
        return {name: sum(one[name] for one in scores) / len(scores) for name in names}

    def _keep_results(self, candidates: list[dict[str, Any]], fits: list[Fit], scorers: Any) -> None:
        _warn_or_raise_about_fit_failures(fits, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(fits, self.error_score)
        self.cv_results_ = results = self._format_results(candidates, self.n_splits_, fits)
        self.scorer_ = scorers._scorers if isinstance(scorers, _MultimetricScorer) else scorers
        self.multimetric_ = isinstance(fits[0]["test_scores"], dict)
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = results["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, params: dict[str, Any], context: Any) -> None:
        # The parameters are cloned too, as they may be estimators.
        self.best_estimator_ = best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        with context.propagate_callback_context(best) if context else nullcontext():
            start = time.time()
            best.fit(*((X,) if y is None else (X, y)), **params)
            self.refit_time_ = time.time() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_

    @contextmanager
    def _task(self, context: Any, **data: Any) -> Iterator[Any]:
        """Tells scikit-learn's callbacks when a part of the fit begins and ends."""
        if context:
            context.call_on_fit_task_begin(estimator=self, **data)
        yield context
        if context:
            context.call_on_fit_task_end(estimator=self, **data)
