"""The check of a linear or logistic fit.

Moving one coefficient, with the intercept following it, would gain gⱼ² / 2Hⱼⱼ. At the optimum that
is negligible for every column, whatever its units. With L1, gⱼ is the least subgradient, and the
duality gap must be small too. The result must also survive being stored as
floats: X @ coef_ + intercept_ can cancel most of its digits.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise
from xpml.data import Rows
from xpml.data.arrays import is_float32
from xpml.linalg.columns import quantiles
from xpml.linalg.moments import Moments, centred_targets
from xpml.linalg.square_roots import ScatterRoot
from xpml.objectives.centring import centred, slopes_gradient
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty, least_gradient
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result, Stop
from xpml.optimize.stopping import PROOF_SLACK
from xpml.solvers.linear.sampling import Sampler

#: The relative gap in cost that a fit aims for, unless it is stochastic or the user says otherwise.
USUAL_TOL = 1e-8
# The rounding of a logit, as a share of the targets' deviation or of 1, that each float may have.
_SINGLE_BLUR = 1e-4
_DOUBLE_BLUR = 1e-2  # Beyond this the user is warned.
_LARGEST_SINGLE = 3e38  # Just under float32's largest number.
# Directions that are only float32's rounding are left out of an unpenalised fit, and are at most
# 1e-3 of a column. They leave the square of that as a gain.
_SINGLE_TOL = 1e-6
EXACT_FIT = 1e-4  # A cost below this share of the targets' variance counts as that much.
CERTAIN = 1e-8  # The same for a cross-entropy, which classes far apart take to nothing.
_CANCELS = (
    "The fit's terms cancel in more digits than a float has, so its predictions are rough: "
    "subtract an offset from columns that are far from 0, or drop nearly equal ones."
)
_NO_OPTIMUM = (
    "No optimum exists: some or all rows are perfectly separable, so with l2=0 the coefficients "
    "could grow without limit. The predictions are usable; set l2 > 0 for meaningful coefficients."
)
_NO_BETTER = (
    "The solver ended with a higher cost than it began with, so the model is its starting point: "
    "use solver='auto', or learning_rate='auto'."
)


class Measures(NamedTuple):
    """The cost at θ, and m times its derivatives with the columns taken about `centre`."""

    costs: Array  # One for each independent output.
    gradient: Array  # (1 + features, outputs)
    centre: Array
    curvature: Array = None  # The Hessian's diagonal in the gradient's shape, if it is known.

    @classmethod
    def of(cls, rows: Rows, costs: Array, gradient: Array, centre: Array) -> "Measures":
        """From what the objective gave on these rows, which may be shifted."""
        offset = centre if rows.shift is None else centre - rows.shift
        for_slopes = slopes_gradient(gradient, offset)
        return cls(costs, rows.total_weight * rows.xp.concat([gradient[:1, :], for_slopes]), centre)


@dataclass
class Proposal(Result):
    """A route's θ as `x`, of shape (1 + features, outputs), and what it learnt on the way.

    `measured` or `proof` spares the check its pass.
    """

    measured: Measures | None = None  # By the objective, on the user's own rows at θ.
    proof: Moments | None = None  # Well-conditioned moments, whose normal equations θ solves.
    rank: int | None = None
    summary: Moments | ScatterRoot | None = None  # For `partial_fit` to continue.


class Verdict(NamedTuple):
    """What is wrong with a result, if anything; and whether float32 would spoil it."""

    objection: str | None
    needs_float64: bool


class Best:
    """For each output, the θ of the lowest cost so far, so that no fit ends worse than it began."""

    def __init__(self, objective: LinearObjective, start: Callable[[], Array]) -> None:
        self._objective, self._start, self._costs = objective, start, None
        self.has_moved = False

    @cached_property
    def theta(self) -> Array:
        return self._start()  # A direct method that passes never asks for it.

    def consider(self, theta: Array, measured: Measures | None = None) -> bool:
        """Take θ where it is no worse, and say whether that is everywhere."""
        objective, xp = self._objective, self._objective.rows.xp
        lowest = _costs(objective, self.theta) if self._costs is None else self._costs
        costs = measured.costs if measured else _costs(objective, theta)
        is_no_worse = costs <= lowest * (1 + 100 * xp.eps(objective.rows.dtype))
        self.theta = xp.where(is_no_worse, theta, self.theta)
        self._costs = xp.where(is_no_worse, costs, lowest)
        self.has_moved = self.has_moved or bool(xp.any(is_no_worse))
        return bool(xp.all(is_no_worse))


def decided(
    objective: LinearObjective, proposals: Iterable[Proposal], best: Best, monitor: Monitor
) -> tuple[Proposal, bool]:
    """The first proposal that passes, or else the best there is; and whether it needs float64."""
    for found in proposals:
        objection = _NO_OPTIMUM if found.stop is Stop.NO_OPTIMUM and monitor.tol else None
        if found.stop.claims_success:
            tol = USUAL_TOL if found.stop is Stop.SOLVED else monitor.tol
            objection, needs_float64 = (
                proven(objective.rows, found.x, found.proof)
                if found.proof
                else check(objective, found.x, tol, found.measured)
            )
            if objection is None:
                monitor.conclude(found.stop)
                return found, needs_float64
            found.measured = None
        is_kept = best.consider(found.x, found.measured)
        if found.stop is Stop.NO_OPTIMUM or (monitor.n_iter and not monitor.allows_step()):
            break
    is_no_better = not best.has_moved and found.stop is not Stop.SOLVED
    monitor.conclude(found.stop, _NO_BETTER if is_no_better else objection)
    found = found if is_kept else replace(found, x=best.theta, measured=None)
    is_rounded = objective.rows.uses_float32
    return found, is_rounded and check(objective, found.x, 1, found.measured).needs_float64


def _costs(objective: LinearObjective, theta: Array) -> Array:
    """In float64. Without slopes, that takes no pass over X."""
    rows, xp = objective.rows, objective.rows.xp
    if xp.any(theta[1:, :] != 0):
        return objective.in_float64()(theta)[0]
    blank = rows.but(y=rows.y if rows.y.ndim == 2 else rows.y[:, None]).targets()
    blank = blank.but(y=rows.y, n_classes=rows.n_classes)
    zeros = xp.zeros((blank.n_features, theta.shape[1]), dtype=xp.double)
    return replace(objective, rows=blank, penalty=Penalty())(xp.concat([theta[:1, :], zeros]))[0]


def check(
    objective: LinearObjective,
    theta: Array,
    tol: float,
    measured: Measures | None = None,
    unit: Array | None = None,
) -> Verdict:
    """Judge θ by the user's own rows. `unit` is that of `target_unit`, if it is known."""
    rows, xp = objective.rows, objective.rows.xp
    if unit is None:
        unit = 1.0 if objective.loss.has_classes else target_unit(rows)
    if measured and measured.curvature is not None:
        return _judged(objective, theta, measured, unit, tol)
    if not xp.all_finite(theta):
        rows.locate_missing()
        return Verdict("The fit overflowed: rescale the largest columns of X.", True)
    if measured is None:
        centre = xp.zeros(rows.n_features, dtype=xp.double)
        if objective.intercept:
            centre = quantiles(rows.features()).median
        measured = Measures.of(rows, *objective(theta), centre)
    # A column's scale need only be rough, unless it is about to fail the fit.
    for is_exact in (False, True):
        curvature = _curvature(objective, theta, measured.centre, is_exact)
        verdict = _judged(objective, theta, measured._replace(curvature=curvature), unit, tol)
        if verdict.objection is None:
            break
    if rows.uses_float32 and (verdict.objection or verdict.needs_float64):
        closer = check(objective.in_float64(), theta, tol, None, unit)
        return Verdict(closer.objection, verdict.needs_float64 or closer.needs_float64)
    return verdict


