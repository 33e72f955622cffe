import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import preprocessing

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.reference import theta_of


@given(
    with_mean=st.booleans(), with_std=st.booleans(), cuts=st.sets(st.integers(1, 39), max_size=5)
)
def test_the_scaler_agrees_with_scikit_learn_in_batches_too(
    xp, any_size, with_mean, with_std, cuts
):
    X = xp.rounded(
        np.c_[datasets.correlated(40, 3) * [1, 1e6, 1e-6] + [30, 0, 0], np.full(40, 0.1)]
    )
    weight, settings = 1.0 + np.arange(40) % 3, {"with_mean": with_mean, "with_std": with_std}
    want = preprocessing.StandardScaler(**settings).fit(X, sample_weight=weight).transform(X)
    streamed = xpml.StandardScaler(**settings)
    for part in np.split(np.arange(40), sorted(cuts)):
        streamed.partial_fit(xp(X[part]), sample_weight=weight[part])
    for model in (streamed, xpml.StandardScaler(**settings).fit(xp(X), sample_weight=weight)):
        Z = model.transform(xp(X))
        assert_near(Z, want, xp.by_width(1e-12, 1e-5))
        assert_near(host(model.inverse_transform(Z)) / X.max(0), X / X.max(0), 1e-5)


def test_the_scaler_on_the_courses_houses(xp):
    model = xpml.StandardScaler(ddof=1).fit(xp(datasets.course_table("ex1data2")[0]))
    assert_close(model.mean_, datasets.answer("ex1_multivariate", "mean"), rtol=1e-7)
    assert_close(model.scale_, datasets.answer("ex1_multivariate", "std"), rtol=1e-7)


def test_the_scalers_inverse_matches_columns_by_name():
    frame = pd.DataFrame({"a": [0.0, 2], "b": [10.0, 30]})
    restored = (
        xpml.StandardScaler().fit(frame).inverse_transform(pd.DataFrame({"b": [1], "a": [0]}))
    )
    assert restored.tolist() == [[1, 30]]


@given(
    n=st.integers(1, 5),
    degree=st.integers(1, 5),
    interaction_only=st.booleans(),
    include_bias=st.booleans(),
)
def test_polynomials_agree_with_scikit_learn(
    xp, any_size, n, degree, interaction_only, include_bias
):
    X, settings = (
        datasets.correlated(11, n),
        {"interaction_only": interaction_only, "include_bias": include_bias},
    )
    model, peer = (
        xpml.PolynomialFeatures(degree, **settings),
        preprocessing.PolynomialFeatures(degree, **settings),
    )
    found = model.partial_fit(xp(X)).transform(xp(X))
    assert xp.holds(found)
    assert host(found).dtype == xp.width
    assert_close(found, peer.fit_transform(X), rtol=xp.by_width(1e-14, 1e-6))
    assert_close(model.powers_, peer.powers_)
    assert list(model.get_feature_names_out()) == list(peer.get_feature_names_out())


def test_polynomials_of_small_integers_do_not_wrap(xp64):
    assert_close(
        xpml.PolynomialFeatures(3).fit_transform(xp64(np.uint8([[200]]))), [[200.0, 4e4, 8e6]]
    )


def test_the_courses_regularised_fit(xp):
    X, y = datasets.course_table("ex2data2")
    features = xpml.PolynomialFeatures(6).fit_transform(xp(X))
    model = xpml.LogisticRegression(l2=1).fit(features, y)
    assert model.score(features, y) == pytest.approx(0.831, abs=5e-4)
    assert_near(
        theta_of(model)[:, 0],
        datasets.answer("ex2_logistic_regularised", "theta_optimum_lambda1"),
        1e-5,
    )


def test_polynomial_refusals():
    with pytest.raises(ValueError, match=r"about 1e23 columns.*lower the degree"):
        xpml.PolynomialFeatures(10).fit(np.ones((2, 1000)))
    model = xpml.PolynomialFeatures(2).fit(np.ones((2, 1000)))
    with pytest.raises(ValueError, match=r"GiB of memory.*fewer rows"):
        model.transform(np.broadcast_to(1.0, (10**8, 1000)))
    with pytest.raises(ValueError, match="overflows"):
        xpml.PolynomialFeatures(4).fit_transform(np.float32([[1e10]]))
    with pytest.raises(ValueError, match="at row 1, column 0"):
        xpml.PolynomialFeatures().fit([[1]]).transform([[1], [np.nan]])
