"""Lloyd's steps (1982) for several sets of centres at once. Rows should lie near the origin."""

from functools import partial
from typing import NamedTuple

from xpml.backend import Array, Namespace
from xpml.backend.matrices import written_out
from xpml.data import Block, Rows
from xpml.objectives.centroids import Centroids

_CANCELLING = 1e7  # A change so much larger than a sum leaves too few of its digits.


class Clusters(NamedTuple):
    centres: Array  # (sets, k, n)
    weights: Array  # (sets, k) The total weight of each cluster's rows.
    n_steps: int = 0
    is_settled: bool = False


def scratch_for(centres: Array) -> int:
    """A row's temporary floats. It is generous, as the search runs best in the nearest cache."""
    return 4 * centres.shape[0] * centres.shape[1] + 8


def cluster_sums(rows: Rows, centres: Array) -> tuple[Array, Array, Array]:
    """For the rows nearest to each centre: Σ w x and Σ w; and how many rows are new to a set.

    If the rows' `note` has their last labels, it is updated, and the sums are of the changes.
    """
    xp = rows.xp
    moves = partial(_moves, xp, Centroids.of(xp, centres, rows.dtype))
    total, weight, count = rows.sum(moves, scratch=scratch_for(centres), at_least=256)
    return xp.reshape(total, centres.shape), xp.reshape(weight, centres.shape[:2]), count


def _moves(xp: Namespace, centroids: Centroids, block: Block) -> tuple[Array, Array, Array]:
    (sets, k, n), X, weight = centroids.points.shape, block.X, block.shares(xp)
    new, old = centroids.nearest(xp, X), block.note

    def members(labels: Array) -> Array:
        return xp.reshape(xp.astype(labels[:, :, None] == xp.arange(k), xp.double), (-1, sets * k))

    if old is None:
        shares = members(new)
    else:
        moved = xp.nonzero(xp.any(new != old, axis=1))[0]
        if not moved.shape[0]:
            return xp.zeros((sets * k, n), dtype=xp.double), xp.zeros(sets * k, dtype=xp.double), 0
        X, weight = xp.take(X, moved, axis=0), xp.take(weight, moved, axis=0)
        shares = members(xp.take(new, moved, axis=0)) - members(xp.take(old, moved, axis=0))
        old[...] = new
    shares = shares if block.weight is None else shares * xp.cast(weight, xp.double)
    return xp.matmul(xp.cast(X, xp.double).T, shares).T, xp.sum(shares, axis=0), shares.shape[0]


def nearest_squares(rows: Rows, centres: Array) -> Array:
    """Each of a few rows' squared distances from its nearest centre in each set: (rows, sets)."""
    xp, centroids = rows.xp, Centroids.of(rows.xp, centres, rows.dtype)

    def formula(block: Block) -> Array:
        labels, sets = centroids.nearest(xp, block.X), range(centres.shape[0])
        return xp.stack([centroids.misses(xp, block.X, labels[:, i], i) for i in sets], axis=1)

    return rows.map(formula, scratch=scratch_for(centres) + 2 * rows.row_size, at_least=256)


def reseeded(sample: Rows, centres: Array, is_empty: Array) -> Array:
    """With each empty cluster moved to the sample's row that is furthest from any other."""
    xp, centres = sample.xp, sample.xp.asarray(centres, copy=True)
    sets, places = (xp.to_host(part).tolist() for part in xp.nonzero(is_empty))
    far, has_room = nearest_squares(sample, centres), [True] * centres.shape[0]
    rounding = (64 * xp.eps(sample.dtype)) ** (2 if sample.is_dense else 1)
    for i, j in zip(sets, places, strict=True):
        row = xp.argmax(far[:, i])
        # A row that is no further than the rounding of a product is on a centre already.
        point = xp.cast(written_out(sample.take(xp.reshape(row, (1,))).X), xp.double)[0, :]
        has_room[i] = has_room[i] and bool(far[int(row), i] > rounding * xp.vecdot(point, point))
        if has_room[i]:
            centres[i, j, :] = point
            far[:, i] = xp.minimum(
                far[:, i], nearest_squares(sample, centres[i : i + 1, j : j + 1, :])[:, 0]
            )
    return centres


def lloyd_steps(
    rows: Rows, centres: Array, sample: Rows, most_steps: int, least_gain: float
) -> Clusters:
    """Step until no row changes its cluster, or a step lowers no inertia by over `least_gain`."""
    xp, sets = rows.xp, centres.shape[0]
    lightest, starts_afresh = rows.lightest / 2, True
    for step in range(1, most_steps + 1):
        if starts_afresh:
            labels = xp.full((rows.n_rows, sets), -1, dtype=xp.int64) if rows.is_local else None
            totals, weights = 0.0, 0.0
        total, weight, n_moved = cluster_sums(rows.but(note=labels), centres)
        totals, weights = totals + total, weights + weight
        is_empty = weights < lightest
        means = xp.where(is_empty[..., None], centres, totals / weights[..., None])
        # Moving the centres gains this much, and the rows that follow about as much again.
        gains = 2 * xp.sum(weights * xp.vecdot(means - centres, means - centres), axis=1)
        # Where a huge row has left a cluster, the sums start again.
        is_spoilt = xp.vecdot(total, total) > _CANCELLING**2 * xp.vecdot(totals, totals)
        counts = (
            xp.sum(xp.astype(flags, xp.double)) for flags in (is_empty, is_spoilt & ~is_empty)
        )
        gain, n_empty, n_spoilt = xp.scalars(xp.max(gains), *counts)
        starts_afresh = bool(n_spoilt or n_empty) or not rows.is_local
        if not gain < xp.inf:
            rows.require_finite(gains)
        centres = reseeded(sample, means, is_empty) if n_empty else means
        is_sound = xp.all(centres == means) if n_empty else not n_spoilt
        if (not n_moved or gain <= least_gain) and is_sound:
            return Clusters(centres, weights, step, True)
    return Clusters(centres, weights, most_steps)
