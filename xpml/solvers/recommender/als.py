"""One half of a sweep of alternating least squares.

Each user and item is a row [factors, bias] of a table. With one table fixed, every row of the other
is a small ridge regression on the rows that it shares a rating with.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, starmap

from xpml import speed
from xpml.backend import Array, Namespace
from xpml.data.blocks import merged
from xpml.data.ratings import Ratings
from xpml.files.fields import Fields
from xpml.solvers.recommender.buckets import PIECE, Bucket, Side, batch_entries, buckets

_USUAL_NOISE = 0.75  # As in people's star ratings.


@dataclass(frozen=True)
class FactorPenalty:
    """A flat λ for factors, and one for biases if there are any.

    If `automatic`, a row's factors get λ √(count + 1), which tracks the noise that so many ratings
    hold; its bias gets a little more where there are very few; and quiet data lowers λ.
    """

    factors: float
    bias: float | None
    automatic: bool = False

    @staticmethod
    def declare(fields: Fields) -> None:
        fields["factors"].number(0)
        fields.nullable("bias").number(0)
        fields["automatic"].flag()

    @classmethod
    def for_noise(cls, has_bias: bool, noise: float = _USUAL_NOISE) -> "FactorPenalty":
        """The automatic penalty, for noise of this deviation in ratings of deviation 1."""
        share = noise / _USUAL_NOISE
        return cls(1.2 * share, 3 * share if has_bias else None, automatic=True)

    def of(self, xp: Namespace, counts: Array, like: Array) -> Array:
        """The λ of each entry of a table like this one."""
        l2 = xp.full((counts.shape[0], like.shape[1]), self.factors, dtype=like.dtype)
        l2[:, -1] = self.bias or 0.0
        if self.automatic:
            counts = xp.astype(counts, like.dtype)
            l2[:, :-1] *= xp.sqrt(counts + 1)[:, None]
            l2[:, -1] += 12 / xp.maximum(counts, 1.0)
        return l2


class Regressions:
    """One side's regressions. The other side's table must end in a row of zeros."""

    def __init__(self, xp: Namespace, parts: list[Bucket], l2: Array, has_bias: bool) -> None:
        self.xp, self._parts, self.l2, self._has_bias = xp, parts, l2, has_bias

    def _map(self, task: Callable[[Bucket], tuple[Array, Array]]) -> tuple[Array, Array]:
        """The stacked first results of all buckets, and the sum of the second."""
        parts, step = self._parts, speed.BUCKETS_PER_TASK
        groups = [parts[i : i + step] for i in range(0, len(parts), step)]
        found = list(chain(*self.xp.each(lambda group: list(map(task, group)), groups)))
        squares = self.xp.cast(self.xp.stack([pair[1] for pair in found]), self.xp.double)
        return self.xp.concat([pair[0] for pair in found]), self.xp.sum(squares)

    def _pieces(self, other: Array, bucket: Bucket) -> Iterator[tuple[Array, Array]]:
        """The features (rows, length, unknowns) and targets, in pieces of bounded size."""
        xp, (count, length), width = self.xp, bucket.others.shape, other.shape[1]
        step = max(batch_entries(xp, width * xp.itemsize(other.dtype)) // count // PIECE, 1) * PIECE
        for start in range(0, length, step):
            part = slice(start, min(start + step, length))
            rated = xp.take(other, xp.reshape(bucket.others[:, part], (-1,)), axis=0)
            A = xp.reshape(rated, (count, -1, width))
            targets = bucket.values[:, part] - A[:, :, -1]
            # The other side's bias has moved to the targets; its column now carries this side's.
            is_rating = bucket.others[:, part] < other.shape[0] - 1
            A[:, :, -1] = xp.astype(is_rating, A.dtype) if self._has_bias else 0.0
            yield A, targets[:, :, None]

    def _own(self, table: Array, bucket: Bucket) -> tuple[Array, Array]:
        rows = slice(bucket.first, bucket.first + bucket.others.shape[0])
        return table[rows, :, None], self.l2[rows, :, None]

    def improved(self, table: Array, other: Array, exactly: bool) -> tuple[Array, Array]:
        """A better table, or `exactly` the best, and its sum of squared errors."""

        def improve(bucket: Bucket) -> tuple[Array, Array]:
            is_short = bucket.others.shape[1] <= PIECE
            method = self._iterated if is_short and not exactly else self._solved
            return method(other, bucket, *self._own(table, bucket))

        return self._map(improve)

    def _iterated(self, other: Array, bucket: Bucket, x: Array, l2: Array) -> tuple[Array, Array]:
        """A few conjugate-gradient steps from the last sweep's answer (Takács et al., 2011)."""
        xp, (A, targets) = self.xp, next(self._pieces(other, bucket))
        errors, direction, last = targets - xp.matmul(A, x), 0.0, 1.0
        for _ in range(speed.ALS_CG_STEPS):
            downhill = xp.matmul(errors.mT, A).mT - l2 * x
            size = xp.matmul(downhill.mT, downhill)
            direction = downhill + size / last * direction
            moved, last = xp.matmul(A, direction), size + 1e-30
            curvature = xp.matmul(moved.mT, moved) + xp.matmul(direction.mT, l2 * direction)
            length = xp.matmul(downhill.mT, direction) / (curvature + 1e-30)
            x, errors = x + length * direction, errors - length * moved
        return x[:, :, 0], xp.sum(errors * errors)

    def _solved(self, other: Array, bucket: Bucket, x: Array, l2: Array) -> tuple[Array, Array]:
        xp, (count, width, _) = self.xp, x.shape

        def products(A: Array, targets: Array) -> tuple[Array, Array, Array]:
            errors = targets - xp.matmul(A, x)
            length = min(A.shape[1], PIECE)  # A batched product is slow on a few long matrices.
            A, e = xp.reshape(A, (-1, length, width)), xp.reshape(errors, (-1, length, 1))
            parts = [xp.matmul(A.mT, A), xp.matmul(e.mT, A).mT]
            if A.shape[0] > count:
                parts = [xp.sum(xp.reshape(p, (count, -1, *p.shape[1:])), axis=1) for p in parts]
            return parts[0], parts[1], xp.sum(errors * errors)

        gram, pull, squares = reduce(merged, starmap(products, self._pieces(other, bucket)))
        # Without a penalty the system can be singular. Damping the change moves no fixed point.
        largest = xp.max(xp.linalg.diagonal(gram), axis=1)[:, None, None]
        damping = 30 * xp.eps(x.dtype) * largest + 1e-30
        system = gram + xp.eye(width, dtype=x.dtype) * (l2 + damping)
        change = xp.linalg.solve(system, pull - l2 * x)
        squares = squares + xp.sum(change * (xp.matmul(gram, change) - 2 * pull))
        return (x + change)[:, :, 0], squares

    def gradient(self, table: Array, other: Array) -> tuple[Array, Array]:
        """The cost's gradient for this side's table, and the sum of squared errors."""
        xp = self.xp

        def slope(bucket: Bucket) -> tuple[Array, Array]:
            x, l2 = self._own(table, bucket)
            total, squares = l2 * x, 0.0
            for A, targets in self._pieces(other, bucket):
                errors = xp.matmul(A, x) - targets
                total = total + xp.matmul(errors.mT, A).mT
                squares = squares + xp.sum(errors * errors)
            return total[:, :, 0], squares

        return self._map(slope)

    def penalty(self, table: Array) -> Array:
        """Σ λx²."""
        return self.xp.cast(self.xp.sum(self.l2 * table * table), self.xp.double)


def padded(xp: Namespace, table: Array) -> Array:
    """The table with the row of zeros that padding points to."""
    return xp.concat([table, xp.zeros((1, table.shape[1]), dtype=table.dtype)])


def solved_rows(xp: Namespace, ratings: Ratings, other: Array, penalty: FactorPenalty) -> Array:
    """The best table for these rows, given the other side's `padded` table."""
    side, width = Side.of(xp, ratings), other.shape[1]
    table = xp.zeros((side.counts.shape[0], width), dtype=other.dtype)
    if ratings.used:
        parts = buckets(xp, ratings, side, ratings.others, other.shape[0] - 1, width)
        own = Regressions(xp, parts, penalty.of(xp, side.counts, table), penalty.bias is not None)
        table = own.improved(table, other, exactly=True)[0]
    return xp.take(table, side.ranks, axis=0)
