"""`penalty_path`, `learning_curve` and `calibration`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from statsmodels.stats.proportion import proportion_confint

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near
from tests.test_plot import legend, outline
from xpml import plot


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def curves(ax):
    return {line.get_label().strip("\u200b"): np.array(line.get_data()) for line in ax.lines}


def searched(l1, l2, shape=(3,), xp=np.asarray, **attributes):
    """What a search over this grid leaves on a model, with the second candidate chosen."""
    l1, l2 = (grid.ravel() * 1.0 for grid in np.meshgrid(l1, l2))
    best, rng = min(1, len(l1) - 1), np.random.default_rng(0)
    loss, coef = 1 + np.abs(np.arange(len(l1)) - best) / 8, rng.normal(size=(len(l1), *shape))
    arrays = {"l1": l1, "l2": l2, "loss": loss, "loss_stderr": loss / 16, "coef": coef}
    path = SimpleNamespace(**{name: xp(values) for name, values in arrays.items()})
    return SimpleNamespace(path_=path, l1_=l1[best], l2_=l2[best], coef_=coef[best], **attributes)


def test_the_path_of_one_penalty(xp, ax):
    plot.penalty_path(searched([0], [100, 10, 1], xp=xp), ax)
    assert_close(curves(ax)["held out"], [[1, 10, 100], [1.125, 1, 1.125]])
    assert_close(curves(ax)["chosen"][0], 10)
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 10, 1]) == {1 - 1 / 16, 1 + 1 / 16}
    assert (ax.get_xlabel(), ax.get_xscale()) == ("l2", "log")


def test_a_grid_has_a_curve_for_each_l2_and_a_place_for_zero(ax):
    plot.penalty_path(searched([4, 2, 0], [3, 0], classes_=np.arange(2)), ax)
    assert_close(curves(ax)["l2 = 0"], [[0, 2, 4], [1.5, 1.375, 1.25]])
    assert legend(ax) == ["l2 = 0", "l2 = 3", "± standard error", "chosen"]
    assert ax.get_title() == "l1 = 2, l2 = 3"
    assert ax.get_xlim()[0] <= 0
    assert ax.get_ylabel() == "held-out cross-entropy"


@pytest.mark.parametrize("show", ["loss", "coef"])
@pytest.mark.parametrize(("l1", "l2", "name"), [(0, 0, "l2"), (2, 0, "l1"), (0, 2, "l2")])
def test_one_candidate(ax, show, l1, l2, name):
    assert plot.penalty_path(searched([l1], [l2]), ax, show=show).get_xlabel() == name


def test_the_largest_coefficients_are_named_as_plain_text(ax):
    names = {"_columns_": ["_a", r"$\b$", "c", "d"], "classes_": np.array(["x", "y", "z"])}
    model = searched([4, 2, 1], [3, 1], (3, 4), **names)
    model.path_.coef[1, 2, :2] = 9, -8
    plot.penalty_path(model, ax, show="coef")
    assert [text.strip("\u200b") for text in legend(ax)[:2]] == ["_a, z", r"\$\b\$, z"]
    assert_close(curves(ax)["_a, z"], [[1, 2, 4], model.path_.coef[2::-1, 2, 0]])
    assert len(legend(ax)) == 11


def test_the_courses_learning_curve(xp64, ax):
    data = datasets.course_matrices("ex5data1")
    X, y, X_val, y_val = (data[name] for name in ("X", "y", "Xval", "yval"))
    plot.learning_curve(xpml.LinearRegression(), xp64(X), y, ax, validation=(xp64(X_val), y_val))
    assert_close(curves(ax)["training"][0], np.arange(1, 13))
    for count in range(2, 13):
        line = np.polyfit(X[:count, 0], y[:count, 0], 1)
        for name, (x, truth) in {
            "training": (X[:count], y[:count]),
            "held out": (X_val, y_val),
        }.items():
            want = np.mean((np.polyval(line, x) - truth) ** 2) / 2
            assert curves(ax)[name][1, count - 1] == pytest.approx(want, abs=1e-9)


def test_the_courses_polynomial_errors(ax):
    data = datasets.course_matrices("ex5data1")
    X, X_val, X_test = (data[name] ** np.arange(1, 9) for name in ("X", "Xval", "Xtest"))
    X, X_val, X_test = ((A - X.mean(axis=0)) / X.std(axis=0, ddof=1) for A in (X, X_val, X_test))
    errors = datasets.answer("ex5_polynomial", "validation_error_per_lambda")
    for l2, held_out, want in [
        (0, (X_val, data["yval"]), errors[0]),
        (1, (X_val, data["yval"]), errors[7]),
        (3, (X_test, data["ytest"]), datasets.answer("ex5_polynomial", "test_error_lambda3")),
    ]:
        plot.learning_curve(xpml.LinearRegression(l2), X, data["y"], ax, validation=held_out)
        assert ax.lines[-1].get_ydata()[-1] == pytest.approx(want)


@pytest.mark.parametrize(
    "table", [np.asarray, np.ndarray.tolist, scipy.sparse.coo_array, pd.DataFrame, pl.DataFrame]
)
def test_unshuffled_weighted_rows_against_a_loop(ax, table):
    X, y = datasets.regression(50, 3, targets=2)
    weight, model = 1 + np.arange(50) % 3, xpml.LinearRegression(2)
    options = {"sizes": [40, 9], "shuffle": False, "sample_weight": weight, "label": "_$"}
    plot.learning_curve(model, table(X), y, ax, **options)
    for i, count in enumerate([9, 40]):
        peer = Ridge(2).fit(X[:count], y[:count], weight[:count])
        losses = ((peer.predict(X) - y) ** 2).sum(axis=1) / 2
        for name, rows in {"training": slice(count), "held out": slice(40, 50)}.items():
            want = np.average(losses[rows], weights=weight[rows])
            assert_close(curves(ax)[rf"_\$, {name}"][:, i], [count, want], 1e-9)
    assert not hasattr(model, "coef_")


def test_sorted_and_rare_classes_reach_every_fit(xp, ax):
    X, y = datasets.classification(100, classes=3)
    X, y = X[np.argsort(y)], np.array(["a", "b", "c"])[np.sort(y)]
    y[-1] = "d"
    plot.learning_curve(xpml.LogisticRegression(), xp(X), y, ax)
    assert_close(curves(ax)["held out"][0], np.arange(8, 81, 8))
    plot.learning_curve(
        xpml.LogisticRegression(), xp(X), y, ax, validation=(xp(X[:60]), y[:60]), sizes=[4, 100]
    )
    peer = LogisticRegression(tol=1e-10).fit(X, y)
    want = log_loss(y[:60], peer.predict_proba(X[:60]), labels=peer.classes_)
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(want, 1e-3)


def test_a_fitted_pipeline_lends_nothing_to_its_copies(ax):
    X, y = datasets.classification(60)
    last = xpml.LogisticRegression(solver="gd", max_iter=1, tol=0, warm_start=True)
    pipeline = make_pipeline(xpml.StandardScaler(), last)
    plot.learning_curve(pipeline, X, y, ax, sizes=[20, 40])
    plot.learning_curve(pipeline.fit(X, y), X, y, ax, sizes=[20, 40])
    assert_close(ax.lines[1].get_ydata(), ax.lines[3].get_ydata())


def test_calibration_matches_scikit_learn(xp, ax):
    X, y = datasets.classification()
    labels = np.array(["#", r"$\oops$"])[y]
    model = xpml.LogisticRegression().fit(xp(X), labels)
    plot.calibration(model, xp(X), labels, ax, bins=6)
    seen, said = calibration_curve(y, model.predict_proba(X)[:, 1], n_bins=6, strategy="quantile")
    assert_near(curves(ax)["model"], [said, seen], 1e-5)
    ends = np.array(ax.collections[0].get_segments())[:, :, 1].T
    assert_near(ends, np.array(proportion_confint(50 * seen, 50, method="wilson")), 1e-6)
    assert ax.get_ylabel() == r"observed share of $\oops$"


def test_calibration_of_many_classes_with_weights_as_repeats(ax):
    X, y = datasets.classification(classes=3)
    model, weight = xpml.LogisticRegression().fit(X, y), np.arange(300) % 3
    plot.calibration(model, X, y, ax, sample_weight=weight, label="weighted")
    plot.calibration(model, X.repeat(weight, 0), y.repeat(weight), ax, label="repeated")
    plot.calibration(model, X, y, ax, bins=1)
    assert_near(curves(ax)["weighted"], curves(ax)["repeated"], 1e-12)
    assert curves(ax)["model"][1] == pytest.approx([model.score(X, y)])
    assert legend(ax) == ["perfect", "weighted", "repeated", "model"]


def test_the_boundary_follows_the_threshold(ax):
    X, y = datasets.classification(n=2)
    model = xpml.LogisticRegression().fit(X, y)
    model.threshold_ = 0.3
    plot.decision_boundary(model, X, y, ax)
    assert_close(model.predict_proba(outline(ax, 0))[:, 1], 0.3, 1e-6)


LINE = xpml.LinearRegression()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda X, y: plot.penalty_path(xpml.LinearRegression().fit(X, y)), "did not search"),
        (lambda X, y: plot.penalty_path(LINE), "not fitted"),
        (lambda X, y: plot.penalty_path(searched([1], [1]), show="all"), "show must be"),
        (lambda X, y: plot.learning_curve(xpml.PCA(), X, y), "a regressor or a classifier"),
        (lambda X, y: plot.learning_curve(LINE, X, y, sizes=[300]), "240 rows to train on"),
        (lambda X, y: plot.learning_curve(LINE, X, y, sizes=[0.5]), "must be an integer"),
        (lambda X, y: plot.learning_curve(LINE, X, y, sizes=5), "must be a list"),
        (lambda X, y: plot.learning_curve(LINE, X, y, validation=X), r"must be \(X, y\)"),
        (lambda X, y: plot.learning_curve(LINE, X, y, validation=(X, y[1:])), "validation X has"),
        (lambda X, y: plot.learning_curve(LINE, X, y, validation=(X, X)), "has 4 targets"),
        (lambda X, y: plot.learning_curve(LINE, X[:1], y[:1]), "too few rows"),
        (lambda X, y: plot.learning_curve(LINE, np.where(X == X[77, 1], np.nan, X), y), "row 77"),
        (lambda X, y: plot.learning_curve(LINE, pd.DataFrame(X), pd.Series(y)[::-1]), "order"),
        (lambda X, y: plot.calibration(xpml.LinearRegression().fit(X, y), X, y), "classes_"),
        (lambda X, y: plot.calibration(xpml.LogisticRegression().fit(X, y), X, y + 1), "label 2"),
    ],
)
def test_what_cannot_be_drawn(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(*datasets.classification())
