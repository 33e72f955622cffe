"""What a model says at each point of a plane of two features."""

import math
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data.arrays import require_rows
from xpml.data.frames import frame_like
from xpml.data.indexes import require_aligned
from xpml.data.labels import items, read_labels
from xpml.data.tables import read_table
from xpml.plot.common import axes, fitted, last_step, literal, on_host, palette

_GRID = 300  # Points along each axis of a contour plot.
_MOST_POINTS = 20_000  # More would only hide each other.
_MOST_CLASSES = 100  # A stated limit: more colours cannot be told apart.


def decision_boundary(model: Any, X: Any, y: Any = None, ax: Any = None) -> Any:
    """The class that a classifier, or a pipeline that ends in one, predicts around X of (m, 2).

    For `KMeans` it is the cluster. The rows are drawn on top, coloured by y.

    >>> import xpml
    >>> X, y = [[0, 0], [1, 0], [0, 1], [2, 2]], ["low", "low", "low", "high"]
    >>> xpml.plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X, y).get_xlabel()
    'x0'
    """
    is_clusterer = hasattr(last_step(model), "n_clusters")
    classes = move(fitted(model, "cluster_centers_" if is_clusterer else "classes_"), HOST)
    classes = np.arange(len(classes)) if is_clusterer else classes
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"decision_boundary tells at most {_MOST_CLASSES} classes apart.")
    require_aligned(X=X, y=y)
    points, names = _two_columns(X)
    xs, ys, grid = _grid(points)
    if hasattr(model, "predict_proba"):
        chances = model.predict_proba(frame_like(X, grid)).T
    else:
        chances = model.predict(frame_like(X, grid)) == classes[:, None]
    logs = np.log(np.maximum(chances, 1e-300)).reshape(-1, _GRID, _GRID)
    if len(classes) == 2:  # The second class wins where p (1 − t) > (1 − p) t.
        threshold = getattr(last_step(model), "threshold_", 0.5)
        logs += np.log(np.maximum([threshold, 1 - threshold], 1e-300))[:, None, None]
    logs -= 1e-12 * np.arange(len(classes))[:, None, None]  # A tie goes to the first class.
    codes = None
    if y is not None:
        codes = read_labels(y, HOST).recoded(classes).codes
        require_rows(codes, "y", len(points))

    ax, colours = axes(ax), palette(len(classes))
    for code, (label, colour) in enumerate(zip(items(classes), colours, strict=True)):
        # The margin over the best other class is smooth, so its zero line has no steps.
        margin = logs[code] - np.delete(logs, code, axis=0).max(axis=0, initial=-1e3)
        if margin.max() > 0:
            ax.contourf(xs, ys, margin, [0, np.inf], colors=[colour], alpha=0.2)
        if margin.min() < 0 < margin.max():
            ax.contour(xs, ys, margin, [0], colors="0.25", linewidths=1)
        its = points[:0] if codes is None else points[codes == code]
        _dots(ax, its, len(points), colour, literal(str(label)))
    if codes is None:
        _dots(ax, points, len(points), "0.4", None)
    ax.legend(loc="best", ncols=math.ceil(len(classes) / 10))
    return _labelled(ax, names)


def density_contours(detector: Any, X: Any, ax: Any = None) -> Any:
    """A detector's log density around X of (m, 2), with its threshold and the anomalies in red.

    >>> import numpy as np, xpml
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> xpml.plot.density_contours(xpml.GaussianAnomalyDetector().fit(X), X).get_ylabel()
    'x1'
    """
    threshold = fitted(detector, "threshold_")
    points, names = _two_columns(X)
    xs, ys, grid = _grid(points)
    density = detector.score_samples(frame_like(X, grid)).reshape(_GRID, _GRID)
    is_anomaly = move(detector.predict(X), HOST) < 0
    normal, odd = points[~is_anomaly], points[is_anomaly]

    ax = axes(ax)
    levels = density.max() - np.arange(8, 0, -1) ** 2 / 2  # At 8, 7, ... 1 deviations.
    if density.min() < levels[-1]:
        contours = ax.contour(xs, ys, density, levels, colors="0.6", linestyles="-", linewidths=0.8)
        ax.clabel(contours, fmt="%.1f", fontsize=7)
    if density.min() < threshold < density.max():
        ax.contour(xs, ys, density, [threshold], colors="C3", linestyles="--")
    _dots(ax, normal, len(normal), "C0", "normal")
    _dots(ax, odd, len(odd), "C3", "anomaly")
    ax.plot([], [], "C3--", label="threshold")
    ax.legend(loc="best")
    return _labelled(ax, names)


def _two_columns(X: Any) -> tuple[Array, list[str]]:
    values, names = read_table(X)
    if values.shape[1] != 2:
        raise ValueError(
            f"X has {values.shape[1]} columns, but a plot has two axes: fit a model on two "
            "features, or on two components from PCA."
        )
    return on_host(values, "X", names), ["x0", "x1"] if names is None else list(map(str, names))


def _grid(points: Array) -> tuple[Array, Array, Array]:
    """Steps along both axes that cover the points with a margin, and all their pairs as rows."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.1 * np.where(high > low, high - low, np.maximum(np.abs(low), 1))
    xs, ys = np.linspace(low - margin, high + margin, _GRID).T
    return xs, ys, np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def _dots(ax: Any, points: Array, crowd: int, colour: Any, label: str | None) -> None:
    points = points[:: math.ceil(len(points) / _MOST_POINTS) or 1]
    size, rim = (20, 0.4) if crowd <= 1000 else (6, 0)
    ax.scatter(
        *points.T, s=size, color=colour, edgecolors="white", linewidths=rim, label=label, zorder=3
    )


def _labelled(ax: Any, names: list[str]) -> Any:
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
