"""Scores for predicted values."""

import math
from typing import Any

from xpml.backend import HOST, Array, Namespace, move
from xpml.data import Block, Rows
from xpml.data.arrays import as_numbers, require_finite, require_rows
from xpml.data.targets import read_weights, require_target_shape
from xpml.linalg.moments import Moments
from xpml.metrics.arguments import on_device, summed

_SCRATCH = 6  # Temporary floats for each row.
# A spread within a few float64 roundings of the mean, as of 0.3 beside 0.1 + 0.2, is none.
_LEAST_RELATIVE_SPREAD = 2 * 2.0**-52


def rmse(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """The root of the mean squared error, for shapes (m,) or (m, k); averaged over k targets.

    >>> from xpml import metrics
    >>> metrics.rmse([1, 2], [4, 5])
    3.0
    """
    errors, weight = summed(_errors, y_true, y_pred, sample_weight)
    return float(HOST.sum(HOST.sqrt(errors / weight))) / len(errors)


def r2(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """The share of variance explained, for shapes (m,) or (m, k); averaged over k targets.

    A target that does not vary, as on one row, has nothing to explain and is left out. If none
    varies, the result is NaN.

    >>> from xpml import metrics
    >>> metrics.r2([0, 2, 4], [0, 2, 2])
    0.5
    """
    errors, truth = summed(_errors_and_truth, y_true, y_pred, sample_weight)
    varies = HOST.sqrt(truth.scatter / truth.weight) > _LEAST_RELATIVE_SPREAD * abs(truth.mean)
    pairs = zip(errors[varies].tolist(), truth.scatter[varies].tolist(), strict=True)
    scores = [1 - error / scatter for error, scatter in pairs]
    return sum(scores) / len(scores) if scores else math.nan


def _errors(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, float]:
    """Each target's sum of squared errors, and the total weight."""
    with on_device(y_true, y_pred) as xp:
        rows = _paired(xp, y_true, y_pred, sample_weight)
        errors = rows.sum(lambda block: _squares(xp, block.X - block.y, block), scratch=_SCRATCH)
        _require_numbers(rows, errors)
        return move(errors, HOST), rows.total_weight


def _errors_and_truth(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Moments]:
    """Each target's sum of squared errors, and the moments of the truth."""
    with on_device(y_true, y_pred) as xp:
        rows = _paired(xp, y_true, y_pred, sample_weight)
        # Starting from an actual value makes a constant's variance exactly 0.
        row = 0 if rows.weight is None else int(xp.argmax(rows.weight))
        anchor = xp.cast(rows.X[row, :], xp.double)

        def sums(block: Block) -> tuple[Array, ...]:
            gaps = block.X - anchor
            total = block.total(xp, gaps)
            return _squares(xp, block.X - block.y, block), total, _squares(xp, gaps, block)

        found = rows.sum(sums, scratch=_SCRATCH)
        _require_numbers(rows, found[0])
        (errors, total, squares), weight = move(found, HOST), rows.total_weight
        mean = move(anchor, HOST) + total / weight
        scatter = HOST.maximum(squares - total * (total / weight), 0.0)
        return errors, Moments(weight, mean, scatter, 0 * mean, xp.eps(xp.double))


def _paired(xp: Namespace, y_true: Any, y_pred: Any, sample_weight: Any) -> Rows:
    """Rows whose X is the truth and whose y is the prediction."""
    truth, guess = move([as_numbers(y_true, "y_true"), as_numbers(y_pred, "y_pred")], xp)
    require_target_shape(truth, "y_true")
    require_rows(guess, "y_pred", m := truth.shape[0], "y_true")
    require_target_shape(guess, "y_pred")
    truth, guess = xp.reshape(truth, (m, -1)), xp.reshape(guess, (m, -1))
    if truth.shape != guess.shape:
        raise ValueError(f"y_true has {truth.shape[1]} targets, but y_pred has {guess.shape[1]}.")
    return Rows(xp, truth, xp.double, y=guess, weight=read_weights(sample_weight, xp, m, "y_true"))


def _squares(xp: Namespace, values: Array, block: Block) -> Array:
    return xp.vecdot(values.T, block.weighted(values).T)


def _require_numbers(rows: Rows, errors: Array) -> None:
    if not rows.xp.all_finite(errors):
        require_finite(rows.X, "y_true")
        require_finite(rows.y, "y_pred")