def proven(rows: Rows, theta: Array, columns: Moments, unit: Array | None = None) -> Verdict:
    """The verdict on least squares from well-conditioned moments, which bound its error."""
    xp, n = rows.xp, columns.rounding.shape[0]
    if not rows.uses_float32:
        return _offset_verdict(rows, theta, columns.mean[n:], unit)
    mean, squares = columns.mean[:n, None], columns.squares[:, None]
    terms = _squared_single_terms(xp, theta[1:, :], mean, squares, columns.weight)
    unit = target_unit(rows) if unit is None else unit
    is_blurred = _is_blurred(xp, theta[0, :], xp.sum(terms, axis=0), unit)
    if not xp.any(is_blurred):
        return Verdict(None, False)
    return _offset_verdict(rows, theta, columns.mean[n:], unit)._replace(needs_float64=True)


def has_far_intercept(xp: Namespace, theta: Array, level: Array) -> bool:
    """Whether θ₀ is far beyond the targets' `level`, as it is wherever it cancels too much."""
    return bool(xp.any(xp.abs(theta[0, :]) > 1e4 * xp.abs(xp.cast(level, xp.double))))


def _offset_verdict(rows: Rows, theta: Array, level: Array, unit: Array | None = None) -> Verdict:
    """Whether a proven θ survives float64, where only its intercept can cancel much."""
    xp, intercept = rows.xp, theta[0, :]
    if not has_far_intercept(xp, theta, level):
        return Verdict(None, False)
    unit = target_unit(rows) if unit is None else unit
    is_rough = xp.any((xp.eps(xp.double) * intercept) ** 2 > _DOUBLE_BLUR**2 * unit)
    return Verdict(_CANCELS if is_rough else None, True)


