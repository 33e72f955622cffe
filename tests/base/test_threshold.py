"""The threshold of a classifier of two classes."""

import io
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score, precision_recall_curve

import xpml
from tests import datasets
from tests.backends import host

every_classifier = pytest.mark.parametrize(
    "make",
    [xpml.LogisticRegression, partial(xpml.MLPClassifier, 4, max_iter=3, tol=0, random_state=0)],
    ids=["logistic", "network"],
)


@given(st.integers(0, 999), st.sampled_from([0.3, 1, 4]), st.booleans())
def test_no_cut_has_a_better_f_score(xp, seed, beta, weighted):
    X, y = datasets.classification(60, 2, seed=seed)
    X, labels = X.round(), np.array(["no", "yes"])[y]
    weight = np.r_[1, 1, np.random.default_rng(seed).integers(3, size=58)] if weighted else None
    model = xpml.LogisticRegression().fit(xp(X), labels)
    assert model.tune_threshold(xp(X), labels, beta, weight) is model
    chances = host(model.predict_proba(xp(X)))[:, 1]
    p, r, _ = precision_recall_curve(y, chances, sample_weight=weight)
    best = np.max((1 + beta**2) * p * r / np.maximum(beta**2 * p + r, 1e-300))
    guess = model.predict(xp(X)) == "yes"
    assert fbeta_score(y, guess, beta=beta, sample_weight=weight) == pytest.approx(best)


@every_classifier
@pytest.mark.parametrize("threshold", [0, 0.4, 1])
def test_predict_and_score_honour_it(xp, make, threshold):
    X, y = datasets.classification()
    model = make().fit(xp(X), y)
    assert model.threshold_ == 0.5
    model.threshold_ = threshold
    want = host(model.predict_proba(xp(X)))[:, 1] > threshold
    assert (host(model.predict(xp(X))) == want).all()
    assert model.score(xp(X), y) == np.mean(want == y)


@every_classifier
def test_it_lasts_until_the_next_fit(make):
    X, y = datasets.classification()
    model = make().fit(X, y).tune_threshold(X, y, beta=1.5)
    tuned = model.threshold_
    assert tuned != 0.5
    model.partial_fit(X, y).save(file := io.BytesIO())
    for twin in (model, xpml.load(file), pickle.loads(pickle.dumps(model)), model.to("numpy")):
        assert twin.threshold_ == tuned
    for is_warm in (False, True):
        model.threshold_ = 0.2
        assert model.set_params(warm_start=is_warm).fit(X, y).threshold_ == 0.5


def test_a_summary_and_a_failed_fit_leave_it():
    X, y = datasets.classification()
    model = xpml.LogisticRegression().fit(X, y)
    model.threshold_ = np.float32(0.25)
    model.summary(X, y)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X, 0 * y)
    assert model.threshold_ == 0.25


def test_files_without_one_have_a_half():
    for path in (Path(__file__).parents[1] / "files" / "v1").glob("[lc][ol][ga]*.npz"):
        model = xpml.load(path)
        assert getattr(model, "threshold_", None) == (0.5 if len(model.classes_) == 2 else None)


def test_probabilities_that_round_to_1_are_not_cut_apart():
    model = xpml.MLPClassifier.from_weights([[[0.0, 1.0]]], [0, 1])
    X = [[-5], [50], [60], [70]]
    assert model.tune_threshold(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 1, 1, 1]


@every_classifier
def test_what_has_no_threshold(make):
    X, y = datasets.classification(classes=3)
    with pytest.raises(xpml.NotFittedError):
        make().tune_threshold(X, y)
    model = make().fit(X, y)
    assert not hasattr(model, "threshold_")
    assert not hasattr(make(), "threshold_")
    with pytest.raises(ValueError, match="tune_threshold is for two classes, but this model has 3"):
        model.tune_threshold(X, y)
    with pytest.raises(ValueError, match="threshold_ is for two classes"):
        model.threshold_ = 0.3


def test_bad_input():
    X, y = datasets.classification()
    model = xpml.LogisticRegression().fit(X, y)
    for arguments, message in [
        ((X, y + 1), "label 2"),
        ((X, 0 * y), "only one class"),
        ((X, y, 1, y), "only one class"),
        ((X, y[1:]), "X has 300 rows"),
        ((X, y, 0), "beta must be"),
        ((pd.DataFrame(X), pd.Series(y)[::-1]), "another order"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.tune_threshold(*arguments)
    for value in (30, np.nan, "0.3"):
        with pytest.raises(
            (ValueError, TypeError), match=r"threshold_ must be a number in \[0, 1\]"
        ):
            model.threshold_ = value
