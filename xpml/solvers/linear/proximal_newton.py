"""Proximal Newton steps on working sets of features (Lee, Sun and Saunders, 2014), for L1.

A step solves the lasso of the loss's exact Hessian on the features that are in use, and on those
that pull hardest. So neither units nor dependent columns slow it, and its zeros are exact.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array
from xpml.optimize.active_set import elastic_net_minimum
from xpml.solvers.linear.variants import Variants

_USUAL_STEPS = 20  # Later ones are crawling, and try to go further.
_MOST_EXTENSIONS = 12  # Each triples a step.
_MOST_HALVINGS = 5  # A step that needs more is damped instead.
# Shares of each column's scatter to add to its curvature, which vanishes on rows far from doubt.
_DAMPINGS = 0.0, 1e-9, 1e-7, 1e-5, 1e-3, 1e-1, 10.0
# Along a wild value's tail, its column's curvature falls e-fold in each step.
_SAME_CURVATURE = 1.3


class _Model(NamedTuple):
    """One variant's working set, as numbers and as a mask, and the loss's Hessians on it."""

    numbers: Array
    is_in: Array
    hessians: list[Array]


class ProximalNewton:
    """It keeps its Hessians, which a quadratic loss can use again for the next penalty."""

    def __init__(self, most_parameters: int = speed.WORKING_SET_PARAMETERS) -> None:
        self._models: dict[int, _Model] = {}
        self._most, self._damping, self.is_settled = most_parameters, 0, False

    def steps(
        self, variants: Variants, x: Array, tol: float, floor: Array
    ) -> Iterator[tuple[Array, Array]]:
        """x and the costs after each step, until they settle or a working set grows too large."""
        xp, is_quadratic = variants.xp, variants.objective.loss.is_quadratic
        (costs, gradient), self.is_settled, self._damping = variants(x), False, 0
        taken = 0
        while not self.is_settled and self._damping < len(_DAMPINGS):
            allowed, before = tol * costs + floor, dict(self._models)
            if (is_whole := self._choose(variants, x, gradient)) is None:
                return
            solve = partial(self._target, variants, x, gradient, xp.floats(allowed))
            target = xp.stack(list(xp.each(solve, range(x.shape[0]))))
            shrinkage = variants.threshold * (xp.abs(x) - xp.abs(target))
            gains = xp.sum(xp.sum(shrinkage - gradient * (target - x), axis=2), axis=1)
            is_near = is_whole and not self._damping and bool(xp.all(gains <= allowed))
            self.is_settled = is_near and (is_quadratic or self._agrees_with(variants, before))
            if (taken := taken + 1) > _USUAL_STEPS and not is_near:
                target = _extended(variants, x, target)
            if not xp.all(target == x):
                x, costs, gradient, has_moved = _line_search(variants, x, target, costs, gains)
                self._damping = max(self._damping + (-1 if has_moved or is_near else 2), 0)
            else:
                self._damping = 0
            yield x, costs

    def _choose(self, variants: Variants, x: Array, gradient: Array) -> bool | None:
        """Renew the models. Say whether they hold all that pull, or `None` if too many do."""
        xp, loss, (_, k, n) = variants.xp, variants.objective.loss, x[..., 1:].shape
        most = self._most // (k if loss.couples_outputs else 1)
        excess = (xp.abs(gradient[..., 1:]) - variants.threshold[..., 1:]) / xp.sqrt(
            variants.squares + 1e-300
        )
        pull = xp.max(xp.where(x[..., 1:] != 0, math.inf, excess), axis=1)
        # On many rows, columns are dear in a Hessian that each step must measure again.
        is_dear = not loss.is_quadratic and variants.objective.rows.n_rows > speed.WORKING_SET_ROWS
        spare = speed.WORKING_SET_SPARE // (4 if is_dear else 1)
        wanted, is_whole = {}, True
        for i in range(x.shape[0]):
            its, known = pull[i, :], self._models.get(i)
            if known and loss.is_quadratic and not xp.any((its > 0) & ~known.is_in):
                continue
            used, pulling = (int(xp.count_nonzero(flags)) for flags in (its == math.inf, its > 0))
            if used >= most < n:
                return None
            # Some that do not pull yet save a round later.
            size = min(max(min(2 * used, pulling) + used // 4, used + spare), n, most)
            size = n if n <= min(2 * spare, most) else size
            wanted[i] = xp.sort(xp.argsort(-its, stable=False)[:size]) if size < n else xp.arange(n)
            is_whole = is_whole and pulling <= size
        for (i, numbers), hessians in zip(
            wanted.items(), variants.hessians(x, wanted) if wanted else [], strict=True
        ):
            self._models[i] = _Model(numbers, xp.bincount(numbers, None, n) > 0, hessians)
        return is_whole

    def _target(
        self, variants: Variants, x: Array, gradient: Array, allowed: list[float], i: int
    ) -> Array:
        """The minimum of one variant's model."""
        xp, (numbers, is_in, hessians) = variants.xp, self._models[i]
        places = xp.concat([xp.zeros(1, dtype=numbers.dtype), numbers + 1])
        ridge = (variants.penalty.curvature + _DAMPINGS[self._damping] * variants.squares)[i, ...]
        ridge = xp.concat([xp.zeros_like(ridge[:, :1]), ridge], axis=1)
        own, slope, threshold, ridge = (
            xp.reshape(
                xp.take(part, places, axis=1) + xp.zeros((x.shape[1], 1), dtype=xp.double),
                (-1, hessians[0].shape[0]),
            )
            for part in (x[i, ...], gradient[i, ...], variants.threshold[i, ...], ridge)
        )
        found = []
        for j in range(own.shape[0]):
            model = hessians[j % len(hessians)], ridge[j, :], slope[j, :], own[j, :]
            found.append(elastic_net_minimum(xp, *model, threshold[j, :], 1e-6 * allowed[i]))
        chosen = xp.reshape(xp.stack(found), (x.shape[1], -1))
        ranks = xp.cumulative_sum(xp.astype(is_in, xp.int64))
        return xp.concat(
            [chosen[:, :1], xp.where(is_in, xp.take(chosen, ranks, axis=1), 0.0)], axis=1
        )

    def _agrees_with(self, variants: Variants, before: dict[int, _Model]) -> bool:
        """Whether no column's curvature has fallen much since the last step."""
        xp = variants.xp

        def diagonals(model: _Model, is_shared: Array) -> Array:
            by_output = xp.reshape(
                xp.concat([xp.linalg.diagonal(H) for H in model.hessians]),
                (-1, 1 + model.numbers.shape[0]),
            )
            return xp.take(
                by_output[:, 1:], xp.nonzero(xp.take(is_shared, model.numbers))[0], axis=1
            )

        def agrees(old: _Model, new: _Model) -> bool:
            is_shared = old.is_in & new.is_in
            return bool(
                xp.all(
                    diagonals(old, is_shared)
                    <= _SAME_CURVATURE * diagonals(new, is_shared) + 1e-300
                )
            )

        return bool(before) and all(agrees(before[i], new) for i, new in self._models.items())


