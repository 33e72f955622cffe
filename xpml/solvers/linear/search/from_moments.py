"""Least squares for every fold and penalty, from the folds' moments alone."""

import math
from itertools import groupby

from xpml import speed
from xpml.backend import Array
from xpml.linalg.pencil import Pencil
from xpml.optimize.active_set import elastic_net_minimum
from xpml.optimize.admm import admm_on_working_sets
from xpml.solvers.linear.search.folded import Folded

#: The relative gap in cost that a search leaves. Held-out losses are then right to about 1e-5.
_TOL = 1e-10
_DECADES = 12  # Of λ, which one pencil serves with nine digits or more.
_MOST_ADMM_STEPS = 160  # Well-conditioned problems take under 100; the rest are solved one by one.


def pencil_of(folded: Folded, l2: Array) -> Pencil:
    """For each fold's scatter and penalty, about the middle of these λs."""
    xp, positive = folded.xp, l2[l2 > 0]
    ridge = folded.scale**2 * folded.share[:, None]
    usual = 1e-3 * xp.min(xp.where(folded.squares > 0, folded.squares / ridge, 1e300))
    middle = xp.minimum(usual, 1e6)
    if positive.shape[0]:
        middle = xp.sqrt(xp.min(positive)) * xp.sqrt(xp.max(positive))
    return Pencil.of(xp, folded.scatter, ridge, float(middle))


def ridge_from_moments(folded: Folded, l1: Array, l2: Array) -> Array:
    """Each penalty is a shift of the same eigenvalues."""
    xp, (folds, k, n), values = folded.xp, folded.cross.shape, folded.xp.floats(l2)

    def band(value: float) -> float:
        return math.log10(max(values) / value) // _DECADES if value else math.inf

    slopes = []
    for _, group in groupby(values, band):
        some = xp.asarray(list(group), dtype=xp.double)
        b = xp.broadcast_to(folded.cross[:, None, ...], (folds, some.shape[0], k, n))
        b, by_target = xp.reshape(b, (folds, -1, n)), xp.repeat(some, k)[:, None]
        slopes.append(pencil_of(folded, some).solve(b, 1.0, by_target))
    return _with_intercepts(folded, xp.concat(slopes, axis=1))


def lasso_from_moments(folded: Folded, l1: Array, l2: Array) -> Array:
    """ADMM moves all candidates at once. Any that it leaves open is then solved exactly."""
    xp, (folds, k, n), penalty = folded.xp, folded.cross.shape, folded.penalty(l1, l2)
    norms = xp.sqrt(xp.where(folded.squares > 0, folded.squares, 1.0))
    G, across = folded.scatter / norms[:, :, None] / norms[:, None, :], norms[:, None, None, :]

    def flat(values: Array) -> Array:
        shape = folds, l1.shape[0], k, values.shape[-1]
        return xp.reshape(xp.broadcast_to(values, shape), (folds, -1, shape[-1]))

    b, threshold = flat(folded.cross[:, None, ...] / across), flat(penalty.threshold / across)
    ridge = flat(penalty.curvature / across**2)
    allowed = flat(folded.target_squares[:, None, :, None])[..., 0] * _TOL

    def solved(group: slice) -> Array:
        problem = G[group, ...], b[group, ...], threshold[group, ...], ridge[group, ...]
        x, is_done = admm_on_working_sets(xp, *problem, allowed[group, ...], _MOST_ADMM_STEPS)
        for f, flags in enumerate(xp.to_host(is_done).tolist()):
            fold = group.start + f
            for j in (j for j, flag in enumerate(flags) if not flag):
                # The last candidate's exact solution has nearly the right zeros.
                start = x[f, j - k if j >= k and not flags[j - k] else j, :]
                H, its_ridge, gap = G[fold, ...], ridge[fold, j, :], float(allowed[fold, j])
                gradient = xp.matmul(H, start) + its_ridge * start - b[fold, j, :]
                x[f, j, :] = elastic_net_minimum(
                    xp, H, its_ridge, gradient, start, threshold[fold, j, :], gap
                )
        return x

    size = max(speed.ADMM_BATCH_VALUES * xp.work_per_call // (b.shape[1] * n), 1)
    groups = [slice(first, min(first + size, folds)) for first in range(0, folds, size)]
    return _with_intercepts(folded, xp.concat(list(xp.each(solved, groups))) / norms[:, None, :])


def _with_intercepts(folded: Folded, slopes: Array) -> Array:
    xp, (folds, k, n) = folded.xp, folded.cross.shape
    slopes = xp.reshape(slopes, (folds, -1, k, n))
    first = folded.level[:, None, :] - xp.vecdot(slopes, folded.mean[:, None, None, :])
    return xp.concat([first[..., None], slopes], axis=3)
