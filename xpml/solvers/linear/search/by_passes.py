"""Fits for every fold and penalty that take passes over X, each of which serves many."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from xpml.backend import Array
from xpml.linalg.pencil import Pencil
from xpml.objectives.penalties import least_gradient
from xpml.optimize.directions import CurvaturePairs
from xpml.optimize.orthant import Iterate
from xpml.solvers.linear.check import EXACT_FIT
from xpml.solvers.linear.lasso import newton_for
from xpml.solvers.linear.quasi_newton import preconditioned_steps
from xpml.solvers.linear.search.folded import Folded
from xpml.solvers.linear.search.from_moments import pencil_of
from xpml.solvers.linear.search.one_by_one import separately
from xpml.solvers.linear.variants import Variants

_TOL = 1e-9  # Of each cost. Held-out losses are then right to about 1e-5.
_RUNS = 12, 25, 50, 100, 100, 100, 100  # Steps. After each, the finished candidates leave.
_PROOF = 1e-5  # The share of a cost that the bound by λ may leave open.
_ROWS_PER_PARAMETER = 100
_INNER_STEPS = 8  # Of conjugate gradients, for the features that L1 leaves free.
_MOST_NEWTON_STEPS = 100


def in_one_batch(folded: Folded, l1: Array, l2: Array) -> Array:
    """L-BFGS on all rows for every candidate; and then on every fold."""
    xp, has_l1 = folded.xp, bool(folded.xp.any(l1 > 0))
    pencil = pencil_of(folded, l2) if folded.keeps_scatter and not has_l1 else None
    blank = xp.repeat(folded.start(), l1.shape[0], axis=1)
    if not folded.keeps_scatter or blank.shape[0] == 1:
        return _minimised(folded, slice(None), l1, l2, blank, pencil)[0]
    whole, first = _minimised(folded, slice(1), l1, l2, blank[:1, ...], pencil)
    is_warm = _is_determined(folded, l1, l2, whole, first.costs)
    start = xp.where(is_warm[:, None, None], whole, blank[1:, ...])
    # A fold's Hessian is much like its share of the whole one, so the pairs carry over too.
    pairs = first.pairs.repeated(folded.share[1:]) if xp.all(is_warm) else None
    return xp.concat([whole, _minimised(folded, slice(1, None), l1, l2, start, pencil, pairs)[0]])


def _is_determined(folded: Folded, l1: Array, l2: Array, whole: Array, costs: Array) -> Array:
    """Whether a fold that starts from the fit to all rows will forget the rows that it holds out.

    Along a flat direction it would not. So L2 must be a real part of the cost; or the rows must be
    many, and their classes far from separable.
    """
    xp, (_, k, n) = folded.xp, folded.cross.shape
    ridge = l2 / 2 * xp.sum((whole[0, ..., 1:] * folded.scale[0, :]) ** 2, axis=(1, 2))
    is_tall = folded.objective.rows.n_rows >= _ROWS_PER_PARAMETER * k * n
    is_noisy = costs > 0.1 * xp.sum(folded.target_squares[0, :])
    return (ridge > 1e-4 * (costs + _floors(folded)[0])) | (is_noisy & (l1 + l2 > 0) & is_tall)


def _minimised(
    folded: Folded,
    folds: slice,
    l1: Array,
    l2: Array,
    x: Array,
    pencil: Pencil | None,
    pairs: CurvaturePairs | None = None,
) -> tuple[Array, Iterate]:
    """The minima, and the end of the first run, which has all the candidates."""
    xp, has_l1, floor = folded.xp, bool(folded.xp.any(l1 > 0)), _floors(folded)[folds][:, None]
    is_open = l1 >= 0
    # Conjugate gradients are far better at a hard ridge, so that goes to them sooner.
    is_ridge = folded.objective.loss.is_quadratic and not has_l1
    for run, most in enumerate(_RUNS[:3] if is_ridge else _RUNS):
        numbers = xp.nonzero(is_open)[0]
        its_l1, its_l2 = xp.take(l1, numbers), xp.take(l2, numbers)
        start = xp.take(x, numbers, axis=1)
        variants, shape = folded.variants(its_l1, its_l2, folds), start.shape
        # A wild value makes the scatter a poor guide, so every other run goes by the diagonal.
        is_dense = folded.keeps_scatter and (run < 3 or run % 2 == 0)
        for_slopes = _by_scatter(folded, folds, its_l2, pencil) if is_dense else None
        flat, inherited = xp.reshape(start, (-1, *shape[2:])), None if run else pairs
        steps = preconditioned_steps(variants, flat, has_l1, for_slopes, inherited)
        for step, found in zip(range(most), steps, strict=False):
            allowed = _TOL * xp.reshape(found.costs, shape[:2]) + _TOL * floor
            # The diagonal overlooks correlations, so its forecast is too hopeful.
            is_near = xp.reshape(found.gaps, shape[:2]) * (1 if is_dense else 30) <= allowed
            if not (folded.keeps_scatter or has_l1):
                is_near &= xp.reshape(_is_proven(variants, found), shape[:2])
            if step and xp.all(is_near):
                break
        if not run:
            first = found
        if xp.any(is_near):
            is_near &= _is_stationary(variants, found, is_near, 10 * allowed)
        places = xp.maximum(xp.cumulative_sum(xp.astype(is_open, xp.int64)) - 1, 0)
        x = xp.where(is_open[:, None, None], xp.take(xp.reshape(found.x, shape), places, axis=1), x)
        if not xp.any(is_open := is_open & ~xp.take(xp.all(is_near, axis=0), places)):
            return x, first
    for j in xp.to_host(xp.nonzero(is_open)[0]).tolist():
        x[:, j, ...] = separately(folded, folds, float(l1[j]), float(l2[j]))
    return x, first


def _floors(folded: Folded) -> Array:
    return EXACT_FIT * folded.xp.sum(folded.target_squares, axis=1)


def _is_proven(variants: Variants, found: Iterate) -> Array:
    """By the curvature of L2 alone, which is all that a null space has."""
    xp, pull = variants.xp, found.gradient[..., 1:] - variants.mean * found.gradient[..., :1]
    bound = xp.where(variants.squares > 0, pull * pull / variants.penalty.curvature, 0.0)
    return xp.sum(bound, axis=(1, 2)) <= 2 * _PROOF * found.costs


def _is_stationary(variants: Variants, found: Iterate, is_asked: Array, allowed: Array) -> Array:
    """Whether no one coefficient could gain more than is allowed, as the check of a fit asks."""
    xp, first = variants.xp, found.gradient[..., :1]
    gradient = xp.concat([first, found.gradient[..., 1:] - variants.mean * first], axis=2)
    squares = least_gradient(xp, found.x, gradient, variants.threshold) ** 2
    limit = 2 * xp.reshape(allowed, (-1, 1, 1))
    is_fixed = xp.concat(
        [xp.zeros_like(first[:, :1, :], dtype=xp.bool), variants.squares <= 0], axis=2
    )
    # Some rows' curvature is less than that of all, and mostly enough.
    for is_probed in (True, False):
        curvature = variants.curvature(found.x, is_probed)
        is_small = (squares <= limit * curvature) | is_fixed
        is_level = xp.reshape(xp.all(is_small, axis=(1, 2)), allowed.shape)
        if xp.all(is_level | ~is_asked):
            break
    return is_level


def _by_scatter(
    folded: Folded, folds: slice, l2: Array, pencil: Pencil | None
) -> Callable[[Array, Array, Array | None], Array]:
    """Each fold's scatter, times a variant's mean curvature, stands in for its Hessian."""
    xp, scatter, (_, k, n) = folded.xp, folded.scatter[folds, ...], folded.cross.shape
    shape, l2 = (scatter.shape[0], -1, n), xp.repeat(l2, k)[:, None]
    ridge = l2 * (folded.scale**2 * folded.share[:, None])[folds, :][:, None, :]

    def for_slopes(gradient: Array, c: Array, mask: Array | None) -> Array:
        b, c = xp.reshape(gradient, shape), xp.reshape(xp.repeat(c, k, axis=1), (shape[0], -1, 1))
        if pencil is not None:
            return xp.reshape(pencil.part(folds).solve(b, c, l2), gradient.shape)
        free, diagonal = xp.reshape(mask, shape), c * folded.squares[folds, :][:, None, :] + ridge
        unscale = xp.where(diagonal > 0, free / diagonal, 0.0)
        x, direction, last = xp.zeros_like(b), 0.0, 1.0
        for _ in range(_INNER_STEPS):
            size = xp.vecdot(b, scaled := unscale * b)[..., None]
            direction, last = scaled + size / last * direction, size + 1e-300
            # A little of the diagonal keeps dependent columns from running off.
            product = c * xp.matmul(direction, scatter) + (ridge + 1e-3 * diagonal) * direction
            length = size / (xp.vecdot(direction, product)[..., None] + 1e-300)
            x, b = x + length * direction, b - length * product
        return xp.reshape(x, gradient.shape)

    return for_slopes


def along_path(folded: Folded) -> Callable[[Folded, Array, Array], Array]:
    """For L1 on many columns: each penalty starts from the last, on a working set of them."""
    xp, solver, floor = folded.xp, newton_for(folded.objective), _floors(folded)
    blank = last = folded.start()[:, 0, ...]
    passes: list[Array] = []
    weakest = float("inf")

    def solve(folded: Folded, l1: Array, l2: Array) -> Array:
        nonlocal last, weakest
        found = []
        for j, strength in enumerate(xp.floats(l1)):
            one = l1[j : j + 1], l2[j : j + 1]
            variants = replace(folded.variants(*one), last_pass=passes)
            last = blank if strength > weakest else last
            steps = solver.steps(variants, last, 100 * _TOL, 100 * _TOL * floor)
            for point, _ in islice(steps, _MOST_NEWTON_STEPS):
                last = point
            if not solver.is_settled:
                last = _minimised(folded, slice(None), *one, last[:, None, ...], None)[0][:, 0, ...]
            found.append(last)
            weakest = strength
        return xp.stack(found, axis=1)

    return solve