def _extended(variants: Variants, x: Array, target: Array) -> Array:
    """Further on while costs fall: along nearly equal columns, damping holds a step back."""
    xp, costs = variants.xp, variants(target)[0]
    for _ in range(_MOST_EXTENSIONS):
        trial = x + 3 * (target - x)
        trial = xp.where((trial * target <= 0) & (variants.threshold > 0), 0.0, trial)
        its_costs = variants(trial)[0]
        if not xp.any(is_lower := its_costs < costs):
            break
        target, costs = (
            xp.where(is_lower[:, None, None], trial, target),
            xp.minimum(its_costs, costs),
        )
    return target


def _line_search(
    variants: Variants, x: Array, target: Array, costs: Array, gains: Array
) -> tuple[Array, Array, Array, bool]:
    """Each variant's step is halved until its cost falls. The last result is whether all did."""
    xp, lengths, trial = variants.xp, variants.xp.ones_like(costs), target
    for _ in range(_MOST_HALVINGS):
        its_costs, gradient = variants(trial)
        is_lower = its_costs <= costs * (1 + 1e-13) - 1e-4 * lengths * gains
        if xp.all(is_lower):
            return trial, its_costs, gradient, True
        lengths = xp.where(is_lower, lengths, lengths / 2)
        trial = xp.where(is_lower[:, None, None], trial, x + lengths[:, None, None] * (target - x))
    trial = xp.where(is_lower[:, None, None], trial, x)
    return trial, *variants(trial), False
