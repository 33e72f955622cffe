"""A linear objective with its folds, and the moments of each, from one pass."""

from functools import partial
from typing import NamedTuple

from xpml.backend import Array, Namespace, move
from xpml.backend.matrices import gram
from xpml.data import Block, Rows
from xpml.data.arrays import is_float32
from xpml.data.folds import Folds
from xpml.linalg.moments import Moments
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty, standard_scale
from xpml.solvers.linear.lasso import near_origin
from xpml.solvers.linear.variants import Variants

_MOST_WEIGHTS = 1 << 22  # In one block: 32 MB.
_CONSTANT = 1e-13  # A scatter below this share of the uncentred one is its rounding.


class Sums(NamedTuple):
    """Weighted sums over the rows, with an entry for each fold along the first axis."""

    one: Array  # (folds,)
    x: Array  # (folds, n)
    xx: Array  # (folds, n, n), or only its diagonal.
    y: Array  # (folds, k)
    yx: Array  # (folds, k, n)
    yy: Array  # (folds, k)


def fold_sums(rows: Rows, counts: Array, keeps_scatter: bool) -> Sums:
    """For the folds that count each cell so many times: (folds, cells)."""
    xp, n, (n_folds, n_cells) = rows.xp, rows.n_features, counts.shape
    # Cells that are few are each measured once, and then added up for every fold.
    parts = xp.eye(n_cells, dtype=xp.double) if n_cells <= n_folds else counts
    xp.require_memory(
        32 * n_folds * n * (n if keeps_scatter else 1), "The folds' moments", "lower cv"
    )
    # Each part should have many rows in a block, as far as their weights fit.
    count, for_weights = parts.shape[0], parts.shape[0] * (2 + 2 * rows.n_outputs)
    enough = min(
        count * max(4 * n, 1024), rows.n_rows // 8 + 1024, _MOST_WEIGHTS // for_weights + 1
    )
    found = rows.sum(
        partial(_block_sums, xp, parts, keeps_scatter),
        scratch=rows.row_size + for_weights,
        at_least=enough if keeps_scatter else 1,
    )
    rows.require_finite(found[2])
    if parts is counts:
        return Sums(*found)
    return Sums(
        *(
            xp.reshape(xp.matmul(counts, xp.reshape(a, (n_cells, -1))), (n_folds, *a.shape[1:]))
            for a in found
        )
    )


def _block_sums(
    xp: Namespace, parts: Array, keeps_scatter: bool, block: Block
) -> tuple[Array, ...]:
    X, y = block.X, block.y
    weights = xp.take(parts, block.note, axis=1) * block.shares(xp).T
    by_target = xp.reshape(weights[:, None, :] * y.T, (-1, y.shape[0]))
    first = xp.matmul(X.T, xp.concat([weights, by_target]).T).T

    def scatter(weight: Array) -> Array:
        numbers = xp.nonzero(weight)[0]
        if not numbers.shape[0]:
            return xp.zeros((X.shape[1],) * 2, dtype=xp.double)
        part, weight = xp.take(X, numbers, axis=0), xp.take(weight, numbers)
        return gram(xp, [part if xp.all(weight == 1) else part * xp.sqrt(weight)[:, None]])

    count = parts.shape[0]
    xx = (
        xp.stack([scatter(weights[j, :]) for j in range(count)])
        if keeps_scatter
        else xp.matmul((X * X).T, weights.T).T
    )
    yx = xp.reshape(first[count:, :], (count, y.shape[1], -1))
    return (
        xp.sum(weights, axis=1),
        first[:count, :],
        xx,
        xp.matmul(weights, y),
        yx,
        xp.matmul(weights, y * y),
    )


def _carried_offset(rows: Rows) -> Array | float:
    """The part of a shift that sparse rows add to their sums, which leaves its rounding in them."""
    offset = None if rows.is_dense else getattr(rows.probe(1).X, "offset", None)
    return 0.0 if offset is None else offset


