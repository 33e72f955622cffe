"""The search for penalties, against a plain loop of separate fits."""

import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.special import log_softmax
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LassoCV, Ridge

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from tests.models.test_lasso import ames
from tests.reference import targets_of
from tests.routes import as_if

Linear, Logistic = xpml.LinearRegression, xpml.LogisticRegression


def folds_of(X, count=3):
    return list(model_selection.KFold(count, shuffle=True, random_state=0).split(X))


def row_losses(model, X, y):
    if isinstance(model, Linear):
        return ((model.predict(X) - y) ** 2).reshape(len(y), -1).mean(axis=1)
    z = model.decision_function(X).reshape(len(y), -1)
    Y = np.eye(len(model.classes_))[y][:, -z.shape[1] :]
    if z.shape[1] > 1 and model.multiclass == "softmax":
        return -(log_softmax(z, axis=1) * Y).sum(axis=1)
    return (np.logaddexp(0, z) - z * Y).sum(axis=1)


def assert_equals_separate_fits(model, X, y, folds, weight=None, tolerance=1e-4):
    weight, path = np.ones(len(y)) if weight is None else weight, model.path_

    def fit(l1, l2, rows):
        share = weight[rows].sum() / weight.sum()
        settings = model.get_params() | {"l1": l1 * share, "l2": l2 * share, "tol": 1e-12}
        return type(model)(**settings).fit(X[rows], y[rows], sample_weight=weight[rows])

    pairs = list(zip(host(path.l1).tolist(), host(path.l2).tolist(), strict=True))
    losses = np.array(
        [
            [
                np.average(row_losses(fit(*pair, train), X[test], y[test]), weights=weight[test])
                for train, test in folds
            ]
            for pair in pairs
        ]
    )
    assert_close(path.loss, losses.mean(axis=1), rtol=tolerance)
    stderr = losses.std(axis=1, ddof=1) / len(folds) ** 0.5
    assert_close(path.loss_stderr, stderr, atol=tolerance * losses.max())
    whole = np.array([fit(*pair, slice(None)).coef_ for pair in pairs])
    assert_near(path.coef, whole, 10 * tolerance)
    best = losses.mean(axis=1).argmin()
    assert (model.l1_, model.l2_) == pairs[best]
    assert_near(model.coef_, whole[best], 10 * tolerance)


PENALTIES = [{"l1": 0, "l2": [1, 30]}, {"l1": [1, 6], "l2": 0}, {"l1": [0, 3], "l2": [2, 20]}]


@pytest.mark.parametrize("penalties", PENALTIES, ids=str)
@pytest.mark.parametrize("shape", [(90, 6), (30, 140)], ids=str)
@pytest.mark.parametrize("classes", [0, 2])
def test_losses_are_those_of_separate_fits(xp64, classes, shape, penalties):
    X, y = datasets.classification(*shape) if classes else datasets.regression(*shape)
    model = (Logistic if classes else Linear)(**penalties, cv=folds_of(X), standardize=True)
    model.fit(xp64(X), xp64(y))
    assert xp64.holds(model.path_.coef)
    assert_equals_separate_fits(model, X, y, model.cv)


@pytest.mark.parametrize("penalties", PENALTIES[:2], ids=str)
@pytest.mark.parametrize("ways", [(), ("large", "too broad to search at once")], ids=len)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["two targets", "softmax", "one_vs_all"])
def test_with_weights_and_several_outputs(loss, intercept, ways, penalties):
    is_linear = loss == "two targets"
    X, y = datasets.regression(90, 6, 2) if is_linear else datasets.classification(90, 6, 3)
    X, weight = X * [1, 10, 0.1, 1, 1, 1] + 2, np.random.default_rng(0).integers(0, 4, 90) / 2
    model = Linear() if is_linear else Logistic(multiclass=loss)
    model.set_params(**penalties, cv=folds_of(X), fit_intercept=intercept, standardize=intercept)
    with as_if(*ways):
        model.fit(X, y, sample_weight=weight)
    assert_equals_separate_fits(model, X, y, model.cv, weight)


@pytest.mark.parametrize("penalties", PENALTIES[:2], ids=str)
def test_sparse_rows_with_thousands_of_columns(penalties):
    X = scipy.sparse.random_array((200, 3000), density=0.03, format="csr", random_state=0)
    y = 3 * X @ np.cos(np.arange(3000))
    model = Linear(**penalties, cv=folds_of(y)).fit(X, y)
    assert_equals_separate_fits(model, X, y, model.cv)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.ShuffleSplit(8, random_state=0),
        model_selection.StratifiedKFold(3),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.parametrize("kind", [Linear, Logistic])
