"""How uncertain the coefficients of a linear or binary logistic fit are.

The inverse Hessian is kept as BBᵀ, with B from a square root of the weighted scatter. So standard
errors have as many digits as the coefficients, where inverting XᵀX would lose half.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import Block, Largest, Rows
from xpml.linalg.moments import DOUBLE_CONDITION, Moments, correlations
from xpml.linalg.null_space import Spectrum, spectrum
from xpml.linalg.square_roots import scatter_root, summarise
from xpml.objectives.centring import through
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.penalties import Penalty

_MOST_FEATURES = 10_000  # A stated limit: each n × n matrix takes 800 MB.
# In units of the rounding of one prediction: the residuals that an exact fit leaves, and how far
# from its optimum a solver may leave it.
_EXACT_RESIDUAL, _EXACT_DISTANCE = 2, 1000


class Inference(NamedTuple):
    """θ and its standard errors, with θ₀ first; NaN where the data leaves one open."""

    theta: Array
    stderr: Array
    log_likelihood: float
    n_parameters: float  # Those that the data determines; a penalty makes some count in part.


class _Root(NamedTuple):
    """B of shape (1 + features, rank), which acts on [1, x]; and which entries of θ are known."""

    B: Array
    is_identified: Array


def infer(
    objective: LinearObjective, theta: Array, eps: float, robust: bool, class_factors: list[float]
) -> Inference:
    """At θ of shape (1 + features, 1), which is the optimum rounded to a precision of `eps`.

    `class_factors` are those in the rows' weights for y = 0 and y = 1, which are no repeats.
    """
    rows, xp, is_linear = objective.rows, objective.rows.xp, objective.loss.is_quadratic
    if rows.n_features > _MOST_FEATURES:
        raise ValueError(
            f"summary takes at most {_MOST_FEATURES:,} features, not {rows.n_features:,}."
        )
    m, l2 = rows.total_weight, objective.penalty.l2
    costs, gradient = replace(objective, penalty=Penalty())(theta)
    rows.require_finite(gradient)
    loss = m * float(costs[0])
    B, is_identified = _inverse_root(objective, _curved(objective, theta))
    n_parameters = B.shape[1] - l2 * float(xp.sum(B[1:, :] ** 2))
    freedom = m - n_parameters if m - n_parameters > 1e-9 * m else math.nan
    noise = 2 * loss / freedom if is_linear else 1.0

    gradient = m * gradient
    gradient[1:, :] += objective.penalty(xp, theta[1:, :])[1]
    distance = float(xp.sum(xp.matmul(B.T, gradient) ** 2))
    rounding = _rounding(rows, theta, eps) if is_linear or distance > noise else 0.0
    _require_optimum(distance, noise + (_EXACT_DISTANCE * rounding) ** 2)
    if not (is_linear or l2):
        _require_overlap(rows, xp.matmul(B, xp.matmul(B.T, gradient)))
    if robust:
        inflation = m / freedom if is_linear else 1.0
        variance = _sandwich(objective, theta, B, class_factors) * inflation
    else:
        variance = noise * xp.sum(B * B, axis=1)
    likelihood = -loss
    if is_linear and 2 * loss - distance <= (_EXACT_RESIDUAL * rounding) ** 2:
        # Rounding is no random noise, so it cannot test a coefficient that it may have made.
        reach = distance**0.5 + _EXACT_RESIDUAL * rounding
        is_real = xp.abs(theta[:, 0]) > 2 * reach * xp.linalg.vector_norm(B, axis=1)
        is_identified, likelihood = is_identified & is_real, math.nan
    elif is_linear:
        likelihood = -m / 2 * (math.log(4 * math.pi * loss / m) + 1)
    stderr = xp.where(is_identified, xp.sqrt(variance), math.nan)
    return Inference(theta[:, 0], stderr, likelihood, n_parameters)


def _curved(objective: LinearObjective, theta: Array) -> Rows:
    """The features, with each row weighted as in the Hessian."""
    rows, xp, loss = objective.rows.features(), objective.rows.xp, objective.loss
    if loss.is_quadratic:
        return rows

    def weight(block: Block) -> Array:
        curvature = xp.maximum(loss.curvature(xp, logits(xp, theta, block.X)), 1e-100)
        return block.weighted(curvature)[:, 0]

    return rows.but(weight=rows.map(weight, scratch=SCRATCH_PER_LOGIT))


def _inverse_root(objective: LinearObjective, rows: Rows) -> _Root:
    xp, n, l2 = rows.xp, rows.n_features, objective.penalty.l2
    summary = summarise(rows)
    is_identified = xp.ones(1 + n, dtype=xp.bool)
    if (
        isinstance(summary, Moments)
        and objective.intercept
        and xp.all(summary.squares > 0)
        and summary.is_conditioned(DOUBLE_CONDITION / 100)
    ):
        scale, system = correlations(xp, summary.scatter + l2 * xp.eye(n, dtype=xp.double))
        slopes = xp.invert_triangle(xp.linalg.cholesky(system)).T / scale[:, None]
    else:
        summary = scatter_root(summary).for_model(objective.intercept)
        found = spectrum(summary, l2)
        slopes, is_identified = found.basis / found.sizes, _identified(xp, found, summary.mean)
    # About the mean, the intercept is independent of the slopes.
    B = through(xp, summary.mean, 0.0, slopes)
    if objective.intercept:
        level = xp.eye(1 + n, 1, dtype=xp.double) / summary.weight**0.5
        B = xp.concat([level, B], axis=1)
    return _Root(B, is_identified)


def _identified(xp: Namespace, found: Spectrum, mean: Array) -> Array:
    """Whether θ₀, and each slope, stays put as θ moves through the null space."""
    is_free = xp.linalg.vector_norm(found.null, axis=0) > found.blur
    reach = xp.where(is_free, mean / found.scale, 0.0)
    drift = xp.linalg.vector_norm(xp.matmul(found.null, reach))
    is_level = drift <= max(found.blur, 1e-14) * (xp.linalg.vector_norm(reach) + 1)
    return xp.concat([xp.reshape(is_level, (1,)), ~is_free])


def _sandwich(objective: LinearObjective, theta: Array, B: Array, factors: list[float]) -> Array:
    """The diagonal of H⁻¹ (Σ w r² xxᵀ) H⁻¹, with the middle summed in whitened coordinates."""
    rows, xp = objective.rows, objective.rows.xp
    products = partial(_score_products, objective, theta, B, factors)
    middle = rows.sum(products, scratch=2 * B.shape[1], at_least=256)
    return xp.maximum(xp.sum(xp.matmul(B, middle) * B, axis=1), 0.0)


def _score_products(
    objective: LinearObjective, theta: Array, B: Array, factors: list[float], block: Block
) -> Array:
    xp = objective.rows.xp
    residual = objective.loss.evaluate(xp, logits(xp, theta, block.X), block.y)[1]
    if block.weight is not None:
        factor = factors[0] + (factors[1] - factors[0]) * block.y
        residual = residual * xp.sqrt(block.weight[:, None] * factor)
    scores = logits(xp, B, block.X) * residual
    return xp.matmul(scores.T, scores)


def _require_overlap(rows: Rows, newton_step: Array) -> None:
    """Where classes separate, a Newton step moves logits by about 1 however far the fit went."""
    xp = rows.xp

    def reach(block: Block) -> Largest:
        moved = xp.abs(logits(xp, newton_step, block.X))[:, 0]
        return Largest(xp.max(moved if block.weight is None else moved * xp.sign(block.weight)))

    if rows.sum(reach, scratch=3).values > 0.5:
        raise ValueError(
            "Some or all rows are perfectly separable, so with l2=0 the coefficients have no "
            "optimum and no standard errors: set l2 > 0, or drop the separating column."
        )


def _rounding(rows: Rows, theta: Array, eps: float) -> float:
    """The norm, over the rows, of the error in predictions from rounding each of their terms."""
    xp = rows.xp
    sizes = xp.concat([xp.ones(1, dtype=xp.double), xp.sqrt(rows.mean(2))])
    return eps * rows.total_weight**0.5 * float(xp.sum(sizes * xp.abs(theta[:, 0])))


def _require_optimum(distance: float, allowed: float) -> None:
    """The formulas hold at the optimum only, so refuse a θ that is a standard error from it."""
    if distance > allowed:
        raise ValueError(
            "The coefficients are not the optimum for these rows, so they have no standard errors: "
            "pass the X, y and sample_weight of the fit, and fit with solver='auto'."
        )