class Folded:
    """Arrays have the folds along their first axis. Fold 0 is all the rows.

    x has shape (folds, candidates, outputs, 1 + features), for the rows of `objective`, which have
    been moved near the origin.
    """

    def __init__(
        self, objective: LinearObjective, folds: Folds, standardize: bool, keeps_scatter: bool
    ) -> None:
        xp = self.xp = objective.rows.xp
        self.given = objective.on(objective.rows.noted(folds.cells))
        self.objective, self.keeps_scatter = near_origin(self.given), keeps_scatter
        self.folds, self.is_standardised = folds, standardize
        #: The (l1, l2) for which some fold's fit has not converged.
        self.unsettled: set[tuple[float, float]] = set()
        rows, count = self.objective.rows, folds.train.shape[0]
        self.train, self.test = move([folds.train, folds.test], xp)
        both = fold_sums(rows, xp.concat([self.train, self.test]), keeps_scatter)
        sums = Sums(*(part[:count, ...] for part in both))
        self.held_out = Sums(*(part[count:, ...] for part in both))
        self.weight, self.share = sums.one, sums.one / sums.one[0]
        self.origin = xp.zeros_like(sums.x[0, :]) if rows.shift is None else rows.shift
        self.target_means = sums.y / sums.one[:, None]
        has_intercept = float(objective.intercept)

        # Without an intercept, the fit without slopes predicts what a logit of 0 does.
        blank = objective.loss.predict(xp, xp.zeros_like(sums.y))
        self.level = self.target_means if has_intercept else blank
        self.mean = sums.x / sums.one[:, None] * has_intercept
        self.cross = sums.yx - self.level[:, :, None] * sums.x[:, None, :]
        self.target_squares = sums.yy - self.level * (2 * sums.y - sums.one[:, None] * self.level)
        raw = xp.linalg.diagonal(sums.xx) if keeps_scatter else sums.xx
        terms = raw + sums.one[:, None] * _carried_offset(rows) ** 2
        varies = xp.astype(raw - sums.x * self.mean > _CONSTANT * terms, xp.double)
        self.squares = (raw - sums.x * self.mean) * varies
        self.cross = self.cross * varies[:, None, :]
        if keeps_scatter:
            scatter = sums.xx - sums.x[:, :, None] * self.mean[:, None, :]
            self.scatter = scatter * (varies[:, :, None] * varies[:, None, :])
        self.scale = self._deviations(folds) if standardize else xp.ones_like(self.mean)

    def _deviations(self, folds: Folds) -> Array:
        xp, rows, about = self.xp, self.given.rows, self
        if not self.objective.intercept:
            about = Folded(LinearObjective(rows, self.given.loss, Penalty()), folds, False, False)
        variance = about.squares / about.weight[:, None]
        return standard_scale(xp, about.mean + about.origin, variance, rows.stored_eps)

    def moments(self) -> Moments | None:
        """Those of all rows, for the last fit, if they are known and are in float64's precision."""
        xp, rows = self.xp, self.objective.rows
        is_known = self.keeps_scatter and self.objective.intercept and rows.y_shift is not None
        if not is_known or is_float32(rows.X):
            return None
        mean, weight = self.mean[0, :] + self.origin, rows.total_weight
        rounding = xp.eps(xp.double) / 2 * xp.sqrt(self.squares[0, :] / weight + mean * mean)
        scatter = xp.concat([self.scatter[0, ...], self.cross[0, ...].T], axis=1)
        return Moments(
            weight,
            xp.concat([mean, self.level[0, :] + rows.y_shift]),
            scatter,
            rounding,
            xp.eps(xp.double),
        )

    def start(self) -> Array:
        """x without slopes, for one candidate."""
        xp, loss, level = self.xp, self.objective.loss, self.level
        if loss.has_classes:
            level = xp.log(level) - (
                xp.mean(xp.log(level), axis=1, keepdims=True)
                if loss.couples_outputs
                else xp.log1p(-level)
            )
        return xp.concat([level[:, None, :, None], xp.zeros_like(self.cross)[:, None, ...]], axis=3)

    def penalty(self, l1: Array, l2: Array, folds: slice = slice(None)) -> Penalty:
        """Its fields are (folds, candidates, 1, features or 1). A fold has its share of each λ."""
        share = self.share[folds][:, None, None, None]
        return Penalty(
            l2[:, None, None] * share,
            l1[:, None, None] * share,
            self.scale[folds, :][:, None, None, :],
        )

    def variants(self, l1: Array, l2: Array, folds: slice = slice(None)) -> Variants:
        """One for each fold and candidate, fold by fold."""
        xp, count, penalty = self.xp, l1.shape[0], self.penalty(l1, l2, folds)

        def each(by_fold: Array) -> Array:
            return xp.repeat(by_fold[folds, ...], count, axis=0)

        l2, l1 = (xp.reshape(part, (-1, 1, 1)) for part in (penalty.l2, penalty.l1))
        mean, squares = (each(part)[:, None, :] for part in (self.mean, self.squares))
        penalty = Penalty(l2, l1, each(self.scale)[:, None, :])
        return Variants(
            self.objective, penalty, self.train[folds, :], mean, squares, each(self.weight)
        )

    def held_out_losses(self, x: Array) -> Array:
        """The mean squared error or cross-entropy of each fold but 0, for each candidate."""
        xp, x, sums = self.xp, x[1:, ...], Sums(*(part[1:, ...] for part in self.held_out))
        (folds, count, k, _), loss = x.shape, self.objective.loss
        if not (loss.is_quadratic and self.keeps_scatter):
            zeros = xp.zeros(count, dtype=xp.double)
            variants = self.variants(zeros, zeros, slice(1, None))
            total = variants.losses(xp.reshape(x, (folds * count, k, -1)), self.test[1:, :])
            total = xp.reshape(total, (folds, count))
            return total * (2 / k if loss.is_quadratic else 1.0) / sums.one[:, None]
        first, slopes = x[..., 0], x[..., 1:]
        pulled = xp.reshape(
            xp.matmul(xp.reshape(slopes, (folds, count * k, -1)), sums.xx), slopes.shape
        )
        pulled += 2 * (first[..., None] * sums.x[:, None, None, :] - sums.yx[:, None, ...])
        rest = (
            first * (first * sums.one[:, None, None] - 2 * sums.y[:, None, :]) + sums.yy[:, None, :]
        )
        return (
            xp.maximum(xp.mean(xp.vecdot(slopes, pulled) + rest, axis=2), 0.0) / sums.one[:, None]
        )
