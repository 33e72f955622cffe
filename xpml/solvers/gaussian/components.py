"""A mixture's start and its number of components, decided on a dense sample in float64."""

import math
from typing import Any

from xpml.backend import Array
from xpml.data import Rows
from xpml.objectives.centroids import Centroids
from xpml.objectives.mixture import Mixture
from xpml.solvers.clusters.fitting import k_means
from xpml.solvers.gaussian.em import EM

_COUNTS = 1, 2, 3, 4, 5, 6, 8, 10  # Those that "auto" tries.
_MOST_STEPS, _TRIAL_STEPS = 100, 15
_START_ROWS = 150  # For each component.


def started(em: EM, sample: Rows, k: int, rng: Any) -> Mixture:
    """From k-means on columns of deviation 1."""
    xp, whole = sample.xp, em.whole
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
    return em.step(sample, shares, means)[0]


def fitted(em: EM, sample: Rows, k: int | None, rng: Any) -> Mixture:
    """With k components; or for `None` with the number that has the least BIC (Schwarz, 1978)."""
    if k is not None:
        return em.converged(sample, started(em, sample, k, rng), _MOST_STEPS)[0]
    n, m = sample.n_features, sample.n_counted
    n_parameters = 1 + n + (n * (n + 1) / 2 if em.whole.scatter.ndim == 2 else n)
    tried: list[tuple[float, Mixture]] = []
    for count in (count for count in _COUNTS if count == 1 or m >= 2 * count * (n + 2)):
        mixture, level = em.converged(sample, started(em, sample, count, rng), _TRIAL_STEPS)
        tried.append(
            (len(mixture.components) * n_parameters * math.log(m) - 2 * m * level, mixture)
        )
        if min(range(len(tried)), key=lambda i: tried[i][0]) < len(tried) - 2:
            break
    return em.converged(sample, min(tried, key=lambda pair: pair[0])[1], _MOST_STEPS)[0]
