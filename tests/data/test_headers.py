"""The columns of every argument besides X are matched by name too."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpml
from tests.backends import assert_near
from xpml import metrics, objectives

libraries = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
X = np.random.default_rng(0).normal(size=(30, 2))
TARGETS = {"cost": 50 + X[:, 0], "delay": -3 * X[:, 1]}
PAIRS = {"user": [1, 1, 2, 3], "film": [2, 3, 1, 1]}
STARS = [5, 1, 4, 2]


def backwards(columns):
    return dict(reversed(columns.items()))


@libraries
@pytest.mark.parametrize(
    "make",
    [xpml.LinearRegression, lambda: xpml.MLPRegressor(3, max_iter=2, tol=0, random_state=0)],
    ids=["linear", "network"],
)
def test_targets_are_matched_to_those_of_the_fit(frame, make):
    same, swapped = frame(TARGETS), frame(backwards(TARGETS))
    model = make().fit(X, same)
    model.save(stream := io.BytesIO())
    assert xpml.load(stream).score(X, swapped) == pytest.approx(model.score(X, same))
    want = make().fit(X, same).partial_fit(X, same).predict(X)
    assert_near(model.partial_fit(X, swapped).predict(X), want, 1e-12)
    with pytest.raises(ValueError, match=r"y lacks the column\(s\) 'cost'"):
        model.score(X, frame({"delay": X[:, 0], "other": X[:, 1]}))
    assert model.fit(X, swapped).score(X, swapped) == make().fit(X, swapped).score(X, swapped)


@libraries
def test_predicted_columns_are_matched_to_the_true_ones(frame):
    truth, (cost, delay) = frame(TARGETS), TARGETS.values()
    assert metrics.r2(truth, frame(backwards(TARGETS))) == 1
    assert metrics.rmse(truth, frame({"DELAY": delay, "Cost": cost})) == 0
    assert metrics.rmse(truth, frame({"cost guess": cost, "delay guess": delay})) == 0
    with pytest.raises(ValueError, match=r"y_pred lacks the column\(s\) 'cost' of y_true"):
        metrics.rmse(truth, frame({"delay": delay, "guess": cost}))


@libraries
@pytest.mark.parametrize(
    ("labels", "names"), [(["cat", "dog"],) * 2, ([0.0, 1.0], "01"), ([False, True], "01")]
)
def test_probabilities_are_matched_to_the_classes(frame, labels, names):
    chances = {names[1]: [0.1, 0.5], "fox": [0.1, 0.3], names[0]: [0.8, 0.2]}
    assert metrics.log_loss(labels, frame(chances)) == pytest.approx(-np.log(0.8 * 0.5) / 2)


def test_probabilities_without_names_of_classes_follow_the_sorted_labels():
    p = np.array([[0.8, 0.2], [0.4, 0.6]])
    for columns in None, ["first", "second"]:
        assert metrics.log_loss([1, 2], pd.DataFrame(p, None, columns)) == metrics.log_loss(
            [1, 2], p
        )


@pytest.mark.parametrize(
    "column", [lambda p: pd.Series(p, name="cat"), lambda p: pa.table({"cat": p})]
)
def test_one_column_is_for_the_class_that_it_is_named_after(column):
    y, cat = ["cat", "dog"], column([0.8, 0.5])
    assert metrics.log_loss(y, cat) == pytest.approx(-np.log(0.8 * 0.5) / 2)
    assert (metrics.roc_auc(y, cat), metrics.roc_auc(y, cat, positive="dog")) == (1, 0)


@libraries
def test_users_and_items_are_matched_by_name(frame):
    model = xpml.CollaborativeFilter(1, random_state=0).fit(frame(PAIRS), STARS)
    want = model.predict(frame(PAIRS)).tolist()
    for columns in (
        {"stars": STARS, "FILM": PAIRS["film"], "User": PAIRS["user"]},
        {"who": PAIRS["user"], "what": PAIRS["film"]},
    ):
        assert model.predict(frame(columns)).tolist() == want
    with pytest.raises(ValueError, match=r"pairs lacks the column\(s\) 'user'"):
        model.predict(frame({"film": [1], "who": [2]}))
    relevant = {"user": [1], "film": [2]}
    assert metrics.precision_at_k(frame(relevant), frame(backwards(relevant)), 1) == 1


@libraries
def test_a_mask_is_matched_to_its_ratings(frame):
    Y, R = frame({"ann": [5], "bob": [1]}), frame({"bob": [0], "ann": [1]})
    assert xpml.ratings_from_matrix(Y, R)[1].tolist() == [5]
    assert float(objectives.collaborative([[0]], [[0], [0]], Y, R)[0]) == 12.5


@libraries
def test_inverse_transform_matches_what_transform_gives(frame):
    pca = xpml.PCA().fit(X)
    Z = pca.transform(X)
    assert_near(pca.inverse_transform(frame({"PCA1": Z[:, 1], "PCA0": Z[:, 0]})), X, 1e-12)


def test_the_objectives_match_labelled_parameters():
    features, Y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(TARGETS)
    theta = pd.DataFrame({"delay": [0, 0, -3], "cost": [50, 1, 0]}, ["intercept", "a", "b"])
    assert float(objectives.linear(theta, features, Y)[0]) == pytest.approx(0)
    ratings, factors = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame([1, 2], ["b", "a"])
    for call in (
        lambda: objectives.linear(theta, features[["b", "a"]], Y),
        lambda: objectives.network([theta.T], features, Y, output="identity"),
        lambda: objectives.network([theta.T[::-1]], features[["b", "a"]], Y, output="identity"),
        lambda: objectives.collaborative([[1]], factors, ratings, [[1, 1]]),
    ):
        with pytest.raises(ValueError, match=r"with the columns of [XY] in another order"):
            call()
