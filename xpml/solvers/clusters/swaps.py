"""Out of local minima, where one centre serves two clusters and two others share one.

The centres with the most inertia are split, and then the least useful ones are removed: "breathing"
(Fritzke, 2020).
"""

import math
from functools import partial

from xpml.backend import Array, Namespace
from xpml.backend.matrices import written_out
from xpml.data import Block, Rows
from xpml.objectives.centroids import Centroids
from xpml.solvers.clusters.lloyd import lloyd_steps, scratch_for

_MOST_ROUNDS, _STEPS = 5, 3
_LEAST_GAIN = 1e-3  # Of the inertia, for a round to be worth another as deep.


def split_and_merged(sample: Rows, centres: Array) -> Array:
    """One set of centres, (1, k, n), with no more inertia on a sample in memory."""
    xp, k = sample.xp, centres.shape[1]
    depth, found = max(k // 8, 1), _Survey(sample, centres)
    for _ in range(_MOST_ROUNDS if k > 2 else 0):
        more = xp.concat([centres, found.twins(depth)], axis=1)
        more = lloyd_steps(sample, more, sample, _STEPS, 0.0).centres
        fewer = xp.take(more, _Survey(sample, more).most_useful(k), axis=1)
        trial = _Survey(sample, lloyd_steps(sample, fewer, sample, _STEPS - 1, 0.0).centres)
        if not trial.inertia < (1 - _LEAST_GAIN) * found.inertia:
            depth //= 3
        if trial.inertia < found.inertia:
            centres, found = trial.centres, trial
        if not depth:
            break
    return centres


class _Survey:
    """What each centre costs, and what it would cost to do without it."""

    def __init__(self, sample: Rows, centres: Array) -> None:
        self._sample, self.centres, xp, k = sample, centres, sample.xp, centres.shape[1]
        two_best = partial(_two_best, xp, Centroids.of(xp, centres, sample.dtype))
        found, weight = (
            sample.map(two_best, scratch=scratch_for(centres), at_least=256),
            sample.weights(),
        )
        self._labels = xp.astype(found[:, 0], xp.int64)
        self._errors = xp.bincount(self._labels, found[:, 1] * weight, k)
        self._removal_costs = xp.bincount(self._labels, (found[:, 2] - found[:, 1]) * weight, k)
        self.inertia = float(xp.sum(self._errors))

    def twins(self, count: int) -> Array:
        """For the costliest centres, a point just off each, towards one of its rows."""
        xp, costliest = self._sample.xp, self._sample.xp.argsort(-self._errors, stable=True)[:count]
        members = xp.argmax(xp.astype(costliest[:, None] == self._labels, xp.int8), axis=1)
        towards = xp.cast(written_out(self._sample.take(members).X), xp.double)
        return 0.99 * xp.take(self.centres, costliest, axis=1) + 0.01 * towards

    def most_useful(self, count: int) -> Array:
        """The indices of the centres to keep. A removed centre's nearest neighbour always stays."""
        xp, points = self._sample.xp, self.centres[0, ...]
        k, needed = points.shape[0], set()
        gone: set[int] = set()
        idlest = xp.argsort(self._removal_costs, stable=True)[: min(2 * (k - count), k)]
        gaps = Centroids.of(xp, self.centres, xp.double).excesses(
            xp, xp.take(points, idlest, axis=0)
        )
        neighbours = xp.argmin(xp.where(idlest[:, None] == xp.arange(k), math.inf, gaps), axis=1)
        for j, neighbour in xp.to_host(xp.stack([idlest, neighbours], axis=1)).tolist():
            if len(gone) < k - count and j not in needed:
                gone.add(j)
                needed.add(neighbour)
        return xp.asarray([j for j in range(k) if j not in gone])


def _two_best(xp: Namespace, centroids: Centroids, block: Block) -> Array:
    """Each row's nearest centre, and its squared distances from that and from the next."""
    squares = centroids.squared_distances(xp, block.X)
    labels = xp.argmin(squares, axis=1)
    first = xp.take_along_axis(squares, labels[:, None], axis=1)[:, 0]
    xp.put(squares, (xp.arange(labels.shape[0]), labels), math.inf)
    parts = labels, first, xp.min(squares, axis=1)
    return xp.stack([xp.astype(part, xp.double) for part in parts], axis=1)
