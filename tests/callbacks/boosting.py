"""Trials with LightGBM and XGBoost. Each case returns, for some metrics, the library's own value and curve."""

import multiprocessing
import os
import pickle
import sys
from unittest import mock

import cases
import lightgbm as lgb
import numpy as np
import xgboost as xgb
from sklearn.base import clone

from trialyard import trial
from trialyard.callbacks import LightGBMCallback, XGBoostCallback

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
y = X[:, 0] + rng.normal(size=200)
TRAIN, VALID = (X[:120], y[:120]), (X[120:], y[120:])
LGB = {"learning_rate": 0.4, "min_data_in_leaf": 3, "verbose": -1, "num_threads": 1}
XGB = {"eta": 0.3, "nthread": 1}


def by_round(scores, first=1):
    return [[number, score] for number, score in enumerate(scores, first)]


def lgb_train(rounds, *callbacks, params=LGB, **options):
    log, data = {}, lgb.Dataset(*TRAIN)
    callbacks = [*callbacks, lgb.record_evaluation(log), pickle.loads(pickle.dumps(LightGBMCallback()))]
    model = lgb.train(params, data, rounds, valid_sets=[data.create_valid(*VALID)], callbacks=callbacks, **options)
    return model, log["valid_0"]["l2"]


def xgb_train(rounds, *callbacks, **options):
    log, evals = {}, [(xgb.DMatrix(*VALID), "valid")]
    options |= {"evals": evals, "evals_result": log, "verbose_eval": False}
    model = xgb.train(XGB, xgb.DMatrix(*TRAIN), rounds, callbacks=[*callbacks, XGBoostCallback()], **options)
    return model, log["valid"]["rmse"]


def lightgbm_without_early_stopping_keeps_the_last_round():
    _, scores = lgb_train(20)
    assert scores[-1] > min(scores)
    return {"valid_0_l2": [scores[-1], by_round(scores)]}


def lightgbm_stops_early():
    model, scores = lgb_train(100, lgb.early_stopping(5))
    assert scores[-1] > min(scores)
    return {"valid_0_l2": [model.best_score["valid_0"]["l2"], by_round(scores)]}


def lightgbm_runs_out_of_rounds_before_it_stops_and_is_then_fitted_to_all_data():
    _, scores = lgb_train(20, params=LGB | {"early_stopping_round": 50})
    lgb.train(LGB, lgb.Dataset(X, y), 3, callbacks=[LightGBMCallback()])
    return {"valid_0_l2": [min(scores), by_round(scores)]}


def lightgbm_in_a_child_process():
    answers = multiprocessing.SimpleQueue()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: answers.put(lgb_train(100, lgb.early_stopping(5))[1])
    )
    child.start()
    child.join()
    scores = answers.get()
    return {"valid_0_l2": [min(scores), by_round(scores)]}


def lightgbm_goes_on_from_a_model():
    first = lgb.train(LGB, lgb.Dataset(*TRAIN), 2)
    _, scores = lgb_train(100, lgb.early_stopping(3), init_model=first)
    return {"valid_0_l2": [min(scores), by_round(scores, first=3)]}


def lightgbm_cv():
    callbacks = [LightGBMCallback(), lgb.early_stopping(5)]
    scores = lgb.cv(LGB, lgb.Dataset(X, y), 100, nfold=2, stratified=False, callbacks=callbacks)["valid l2-mean"]
    return {"valid_l2": [scores[-1], None]}


def lightgbm_classifier():
    model = lgb.LGBMClassifier(n_jobs=1, verbose=-1, learning_rate=0.5, min_child_samples=3)
    callbacks = [lgb.early_stopping(5), LightGBMCallback()]
    model.fit(X[:120], y[:120] > 0, eval_set=[(X[120:], y[120:] > 0)], eval_metric="auc", callbacks=callbacks)
    return {f"valid_0_{name}": [value, None] for name, value in model.best_score_["valid_0"].items()}


def lightgbm_with_thousands_of_rounds():
    _, scores = lgb_train(1025, params=LGB | {"num_leaves": 2})
    return {"valid_0_l2": [scores[-1], by_round(scores[:1000]) + [[n, scores[n - 1]] for n in (1010, 1020, 1025)]]}


def the_last_of_several_fits_counts():
    _, first = lgb_train(100, lgb.early_stopping(5))
    _, second = lgb_train(20)
    return {"valid_0_l2": [second[-1], by_round(first + second)]}


def the_scripts_own_result_counts():
    _, first = lgb_train(100, lgb.early_stopping(5))
    _, second = xgb_train(100, early_stopping_rounds=5)
    trial.report(valid_0_l2=7)
    print('trialyard: {"valid_rmse": 8}')
    return {"valid_0_l2": [7, by_round(first)], "valid_rmse": [8, by_round(second)]}


def xgboost_without_early_stopping_keeps_the_last_round():
    _, scores = xgb_train(20)
    assert scores[-1] > min(scores)
    return {"valid_rmse": [scores[-1], by_round(scores)]}


def xgboost_is_stopped_by_an_earlier_callback():
    model, scores = xgb_train(100, xgb.callback.EarlyStopping(rounds=5, save_best=True))
    assert scores[-1] > min(scores)
    return {"valid_rmse": [model.best_score, by_round(scores)]}


def xgboost_goes_on_from_a_model():
    first = xgb.train(XGB, xgb.DMatrix(*TRAIN), 2)
    model, scores = xgb_train(100, xgb_model=first, early_stopping_rounds=3)
    return {"valid_rmse": [model.best_score, by_round(scores, first=3)]}


def xgboost_cv():
    table = xgb.cv(XGB, xgb.DMatrix(X, y), 100, nfold=2, early_stopping_rounds=5, callbacks=[XGBoostCallback()])
    return {"test_rmse": [table["test-rmse-mean"].iloc[-1], None]}


def xgboost_regressor_that_is_cloned_and_pickled():
    model = xgb.XGBRegressor(n_jobs=1, early_stopping_rounds=5, callbacks=[XGBoostCallback()])
    model = pickle.loads(pickle.dumps(clone(model))).fit(*TRAIN, eval_set=[TRAIN, VALID], verbose=False)
    model = pickle.loads(pickle.dumps(model))
    return {"validation_1_rmse": [model.best_score, by_round(model.evals_result()["validation_1"]["rmse"])]}


def xgboost_regressor_that_is_loaded_without_trialyard():
    stored = pickle.dumps(xgb.XGBRegressor(n_jobs=1, n_estimators=2, callbacks=[XGBoostCallback()]).fit(*TRAIN))
    others = {name: module for name, module in sys.modules.items() if not name.startswith("trialyard")}
    # With no finders, nothing can be imported that has not been imported yet.
    with mock.patch.dict(sys.modules, others, clear=True), mock.patch.object(sys, "meta_path", []):
        model = pickle.loads(stored)
    assert type(model.callbacks[0]) is xgb.callback.TrainingCallback
    assert len(model.fit(*TRAIN).predict(X)) == len(X)
    return {}


def outside_a_trial():
    del os.environ["TRIALYARD_REPORTS"]
    lgb_train(100, lgb.early_stopping(5))
    xgb_train(100, early_stopping_rounds=5)
    return {}


if __name__ == "__main__":
    cases.run(globals())
