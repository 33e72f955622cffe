"""The cost and gradient of any loss on the logits θ₀ + Xθ'."""

from dataclasses import dataclass
from functools import partial

from xpml.backend import Array, Namespace
from xpml.data import Block, Rows
from xpml.objectives.losses import Loss
from xpml.objectives.penalties import Penalty

#: Temporary floats for each logit while a loss is evaluated.
SCRATCH_PER_LOGIT = 6


def logits(xp: Namespace, theta: Array, X: Array) -> Array:
    """θ₀ + Xθ' for θ of shape (1 + features, outputs)."""
    return xp.matmul(X, theta[1:, :]) + theta[0, :]


def block_terms(xp: Namespace, loss: Loss, z: Array, block: Block) -> tuple[Array, Array]:
    """A block's summed losses at the logits z, and their gradient for θ."""
    losses, residual = loss.evaluate(xp, z, block.y)
    losses, residual = block.weighted(losses), block.weighted(residual)
    gradient = xp.concat([xp.sum(residual, axis=0)[None, :], xp.matmul(block.X.T, residual)])
    return xp.cast(xp.sum(losses, axis=0), xp.double), xp.cast(gradient, xp.double)


def _terms_at(xp: Namespace, loss: Loss, theta: Array, block: Block) -> tuple[Array, Array]:
    return block_terms(xp, loss, logits(xp, theta, block.X), block)


@dataclass(frozen=True)
class LinearObjective:
    """(Σ loss + penalty) / m over some rows. Without `intercept`, θ₀ gets no gradient."""

    rows: Rows
    loss: Loss
    penalty: Penalty
    intercept: bool = True

    def __call__(self, theta: Array) -> tuple[Array, Array]:
        """The cost of each independent column of θ, or one for them all, and the gradient."""
        rows, xp = self.rows, self.rows.xp
        terms = partial(_terms_at, xp, self.loss, xp.cast(theta, rows.dtype))
        scratch = SCRATCH_PER_LOGIT * theta.shape[1]
        costs, gradient = rows.sum(terms, scratch=scratch, at_least=self.least_block_rows)
        costs, gradient = self.penalised(theta, costs, gradient)
        return costs / rows.total_weight, gradient / rows.total_weight

    def penalised(self, theta: Array, costs: Array, gradient: Array) -> tuple[Array, Array]:
        """m times the cost and gradient, from the sums of `block_terms`, which it overwrites."""
        if self.penalty:
            axis = None if self.loss.couples_outputs else 0
            value, pull = self.penalty(self.rows.xp, theta[1:, :], axis)
            costs = costs + value
            gradient[1:, :] += pull
        if not self.intercept:
            gradient[0, :] = 0.0
        return costs, gradient

    def on(self, rows: Rows) -> "LinearObjective":
        """The same formula on other rows."""
        return LinearObjective(rows, self.loss, self.penalty, self.intercept)

    def standardised(self) -> "LinearObjective":
        """The same costs on columns that are divided by the penalty's scale, which is then 1."""
        rows = self.rows.but(unscale=1 / self.penalty.scale[:, 0])
        return LinearObjective(
            rows, self.loss, Penalty(self.penalty.l2, self.penalty.l1), self.intercept
        )

    def in_float64(self) -> "LinearObjective":
        return self.on(self.rows.in_float64())

    @property
    def least_block_rows(self) -> int:
        """A block should outweigh the gradient that it adds to the total."""
        return min(16 * self.rows.n_outputs + 48, 512)
