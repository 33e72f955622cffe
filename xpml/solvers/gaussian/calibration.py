"""Choosing the distance that a given share of fresh rows will exceed."""

import math
from dataclasses import dataclass, replace

from xpml.backend import Array, namespace_of
from xpml.files.fields import Fields
from xpml.solvers.gaussian.left_out import LeftOut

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