def test_splitters(kind, splitter):
    X, y = datasets.classification(120)
    model = kind([1, 30], cv=splitter).fit(X, y)
    assert_equals_separate_fits(model, X, y, list(splitter.split(X, y)))


def test_a_splitter_of_groups_is_passed_as_its_pairs():
    X, y = datasets.regression(60)
    with pytest.raises(ValueError, match=r"cv=list\(splitter.split\(X, y, groups\)\)"):
        Linear("auto", cv=model_selection.GroupKFold(3)).fit(X, y)
    folds = list(model_selection.GroupKFold(3).split(X, y, np.arange(60) // 7))
    assert_equals_separate_fits(Linear([1, 30], cv=folds).fit(X, y), X, y, folds)


def test_a_row_counts_as_often_as_a_fold_lists_it():
    X, y = datasets.regression(60)
    draws = np.random.default_rng(0).integers(60, size=(3, 60))
    folds = [(train, np.setdiff1d(np.arange(60), train)) for train in draws]
    assert_equals_separate_fits(Linear([1, 30], cv=folds).fit(X, y), X, y, folds)


@pytest.mark.parametrize("l2", [[0, 1, 10], [1e-14, 1, 1e14]], ids=str)
def test_a_small_column_counts_for_the_weak_penalties_of_a_list(xp64, l2):
    X, y = datasets.regression()
    X = X * [1, 1, 1, 1e-6, 1]
    model = Linear(l2, cv=folds_of(X)).fit(xp64(X), xp64(y))
    assert_equals_separate_fits(model, X, y, model.cv)


@pytest.mark.parametrize("penalties", PENALTIES[:2], ids=str)
def test_what_a_batch_leaves_open_is_fitted_fold_by_fold(xp64, penalties, monkeypatch):
    monkeypatch.setattr("xpml.solvers.linear.search.by_passes._RUNS", [2])
    X, y = datasets.classification(90, 6)
    X, weight = X + 50, np.arange(90) % 3
    model = Logistic(**penalties, cv=folds_of(X), standardize=True)
    model.fit(xp64(X), xp64(y), sample_weight=xp64(weight))
    assert_equals_separate_fits(model, X, y, model.cv, weight)
    monkeypatch.setattr("xpml.solvers.linear.search.one_by_one._MOST_STEPS", 1)
    with pytest.warns(xpml.ConvergenceWarning, match="The search did not converge for"):
        model.fit(xp64(X), xp64(y))


def test_memory_does_not_grow_with_the_folds():
    X, y = datasets.regression(50_000, 3)
    tracemalloc.start()
    Linear([1, 10], cv=200).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # A weight for each fold and row would be 80 MB for each array.


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_no_fold_learns_from_its_held_out_rows_where_classes_are_separable(name):
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(xpml.ConvergenceWarning, match=r"did not converge for .* \(0.0, 0.0\)"):
        model = Logistic(**{"l2": 0, name: [0, 1e-9, 1]}).fit(X, y)
    assert model.l1_ + model.l2_ == 1
    assert model.path_.loss[1:].min() > 1


@pytest.mark.parametrize("l2", [0, 1e-14, 1e-4])
def test_a_weak_ridge_on_wide_sparse_rows_is_the_dense_one(l2):
    X = scipy.sparse.random_array((60, 1100), density=0.05, format="csr", random_state=0)
    y = np.random.default_rng(0).normal(size=60)
    model, dense = (Linear([l2], cv=3).fit(A, y) for A in (X, X.toarray()))
    assert_close(model.path_.loss, dense.path_.loss, rtol=1e-3)
    assert_near(model.coef_, dense.coef_, 1e-3)
    assert model.method_ == "conjugate gradients"


def test_working_sets_change_no_loss(xp64):
    X = datasets.correlated(400, 260)
    y = X[:, :9].sum(axis=1) + np.random.default_rng(1).normal(size=400)
    model = Linear(l1=[300, 30, 10, 3], cv=folds_of(X)).fit(xp64(X), xp64(y))
    assert_equals_separate_fits(model, X, y, model.cv)


def test_the_lasso_search_is_that_of_scikit_learn():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    peer = LassoCV(cv=folds_of(X, 5), tol=1e-13, max_iter=10**6).fit(X, y)
    model = Linear(l1=peer.alphas_ * len(y), cv=folds_of(X, 5)).fit(X, y)
    assert_close(model.path_.loss, peer.mse_path_.mean(axis=1), rtol=1e-5)
    assert_close(model.l1_, peer.alpha_ * len(y), rtol=1e-12)
    assert_near(model.coef_, peer.coef_, 1e-7)


def test_the_ridge_search_on_ames_is_that_of_scikit_learn():
    X, y = ames()
    model = Linear([0.01, 1, 100, 1e4], cv=folds_of(X, 5)).fit(X, y)
    scores = [
        model_selection.cross_val_score(
            Ridge(0.8 * l2), X, y, cv=model.cv, scoring="neg_mean_squared_error"
        )
        for l2 in model.path_.l2
    ]
    assert_close(model.path_.loss, -np.mean(scores, axis=1), rtol=1e-7)


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("kind", [Linear, Logistic])
def test_the_best_is_inside_the_grid_and_the_same_in_any_units(kind, name):
    X, y = load_diabetes(return_X_y=True) if kind is Linear else load_breast_cancer(return_X_y=True)
    X = X[:, :10]
    model, other = (
        kind(**{"l2": 0, name: "auto"}).fit(A, y) for A in (X, X * np.logspace(-4, 5, 10))
    )
    assert 0 < model.path_.loss.argmin() < len(model.path_.loss) - 1
    assert_close(other.path_.loss, model.path_.loss, rtol=1e-4)


def test_the_grid_grows_for_data_with_little_noise():
    X = datasets.correlated(40, 20)
    y = X[:, :3].sum(axis=1) + 1e-4 * np.random.default_rng(1).normal(size=40)
    path = Linear(l1="auto").fit(X, y).path_
    assert len(path.l1) > 100
    assert path.loss.argmin() < len(path.l1) - 1


def test_float32_finds_the_penalty_of_float64(xp32):
    X, y = map(xp32.rounded, datasets.regression(60, 20))
    model, exact = Linear(l1="auto").fit(xp32(X), xp32(y)), Linear(l1="auto").fit(X, y)
    assert_close(model.path_.loss, exact.path_.loss, rtol=1e-5)
    assert host(model.path_.coef).dtype == host(model.coef_).dtype == np.float32


def test_a_class_of_one_row_is_trained_on_in_every_fold():
    X, y = datasets.classification(60)
    y[7], y[20:22] = 2, 3
    model = Logistic("auto").fit(X, y)
    assert np.isfinite(model.path_.loss).all()
    assert model.path_.coef.shape[1:] == targets_of(y).shape[1:] + X.shape[1:]
    with pytest.raises(ValueError, match="trains on no row of some class"):
        Logistic("auto", cv=model_selection.KFold(3)).fit(X, y)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "cv"),
        (2.5, "cv"),
        (21, "at least as many rows"),
        ("five", "a count, a splitter or"),
        ([], "no folds"),
        ([np.arange(3)], r"\(train, test\) pair"),
        ([([0, 1], [20])], "row numbers from 0 to 19"),
        ([([0, 1], [])], "no rows with weight"),
    ],
)
def test_bad_folds_are_explained(cv, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Linear("auto", cv=cv).fit(*datasets.regression(20))


def test_a_search_shows_its_progress(capsys):
    Linear([1, 2, 3], verbose=True).fit(*datasets.regression())
    assert "3/3" in capsys.readouterr().err


def test_a_fit_with_numbers_forgets_the_path():
    X, y = datasets.regression()
    model = Linear("auto").fit(X, y)
    assert hasattr(model.partial_fit(X, y), "path_")
    assert not hasattr(model.set_params(l2=1).partial_fit(X, y), "path_")
    assert not hasattr(Linear("auto").fit(X, y).set_params(l2=1).fit(X, y), "path_")


@pytest.mark.parametrize("cv", [4, model_selection.KFold(3), folds_of(range(300))], ids=type)
@pytest.mark.parametrize("kind", [Linear, Logistic])
def test_a_file_keeps_the_path(kind, cv):
    X, y = datasets.classification()
    model = kind(np.array([1.0, 10.0]), l1="auto", cv=cv).fit(X, y)
    model.save(file := io.BytesIO())
    loaded = xpml.load(io.BytesIO(file.getvalue()))
    for name in "l1", "l2", "loss", "loss_stderr", "coef":
        assert_close(loaded.path_[name], model.path_[name])
    assert (loaded.l1_, loaded.l2_) == (model.l1_, model.l2_)
    if cv == 4:
        assert_close(loaded.fit(X, y).coef_, model.coef_)
    else:
        with pytest.raises(ValueError, match="set cv again"):
            loaded.fit(X, y)
