"""What a search for a linear model's penalty found."""

from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data import settings
from xpml.data.labels import items
from xpml.extras import optional
from xpml.plot.common import axes, fitted, last_step, literal, palette

_MOST_NAMED = 10  # The colours of matplotlib's default cycle.


def penalty_path(model: Any, ax: Any = None, *, show: str = "loss") -> Any:
    """A searched linear model's held-out loss ± its standard error, against the penalty.

    The chosen penalty is marked. If both were searched, each `l2` has a curve against `l1`.
    `show="coef"` draws the coefficients instead, at the chosen `l2` if both were searched, and
    names the ten largest.

    >>> import numpy as np, xpml
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> model = xpml.LinearRegression(l2="auto").fit(X, X[:, 0] + X[:, 1] ** 2)
    >>> xpml.plot.penalty_path(model).get_xlabel()
    'l2'
    """
    settings.choice("show", show, "loss", "coef")
    fitted(model, "coef_")
    model = last_step(model)
    if (path := getattr(model, "path_", None)) is None:
        raise ValueError(
            "There is no path to draw, because the fit did not search: set l1 or l2 to 'auto', or "
            "to a list."
        )
    l1, l2 = _floats(path.l1), _floats(path.l2)
    is_along_l1 = np.ptp(l1) > 0 or (np.ptp(l2) == 0 and l1[0] > 0)
    name, other_name = ("l1", "l2") if is_along_l1 else ("l2", "l1")
    along, others = (l1, l2) if is_along_l1 else (l2, l1)
    chosen, other = getattr(model, f"{name}_"), getattr(model, f"{other_name}_")
    # The nearest, because the path may hold its penalties in another float.
    other = others[np.abs(others - other).argmin()]

    def curve(value: float) -> Array:
        """The candidates with this value of the other penalty, from weak to strong."""
        numbers = np.flatnonzero(others == value)
        return numbers[np.argsort(along[numbers], kind="stable")]

    ax, best = axes(ax), curve(other)
    _scale(ax, along)
    if show == "coef":
        _draw_coefficients(ax, model, along[best], _floats(path.coef)[best], chosen)
    else:
        loss, stderr, values = _floats(path.loss), _floats(path.loss_stderr), np.unique(others)
        rivals = values[values != other]
        shades = optional("matplotlib", "plot", "xpml.plot").colormaps["YlOrBr"]
        named = np.linspace(0, len(rivals) - 1, _MOST_NAMED // 2).round()
        for i, value in enumerate(rivals):
            label = f"{other_name} = {_short(value)}" if i in named else None
            colour = shades(0.3 + 0.7 * (i + 1) / len(rivals))
            ax.plot(along[curve(value)], loss[curve(value)], color=colour, linewidth=1, label=label)
        label = f"{other_name} = {_short(other)}" if len(rivals) else "held out"
        [line] = ax.plot(along[best], loss[best], marker="o", markersize=3, label=label, zorder=3)
        band = along[best], (loss - stderr)[best], (loss + stderr)[best]
        draw = ax.fill_between if len(best) > 1 else ax.vlines
        draw(*band, color=line.get_color(), alpha=0.2, label="± standard error")
        if (lowest := np.nanmin(loss)) > 0 and np.nanmax(loss) > 10 * lowest:
            ax.set_yscale("log")
        kind = "cross-entropy" if hasattr(model, "classes_") else "mean squared error"
        ax.set_ylabel(f"held-out {kind}")
    also = f", {other_name} = {_short(other)}" if others.any() else ""
    ax.axvline(chosen, color="0.3", linestyle="--", label="chosen")
    ax.set(xlabel=name, title=f"{name} = {_short(chosen)}{also}")
    ax.legend(loc="best", fontsize="small")
    return ax


def _floats(values: Array) -> Array:
    return np.asarray(move(values, HOST), dtype=np.float64)


def _short(penalty: float) -> str:
    """Three digits, but 1040 instead of 1.04e+03."""
    return f"{float(f'{penalty:.3g}'):g}"


def _scale(ax: Any, penalties: Array) -> None:
    """Logarithmic, with a place for 0 if that is a candidate."""
    if penalties.all():
        ax.set_xscale("log")
    elif penalties.any():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(penalties[penalties > 0].min())))


def _draw_coefficients(ax: Any, model: Any, penalties: Array, coef: Array, chosen: float) -> None:
    n, paths = coef.shape[-1], coef.reshape(len(penalties), -1).T
    features = getattr(model, "_columns_", None) or [f"x{j}" for j in range(n)]
    outputs = items(model.classes_) if hasattr(model, "classes_") else None
    outputs = (
        outputs
        or getattr(model, "_target_names_", None)
        or [f"y{k}" for k in range(len(paths) // n)]
    )
    sizes, at_chosen = np.abs(paths), np.abs(penalties - chosen).argmin()
    order = np.lexsort((-sizes.max(axis=1), -sizes[:, at_chosen]))
    order = order[paths[order].any(axis=1)]
    named, rest = order[:_MOST_NAMED], paths[order[_MOST_NAMED:]]
    ax.axhline(0, color="0.3", linewidth=0.5)
    if len(rest):  # As one line with gaps, since thousands of lines take seconds.
        xs = np.tile(np.append(penalties, np.nan), len(rest))
        ys = np.pad(rest, [(0, 0), (0, 1)], constant_values=np.nan).ravel()
        ax.plot(xs, ys, color="0.75", linewidth=0.6)
    marker = "o" if len(penalties) == 1 else None
    for i, colour in zip(named, palette(len(named)), strict=True):
        label = features[i % n] if len(paths) == n else f"{features[i % n]}, {outputs[i // n]}"
        ax.plot(penalties, paths[i], color=colour, marker=marker, label=literal(label))
    ax.set_ylabel("coefficient")
