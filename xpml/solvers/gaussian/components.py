"""A mixture's start, its number of components, and the rows that a robust one leaves out.

All of it is decided on a dense sample in float64.
"""

import math
from typing import Any

from xpml.backend import HOST, Array
from xpml.data import Rows
from xpml.objectives.centroids import Centroids
from xpml.objectives.mixture import Mixture
from xpml.solvers.clusters.fitting import k_means
from xpml.solvers.gaussian.em import Steps
from xpml.solvers.gaussian.trimming import KEPT, at_shares, far_tail, trimming

_COUNTS = 1, 2, 3, 4, 5, 6, 8, 10  # Those that "auto" tries.
_MOST_STEPS, _TRIAL_STEPS = 100, 15
_START_ROWS = 150  # For each component.
_SPARE = 3  # Components, so that a cluster of anomalies gets one of its own and shows.
_LINK = 0.01  # Components that share so many of the lighter one's rows are one mode.
_SMALL, _MOST_ANOMALIES = 0.6, 0.21  # Of the usual row's mode; and of all the rows.
_REGROWTHS = 5


def started(steps: Steps, sample: Rows, k: int, rng: Any) -> Mixture:
    """From k-means on columns of deviation 1."""
    xp, whole = sample.xp, steps.whole
    deviation = xp.sqrt(whole.squares / whole.weight)
    deviation = xp.where(deviation > whole.rounding, deviation, math.inf)

    def scaled(X: Array) -> Array:
        return (X - whole.mean) / deviation

    rows = Rows(xp, scaled(sample.X), xp.double, weight=sample.weight)
    found = k_means(
        rows.sample(_START_ROWS * k), min(k, sample.n_counted), None, None, 20, 1e-3, rng
    )
    centres = found.clusters.centres + found.origin
    centroids, count = Centroids.of(xp, centres, xp.double), centres.shape[1]

    def shares(X: Array) -> tuple[Array, Array]:
        labels = centroids.nearest(xp, scaled(X))[:, 0]
        return 0 * X[:, 0], xp.one_hot(labels, count, xp.double)

    means = whole.mean + centres[0, ...] * xp.where(deviation < math.inf, deviation, 0.0)
    return steps.step(sample, shares, means)[0]


def fitted(steps: Steps, sample: Rows, k: int | None, rng: Any) -> Mixture:
    """With k components; or for `None` with the number that has the least BIC (Schwarz, 1978)."""
    if k is not None:
        return steps.converged(sample, started(steps, sample, k, rng), _MOST_STEPS)[0]
    n, m = sample.n_features, sample.n_counted
    n_parameters = 1 + n + (n * (n + 1) / 2 if steps.whole.scatter.ndim == 2 else n)
    tried: list[tuple[float, Mixture]] = []
    for count in (count for count in _COUNTS if count == 1 or m >= 2 * count * (n + 2)):
        mixture, level = steps.converged(sample, started(steps, sample, count, rng), _TRIAL_STEPS)
        tried.append(
            (len(mixture.components) * n_parameters * math.log(m) - 2 * m * level, mixture)
        )
        if min(range(len(tried)), key=lambda i: tried[i][0]) < len(tried) - 2:
            break
    return steps.converged(sample, min(tried, key=lambda pair: pair[0])[1], _MOST_STEPS)[0]


def core(steps: Steps, sample: Rows, k: int | None, rng: Any) -> tuple[Mixture, float]:
    """A mixture of the normal rows alone, and the squared distance from it of its far tail."""
    xp, X, weight = sample.xp, sample.X, sample.weights()
    n = max(int(xp.count_nonzero(steps.whole.squares)), 1)
    is_full = steps.whole.scatter.ndim == 2

    def only(is_kept: Array) -> Rows:
        return sample.but(weight=xp.where(is_kept, weight, 0.0))

    def densest(mixture: Mixture) -> Rows:
        distances = mixture.distances(xp.double)(X)
        return only(distances <= at_shares(xp, distances, weight, KEPT)[0])

    def reach(mixture: Mixture) -> float:
        fewest = min(one.weight for one in mixture.components) / steps.row_weight
        return far_tail(xp, mixture.mahalanobis(xp.double)(X), weight, n, max(fewest, 10 * n))

    def near(mixture: Mixture) -> Rows:
        is_near = (mixture.mahalanobis(xp.double)(X) <= reach(mixture)) & (weight > 0)
        # Among a handful of rows, no mode may have enough to be judged.
        return only(is_near & is_inside if xp.count_nonzero(is_near & is_inside) > 1 else is_near)

    # Scattered anomalies go by their low density, and a tight cluster by being small and apart.
    rough = steps.converged(sample, started(steps, sample, (k or 5) + _SPARE, rng), 30, densest)[0]
    each = rough.each_distance(xp.double)(X)
    modes, nearest = _modes(rough, each <= reach(rough) / 2, weight), xp.argmin(each, axis=1)
    # Anomalies at a mode's edge go by that mode's own robust Gaussian.
    is_inside = weight < 0
    for mode in modes:
        is_its = xp.any(nearest[:, None] == xp.asarray(mode), axis=1) & (weight > 0)
        is_its &= xp.min(each, axis=1) <= 4 * reach(rough)
        if xp.count_nonzero(is_its) >= 4:
            found = trimming(
                only(is_its).sample(sample.n_rows),
                is_full and int(xp.count_nonzero(is_its)) > 5 * n,
            )
            is_inside |= found.core.distances(xp.double)(X) <= found.reach
    rough = _some(rough, [j for mode in modes for j in mode])
    mixture = fitted(steps, near(rough).sample(sample.n_rows), k, rng)
    for _ in range(_REGROWTHS):  # A broad component has lost its outer rows to the trimming.
        mixture = steps.converged(near(mixture), mixture, 1)[0]
    return mixture, reach(mixture)


def _modes(mixture: Mixture, is_near: Array, weight: Array) -> list[list[int]]:
    """The groups of components that share rows, less the lightest groups."""
    xp, k = mixture.xp, len(mixture.components)
    near = xp.astype(is_near, xp.double)
    shared = xp.to_host(xp.matmul(near.T * weight, near))
    own = shared.diagonal()
    is_linked = (shared > _LINK * HOST.minimum(own, own[:, None])) | HOST.eye(k, dtype=bool)
    for _ in range(k.bit_length()):
        is_linked = is_linked @ is_linked
    groups = sorted({tuple(HOST.flatnonzero(row).tolist()) for row in is_linked})
    rows = [xp.any(xp.take(is_near, xp.asarray(group), axis=1), axis=1) for group in groups]
    shares = [float(xp.sum(xp.where(its, weight, 0.0)) / xp.sum(weight)) for its in rows]
    usual, dropped, kept = sum(share**2 for share in shares) / (sum(shares) or 1), 0.0, []
    for share, group in sorted(zip(shares, groups, strict=True)):
        if share < _SMALL * usual and dropped + share <= _MOST_ANOMALIES:
            dropped += share
        else:
            kept.append(list(group))
    return kept


def _some(mixture: Mixture, kept: list[int]) -> Mixture:
    xp, k = mixture.xp, len(mixture.components)
    # What trimming has left of a component that began among scattered rows could grow back.
    kept = [j for j in kept if mixture.components[j].weight >= 0.1 * mixture.weight / k] or kept
    components = [mixture.components[j] for j in kept]
    return Mixture(components, xp.take(mixture.covariances, xp.asarray(kept), axis=0))
