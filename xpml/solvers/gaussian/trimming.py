"""A Gaussian that withstands a fifth of its rows being anomalies.

From the columns' medians, it is fitted again and again to its nearest rows (Rousseeuw and Van
Driessen, 1999), and then to all that are not far from that. Nothing in it is random.
"""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from xpml.backend import Array, Namespace, namespace_of
from xpml.data import Block, Rows
from xpml.linalg.columns import NORMAL_QUARTILE_GAP
from xpml.linalg.moments import Moments, correlations, moments
from xpml.objectives.gaussian import Gaussian

KEPT = 0.78  # A little under four fifths, so that no anomaly need be among them.
_MOST_ROUNDS = 6
_TAIL = 1e-4  # The share of a Gaussian's own rows that is left out in the end.
# Where so many rows have one value, trimming could leave no others, so the variance gets a floor.
_TIED, _FLOOR = 0.25, 0.1
_SELDOM_UNTIED = 0.9  # With more ties, the other values are rare enough to be the anomalies.
_FEW_VALUES = 8  # Counts and grades keep their whole variance.
# Rows that are not Gaussian have heavier tails along weak directions than their core shows. So each
# eigenvalue of the correlations grows by this much, but at most so many times.
_WIDENING, _MOST_WIDENING = 0.3, 30.0


def chi_square(n: float, share: float) -> float:
    """The squared distance within which this share of a Gaussian lies (Wilson and Hilferty)."""
    return n * (1 - 2 / (9 * n) + NormalDist().inv_cdf(share) * (2 / (9 * n)) ** 0.5) ** 3


def at_shares(xp: Namespace, values: Array, weights: Array, *shares: float) -> list[float]:
    """For each share, the least of the values that has so much of the weight at or below it."""
    order = xp.argsort(values, stable=False)
    reached = xp.cumulative_sum(xp.take(weights, order))
    places = xp.searchsorted(reached, (xp.asarray(shares, dtype=xp.double) - 1e-9) * reached[-1])
    return xp.floats(xp.take(values, xp.take(order, places)))


def far_tail(xp: Namespace, distances: Array, weights: Array, n: int, n_rows: float) -> float:
    """Its squared distance, from a fit to so many rows, which trimming has shrunk."""
    median, edge = at_shares(xp, distances, weights, 0.5, KEPT)
    # Few rows leave a fit rough, and those outside it then seem further than they are.
    roughness = 1 + 5 * (n + 2) / max(KEPT * n_rows - n - 2, 1)
    return max(roughness * chi_square(n, 1 - _TAIL) * median / chi_square(n, 0.5), edge)


def judged_columns(sample: Rows) -> Array:
    """1 for each column that may mark a row as an anomaly, and else 0.

    A rare level of a two-valued column is always far out, and no anomaly for that. But if there are
    no other columns, those must serve.
    """
    xp, X = sample.xp, sample.X
    has_more = xp.any((X > xp.min(X, axis=0)) & (X < xp.max(X, axis=0)), axis=0)
    return xp.astype(has_more | ~xp.any(has_more), xp.double)


