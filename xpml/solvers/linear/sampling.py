"""Curvature-weighted Gram matrices of [1, X], estimated from a sample of rows.

A uniform sample would miss rare columns and rare classes. So a row is drawn in proportion to its
share of the Hessian's exact diagonal, cᵢ Σⱼ xᵢⱼ² / Hⱼⱼ, and weighted by the inverse of that chance.
"""

import math
from enum import Enum
from functools import partial
from typing import Any

from xpml import speed
from xpml.backend import Array, Namespace, elementwise
from xpml.backend.matrices import gram, weighted_design, written_out
from xpml.backend.random import row_draws
from xpml.data import Block, Largest, Rows
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.losses import softmax

_PROBE_ROWS = 2048  # They show any column that is filled in 0.2% of the rows.


class Form(Enum):
    """How much of the Hessian is kept."""

    JOINT = "joint Hessian"  # One matrix over all softmax classes.
    EACH = "Hessian per output"
    SHARED = "shared Hessian"  # One matrix, scaled by each output's mean curvature.
    LOW_RANK = "low-rank Hessian"  # The diagonal, and the columns' strongest shared directions.
    DIAGONAL = "diagonal Hessian"  # On centred columns.


def sample_size(rows: Rows, form: Form) -> int:
    """The number of rows that a dense Hessian is estimated from."""
    n = rows.n_features * (rows.n_outputs if form is Form.JOINT else 1)
    if rows.rotation is not None:  # The most careful route, whose every pass costs as much as that.
        return rows.n_rows
    size = max(10_000, min(200 * n, 20_000), 30 * n)
    if rows.n_outputs == 1:  # A product that costs more than a few passes saves fewer than that.
        size = min(size, max(speed.HESSIAN_SAMPLE_COLUMNS * rows.n_rows // n, 5 * n))
    return min(rows.n_rows, size)


def by_class(xp: Namespace, A: Array, z: Array) -> Array:
    """The rows softmax(z) ⊗ a, from whose Gram matrix `joint_hessian` makes the Hessian."""
    spread = softmax(xp, z)[:, :, None] * A[:, None, :]
    return xp.reshape(spread, (A.shape[0], z.shape[1] * A.shape[1]))


@elementwise
def _within_float32(xp: Namespace, shares: Array, size: float) -> Array:
    return xp.minimum(xp.maximum(shares * size, 1e-37), 1e30)


@elementwise
def _chances(xp: Namespace, leverage: Array, strength: Array, even: float) -> tuple[Array, Array]:
    leverage = xp.minimum(leverage, 1e37)
    return leverage, strength * leverage + even


class Sampler:
    """Draws rows for the Hessians of one objective."""

    def __init__(self, objective: LinearObjective) -> None:
        self.objective, self.rows, self.xp = objective, objective.rows, objective.rows.xp
        self._scratch = self.rows.row_size + SCRATCH_PER_LOGIT * self.rows.n_outputs
        #: The float of the sample's products: float32, until that proves too coarse.
        self.dtype = self.xp.float32 if self.rows.n_features >= 64 else self.xp.double
        self._diagonal: Array | None = None  # Σ w c x² of the last draw, (1 + features, outputs).
        self._extent: tuple[Array, Array] | None = None  # Some s, and the largest Σⱼ sⱼ xᵢⱼ².

    def curvature(self, z: Array, block: Block) -> Array:
        """Each row's weight times the curvature of its loss."""
        return block.weighted(self.objective.loss.curvature(self.xp, z))

    def column_sums(self, theta: Array, power: int, block: Block) -> Array:
        """Σ w c x^power for each column of [1, X] and each output."""
        curvature = self.curvature(logits(self.xp, theta, block.X), block)
        return self._weighted(block.X if power == 1 else block.X * block.X, curvature)

    def _weighted(self, X: Array, curvature: Array) -> Array:
        xp = self.xp
        sums = xp.concat([xp.sum(curvature, axis=0)[None, :], xp.matmul(X.T, curvature)])
        return xp.cast(sums, xp.double)

    def exact_sums(self, theta: Array, power: int) -> Array:
        """`column_sums` over all rows."""
        summarise = partial(self.column_sums, theta, power)
        least = self.objective.least_block_rows
        sums = self.rows.sum(summarise, scratch=self._scratch, at_least=least)
        self.rows.require_finite(sums)
        return sums

    def reach(self, step: Array) -> list[float]:
        """For each output, a bound on how far `step` moves any logit; infinite if none is known."""
        if self._extent is None:
            return [math.inf] * step.shape[1]
        xp, (scale, largest) = self.xp, self._extent
        squares = xp.sum(step[1:, :] ** 2 / xp.cast(scale, xp.double), axis=0)
        return xp.floats(xp.abs(step[0, :]) + xp.sqrt(squares * xp.cast(largest, xp.double)))

    def grams(
        self, theta: Array, form: Form, outputs: list[int], careful: bool
    ) -> tuple[Array | None, list[Array]]:
        """The exact diagonal if a sample was drawn, and Σ w c xxᵀ for the given outputs.

        The shared form has one c for all outputs, and the joint form is Σ w ppᵀ ⊗ xxᵀ. A `careful`
        draw spends a pass on the diagonal first, where others go by that of the last draw.
        """
        rows, xp, k = self.rows, self.xp, theta.shape[1]
        width = (1 + rows.n_features) * (k if form is Form.JOINT else 1)
        # With few rows for each unknown, every row matters, and the inverse is the larger cost.
        is_cheap = (
            rows.n_rows * width**2 * len(outputs) < speed.EXACT_HESSIAN_FLOPS
            or rows.n_rows < 2 * width
        )
        is_cheap = is_cheap or rows.rotation is not None
        if is_cheap and form is not Form.SHARED:
            every_row = partial(self._every_row, theta, form, outputs)
            return None, list(rows.sum(every_row, scratch=2 * width))

        size = sample_size(rows, form)
        # The even share keeps in large groups of flat rows that no single column marks out.
        even = 1.0 if is_cheap else size / (16 * rows.n_rows)
        scale = xp.cast(_within_float32(xp, self._shares(theta, careful), size), rows.dtype)

        def square(drawn: tuple[Any, ...]) -> tuple[Any, ...]:
            return *drawn[:2], *(gram(xp, parts) for parts in drawn[2:])

        self._diagonal, largest, *grams = rows.sum(
            partial(self._draw, theta, form, outputs, scale, even),
            scratch=self._scratch,
            at_least=self.objective.least_block_rows,
            finish=square,
            runs=max(2, min(size // (4 * width), 16) // 2 * 2),
        )
        rows.require_finite(self._diagonal)
        self._extent = scale[1:, :], largest.values
        return self._diagonal, grams

    def whitened_gram(self, theta: Array, form: Form, output: int, root: Array) -> Array:
        """WHWᵀ without the penalty, from all rows. W is (parameters, classes or 1, 1 + n)."""
        xp, (width, k, size) = self.xp, root.shape
        columns = xp.reshape(xp.permute_dims(root, (2, 1, 0)), (size, -1))

        def gram_of(block: Block) -> Array:
            z, moves = logits(xp, theta, block.X), logits(xp, columns, block.X)
            if form is not Form.JOINT:
                return gram(xp, [moves * xp.sqrt(self.curvature(z, block)[:, output])[:, None]])
            p, moves = softmax(xp, z)[:, :, None], xp.reshape(moves, (-1, k, width))
            weight = p if block.weight is None else p * block.weight[:, None, None]
            spread = xp.sqrt(weight) * (moves - xp.sum(p * moves, axis=1, keepdims=True))
            return gram(xp, [xp.reshape(spread, (-1, width))])

        return self.rows.sum(gram_of, scratch=3 * k * width)

    def _shares(self, theta: Array, careful: bool) -> Array:
        """Factors s on [1, X] such that Σᵢ wᵢ cᵢ Σⱼ sⱼ xᵢⱼ² is about 1 for each output."""
        rows, xp, diagonal = self.rows, self.xp, self._diagonal
        if careful:
            diagonal = self.exact_sums(theta, 2)
        elif diagonal is None:  # A column too rare to show in a probe makes its rows certain.
            count = max(_PROBE_ROWS, min(16 * rows.n_features, rows.n_rows // 32))
            diagonal = self.probed_diagonal(theta, count)
        slopes = 0.75 / rows.n_features / (diagonal[1:, :] + self.objective.penalty.l2)
        return xp.concat([0.25 / diagonal[:1, :], slopes])

    def probed_diagonal(self, theta: Array, count: int) -> Array:
        """Σ w c x² for each column of [1, X] and each output, estimated from so many rows."""
        rows = self.rows
        if count >= rows.n_rows / 3:  # Gathering a row costs as much as squaring it twice.
            return self.exact_sums(theta, 2)
        found = self.xp.sum(rows.map_sample(partial(self._probed, theta), count), axis=0)
        return found[1:, :] * (rows.total_weight / found[0, :])

    def _probed(self, theta: Array, block: Block) -> Array:
        """A block's weight, above its part of the diagonal; as one entry of a stack."""
        xp, sums = self.xp, self.column_sums(theta, 2, block)
        weight = xp.cast(xp.sum(block.shares(xp)), xp.double)
        return xp.concat([xp.zeros_like(sums[:1, :]) + weight, sums])[None, ...]

    def _every_row(self, theta: Array, form: Form, outputs: list[int], block: Block) -> Any:
        z = logits(self.xp, theta, block.X)
        if form is Form.JOINT:
            factors = [self._factor(block.X, block.shares(self.xp)[:, 0], z)]
        else:
            curvature = self.curvature(z, block)
            factors = [self._factor(block.X, curvature[:, j]) for j in outputs]
        return tuple(gram(self.xp, [factor]) for factor in factors)

    def _draw(
        self, theta: Array, form: Form, outputs: list[int], scale: Array, even: float, block: Block
    ) -> tuple[Any, ...]:
        xp, k = self.xp, theta.shape[1]
        z, squares = logits(xp, theta, block.X), block.X * block.X
        strength = self.curvature(z, block)
        diagonal = self._weighted(squares, strength)
        leverage, chance = _chances(xp, logits(xp, scale, squares), strength, even)
        if form is not Form.EACH:
            chance = xp.sum(chance, axis=1, keepdims=True) / k
            strength = xp.sum(strength, axis=1, keepdims=True) / k
        draws = xp.cast(row_draws(xp, block.start, z.shape[0]), chance.dtype)
        factors = []
        for j in outputs:
            picked = xp.nonzero(draws < chance[:, j])[0]
            X = xp.take(block.X, picked, axis=0)
            share = 1 / xp.minimum(xp.take(chance[:, j], picked), 1.0)
            if form is Form.JOINT:
                share = share if block.weight is None else share * xp.take(block.weight, picked)
                factors.append([self._factor(X, share, xp.take(z, picked, axis=0))])
            else:
                factors.append([self._factor(X, share * xp.take(strength[:, j], picked))])
        return diagonal, Largest(xp.max(leverage, axis=0)), *factors

    def _factor(self, X: Array, weight: Array, z: Array | None = None) -> Array:
        """The rows √w [1, x], or with logits √w softmax(z) ⊗ [1, x]."""
        xp = self.xp
        root = xp.cast(xp.sqrt(weight), self.dtype)[:, None]
        factor = weighted_design(xp, xp.cast(X, self.dtype), root, float(self.objective.intercept))
        return factor if z is None else by_class(xp, written_out(factor), xp.cast(z, self.dtype))
