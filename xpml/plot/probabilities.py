"""Whether a classifier's probabilities can be taken at their word."""

from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data import settings
from xpml.data.arrays import as_array, require_rows
from xpml.data.indexes import require_aligned
from xpml.data.labels import items, read_labels
from xpml.data.targets import read_weights
from xpml.plot.common import axes, fitted, literal, on_host

_Z = 1.959964  # The normal deviations to each end of a 95% interval.
_DIAGONAL = "perfect"


def calibration(
    model: Any,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    bins: int = 10,
    sample_weight: Any = None,
    label: str | None = None,
) -> Any:
    """How often `classes_[1]` occurs, against the probability that a classifier gave it.

    X is (m, n), best rows that the fit did not see. They are put in `bins` of equal weight, each
    drawn with Wilson's 95% interval. With more than two classes, the probability is that of each
    row's likeliest class. `label` names the curve, to compare models on one `ax`.

    >>> import xpml
    >>> X, y = [[0], [1], [2], [3]], ["no", "yes", "no", "yes"]
    >>> xpml.plot.calibration(xpml.LogisticRegression().fit(X, y), X, y, bins=2).get_ylabel()
    'observed share of yes'
    """
    classes, bins = move(fitted(model, "classes_"), HOST), settings.integer("bins", bins)
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"This plot needs a model with predict_proba, which {model!r:.80} lacks.")
    require_aligned(X=X, y=y, sample_weight=sample_weight)
    chances = on_host(as_array(model.predict_proba(X), "X"), "probabilities")
    codes = read_labels(y, HOST).recoded(classes).codes
    require_rows(codes, "y", len(chances))
    weight = read_weights(sample_weight, HOST, len(codes))
    weight = np.ones(len(codes)) if weight is None else weight
    if len(classes) == 2:
        chance, happened, name = chances[:, 1], codes == 1, str(items(classes)[1])
    else:
        chance, happened = chances.max(axis=1), codes == chances.argmax(axis=1)
        name = "the likeliest class"
    said, seen, counts = _binned(chance, happened, weight, bins)

    ax = axes(ax)
    if not any(line.get_label() == _DIAGONAL for line in ax.lines):
        # An endless line leaves the limits to the bins, which for a rare class are all near 0.
        ax.axline((0, 0), slope=1, linestyle=":", color="0.5", label=_DIAGONAL)
    [line] = ax.plot(said, seen, marker="o", markersize=4, label=literal(label or "model"))
    ax.vlines(said, *_wilson(seen, counts), color=line.get_color(), alpha=0.5)
    ax.set_xlabel(f"predicted probability of {name}", parse_math=False)
    ax.set_ylabel(f"observed share of {name}", parse_math=False)
    ax.legend(loc="upper left")
    return ax


def _binned(chance: Array, happened: Array, weight: Array, bins: int) -> tuple[Array, Array, Array]:
    """Each bin's mean probability, share of events and weight. Equal probabilities share a bin."""
    distinct, places = np.unique(chance, return_inverse=True)
    totals = np.bincount(places, weight, len(distinct))
    before = np.cumsum(totals) - totals
    which = np.unique(np.minimum(before * bins // totals.sum(), bins - 1), return_inverse=True)[1]
    counts, said, seen = (np.bincount(which[places], weight * v) for v in (1, chance, happened))
    is_used = counts > 0
    return said[is_used] / counts[is_used], seen[is_used] / counts[is_used], counts[is_used]


def _wilson(share: Array, count: Array) -> tuple[Array, Array]:
    """Unlike share ± deviations, this interval has a width at shares of 0 and 1."""
    middle = count * share + _Z**2 / 2
    half = _Z * np.sqrt(np.maximum(count * share * (1 - share), 0) + _Z**2 / 4)
    return (middle - half) / (count + _Z**2), (middle + half) / (count + _Z**2)
