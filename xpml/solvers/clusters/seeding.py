"""Starts for k-means: a weighted sample that keeps far rows, and k-means++ on that."""

import math
from functools import partial
from typing import Any

from xpml.backend import Array, Namespace, move
from xpml.backend.matrices import times_rows, written_out
from xpml.backend.random import generator, row_draws
from xpml.backend.sparse import SparseMatrix
from xpml.data import Block, Rows
from xpml.objectives.centroids import Centroids, squared_norms
from xpml.solvers.clusters.lloyd import scratch_for

_LANDMARKS = 32  # Rows that stand for the bulk of the data, to tell which others are far from it.


def coreset(rows: Rows, size: int, rng: Any) -> Rows:
    """About `size` rows, whose weights make their inertia an unbiased estimate of the whole one.

    Half are drawn evenly, and half by their squared distance from a few others, so that a small,
    far cluster is not missed (Bachem, Lucic and Krause, 2018).
    """
    xp = rows.xp
    if rows.n_rows <= 1.25 * size:
        return _in_fixed_order(rows.sample(rows.n_rows))
    dtype, rows = rows.dtype, rows.in_float64()  # So that rounding changes no draw.
    marks = written_out(rows.sample(_LANDMARKS).X)[None, ...]
    distances = partial(_distances, xp, Centroids.of(xp, marks, rows.dtype))
    probe = rows.sample(2048)
    usual = float(xp.sum(distances(probe.X) * probe.weights())) / probe.total_weight
    share, seed = size / 2 / rows.total_weight, int(rng.integers(2**30))

    def drawn(block: Block) -> list[Any]:
        """A block's drawn rows, or if they are sparse their numbers; and their new weights."""
        weight = block.shares(xp)[:, 0]
        chance = xp.minimum(share * weight * (1 + distances(block.X) / (usual or math.inf)), 1.0)
        # Written so that a row with a NaN is drawn, and shows.
        picked = xp.nonzero(~(row_draws(xp, seed + block.start, weight.shape[0]) >= chance))[0]
        weight = xp.take(weight, picked) / xp.take(chance, picked)
        if isinstance(block.X, SparseMatrix):
            return [(picked + block.start, weight)]
        return [(xp.cast(xp.take(block.X, picked, axis=0), dtype), weight)]

    parts = rows.sum(drawn, scratch=scratch_for(marks), at_least=256)
    found, weight = (xp.concat(column) for column in zip(*parts, strict=True))
    X = xp.cast(found if rows.is_dense else rows.take(found).X, dtype)
    return type(probe)(xp, X, dtype, weight=weight)


def _distances(xp: Namespace, marks: Centroids, X: Array) -> Array:
    return xp.maximum(xp.min(marks.excesses(xp, X), axis=1) + squared_norms(xp, X), 0.0)


def _in_fixed_order(rows: Rows) -> Rows:
    """Sorted along a line, so that draws depend neither on the rows' order nor on their copies."""
    return rows.picked(order_along_a_line(rows.xp, rows.X))


def order_along_a_line(xp: Namespace, X: Array) -> Array:
    """The line is always the same, and in no special direction."""
    direction = move(generator(0).normal(size=X.shape[1]), xp)
    return xp.argsort(xp.matmul(xp.cast(X, xp.double), direction), stable=True)


def plus_plus(sample: Rows, k: int, n_starts: int, rng: Any) -> Array:
    """(starts, k, n) by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each centre is the best of a few rows that are drawn by their squared distance from the others.
    """
    xp, X, trials = sample.xp, sample.xp.cast(sample.X, sample.xp.double), 4 + 2 * int(math.log(k))
    weight, norms = sample.weights(), squared_norms(xp, X)
    draws, starts = move(rng.random((k, n_starts, trials)), xp), xp.arange(n_starts)
    nearest, chosen = xp.full((n_starts, sample.n_rows), math.inf, dtype=xp.double), []
    for j in range(k):
        count = trials if j else 1
        chances = nearest * weight + 1e-300 if j else xp.ones_like(nearest) * weight
        # Each start has a stretch of length 1 on one rising line, so that one search serves all.
        line = xp.cumulative_sum(
            xp.reshape(chances / xp.sum(chances, axis=1, keepdims=True), (-1,))
        )
        marks = draws[j, :, :count] + xp.astype(starts, xp.double)[:, None]
        found = xp.searchsorted(line, xp.reshape(marks, (-1,))) % sample.n_rows
        points = written_out(xp.take(X, found, axis=0))
        distances = times_rows(xp, -2 * points, X)
        distances += norms
        distances += xp.take(norms, found)[:, None]
        distances = xp.minimum(xp.reshape(distances, (n_starts, count, -1)), nearest[:, None, :])
        distances = xp.reshape(distances, (n_starts * count, -1))
        inertias = xp.reshape(xp.matmul(distances, weight), (n_starts, count))
        best = xp.argmin(inertias, axis=1) + starts * count
        nearest = xp.maximum(xp.take(distances, best, axis=0), 0.0)
        chosen.append(xp.take(points, best, axis=0))
    return xp.stack(chosen, axis=1)
