"""The estimators inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near
from tests.estimators import TABLE_MODELS

BRIEF = {"max_iter": 60, "tol": 0, "random_state": 0}
ESTIMATORS = [kind(**BRIEF) if hasattr(kind, "thetas_") else kind() for kind in TABLE_MODELS]
ESTIMATORS.append(xpml.TableEncoder())
TRANSFORMERS = [model for model in ESTIMATORS if hasattr(model, "transform")]


def name_of(model):
    return type(model).__name__


@pytest.mark.filterwarnings("ignore")  # The checks provoke warnings, and look for some themselves.
@pytest.mark.parametrize("model", ESTIMATORS, ids=name_of)
def test_check_estimator_passes_with_nothing_skipped(model):
    results = estimator_checks.check_estimator(model, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] != "passed"] == []


@pytest.mark.parametrize("model", TRANSFORMERS, ids=name_of)
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_the_checks_of_output_frames_and_names(model, check):
    getattr(estimator_checks, check)(name_of(model), model)


def test_frames_flow_through_a_pipeline_with_their_names_and_index():
    X, y = datasets.regression(60, 2)
    frame = pd.DataFrame(X, index=range(100, 160), columns=["a", "b"]).assign(town=list("xy" * 30))
    numbers = make_pipeline(xpml.StandardScaler(), xpml.PolynomialFeatures())
    prepare = make_column_transformer(
        (numbers, ["a", "b"]),
        (OneHotEncoder(sparse_output=False), ["town"]),
        verbose_feature_names_out=False,
    )
    pipeline = clone(make_pipeline(prepare, xpml.LinearRegression()).set_output(transform="pandas"))
    pipeline.fit(frame, y)
    names = ["a", "b", "a^2", "a b", "b^2", "town_x", "town_y"]
    assert (
        pipeline[-1].feature_names_in_.tolist()
        == pipeline[:-1].get_feature_names_out().tolist()
        == names
    )
    assert pipeline[:-1].transform(frame).index.equals(frame.index)


def test_an_output_frame_comes_from_any_backend(xp):
    X = datasets.correlated(20, 3)
    pca = xpml.PCA(2).fit(xp(X))
    want = pca.transform(xp(X))
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(pca.transform(xp(X)), pd.DataFrame)
        frame = pca.set_output(transform="polars").transform(xp(X))
    assert (type(frame), frame.columns) == (pl.DataFrame, ["pca0", "pca1"])
    assert_close(frame.to_numpy(), want)
    with pytest.raises(ValueError, match="transform must be one of"):
        pca.set_output(transform="arrow")


def searches():
    X, y = datasets.regression(90, 3)
    chain = make_pipeline(
        xpml.PolynomialFeatures(), xpml.StandardScaler(), xpml.PCA(), xpml.LinearRegression()
    )
    yield chain, {"pca__n_components": [1, 9]}, X, y
    yield xpml.LogisticRegression(), {"l2": [1e6, 1]}, X, y > 3
    yield xpml.MLPClassifier(**BRIEF), {"l2": [1e6, 1]}, X, y > 3
    yield xpml.MLPRegressor(**BRIEF), {"l2": [1e6, 1]}, X, y
    yield xpml.GaussianAnomalyDetector(), {"covariance": ["diagonal", "full"]}, np.c_[X, y], None
    yield xpml.CollaborativeFilter(2, random_state=0), {"l2": [1e6, 1]}, *datasets.ratings()


def test_parallel_searches_find_the_better_setting():
    for model, grid, X, y in searches():
        search = GridSearchCV(model, grid, cv=3, n_jobs=2, error_score="raise").fit(X, y)
        assert search.best_index_ == 1, model
        assert_near(
            cross_val_score(search.best_estimator_, X, y, cv=3).mean(), search.best_score_, 1e-9
        )


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "f1"])
def test_scorers_agree_with_those_of_scikit_learns_own_model(scoring):
    X, y = datasets.classification()
    ours, theirs = (
        cross_val_score(model, X, y, scoring=scoring)
        for model in (xpml.LogisticRegression(), LogisticRegression(tol=1e-10))
    )
    assert_close(ours, theirs, 1e-5)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
def test_with_routing_on_a_pipeline_scores_without_weights():
    for model, _, X, y in searches():
        pipeline = make_pipeline(model).fit(X, y)
        assert pipeline.score(X, y) == model.score(X, y), model


def test_every_score_counts_a_weight_as_repeated_rows():
    for model, _, X, y in searches():
        rows = np.repeat(np.arange(len(X)), weight := np.arange(len(X)) % 3)
        want = model.fit(X, y).score(X[rows], None if y is None else y[rows])
        assert model.score(X, y, sample_weight=weight) == pytest.approx(want), model


@pytest.mark.usefixtures("routing")
def test_routing_takes_weights_to_the_methods_that_ask():
    X, y = datasets.regression(60, 3)
    weight, test, train = np.arange(60) % 4, np.arange(20), np.arange(20, 60)
    ridge = xpml.LinearRegression(9).set_fit_request(sample_weight=True)
    pipeline = make_pipeline(
        xpml.StandardScaler().set_fit_request(sample_weight=False),
        ridge.set_score_request(sample_weight=True),
    )
    search = GridSearchCV(ridge, {}, cv=[(train, test)], error_score="raise")
    Z = xpml.StandardScaler().fit(X[train]).transform(X)
    want = clone(ridge).fit(Z[train], y[train], weight[train]).score(Z[test], y[test], weight[test])
    assert search.fit(Z, y, sample_weight=weight).best_score_ == pytest.approx(want)
    pipeline.fit(X[train], y[train], sample_weight=weight[train])
    assert pipeline.score(X[test], y[test], sample_weight=weight[test]) == pytest.approx(want)


@pytest.mark.usefixtures("routing")
def test_a_request_is_explicit_checked_and_the_models_own():
    X, y = datasets.regression(20, 2)
    with pytest.raises(UnsetMetadataPassedError, match=r"LinearRegression\.set_fit_request"):
        make_pipeline(xpml.LinearRegression()).fit(X, y, sample_weight=np.ones(20))
    model = xpml.LogisticRegression().set_partial_fit_request(classes=True, sample_weight="w")
    clone(model).set_partial_fit_request(classes=False)
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.get_metadata_routing().consumes("partial_fit", ["classes", "w"]) == {
        "classes",
        "w",
    }
    with pytest.raises(TypeError, match="fit takes no 'groups'"):
        model.set_fit_request(groups=True)
    with (
        sklearn.config_context(enable_metadata_routing=False),
        pytest.raises(RuntimeError, match="off"),
    ):
        model.set_fit_request(sample_weight=True)
