"""Choosing the distance that a given share of fresh rows will exceed."""

import math
from dataclasses import dataclass
from typing import Any

from xpml.backend import Array, move, namespace_of
from xpml.backend.matrices import written_out
from xpml.data import Rows
from xpml.files.fields import Fields
from xpml.objectives.gaussian import Gaussian
from xpml.solvers.gaussian.left_out import LeftOut

_RESERVOIR_VALUES = 2_000_000  # 16 MB, which a model file holds too.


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

    @classmethod
    def extended(cls, earlier: "Reservoir | None", rows: Rows, rng: Any) -> "Reservoir":
        rows.require_local("The detector's partial_fit")
        xp, size = rows.xp, min(max(_RESERVOIR_VALUES // rows.n_features, 1000), 20_000)
        numbers = xp.arange(rows.n_rows) if rows.counted is None else rows.counted
        keys = move(rng.random(numbers.shape[0]), xp)
        lowest = xp.argsort(keys, stable=False)[: min(size, keys.shape[0])]
        block, keys = rows.take(xp.take(numbers, lowest)), xp.take(keys, lowest)
        block = block._replace(X=written_out(block.X))
        weights = xp.cast(block.shares(xp)[:, 0], xp.double)
        if earlier is None:
            return cls(block.X, weights, keys, rows.total_weight)
        joined = (earlier.X, block.X), (earlier.weights, weights), (earlier.keys, keys)
        X, weights, keys = (xp.concat(pair) for pair in joined)
        lowest = xp.argsort(keys, stable=False)[: min(size, keys.shape[0])]
        X, weights, keys = (xp.take(part, lowest, axis=0) for part in (X, weights, keys))
        return cls(X, weights, keys, earlier.total_weight + rows.total_weight)

    def left_out(self, gaussian: Gaussian) -> LeftOut:
        """The sample's distances under a fit of the whole stream."""
        rows = Rows(namespace_of(self.X), self.X, self.X.dtype, weight=self.weights)
        return LeftOut.of(gaussian, rows, rows.n_rows, self.total_weight)
