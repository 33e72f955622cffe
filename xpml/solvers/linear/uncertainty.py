"""The covariance of θ in factored form, and the intervals on predictions that follow from it.

Xθ's variance is a sum of squares in these factors. From the covariance itself it would be a
difference of huge terms, with no digits left for a polynomial or a column of timestamps.
"""

import math
from dataclasses import dataclass

from xpml.backend import Array, Namespace
from xpml.data import Block, Rows
from xpml.linalg.null_space import NullSpace
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import logits
from xpml.objectives.losses import sigmoid


@dataclass(frozen=True)
class Uncertainty:
    """θ, and its covariance B M Bᵀ, where BBᵀ is the inverse Hessian."""

    theta: Array  # (1 + features, 1)
    centre: Array  # (features,)
    B: Array  # (1 + features, rank). It acts on [1, x − centre].
    M: Array | float  # (rank, rank), or a multiple of the identity.
    is_known: Array  # Whether each entry of θ has a standard error.
    null: NullSpace | None

    def _weighed(self, xp: Namespace, Z: Array) -> Array:
        return Z * self.M if isinstance(self.M, float) else xp.matmul(Z, self.M)

    def _variances(self, xp: Namespace, Z: Array) -> Array:
        """The diagonal of Z M Zᵀ."""
        return xp.maximum(xp.sum(self._weighed(xp, Z) * Z, axis=1), 0.0)

    def stderr(self, xp: Namespace) -> Array:
        variances = self._variances(xp, uncentred(xp, self.B, self.centre))
        return xp.where(self.is_known, xp.sqrt(variances), math.nan)

    def covariance(self, xp: Namespace) -> Array:
        B = uncentred(xp, self.B, self.centre)
        product = xp.matmul(self._weighed(xp, B), B.T)
        is_known = self.is_known[:, None] & self.is_known
        return xp.where(is_known, (product + product.T) / 2, math.nan)

    def intervals(self, rows: Rows, reach: float, noise: float, is_logit: bool) -> Array:
        """Xθ ± `reach` deviations, (m, 2), with the variance `noise` added to that of Xθ."""
        xp = rows.xp
        theta = centred(xp, self.theta, self.centre)

        def ends(block: Block) -> Array:
            z = logits(xp, theta, block.X)
            rows.require_finite(z)
            half = reach * xp.sqrt(self._variances(xp, logits(xp, self.B, block.X)) + noise)
            if self.null is not None:
                half = xp.where(self.null.leaves_open(xp, block.X), math.nan, half)
            both = xp.concat([z - half[:, None], z + half[:, None]], axis=1)
            return sigmoid(xp, both) if is_logit else both

        scratch = 3 * self.B.shape[0]
        return rows.but(shift=self.centre).map(ends, scratch=scratch, at_least=256)