class Columns(NamedTuple):
    """A dense sample's medians and deviations, and the least variance that each column may get."""

    median: Array
    deviation: Array
    floors: Array
    trimming_floors: Array  # Higher where most values are tied, so that the others can stay.

    @classmethod
    def of(cls, sample: Rows) -> "Columns":
        xp, weight, n = sample.xp, sample.weights() / sample.total_weight, sample.n_features
        step = max((1 << 17) // sample.n_rows, 1)  # Columns are sorted a few at a time.
        parts = (sample.X[:, j : min(j + step, n)].T for j in range(0, n, step))
        found = zip(*(_described(xp, part, weight) for part in parts), strict=True)
        return cls(*map(xp.concat, found))

    @property
    def n_varying(self) -> int:
        return max(int(namespace_of(self.median).count_nonzero(self.deviation)), 1)

    def distances(self, block: Block) -> Array:
        xp = namespace_of(self.median)
        scores = xp.where(self.deviation > 0, (block.X - self.median) / self.deviation, 0.0)
        return xp.vecdot(scores, scores)


def _described(xp: Namespace, columns: Array, weight: Array) -> tuple[Array, ...]:
    """The fields of `Columns`, from some of them as rows, and weights that add up to 1."""
    order = xp.argsort(columns, axis=1, stable=False)
    ranked = xp.take_along_axis(columns, order, axis=1)
    reached = xp.reshape(xp.cumulative_sum(xp.take(weight, xp.reshape(order, (-1,)))), order.shape)
    reached = reached - xp.arange(order.shape[0], dtype=xp.double)[:, None]

    def at(share: float) -> Array:
        places = xp.count_nonzero(reached < share - 1e-9, axis=1)[:, None]
        return xp.take_along_axis(ranked, places, axis=1)[:, 0]

    median, by_quartiles = at(0.5), (at(0.75) - at(0.25)) / NORMAL_QUARTILE_GAP
    gaps = columns - median[:, None]
    ties = xp.matmul(xp.astype(gaps == 0, xp.double), weight)
    is_tied = (ties > _TIED + 1 / weight.shape[0]) | (by_quartiles == 0)
    variance = xp.matmul((gaps - xp.matmul(gaps, weight)[:, None]) ** 2, weight)
    is_few = xp.count_nonzero(ranked[:, 1:] > ranked[:, :-1], axis=1) < _FEW_VALUES
    floors = xp.where(is_tied, xp.where(is_few, variance, _FLOOR * variance), 0.0)
    # The usual square of the untied values: their geometric mean, which a wild one barely moves.
    logs = xp.log(xp.where(gaps == 0, 1.0, gaps * gaps))
    untied = xp.minimum(xp.exp(xp.matmul(logs, weight) / (1 - ties + 1e-12)), 20 * variance)
    is_usual = (by_quartiles == 0) & (ties < _SELDOM_UNTIED)
    higher = xp.where(is_usual, xp.maximum(floors, untied), floors)
    return median, xp.where(is_tied, xp.sqrt(variance), by_quartiles), floors, higher


class Trimming(NamedTuple):
    """Rows beyond `reach` of `core` are left out."""

    core: Gaussian
    reach: float
    floors: Array
    heaviness: float


def adjusted(summary: Moments, floors: Array, heaviness: float) -> Moments:
    """With each variance raised to its floor, and then widened."""
    xp = namespace_of(floors)
    lack = xp.maximum(floors * summary.weight - summary.squares, 0.0)
    scatter = summary.scatter + (lack if summary.scatter.ndim == 1 else xp.diag(lack))
    return replace(summary, scatter=widened(xp, scatter, heaviness))


def trimming(sample: Rows, is_full: bool) -> Trimming:
    """From a dense sample in float64."""
    xp, weight, columns = sample.xp, sample.weights(), Columns.of(sample)
    n = columns.n_varying

    def refitted(is_kept: Array, heaviness: float = 0.0) -> tuple[Trimming, Array]:
        kept = sample.but(weight=xp.where(is_kept, weight, 0.0))
        core = Gaussian.of(
            adjusted(moments(kept, diagonal=not is_full), columns.trimming_floors, heaviness)
        )
        distances = core.distances(xp.double)(sample.X)
        reach = far_tail(xp, distances, weight, n, sample.n_rows * (1 if is_full else n / 2 + 1))
        # Normal rows with heavy tails reach further, too.
        return Trimming(core, reach * (1 + heaviness / 2), columns.floors, heaviness), distances

    distances, is_kept = sample.map(columns.distances, scratch=3 * sample.n_features), weight < 0
    for _ in range(_MOST_ROUNDS):
        was_kept, is_kept = is_kept, distances <= at_shares(xp, distances, weight, KEPT)[0]
        found, distances = refitted(is_kept)
        if xp.count_nonzero(was_kept != is_kept) <= sample.n_rows // 100:
            break
    found, distances = refitted(is_kept := distances <= found.reach)
    if heaviness := tail_heaviness(xp, distances, xp.where(is_kept, weight, 0.0), n):
        for _ in range(2):
            found, distances = refitted(distances <= found.reach, heaviness)
    return found


def widened(xp: Namespace, scatter: Array, heaviness: float) -> Array:
    """With its weak directions strengthened, and its variances on average as they were."""
    if not heaviness or scatter.ndim == 1:
        return scatter
    values, vectors = xp.linalg.eigh(correlations(xp, scatter)[1])
    values = xp.maximum(values, 0.0)
    values = values + xp.minimum(_MOST_WIDENING * values, heaviness * _WIDENING)
    scale = xp.sqrt(xp.linalg.diagonal(scatter) / xp.mean(values))
    return xp.matmul(vectors * values, vectors.T) * scale * scale[:, None]


def tail_heaviness(xp: Namespace, distances: Array, weights: Array, n: int) -> float:
    """From 0 if the distances are spread as a Gaussian's are, to 1 for a quarter more."""
    low, high = at_shares(xp, distances, weights, 0.1, 0.9)
    if not 0 < low < high or n < 2:
        return 0.0
    spread = math.log(high / low) / math.log(chi_square(n, 0.9) / chi_square(n, 0.1))
    return min(max((spread - 1.08 - 2.5 / distances.shape[0] ** 0.5) / 0.2, 0.0), 1.0)
