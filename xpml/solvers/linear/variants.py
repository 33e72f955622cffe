"""Many variants of one linear objective, which share each pass over X.

A variant has a penalty and a fold of its own. Their parameters are x, of shape (variants, outputs,
1 + features), and their costs are not divided by m.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from xpml.backend import Array, Namespace
from xpml.backend.matrices import (
    gram,
    minus,
    take_columns,
    times_rows,
    weighted_design,
    written_out,
)
from xpml.data import Block
from xpml.data.arrays import is_float32
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective
from xpml.objectives.losses import Loss
from xpml.objectives.penalties import Penalty
from xpml.solvers.linear.hessian import joint_hessian
from xpml.solvers.linear.sampling import by_class

_PROBED_VALUES = 1 << 19  # Of X or of logits: 4 MB.


@dataclass
class Variants:
    """The objective's own penalty is ignored. Its rows' `note` is their cell.

    Each fold has as many variants as any other, and they lie side by side.
    """

    objective: LinearObjective
    penalty: Penalty  # Its fields broadcast against x without its intercepts.
    counts: Array  # (folds, cells): how many times a row counts; or `None` for once.
    mean: Array  # (variants, 1, features): that of its rows, or 0 without an intercept.
    squares: Array  # Their scatter about it.
    weight: Array  # (variants,)
    last_pass: list[Array] = field(default_factory=list)  # It serves any penalty.

    @property
    def xp(self) -> Namespace:
        return self.objective.rows.xp

    @cached_property
    def threshold(self) -> Array:
        """L1's factor on each entry of x."""
        xp, slopes = self.xp, self.penalty.threshold + self.xp.zeros_like(self.mean)
        return xp.concat([xp.zeros_like(slopes[..., :1]), slopes], axis=2)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Each variant's cost, and the gradient of its smooth part."""
        xp = self.xp
        if not (self.last_pass and self.last_pass[0] is x):
            self.last_pass[:] = x, *self._summed(_terms, x, self.counts)
        _, losses, for_intercepts, for_slopes = self.last_pass
        values, pull = self.penalty(xp, x[..., 1:], 2)
        first = for_intercepts * float(self.objective.intercept)
        return losses + xp.sum(values, axis=1), xp.concat([first, for_slopes + pull], axis=2)

    def losses(self, x: Array, counts: Array) -> Array:
        """The summed loss of the rows that these counts pick."""
        return self._summed(_losses, x, counts)

    def curvature(self, x: Array, is_probed: bool = False) -> Array:
        """The Hessian's diagonal, for columns about `mean`; or some rows' part of it."""
        xp, mean = self.xp, self.mean
        if self.objective.loss.is_quadratic:
            total, squares = self.weight[:, None, None] + 0 * x[..., :1], self.squares
        else:
            total, first, second = self._summed(_curvature_sums, x, self.counts, is_probed)
            squares = xp.maximum(second - mean * (2 * first - total * mean), 1e-12 * second)
        return xp.concat([total, squares + self.penalty.curvature + 0 * total], axis=2)

    def _summed(self, formula: Any, x: Array, counts: Array, is_probed: bool = False) -> Any:
        rows, columns = self.objective.rows, x.shape[0] * x.shape[1]
        slopes = rows.xp.reshape(x[..., 1:], (columns, -1)).T
        terms = partial(formula, rows.xp, self.objective.loss, slopes, x[..., :1], counts)
        if is_probed:
            return terms(rows.probe(_PROBED_VALUES // max(columns, rows.row_size) + 1))
        return rows.sum(
            terms, scratch=SCRATCH_PER_LOGIT * columns, at_least=min(48 + 4 * columns, 512)
        )

    def hessians(self, x: Array, wanted: dict[int, Array]) -> list[list[Array]]:
        """For some variants, the loss's Hessians on θ₀ and on the features with these numbers.

        Those must include all that are not 0 in x. There is one Hessian for each output; or one for
        them all, if they are alike or coupled.
        """
        objective, rows, xp = self.objective, self.objective.rows, self.xp
        jobs = []
        for i, numbers in wanted.items():
            shift = None if rows.shift is None else xp.take(rows.shift, numbers)
            counts = (
                None
                if self.counts is None
                else self.counts[i * self.counts.shape[0] // x.shape[0], :]
            )
            jobs.append(
                (numbers, shift, counts, x[i, :, :1].T, xp.take(x[i, :, 1:], numbers, axis=1).T)
            )
        # Only the chosen columns are converted and shifted.
        stored = rows.but(
            shift=None, dtype=xp.float32 if is_float32(rows.X) else xp.double
        ).features()
        widest = max(numbers.shape[0] for numbers in wanted.values()) * (
            x.shape[1] if objective.loss.couples_outputs else 1
        )
        terms = partial(_grams, xp, objective.loss, float(objective.intercept), jobs)
        found = stored.sum(
            terms, scratch=3 * widest + SCRATCH_PER_LOGIT * x.shape[1], at_least=4 * widest
        )
        if objective.loss.couples_outputs:
            return [
                [joint_hessian(xp, G, xp.zeros(G.shape[0] // x.shape[1], dtype=xp.double), 0.0)]
                for (G,) in found
            ]
        return list(map(list, found))


def _logits(xp: Namespace, slopes: Array, intercepts: Array, block: Block) -> Array:
    """Of shape (variants, outputs, rows), in which a loss finds its classes along axis 1."""
    z = times_rows(xp, slopes.T, block.X)
    return xp.reshape(z, (*intercepts.shape[:2], -1)) + intercepts


def _weights(xp: Namespace, counts: Array, variants: int, block: Block) -> Array:
    shares = block.shares(xp).T
    if counts is not None:
        picked = xp.take(counts, block.note, axis=1)
        picked = picked if block.weight is None else picked * shares
        shares = xp.repeat(picked, variants // counts.shape[0], axis=0)
    return shares[:, None, :]


def _column_sums(xp: Namespace, values: Array, X: Array) -> Array:
    """From (variants, outputs, rows) to (variants, outputs, features)."""
    product = xp.matmul(X.T, xp.reshape(values, (-1, values.shape[2])).T).T
    return xp.reshape(product, (*values.shape[:2], -1))


def _terms(
    xp: Namespace, loss: Loss, slopes: Array, intercepts: Array, counts: Array, block: Block
) -> tuple[Array, ...]:
    weights = _weights(xp, counts, intercepts.shape[0], block)
    losses, residual = loss.evaluate(
        xp, _logits(xp, slopes, intercepts, block), block.y.T[None, ...]
    )
    residual *= weights
    total = xp.sum(xp.vecdot(losses, weights), axis=1)
    return total, xp.sum(residual, axis=2, keepdims=True), _column_sums(xp, residual, block.X)


def _losses(
    xp: Namespace, loss: Loss, slopes: Array, intercepts: Array, counts: Array, block: Block
) -> Array:
    losses = loss.evaluate(xp, _logits(xp, slopes, intercepts, block), block.y.T[None, ...])[0]
    return xp.sum(xp.vecdot(losses, _weights(xp, counts, intercepts.shape[0], block)), axis=1)


def _curvature_sums(
    xp: Namespace, loss: Loss, slopes: Array, intercepts: Array, counts: Array, block: Block
) -> tuple[Array, ...]:
    c = loss.curvature(xp, _logits(xp, slopes, intercepts, block)) * _weights(
        xp, counts, intercepts.shape[0], block
    )
    return (
        xp.sum(c, axis=2, keepdims=True),
        _column_sums(xp, c, block.X),
        _column_sums(xp, c, block.X * block.X),
    )


def _grams(
    xp: Namespace, loss: Loss, constant: float, jobs: list[Any], block: Block
) -> tuple[Any, ...]:
    def grams(job: tuple[Array, ...]) -> tuple[Array, ...]:
        numbers, shift, counts, intercepts, slopes = job
        X = block.X if numbers.shape[0] == block.X.shape[1] else take_columns(xp, block.X, numbers)
        X = (
            xp.cast(X, xp.double)
            if shift is None
            else minus(xp, xp.cast(X, xp.double), shift, xp.double)
        )
        weight = xp.cast(block.shares(xp), xp.double)
        weight = weight if counts is None else weight * xp.take(counts, block.note)[:, None]
        if loss.is_quadratic:
            return (gram(xp, [weighted_design(xp, X, xp.sqrt(weight), constant)]),)
        z = xp.matmul(X, slopes) + intercepts
        if loss.couples_outputs:
            A = written_out(weighted_design(xp, X, xp.sqrt(weight), constant))
            return (gram(xp, [by_class(xp, A, z)]),)
        roots = xp.sqrt(loss.curvature(xp, z) * weight)
        return tuple(
            gram(xp, [weighted_design(xp, X, roots[:, j : j + 1], constant)])
            for j in range(z.shape[1])
        )

    return tuple(xp.each(grams, jobs))
