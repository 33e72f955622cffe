"""Choosing the distance that a given share of fresh rows will exceed."""

import math
from dataclasses import dataclass, replace
from typing import Any

from xpml.backend import Array, move, namespace_of
from xpml.backend.matrices import written_out
from xpml.data import Rows
from xpml.files.fields import Fields
from xpml.objectives.gaussian import Gaussian
from xpml.solvers.gaussian.left_out import LeftOut

_RESERVOIR_VALUES = 2_000_000  # 16 MB, which a model file holds too.
_LEAST_ROWS = 20  # Thinning leaves so many.
_MOST_DISTANCES = 60_000


@dataclass(frozen=True)
class Distances:
    """Leave-one-out distances, falling, which stand in for those of fresh rows."""

    values: Array
    weights: Array  # They add up to the weight of all the rows that were sampled from.
    count: float  # How many separate observations were measured.
    rate: float = 0.0  # The false-alarm rate that was read off them.

    @staticmethod
    def declare(fields: Fields) -> None:
        values = fields["values"]
        values.require(length := values.floats(None).shape[0], "one or more")
        fields["weights"].floats(length)
        fields["count"].positive()
        fields["rate"].number(0)

    @classmethod
    def of(cls, found: LeftOut, total_weight: float) -> "Distances":
        scale = total_weight / namespace_of(found.weights).sum(found.weights)
        return cls._sorted(found.distances, found.weights * scale, found.n_observations)

    @classmethod
    def _sorted(cls, values: Array, weights: Array, count: float) -> "Distances":
        xp = namespace_of(values)
        order = xp.argsort(-values, stable=False)
        return cls(xp.take(values, order), xp.take(weights, order), count)

    def __add__(self, other: "Distances") -> "Distances":
        xp = namespace_of(self.values)
        values = xp.concat([self.values, other.values])
        weights = xp.concat([self.weights, other.weights])
        return self._sorted(values, weights, self.count + other.count)

    def faded(self, factor: float) -> "Distances":
        """With all weights lower by this factor, and without those that no longer count."""
        xp, values, weights = namespace_of(self.values), self.values, self.weights * factor
        if values.shape[0] > _MOST_DISTANCES:  # Neighbours merge, into the heavier of the two.
            end = values.shape[0] // 2 * 2
            first, second = weights[:end:2], weights[1:end:2]
            values, weights = (
                xp.where(first > second, values[:end:2], values[1:end:2]),
                first + second,
            )
        is_kept = (
            weights >= 1e-3 * xp.max(weights) if factor > 1e-6 else xp.arange(values.shape[0]) == 0
        )
        return Distances(values[is_kept], weights[is_kept] + 1e-300, self.count, self.rate)

    def recounted(self) -> "Distances":
        """With the count that such uneven weights are worth."""
        xp, shares = (
            namespace_of(self.values),
            self.weights / namespace_of(self.values).sum(self.weights),
        )
        return replace(self, count=1 / float(xp.sum(shares * shares)))

    def exceeded_by(self, rate: float) -> float:
        """The distance beyond which `rate` of fresh rows fall."""
        # A fresh row beats the j-th largest of N others with chance j / (N + 1).
        rank = rate * (self.count + 1)
        if rank >= 1:
            return self._ranked(round(rank))
        # Too few rows to show such a rare distance: continue the upper quarter as an exponential.
        anchor = max(round(self.count / 4), 2)
        top = self._ranked(min(0.5 + rate * self.count, 1))  # Light rows may hold `rate` and more.
        return top - (top - self._ranked(anchor)) / math.log(anchor) * math.log(rank)

    def _ranked(self, rank: float) -> float:
        xp = namespace_of(self.values)
        ranks = xp.cumulative_sum(self.weights) * (self.count / xp.sum(self.weights))
        place = int(xp.count_nonzero(ranks < rank - 0.5))
        return float(self.values[min(place, ranks.shape[0] - 1)])

    def share_beyond(self, distance: float) -> float:
        """The inverse of `exceeded_by`, but at least one row's share."""
        xp = namespace_of(self.values)
        share = xp.sum(xp.where(self.values > distance, self.weights, 0.0)) / xp.sum(self.weights)
        return max(float(share) * self.count, 1) / (self.count + 1)


@dataclass(frozen=True)
class Reservoir:
    """A uniform sample of a stream's rows: those that drew the smallest keys."""

    X: Array
    weights: Array
    keys: Array
    total_weight: float

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        count = fields["X"].floats(None, n).shape[0]
        fields["weights"].floats(count)
        fields["keys"].floats(count)
        fields["total_weight"].positive()

    @staticmethod
    def _size(n: int) -> int:
        return min(max(_RESERVOIR_VALUES // n, 1000), 20_000)

    @classmethod
    def of(cls, rows: Rows, rng: Any) -> "Reservoir":
        """From rows of any source. The keys are those that the smallest of so many would be."""
        xp, sample = rows.xp, rows.sample(cls._size(rows.n_features))
        keys = move(rng.random(sample.n_rows) * (sample.n_rows / rows.n_counted), xp)
        X, weights = (xp.asarray(x, copy=True) for x in (written_out(sample.X), sample.weights()))
        return cls(X, weights, keys, rows.total_weight)

    def faded(self, factor: float) -> "Reservoir":
        """With all weights lower by this factor."""
        return replace(self, weights=self.weights * factor, total_weight=self.total_weight * factor)

    def thinned(self, factor: float) -> "Reservoir":
        """As if only this share of the rows so far had come."""
        keys = self.keys / max(factor, 1e-100)
        xp = namespace_of(keys)
        is_kept = keys <= xp.maximum(xp.sort(keys)[min(_LEAST_ROWS, keys.shape[0]) - 1], 1.0)
        return Reservoir(
            self.X[is_kept],
            self.weights[is_kept],
            xp.minimum(keys[is_kept], 1.0),
            self.total_weight * factor,
        )

    def rows(self) -> Rows:
        return Rows(namespace_of(self.X), self.X, self.X.dtype, weight=self.weights)

    @classmethod
    def extended(cls, earlier: "Reservoir | None", rows: Rows, rng: Any) -> "Reservoir":
        xp, size = rows.xp, cls._size(rows.n_features)
        numbers = xp.arange(rows.n_rows) if rows.counted is None else rows.counted
        keys = move(rng.random(numbers.shape[0]), xp)
        lowest = xp.argsort(keys, stable=False)[: min(size, keys.shape[0])]
        block, keys = rows.take(xp.take(numbers, lowest)), xp.take(keys, lowest)
        block = block._replace(X=written_out(block.X))
        weights = xp.cast(block.shares(xp)[:, 0], xp.double)
        if earlier is None:
            return cls(block.X, weights, keys, rows.total_weight)
        wider = xp.result_type(earlier.X, block.X)
        joined = (
            (xp.cast(earlier.X, wider), xp.cast(block.X, wider)),
            (earlier.weights, weights),
            (earlier.keys, keys),
        )
        X, weights, keys = (xp.concat(pair) for pair in joined)
        lowest = xp.argsort(keys, stable=False)[: min(size, keys.shape[0])]
        X, weights, keys = (xp.take(part, lowest, axis=0) for part in (X, weights, keys))
        return cls(X, weights, keys, earlier.total_weight + rows.total_weight)

    def left_out(self, gaussian: Gaussian) -> LeftOut:
        """The sample's distances under a fit of the whole stream."""
        return LeftOut.of(gaussian, self.rows(), self.X.shape[0], self.total_weight)
