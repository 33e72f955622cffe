"""The sample that a detector keeps of a stream."""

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
