"""Pictures of models and data, from any backend's arrays. They need the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

import math
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data import settings
from xpml.data.arrays import Names, as_numbers, require_finite, require_rows
from xpml.data.frames import frame_like
from xpml.data.indexes import require_aligned
from xpml.data.labels import items, read_labels
from xpml.data.tables import read_table
from xpml.extras import optional

__all__ = ["decision_boundary", "density_contours", "explained_variance", "images", "loss_curve"]

_GRID = 300  # Points along each axis of a contour plot.
_MOST_POINTS = 20_000  # More would only hide each other.
_MOST_IMAGES = 2_500  # A stated limit: 50 × 50.
_MOST_CLASSES = 100  # A stated limit: more colours cannot be told apart.


def loss_curve(model: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The cost after each step of a fitted model, of `minimize`, or in a list.

    A network's validation loss is drawn too. The scale is logarithmic if costs fall tenfold.

    >>> import xpml
    >>> model = xpml.LogisticRegression().fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    >>> xpml.plot.loss_curve(model).get_ylabel()
    'cost'
    """
    is_model = hasattr(model, "fit")
    costs = _fitted(model, "loss_curve_") if is_model else getattr(model, "history", model)
    costs = _on_host(costs, "costs")
    if costs.ndim != 1 or not len(costs):
        raise ValueError(
            "There is no curve to draw: pass a list of costs, or a model that was fitted step by "
            "step, such as with solver='gd'."
        )
    ax = _axes(ax)
    held_out = getattr(_last_step(model), "validation_curve_", [])
    steps, marker = np.arange(1, len(costs) + 1), "o" if len(costs) <= 30 else None
    [line] = ax.plot(steps, costs, marker=marker, markersize=4)
    line.set_label(_literal(label) if label else "training" if held_out else None)
    if held_out:
        name = _literal(f"{label}, validation") if label else "validation"
        ax.plot(np.arange(1, len(held_out) + 1), held_out, "--", color=line.get_color(), label=name)
    if 0 < 10 * costs.min() < costs.max():
        ax.set_yscale("log")
    ax.set(xlabel="step or epoch", ylabel="cost")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if label or held_out:
        ax.legend()
    return ax


def decision_boundary(model: Any, X: Any, y: Any = None, ax: Any = None) -> Any:
    """The class that a classifier, or a pipeline that ends in one, predicts around X of (m, 2).

    The rows are drawn on top, coloured by y.

    >>> import xpml
    >>> X, y = [[0, 0], [1, 0], [0, 1], [2, 2]], ["low", "low", "low", "high"]
    >>> xpml.plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X, y).get_xlabel()
    'x0'
    """
    classes = move(_fitted(model, "classes_"), HOST)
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
    logs -= 1e-12 * np.arange(len(classes))[:, None, None]  # A tie goes to the first class.
    codes = None
    if y is not None:
        codes = read_labels(y, HOST).recoded(classes).codes
        require_rows(codes, "y", len(points))

    ax, colours = _axes(ax), _colours(len(classes))
    for code, (label, colour) in enumerate(zip(items(classes), colours, strict=True)):
        # The margin over the best other class is smooth, so its zero line has no steps.
        margin = logs[code] - np.delete(logs, code, axis=0).max(axis=0)
        if margin.max() > 0:
            ax.contourf(xs, ys, margin, [0, np.inf], colors=[colour], alpha=0.2)
        if margin.min() < 0 < margin.max():
            ax.contour(xs, ys, margin, [0], colors="0.25", linewidths=1)
        its = points[:0] if codes is None else points[codes == code]
        _dots(ax, its, len(points), colour, _literal(str(label)))
    if codes is None:
        _dots(ax, points, len(points), "0.4", None)
    ax.legend(loc="best", ncols=math.ceil(len(classes) / 10))
    return _labelled(ax, names)


def explained_variance(pca: Any, ax: Any = None) -> Any:
    """Each component's share of the variance, and their running total.

    >>> import xpml
    >>> xpml.plot.explained_variance(xpml.PCA().fit([[0, 0], [1, 2], [3, 3]])).get_xlabel()
    'component'
    """
    shares = 100 * _on_host(_fitted(pca, "explained_variance_ratio_"), "pca")
    ax, numbers = _axes(ax), np.arange(1, len(shares) + 1)
    if len(shares) <= 100:
        ax.bar(numbers, shares, label="each")
    else:
        ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="each")
    marker = "." if len(shares) <= 50 else None
    ax.plot(numbers, shares.cumsum(), "C1", marker=marker, label="total")
    ax.set(xlabel="component", ylabel="share of variance (%)", ylim=(0, 102))
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    ax.legend(loc="center right")
    return ax


