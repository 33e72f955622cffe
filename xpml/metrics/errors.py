"""Scores for predicted values."""

from typing import Any

from xpml.backend import HOST, Array, move
from xpml.data.arrays import read_targets, read_weights
from xpml.data.blocks import Block
from xpml.data.rows import Rows
from xpml.metrics.arguments import on_device, summed
from xpml.moments import Moments


def rmse(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """The root of the mean squared error, for shapes (m,) or (m, k); averaged over k targets.

    >>> from xpml import metrics
    >>> metrics.rmse([1, 2], [4, 5])
    3.0
    """
    errors, truth = summed(_errors, y_true, y_pred, sample_weight)
    return float(HOST.sum(HOST.sqrt(errors / truth.weight))) / len(errors)


def r2(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """The share of variance explained, for shapes (m,) or (m, k); averaged over k targets.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.

    >>> from xpml import metrics
    >>> metrics.r2([0, 2, 4], [0, 2, 2])
    0.5
    """
    errors, truth = summed(_errors, y_true, y_pred, sample_weight)
    pairs = zip(errors.tolist(), truth.scatter.tolist(), strict=True)
    return sum(1 - e / scatter if scatter else float(e == 0) for e, scatter in pairs) / len(errors)


def _errors(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Moments]:
    """Each target's sum of squared errors, and the moments of the truth."""
    with on_device(y_true, y_pred) as xp:
        truth = read_targets(y_true, xp, None, "y_true")
        m = truth.shape[0]
        guess = read_targets(y_pred, xp, m, "y_pred", "y_true")
        truth, guess = xp.reshape(truth, (m, -1)), xp.reshape(guess, (m, -1))
        if truth.shape != guess.shape:
            raise ValueError(
                f"y_true has {truth.shape[1]} targets, but y_pred has {guess.shape[1]}."
            )
        weight = read_weights(sample_weight, xp, m, "y_true")
        # Starting from an actual value makes a constant's variance exactly 0.
        anchor = xp.cast(truth[0 if weight is None else int(xp.argmax(weight)), :], xp.wide)
        rows = Rows(xp, truth, xp.wide, y=guess, weight=weight)

        def sums(block: Block) -> tuple[Array, ...]:
            columns = (block.X - block.y).T, (block.X - anchor).T
            errors, gaps = (
                part if block.weight is None else part * block.weight for part in columns
            )
            return xp.vecdot(errors, columns[0]), xp.sum(gaps, axis=1), xp.vecdot(gaps, columns[1])

        errors, total, squares = move(rows.sum(sums, scratch=30 * truth.shape[1]), HOST)
    offset = total / rows.total_weight
    mean, scatter = move(anchor, HOST) + offset, HOST.maximum(squares - total * offset, 0.0)
    return errors, Moments(rows.total_weight, mean, scatter, 0 * mean, xp.eps(xp.wide))
