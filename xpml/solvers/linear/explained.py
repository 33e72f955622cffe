"""How much of y a linear fit explains: R², and the F test of all its slopes at once."""

import math
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import Block
from xpml.linalg.moments import moments
from xpml.objectives.linear_model import LinearObjective, logits
from xpml.solvers.linear.uncertainty import Uncertainty

# An eigenvalue below this share of the largest is the rounding of a sum over millions of rows.
_LEAST_VARIANCE = 1e-12


class Explained(NamedTuple):
    """Each is NaN where it has no meaning."""

    r_squared: float = math.nan
    adjusted_r_squared: float = math.nan
    f_statistic: float = math.nan
    n_tested: float = math.nan  # The F test's first degrees of freedom.


class Residuals(NamedTuple):
    """What a linear fit leaves."""

    squares: float  # Σ w r²
    freedom: float  # m − p
    rounding: float  # A sum of squares up to this is not noise.


def explained(
    objective: LinearObjective, found: Uncertainty, left: Residuals, has_constant: bool
) -> Explained:
    """Beside the best constant if the model can make one, and otherwise beside 0."""
    rows, xp, m = objective.rows, objective.rows.xp, objective.rows.total_weight
    target = moments(rows.targets(), diagonal=True)
    total, mean = xp.scalars(target.squares[0], target.mean[0])
    total, level = (total, mean) if has_constant else (total + m * mean * mean, 0.0)
    if total <= left.rounding:
        return Explained()
    share = left.squares / total
    if isinstance(found.M, float):
        penalty = 2 * float(objective.penalty(xp, found.theta[1:, :], None)[0])
        gain, n_tested = max(total - left.squares - penalty, 0.0), m - left.freedom - has_constant
        wald = gain / found.M if found.M else math.inf
    else:
        n_tested = found.B.shape[1] - has_constant
        wald = _robust_wald(objective, found, level, has_constant) if n_tested else math.nan
    statistic = wald / n_tested if n_tested > 0 else math.nan
    return Explained(1 - share, 1 - share * (m - has_constant) / left.freedom, statistic, n_tested)


def _robust_wald(
    objective: LinearObjective, found: Uncertainty, level: float, has_constant: bool
) -> float:
    """γᵀM⁻¹γ for the fit γ in whitened coordinates, leaving out the direction of a constant."""
    rows, xp, B, M = objective.rows, objective.rows.xp, found.B, found.M

    def projections(block: Block) -> Array:
        both = xp.concat([block.y - level, xp.ones_like(block.y)], axis=1)
        return xp.matmul(logits(xp, B, block.X).T, block.weighted(both))

    if not xp.all_finite(M):
        return math.nan
    both = rows.but(shift=found.centre).sum(projections, scratch=B.shape[1], at_least=256)
    if has_constant:
        M = _without(xp, _without(xp, M, both[:, 1:]).T, both[:, 1:])
    variances, axes = xp.linalg.eigh(M)
    variances, axes = variances[int(has_constant) :], axes[:, int(has_constant) :]
    if variances[0] <= _LEAST_VARIANCE * variances[-1]:
        return math.nan  # Too few groups, or a column that is non-zero in only one.
    return float(xp.sum(xp.matmul(both[:, 0], axes) ** 2 / variances))


def _without(xp: Namespace, A: Array, direction: Array) -> Array:
    """A's columns less their parts along one direction."""
    return A - direction * (xp.matmul(direction.T, A) / xp.sum(direction * direction))