@elementwise
def _squared_single_terms(
    xp: Namespace, slopes: Array, mean: Array, squares: Array, weight: float
) -> Array:
    terms = _squared_terms(xp, slopes, mean, squares, weight)
    return xp.where(xp.abs(slopes) < _LARGEST_SINGLE, terms, math.inf)


@elementwise
def _is_blurred(xp: Namespace, intercept: Array, terms: Array, unit: Array) -> Array:
    is_sharp = xp.eps(xp.float32) ** 2 * (intercept * intercept + terms) <= _SINGLE_BLUR**2 * unit
    return ~(is_sharp & (xp.abs(intercept) < _LARGEST_SINGLE))


def _judged(
    objective: LinearObjective, theta: Array, measures: Measures, unit: Array | float, tol: float
) -> Verdict:
    rows, xp, (costs, gradient, centre, curvature) = objective.rows, objective.rows.xp, measures
    eps, least = xp.eps(rows.dtype), CERTAIN if objective.loss.has_classes else EXACT_FIT
    tol = max(tol, 1e4 * eps**2, _SINGLE_TOL * (is_float32(rows.X) and not objective.penalty))
    centre = xp.concat([xp.zeros(1, dtype=xp.double), centre])[:, None]
    size = xp.sum(_squared_terms(xp, theta, centre, curvature, curvature[0, :]), axis=0)
    gain = tol * rows.total_weight * (costs + least * unit)
    if objective.penalty.l1:
        slopes = least_gradient(xp, theta[1:, :], gradient[1:, :], objective.penalty.threshold)
        gradient = xp.concat([gradient[:1, :], slopes])
    excess = _excess(xp, gradient, curvature, curvature[0, :], centre, size, gain, eps, tol)
    worst, blur = xp.scalars(xp.max(excess), xp.max(size / unit))
    if objective.penalty.l1 and worst <= 1:
        # In huge units λ is below a gradient's rounding, so a sliver of each gradient is forgiven.
        tighter = gain / PROOF_SLACK, eps, tol / PROOF_SLACK
        fine = _excess(xp, gradient, curvature, curvature[0, :], centre, size, *tighter)
        left = gradient * xp.maximum(1 - 1 / xp.sqrt(fine + 1e-300), 0.0)
        gaps = duality_gaps(objective, theta[1:, :], left[1:, :], rows.total_weight * costs)
        worst = float(xp.max(gaps / (PROOF_SLACK * gain)))
    is_sharp = xp.eps(xp.float32) ** 2 * blur <= _SINGLE_BLUR**2
    needs_float64 = not is_sharp or (rows.uses_float32 and not xp.max(abs(theta)) < _LARGEST_SINGLE)
    objection = None
    if not xp.eps(xp.double) ** 2 * blur <= _DOUBLE_BLUR**2:
        objection = _CANCELS
    elif not worst <= 1:
        j = int(xp.argmax(xp.max(excess, axis=1))) - 1
        name = f"column {j if rows.names is None else rows.names[j]!r}" if j >= 0 else "θ₀"
        objection = (
            f"The fit stopped short of its optimum: the cost still falls along {name}. Look there "
            "for wild values or for nearly equal columns, or raise l2."
        )
    return Verdict(objection, needs_float64)


