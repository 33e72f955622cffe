"""The normal rows among several modes, decided on a dense sample in float64."""

from typing import Any

from xpml.backend import HOST, Array
from xpml.data import Rows
from xpml.objectives.mixture import Mixture
from xpml.solvers.gaussian.components import fitted, started
from xpml.solvers.gaussian.em import EM
from xpml.solvers.gaussian.trimming import KEPT, at_shares, far_tail, trimming

_SPARE = 3  # Components, so that a cluster of anomalies gets one of its own and shows.
_LINK = 0.01  # Components that share so many of the lighter one's rows are one mode.
_SMALL, _MOST_ANOMALIES = 0.6, 0.21  # Of the usual row's mode; and of all the rows.
_REGROWTHS = 5


def core(em: EM, sample: Rows, k: int | None, rng: Any) -> tuple[Mixture, float]:
    """A mixture of the normal rows alone, and the squared distance from it of its far tail."""
    xp, X, weight = sample.xp, sample.X, sample.weights()
    n = max(int(xp.count_nonzero(em.whole.squares)), 1)
    is_full = em.whole.scatter.ndim == 2

    def only(is_kept: Array) -> Rows:
        return sample.but(weight=xp.where(is_kept, weight, 0.0))

    def densest(mixture: Mixture) -> Rows:
        distances = mixture.distances(xp.double)(X)
        return only(distances <= at_shares(xp, distances, weight, KEPT)[0])

    def reach(mixture: Mixture) -> float:
        fewest = min(one.weight for one in mixture.components) / em.row_weight
        return far_tail(xp, mixture.mahalanobis(xp.double)(X), weight, n, max(fewest, 10 * n))

    def near(mixture: Mixture) -> Rows:
        is_near = (mixture.mahalanobis(xp.double)(X) <= reach(mixture)) & (weight > 0)
        # Among a handful of rows, no mode may have enough to be judged.
        return only(is_near & is_inside if xp.count_nonzero(is_near & is_inside) > 1 else is_near)

    # Scattered anomalies go by their low density, and a tight cluster by being small and apart.
    rough = em.converged(sample, started(em, sample, (k or 5) + _SPARE, rng), 30, densest)[0]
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
    mixture = fitted(em, near(rough).sample(sample.n_rows), k, rng)
    for _ in range(_REGROWTHS):  # A broad component has lost its outer rows to the trimming.
        mixture = em.converged(near(mixture), mixture, 1)[0]
    return mixture, reach(mixture)


def _modes(mixture: Mixture, is_near: Array, weight: Array) -> list[list[int]]:
    """The groups of components that share rows, less the lightest groups."""
    xp, k = mixture.xp, len(mixture.components)
    near = xp.astype(is_near, xp.double)
    shared = xp.to_host(xp.matmul(near.T * weight, near))
    own = HOST.linalg.diagonal(shared)
    is_linked = (shared > _LINK * HOST.minimum(own, own[:, None])) | HOST.eye(k, dtype=bool)
    for _ in range(k.bit_length()):
        is_linked = is_linked @ is_linked
    groups = sorted({tuple(HOST.nonzero(row)[0].tolist()) for row in is_linked})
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