def images(
    X: Any,
    ax: Any = None,
    *,
    shape: tuple[int, int] | None = None,
    order: str = "C",
    count: int = 100,
    columns: int | None = None,
) -> Any:
    """The first `count` rows of X as a sheet of grey pictures, each on its own scale.

    A row holds the pixels of a `shape`, by default square: line by line, or with `order="F"` column
    by column as in Octave. X may also be (m, height, width), or one row. Signed pictures, such as
    components and weights, have 0 at mid grey.

    >>> import xpml
    >>> xpml.plot.images([[0, 1, 1, 0], [1, 0, 0, 1]]).images[0].get_array().shape
    (2, 5)
    """
    pixels = as_numbers(X, "X")
    if pixels.ndim not in (1, 2, 3) or 0 in pixels.shape:
        raise ValueError(f"X must hold a picture in each row, but has shape {tuple(pixels.shape)}.")
    pixels = pixels[None, :] if pixels.ndim == 1 else pixels
    count = min(settings.integer("count", count), pixels.shape[0])
    if count > _MOST_IMAGES:
        raise ValueError(f"images draws at most {_MOST_IMAGES:,} pictures: lower count.")
    pixels = _on_host(pixels[:count, ...], "X")
    if pixels.ndim == 2:
        height, width = shape or (math.isqrt(pixels.shape[1]),) * 2
        if height * width != pixels.shape[1]:
            raise ValueError(
                f"A row of {pixels.shape[1]} pixels is not {height} × {width}: pass "
                "shape=(height, width)."
            )
        order = settings.choice("order", order, "C", "F")
        pixels = pixels.reshape((count, height, width), order=order)

    top = np.abs(pixels).max(axis=(1, 2), keepdims=True)
    tiles = pixels / np.where(top > 0, top, 1)
    across = min(settings.integer("columns", columns or math.ceil(math.sqrt(count))), count)
    tiles = np.pad(tiles, [(0, -count % across), (0, 1), (0, 1)], constant_values=np.nan)
    sheet = np.block([list(line) for line in tiles.reshape(-1, across, *tiles.shape[1:])])
    ax = _axes(ax)
    lowest = -1 if np.nanmin(tiles) < -0.25 else 0  # Resampled pictures dip a little below 0.
    ax.imshow(sheet[:-1, :-1], cmap="gray", vmin=lowest, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax


def density_contours(detector: Any, X: Any, ax: Any = None) -> Any:
    """A detector's log density around X of (m, 2), with its threshold and the anomalies in red.

    >>> import numpy as np, xpml
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> xpml.plot.density_contours(xpml.GaussianAnomalyDetector().fit(X), X).get_ylabel()
    'x1'
    """
    threshold = _fitted(detector, "threshold_")
    points, names = _two_columns(X)
    xs, ys, grid = _grid(points)
    density = detector.score_samples(frame_like(X, grid)).reshape(_GRID, _GRID)
    is_anomaly = move(detector.predict(X), HOST) < 0
    normal, odd = points[~is_anomaly], points[is_anomaly]

    ax = _axes(ax)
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


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return optional("matplotlib.pyplot", "plot", "xpml.plot").subplots(layout="constrained")[1]


def _last_step(model: Any) -> Any:
    return model[-1] if hasattr(model, "steps") else model


def _fitted(model: Any, attribute: str) -> Any:
    model = _last_step(model)
    if hasattr(model, "_require_fitted"):
        model._require_fitted()
    if not hasattr(model, attribute):
        raise TypeError(f"This plot needs a model with {attribute}, which {model!r:.80} lacks.")
    return getattr(model, attribute)


def _on_host(values: Any, name: str, names: Names = None) -> Array:
    on_host = move(as_numbers(values, name), HOST).astype(np.float64)
    require_finite(on_host, name, names)
    return on_host


def _two_columns(X: Any) -> tuple[Array, list[str]]:
    values, names = read_table(X)
    if values.shape[1] != 2:
        raise ValueError(
            f"X has {values.shape[1]} columns, but a plot has two axes: fit a model on two "
            "features, or on two components from PCA."
        )
    return _on_host(values, "X", names), ["x0", "x1"] if names is None else list(map(str, names))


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


def _colours(count: int) -> list[Any]:
    maps = optional("matplotlib", "plot", "xpml.plot").colormaps
    return list(
        maps["tab10"].colors[:count] if count <= 10 else maps["turbo"](np.linspace(0, 1, count))
    )


def _literal(text: str) -> str:
    """The user's text, kept from being read as a formula, or hidden for a leading underscore."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def _labelled(ax: Any, names: list[str]) -> Any:
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