def duality_gaps(objective: LinearObjective, slopes: Array, least: Array, costs: Array) -> Array:
    """A bound on what is left to gain of m times each cost, from the slopes' least subgradient.

    The dual point is the residuals times the largest share s at which no gradient exceeds λ₁.
    """
    xp, threshold = objective.rows.xp, objective.penalty.threshold
    axis = None if objective.loss.couples_outputs else 0
    pull = xp.abs(least - threshold * xp.where(slopes == 0, -xp.sign(least), xp.sign(slopes)))
    s = 1 / xp.maximum(xp.max(pull / threshold, axis=axis), 1.0)
    lasso = xp.sum(threshold * xp.abs(slopes), axis=axis)
    smooth = (1 - s) ** (2 if objective.loss.is_quadratic else 1) * (costs - lasso)
    return smooth + (1 - s) * lasso + s * xp.sum(least * slopes, axis=axis)


@elementwise
def _squared_terms(
    xp: Namespace, theta: Array, centre: Array, squares: Array, weight: Array | float
) -> Array:
    """The mean square of each term that a logit is added up from."""
    return theta * theta * (centre * centre + squares / (weight + 1e-300))


@elementwise
def _excess(
    xp: Namespace,
    gradient: Array,
    curvature: Array,
    weight: Array,
    centre: Array,
    size: Array,
    gain: Array,
    eps: float,
    tol: float,
) -> Array:
    """What each coefficient could gain, over the allowed `gain` and what rounding logits costs."""
    # A constant column has no curvature, and what is left of its gradient is rounding.
    rounding = (16 * xp.eps(xp.double) * centre) ** 2 / tol * weight
    allowed = 2 * gain + (8 * eps) ** 2 * size * weight
    return gradient / (curvature + rounding + 1e-300) * gradient / (allowed + 1e-300)


def _curvature(objective: LinearObjective, theta: Array, centre: Array, is_exact: bool) -> Array:
    rows, xp = objective.rows, objective.rows.xp
    moved = centred(xp, theta, centre)
    # In float64, where the squares of any float32 fit.
    sampler = Sampler(objective.on(rows.but(shift=centre, dtype=xp.double)))
    sums = sampler.exact_sums(moved, 2) if is_exact else sampler.probed_diagonal(moved, 512)
    return xp.concat([sums[:1, :], sums[1:, :] + objective.penalty.curvature])


def target_unit(rows: Rows) -> Array:
    """Each target's variance, beside which errors in its predictions are judged."""
    about_mean, level = centred_targets(rows)
    return _floored(rows.xp, about_mean.targets().mean(2), level)


@elementwise
def _floored(xp: Namespace, variance: Array, level: Array) -> Array:
    # A constant target has only its size to go by.
    rounding = (xp.eps(xp.double) / _DOUBLE_BLUR * 8 * level) ** 2
    return xp.where(variance > 1e-4 * rounding, variance + rounding, 1e-12 * level * level) + 1e-300
