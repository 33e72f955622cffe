"""Curvature-weighted Gram matrices of [1, X], estimated from a sample of rows.

A uniform sample would miss rare columns and rare classes. So a row is drawn in proportion to its
curvature times its leverage, and is weighted by the inverse of that chance.
"""

from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from xpml.backend import Array
from xpml.backend.random import row_draws
from xpml.data.rows import Block, Rows
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.losses import softmax

_EXACT_FLOPS = 3e7  # Below this, drawing a sample costs more than it saves.
_MAX_LEVERAGE = 1e9


class Form(Enum):
    """How much of the Hessian is kept."""

    JOINT = "one matrix over all softmax classes"
    EACH = "a matrix for each output"
    SHARED = "one matrix, scaled by each output's mean curvature"
    DIAGONAL = "the diagonal on centred columns"


class Leverage(NamedTuple):
    """`rows` noted with 1 + Σⱼ xⱼ² / (n mean_squareⱼ), which averages 2, and the largest note."""

    rows: Rows
    probe: Block
    mean_square: Array
    largest: float


def sample_size(rows: Rows, form: Form) -> int:
    """The number of rows that a dense Hessian is estimated from."""
    n = rows.n_features * (rows.n_outputs if form is Form.JOINT else 1)
    return min(rows.n_rows, max(10_000, min(200 * n, 20_000), 30 * n))


class Sampler:
    """Draws rows for the Hessians of one objective."""

    def __init__(self, objective: LinearObjective) -> None:
        self.objective, self.rows, self.xp = objective, objective.rows, objective.rows.xp
        self._last_curvature: Array | None = None
        self._has_drawn = False

    @cached_property
    def leverage(self) -> Leverage:
        """Columns are scaled by a probe: one that is too rare to show there makes rows certain."""
        rows, xp, n = self.rows, self.xp, self.rows.n_features
        probe = rows.probe(max(1024, min(16 * n, rows.n_rows // 32)))
        mean_square = xp.sum(probe.X * probe.X, axis=0) / probe.X.shape[0]
        mean_square = xp.minimum(xp.maximum(mean_square, 1e-20), 1e30)
        scale = 1 / (n * mean_square)
        notes = rows.map(
            lambda block: xp.minimum(1 + xp.row_squares(block.X, scale), _MAX_LEVERAGE),
            scratch=0 if xp.on_gpu else n,
        )
        self._has_drawn = True
        return Leverage(rows.but(note=notes), probe, mean_square, float(xp.max(notes)))

    def reach(self, step: Array) -> list[float]:
        """For each output, a bound on how far `step` moves any logit; infinite if none is known."""
        xp = self.xp
        if not self._has_drawn or not self.leverage.largest < _MAX_LEVERAGE:
            return [xp.inf] * step.shape[1]
        _, _, mean_square, largest = self.leverage
        squares = xp.matmul(xp.cast(mean_square, xp.wide), step[1:, :] ** 2)
        return xp.floats(xp.abs(step[0, :]) + xp.sqrt(squares * (largest * self.rows.n_features)))

    def grams(self, theta: Array, form: Form, outputs: list[int]) -> tuple[Array, list[Array]]:
        """Each output's total curvature Σwc, and Σ w c xxᵀ for the given outputs.

        The shared form has one c for all outputs, and the joint form is Σ w ppᵀ ⊗ xxᵀ.
        """
        rows, xp, k = self.rows, self.xp, theta.shape[1]
        width = (1 + rows.n_features) * (k if form is Form.JOINT else 1)
        size, usual = sample_size(rows, form), None
        if rows.n_rows * width**2 * len(outputs) > _EXACT_FLOPS:
            rows, usual = self.leverage.rows, self._usual_curvature(theta, form)
        rate = size / (2 * self.rows.total_weight)

        def draw(block: Block) -> tuple[Any, ...]:
            z = logits(xp, theta, block.X)
            weight = 1.0 if block.weight is None else block.weight[:, None]
            curvature = self.objective.loss.curvature(xp, z) * weight
            totals = xp.cast(xp.sum(curvature, axis=0), xp.wide)
            if form is not Form.EACH and k > 1:
                curvature = xp.sum(curvature, axis=1, keepdims=True) / k
            strength = xp.ones_like(curvature) * weight if form is Form.JOINT else curvature
            if usual is None:
                return totals, *([self._factor(form, block.X, z, strength[:, j])] for j in outputs)
            leverage: Array = block.note
            # A share for leverage alone keeps rare columns in, however flat their rows are.
            chance = (curvature / usual + weight / 16) * (rate * leverage)[:, None]
            draws = xp.cast(row_draws(xp, block.start, z.shape[0]), chance.dtype)
            factors = []
            for j in outputs:
                picked = xp.nonzero(draws < chance[:, j])[0]
                share = xp.take(strength[:, j], picked) / xp.minimum(
                    xp.take(chance[:, j], picked), 1.0
                )
                its_z = xp.take(z, picked, axis=0) if form is Form.JOINT else z
                factors.append([self._factor(form, xp.take(block.X, picked, axis=0), its_z, share)])
            return totals, *factors

        def square(drawn: tuple[Any, ...]) -> tuple[Array, ...]:
            factors = (parts[0] if len(parts) == 1 else xp.concat(parts) for parts in drawn[1:])
            return drawn[0], *(xp.matmul(factor.T, factor) for factor in factors)

        runs = max(2, min(size // (4 * width), 16) // 2 * 2)
        totals, *grams = rows.sum(draw, scratch=SCRATCH_PER_LOGIT * k, finish=square, runs=runs)
        self._last_curvature = totals / self.rows.total_weight
        return totals, grams

    def _factor(self, form: Form, X: Array, z: Array, strength: Array) -> Array:
        """Rows whose Gram matrix is the wanted sum, in float64 so that flat directions survive."""
        xp = self.xp
        root = xp.sqrt(xp.cast(strength, xp.wide))[:, None]
        factor = xp.concat([root if self.objective.intercept else 0 * root, X * root], axis=1)
        if form is not Form.JOINT:
            return factor
        spread = softmax(xp, xp.cast(z, xp.wide))[:, :, None] * factor[:, None, :]
        return xp.reshape(spread, (X.shape[0], z.shape[1] * factor.shape[1]))

    def _usual_curvature(self, theta: Array, form: Form) -> Array:
        """A guess at the mean curvature, which sets the rate of drawing before it is known."""
        xp, probe = self.xp, self.leverage.probe
        curvature = self.objective.loss.curvature(xp, logits(xp, theta, probe.X))
        usual = xp.sum(curvature, axis=0) / curvature.shape[0]
        if self._last_curvature is not None:
            last = xp.cast(self._last_curvature, usual.dtype)
            usual = xp.minimum(xp.maximum(usual, last / 8), 2 * last)
        return xp.maximum(usual if form is Form.EACH else xp.mean(usual)[None], 1e-25)
