"""How uncertain the coefficients of a linear or binary logistic fit are.

The inverse Hessian is kept as BBᵀ, with B from a square root of the weighted scatter. So standard
errors have as many digits as the coefficients, where inverting XᵀX would lose half.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import Block, Largest, Rows
from xpml.data.labels import Labels
from xpml.linalg.columns import ranges
from xpml.linalg.moments import DOUBLE_CONDITION, Moments, correlations
from xpml.linalg.null_space import NullSpace, Spectrum, spectrum
from xpml.linalg.square_roots import scatter_root, summarise
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.objectives.penalties import Penalty
from xpml.solvers.linear import sandwich
from xpml.solvers.linear.explained import Explained, Residuals, explained
from xpml.solvers.linear.uncertainty import Uncertainty

_MOST_FEATURES = 10_000  # A stated limit: each n × n matrix takes 800 MB.
# In units of the rounding of one prediction: the residuals that an exact fit leaves, and how far
# from its optimum a solver may leave it.
_EXACT_RESIDUAL, _EXACT_DISTANCE = 2, 1000


class Errors(NamedTuple):
    """Which standard errors are wanted. With `groups` they are robust in any case."""

    robust: bool
    class_factors: list[float]  # The class weights of y = 0 and 1, which are not repeated rows.
    groups: Labels | None = None


class Inference(NamedTuple):
    """All that the tests and intervals are made from."""

    uncertainty: Uncertainty
    log_likelihood: float
    n_parameters: float  # Those that the data determines; a penalty makes some count in part.
    noise: float  # The variance of a linear fit's residuals, or 1.
    n_groups: int | None  # Those with any weight.
    explained: Explained


class _Root(NamedTuple):
    """B of shape (1 + features, rank), which acts on [1, x − centre]; and what it leaves open."""

    B: Array
    centre: Array
    is_identified: Array
    null: NullSpace | None
    has_constant: bool  # An intercept, or columns that add up to one.


def infer(objective: LinearObjective, theta: Array, eps: float, errors: Errors) -> Inference:
    """At θ of shape (1 + features, 1), which is the optimum rounded to a precision of `eps`."""
    _require_covered(objective)
    rows, xp, is_linear = objective.rows, objective.rows.xp, objective.loss.is_quadratic
    m, n_groups = rows.total_weight, _count_groups(rows, errors.groups)
    costs, gradient = replace(objective, penalty=Penalty())(theta)
    rows.require_finite(gradient)
    loss = m * float(costs[0])
    root = _inverse_root(objective, _curved(objective, theta))
    B, is_known = uncentred(xp, root.B, root.centre), root.is_identified
    n_parameters = B.shape[1] - float(xp.sum(objective.penalty.curvature * B[1:, :] ** 2))
    freedom = _freedom(m, n_parameters)
    noise = 2 * loss / freedom if is_linear else 1.0

    gradient = m * gradient
    gradient[1:, :] += objective.penalty(xp, theta[1:, :])[1]
    distance = float(xp.sum(xp.matmul(B.T, gradient) ** 2))
    rounding = _rounding(rows, theta, eps) if is_linear or distance > noise else 0.0
    _require_optimum(distance, noise + (_EXACT_DISTANCE * rounding) ** 2)
    if not (is_linear or objective.penalty):
        _require_overlap(rows, xp.matmul(B, xp.matmul(B.T, gradient)))
    likelihood, exact = -loss, (_EXACT_RESIDUAL * rounding) ** 2
    if is_linear and 2 * loss - distance <= exact:
        # Rounding is no random noise, so it cannot test a coefficient that it may have made.
        reach = distance**0.5 + _EXACT_RESIDUAL * rounding
        is_real = xp.abs(theta[:, 0]) > 2 * reach * xp.linalg.vector_norm(B, axis=1)
        is_known, likelihood = is_known & is_real, math.nan
    elif is_linear:
        likelihood = -m / 2 * (math.log(4 * math.pi * loss / m) + 1)

    middle: Array = noise
    if errors.robust or errors.groups is not None:
        about = rows.but(shift=root.centre)
        at = centred(xp, theta, root.centre)
        scores = sandwich.Scores(xp, objective.loss, at, root.B, errors.class_factors)
        if errors.groups is None or n_groups is None:
            middle = sandwich.by_row(about, scores) * (m / freedom if is_linear else 1.0)
        else:  # With the small-sample correction of statsmodels.
            middle, count = sandwich.by_group(about, scores, errors.groups)
            middle *= n_groups / (n_groups - 1) * (count - 1) / _freedom(count, n_parameters)
    found, fit = Uncertainty(theta, root.centre, root.B, middle, is_known, root.null), Explained()
    if is_linear:
        fit = explained(objective, found, Residuals(2 * loss, freedom, exact), root.has_constant)
    return Inference(found, likelihood, n_parameters, noise, n_groups, fit)


def _freedom(m: float, n_parameters: float) -> float:
    """m − p, or NaN if that is no more than the rounding of p."""
    return m - n_parameters if m - n_parameters > 1e-9 * m else math.nan


def _require_covered(objective: LinearObjective) -> None:
    if objective.penalty.l1:
        raise ValueError(
            f"A fit with l1={objective.penalty.l1:g} has no summary: the penalty chose its columns "
            "by looking at y and shrank the rest, so the usual errors and p-values would be too "
            "small. Fit with l1=0: on all the columns, or on the chosen ones with other rows."
        )
    if (n := objective.rows.n_features) > _MOST_FEATURES:
        raise ValueError(f"summary takes at most {_MOST_FEATURES:,} features, not {n:,}.")


def _count_groups(rows: Rows, groups: Labels | None) -> int | None:
    if groups is None:
        return None
    if (count := sum(total > 0 for total in groups.totals(rows.weight))) < 2:
        raise ValueError(
            "groups has only one group with any weight, but cluster-robust errors compare "
            "groups: they need two, and are reliable from about 40."
        )
    return count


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
    xp, n, has_constant = rows.xp, rows.n_features, objective.intercept
    ridge = (objective.penalty.curvature * xp.ones((n, 1), dtype=xp.double))[:, 0]
    summary = summarise(rows)
    is_identified, null = xp.ones(1 + n, dtype=xp.bool), None
    is_plain = (
        isinstance(summary, Moments)
        and bool(xp.all(summary.squares > 0))
        and summary.is_conditioned(DOUBLE_CONDITION / 100)
    )
    if isinstance(summary, Moments) and is_plain and objective.intercept:
        scale, system = correlations(xp, summary.scatter + xp.diag(ridge))
        slopes = xp.invert_triangle(xp.linalg.cholesky(system)).T / scale[:, None]
    else:
        about_mean = scatter_root(summary)
        summary = about_mean.for_model(objective.intercept)
        found = spectrum(summary, ridge if objective.penalty else None)
        slopes, is_identified = found.basis / found.sizes, _identified(xp, found, summary.mean)
        null = found.null_space(xp)
        if objective.loss.is_quadratic and not (has_constant or is_plain):
            # Centring lowers the rank only if some combination of the columns is constant.
            whole = spectrum(summary) if objective.penalty else found
            has_constant = spectrum(about_mean).sizes.shape[0] < whole.sizes.shape[0]
    # About the mean, the intercept is independent of the slopes.
    B = xp.concat([xp.zeros((1, slopes.shape[1]), dtype=xp.double), slopes])
    if objective.intercept:
        level = xp.eye(1 + n, 1, dtype=xp.double) / summary.weight**0.5
        B = xp.concat([level, B], axis=1)
    return _Root(B, summary.mean, is_identified, null, has_constant)


def _identified(xp: Namespace, found: Spectrum, mean: Array) -> Array:
    """Whether θ₀, and each slope, stays put as θ moves through the null space."""
    is_free = xp.linalg.vector_norm(found.null, axis=0) > found.blur
    reach = xp.where(is_free, mean / found.scale, 0.0)
    drift = xp.linalg.vector_norm(xp.matmul(found.null, reach))
    is_level = drift <= max(found.blur, 1e-14) * (xp.linalg.vector_norm(reach) + 1)
    return xp.concat([xp.reshape(is_level, (1,)), ~is_free])


def _require_overlap(rows: Rows, newton_step: Array) -> None:
    """Where classes separate, a Newton step moves logits by about 1 however far the fit went."""
    xp = rows.xp

    def reach(block: Block) -> Largest:
        moved = xp.abs(logits(xp, newton_step, block.X))[:, 0]
        return Largest(xp.max(moved if block.weight is None else moved * xp.sign(block.weight)))

    if rows.sum(reach, scratch=3).values > 0.5:
        low, high = ranges(rows)
        j = int(xp.argmax(xp.abs(newton_step[1:, 0]) * (high - low)))
        raise ValueError(
            "Some or all rows are perfectly separable, most of all by column "
            f"{j if rows.names is None else rows.names[j]!r}, so with l2=0 the coefficients have "
            "no optimum and no standard errors: set l2 > 0, or drop that column."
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
