import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near
from xpml import plot


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def outline(ax, index):
    """The points of the index-th set of contour lines."""
    lines = [part for part in ax.collections if not getattr(part, "filled", True)]
    return lines[index].get_paths()[0].vertices


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves(xp, ax):
    X, y = datasets.classification()
    model = xpml.MLPClassifier(4, early_stopping=True, max_iter=3, tol=0).fit(xp(X), y)
    assert plot.loss_curve(model, ax) is ax
    plot.loss_curve(xp([100.0, 1.0]), ax, label="mine")
    drawn = [list(line.get_ydata()) for line in ax.lines]
    assert drawn == [model.loss_curve_, model.validation_curve_, [100, 1]]
    assert (legend(ax), ax.get_yscale()) == (["training", "validation", "mine"], "log")


def test_the_boundary_lies_where_the_logit_is_zero(xp, ax):
    X, y = datasets.classification(n=2)
    model = xpml.LogisticRegression().fit(xp(X), y)
    plot.decision_boundary(model, xp(X), xp(y), ax)
    assert_close(model.decision_function(outline(ax, 0)), 0.0, atol=1e-5)
    assert_near(np.asarray(ax.collections[-1].get_offsets()), X[y == 1], 1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_and_labels_stay_text_and_follow_the_frame(frame, ax):
    X, y = datasets.classification(n=2)
    labels = np.array([r"$\oops$", "_hidden"])[y]
    pipeline = make_pipeline(xpml.StandardScaler(), xpml.LogisticRegression())
    pipeline.fit(frame({"a": X[:, 0], r"$\b_$": X[:, 1]}), labels)
    plot.decision_boundary(pipeline, frame({r"$\b_$": X[:, 1], "a": X[:, 0]}), labels, ax)
    assert ax.get_xlabel() == r"$\b_$"
    assert [text.strip("\u200b") for text in legend(ax)] == [r"\$\oops\$", "_hidden"]
    assert_close(pipeline.decision_function(outline(ax, 0)[:, ::-1]), 0.0, atol=1e-9)


def test_thinning_keeps_every_class(ax):
    y = np.arange(60_000) % 2
    X = datasets.correlated(len(y), 2) + 3 * y[:, None]
    plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X, y, ax)
    dots = [part for part in ax.collections if not hasattr(part, "filled")]
    assert [len(part.get_offsets()) for part in dots] == [15_000, 15_000]


def test_explained_variance(xp, ax):
    plot.explained_variance(xpml.PCA().fit(xp([[3.0, 0], [-3, 0], [0, 1], [0, -1]])), ax)
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([90, 10])
    assert ax.lines[0].get_ydata() == pytest.approx([90, 100])


@pytest.mark.parametrize("order", ["C", "F"])
def test_images_are_tiled_the_right_way_up(xp, ax, order):
    pictures = np.arange(1.0, 19).reshape(3, 2, 3)
    rows = np.stack([picture.ravel(order) for picture in pictures])
    sheet = plot.images(xp(rows), ax, shape=(2, 3), order=order).images[0].get_array()
    assert sheet.shape == (5, 7)
    for picture, tile in zip(pictures, [sheet[:2, :3], sheet[:2, 4:], sheet[3:, :3]], strict=True):
        assert_near(tile.data, picture / picture.max(), 1e-6)


def test_the_red_contour_is_the_threshold(xp, ax):
    X = datasets.correlated(500, 2)
    detector = xpml.GaussianAnomalyDetector(false_alarm_rate=0.05).fit(xp(X))
    plot.density_contours(detector, xp(X), ax)
    assert_close(detector.score_samples(outline(ax, 1)), detector.threshold_, atol=1e-2)
    assert len(ax.collections[-1].get_offsets()) == detector.is_anomaly(X).sum()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda X, y: plot.loss_curve(xpml.LinearRegression().fit(X, y)), "no curve to draw"),
        (lambda X, y: plot.loss_curve(xpml.LinearRegression()), "not fitted"),
        (lambda X, y: plot.explained_variance(xpml.StandardScaler().fit(X)), "needs a model with"),
        (lambda X, y: plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X), "4 columns"),
        (lambda X, y: plot.images(X[:, :3]), r"pass shape=\(height, width\)"),
        (lambda X, y: plot.images(X * np.nan), "missing value"),
    ],
)
def test_what_cannot_be_drawn(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(*datasets.classification())


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "xpml\[plot\]"'):
        plot.loss_curve([2, 1])


def test_labels_in_another_order_than_the_rows_are_refused(ax):
    X, y = pd.DataFrame({"a": [0, 1, 2], "b": [1, 0, 3]}), pd.Series([0, 0, 1])
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X, y[::-1], ax)


def test_two_clusters_meet_halfway_between_their_centres(ax):
    X = np.array([[0.0, 0], [0, 2], [6, 0], [6, 2]])
    model = xpml.KMeans(2, init=X[[0, 2]]).fit(X)
    plot.decision_boundary(model, X, model.labels_, ax=ax)
    assert_close(outline(ax, 0)[:, 0], np.full(len(outline(ax, 0)), 3), atol=0.03)
    assert legend(ax) == ["0", "1"]
