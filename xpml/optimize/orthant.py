"""Orthant-wise L-BFGS (Andrew and Gao, 2007) on many problems at once, one in each row of x.

Without L1 it is plain L-BFGS. Every step is one evaluation for all problems: any whose cost did not
fall stays where it was, and tries a shorter step next time. Nothing is read back from the device.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

from xpml.backend import Array, Namespace, elementwise
from xpml.objectives.penalties import least_gradient
from xpml.optimize.descent import Costs
from xpml.optimize.directions import CurvaturePairs

_ROUNDING = 1e-22  # A step that gains less of its cost would teach a false curvature.
_SHORTER = 0.25  # The factor on a step that has failed.


class Metric(Protocol):
    def __call__(self, gradient: Array, costs: Array, free: Array | None) -> Array:
        """About H⁻¹ times the gradient, on the variables that have a 1 in `free`, or on all."""


class Iterate(NamedTuple):
    """The points, their costs, the gain that the next step forecasts, and what it goes by."""

    x: Array
    costs: Array
    gaps: Array
    gradient: Array
    pairs: CurvaturePairs


def orthant_steps(
    xp: Namespace,
    fun: Costs,
    x: Array,
    threshold: Array | None,
    metric: Metric,
    pairs: CurvaturePairs | None,
) -> Iterator[Iterate]:
    """`fun` gives the whole costs, and the gradient of all but Σ threshold |x|."""
    (costs, gradient), pairs, free = fun(x), pairs or CurvaturePairs(xp, x), None
    length, least = xp.ones_like(x[:, :1]), gradient
    while True:
        if threshold is not None:
            least = least_gradient(xp, x, gradient, threshold)
            free = xp.astype((x != 0) | (least != 0), xp.double)
        step = -pairs.times(least, partial(metric, costs=costs, free=free))
        step = step if free is None else _admitted(xp, step * free, x, least, threshold)
        gaps = xp.abs(xp.vecdot(least, step)) / 2
        yield Iterate(x, costs, gaps, gradient, pairs)

        trial = xp.where((gaps > _ROUNDING * costs)[:, None], x + length * step, x)
        trial = trial if threshold is None else _clipped(xp, trial, x, threshold)
        its_costs, its_gradient = fun(trial)
        promised = xp.minimum(xp.vecdot(least, trial - x), 0.0)
        is_lower = (its_costs <= costs + 1e-4 * promised)[:, None]
        trial = xp.where(is_lower, trial, x)
        its_gradient = xp.where(is_lower, its_gradient, gradient)
        change = its_gradient - gradient if free is None else (its_gradient - gradient) * free
        pairs.add(trial - x, change, partial(metric, costs=costs, free=free))
        costs = xp.where(is_lower[:, 0], its_costs, costs)
        length = xp.where(is_lower, 1.0, _SHORTER * length)
        x, gradient, least = trial, its_gradient, its_gradient


@elementwise
def _admitted(xp: Namespace, step: Array, x: Array, least: Array, threshold: Array) -> Array:
    """A variable at 0 may only leave it downhill."""
    return xp.where((x == 0) & (threshold > 0) & (step * least > 0), 0.0, step)


@elementwise
def _clipped(xp: Namespace, trial: Array, x: Array, threshold: Array) -> Array:
    return xp.where((trial * x < 0) & (threshold > 0), 0.0, trial)
