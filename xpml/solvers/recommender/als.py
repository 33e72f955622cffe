"""One half of a sweep of alternating least squares, for ratings and for choices alike.

With one table of factors fixed, every row of the other is a small weighted ridge regression on the
rows that it shares a rating with. For ratings a row is [factors, bias]. For choices it has no bias,
and all the pairs that were not chosen add one Gram matrix that the rows share (Hu, Koren and
Volinsky, 2008).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, starmap

from xpml import speed
from xpml.backend import Array, Namespace
from xpml.data.blocks import merged
from xpml.files.fields import Fields
from xpml.solvers.recommender.buckets import PIECE, Bucket, batch_entries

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

    def on_factors(self, xp: Namespace, counts: Array, like: Array) -> Array:
        """The λ of each row's factors, as a column."""
        counts = xp.astype(counts, like.dtype)[:, None]
        return self.factors * (xp.sqrt(counts + 1) if self.automatic else xp.ones_like(counts))

    def of(self, xp: Namespace, counts: Array, like: Array) -> Array:
        """The λ of each entry of a table of ratings like this one."""
        l2 = xp.empty((counts.shape[0], like.shape[1]), dtype=like.dtype)
        l2[:, :-1], l2[:, -1] = self.on_factors(xp, counts, like), self.bias or 0.0
        if self.automatic:
            l2[:, -1] += 12 / xp.maximum(xp.astype(counts, like.dtype), 1.0)
        return l2


@dataclass(frozen=True)
class Fixed:
    """The other side's table, which ends in a row of zeros; and for choices its Gram matrix."""

    table: Array
    gram: Array = None
    spectrum: tuple[Array, Array] | None = None  # That of `gram`, to precondition with.

    @classmethod
    def of(cls, xp: Namespace, table: Array, is_choices: bool, iterates: bool = False) -> "Fixed":
        if not is_choices:
            return cls(padded(xp, table))
        gram = xp.matmul(table.T, table)
        if not iterates:
            return cls(padded(xp, table), gram)
        values, vectors = (
            xp.cast(x, table.dtype) for x in xp.linalg.eigh(xp.cast(gram, xp.double))
        )
        return cls(padded(xp, table), gram, (xp.maximum(values, 0.0), vectors))


class Regressions:
    """One side's. Vectors for a bucket have shape (rows, 1, unknowns) or (rows, 1, length)."""

    def __init__(self, xp: Namespace, parts: list[Bucket], l2: Array, has_bias: bool) -> None:
        self.xp, self.parts, self.l2, self._has_bias = xp, parts, l2, has_bias

    def _map(self, task: Callable[[Bucket], tuple[Array, Array]]) -> tuple[Array, Array]:
        """The stacked first results of all buckets, and the sum of the second."""
        parts, step = self.parts, speed.BUCKETS_PER_TASK
        groups = [parts[i : i + step] for i in range(0, len(parts), step)]
        found = list(chain(*self.xp.each(lambda group: list(map(task, group)), groups)))
        squares = self.xp.cast(self.xp.stack([pair[1] for pair in found]), self.xp.double)
        return self.xp.concat([pair[0][:, 0, :] for pair in found]), self.xp.sum(squares)

    def _pieces(self, other: Fixed, bucket: Bucket) -> Iterator[tuple[Array, Array, Array]]:
        """The features (rows, length, unknowns), targets and any weights, in bounded pieces."""
        xp, (count, length), table = self.xp, bucket.others.shape, other.table
        row_bytes = table.shape[1] * xp.itemsize(table.dtype)
        step = max(batch_entries(xp, row_bytes) // count // PIECE, 1) * PIECE
        for start in range(0, length, step):
            part = slice(start, min(start + step, length))
            rated = xp.take(table, xp.reshape(bucket.others[:, part], (-1,)), axis=0)
            A, targets = xp.reshape(rated, (count, -1, table.shape[1])), bucket.values[:, part]
            if other.gram is None:
                # The other side's bias moves to the targets; its column now carries this side's.
                targets, is_rating = (
                    targets - A[:, :, -1],
                    bucket.others[:, part] < table.shape[0] - 1,
                )
                A[:, :, -1] = xp.astype(is_rating, A.dtype) if self._has_bias else 0.0
            weights = None if bucket.weights is None else bucket.weights[:, part][:, None, :]
            yield A, targets[:, None, :], weights

    def _own(self, table: Array, bucket: Bucket) -> tuple[Array, Array]:
        rows = slice(bucket.first, bucket.first + bucket.others.shape[0])
        return table[rows, :][:, None, :], self.l2[rows, :][:, None, :]

    def _pull(self, other: Fixed, x: Array, l2: Array) -> Array:
        """(λ + any Gram matrix) times x: the gradient of what does not depend on a row's list."""
        return l2 * x if other.gram is None else l2 * x + self._times(x, other.gram)

    def _times(self, x: Array, matrix: Array) -> Array:
        return self.xp.matmul(x[:, 0, :], matrix)[:, None, :]

    def improved(self, table: Array, other: Fixed, exactly: bool) -> tuple[Array, Array]:
        """A better table, or `exactly` the best, and its weighted sum of squared errors."""

        def improve(bucket: Bucket) -> tuple[Array, Array]:
            is_short = bucket.others.shape[1] <= PIECE
            method = self._iterated if is_short and not exactly else self._solved
            return method(other, bucket, *self._own(table, bucket))

        return self._map(improve)

    def _iterated(self, other: Fixed, bucket: Bucket, x: Array, l2: Array) -> tuple[Array, Array]:
        """A few conjugate-gradient steps from the last sweep's answer (Takács et al., 2011)."""
        xp, (A, targets, weights) = self.xp, next(self._pieces(other, bucket))
        errors, pull = targets - xp.matmul(x, A.mT), self._pull(other, x, l2)
        direction, last = 0.0, 1.0
        for _ in range(speed.ALS_CG_STEPS):
            downhill = scaled = xp.matmul(_weighted(errors, weights), A) - pull
            if other.spectrum is not None:
                values, vectors = other.spectrum
                # A list's own Gram matrix is, on average, its share of the whole one.
                share = xp.sum(weights, axis=2, keepdims=True) / other.table.shape[0]
                stiffness = (1 + share) * values + (l2 + 1e-6 * values[-1] + 1e-30)
                scaled = self._times(self._times(downhill, vectors) / stiffness, vectors.T)
            size = xp.matmul(downhill, scaled.mT)
            direction, last = scaled + size / last * direction, size + 1e-30
            moved, pulled = xp.matmul(direction, A.mT), self._pull(other, direction, l2)
            curvature = xp.matmul(_weighted(moved, weights), moved.mT) + xp.matmul(
                direction, pulled.mT
            )
            length = xp.matmul(downhill, direction.mT) / (curvature + 1e-30)
            x, errors, pull = (
                x + length * direction,
                errors - length * moved,
                pull + length * pulled,
            )
        return x, xp.sum(_weighted(errors, weights) * errors)

    def _solved(self, other: Fixed, bucket: Bucket, x: Array, l2: Array) -> tuple[Array, Array]:
        xp, (count, _, width) = self.xp, x.shape

        def products(A: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
            errors = targets - xp.matmul(x, A.mT)
            if weights is not None:
                A, errors = A * (root := xp.sqrt(weights)).mT, errors * root
            length = min(A.shape[1], PIECE)  # A batched product is slow on a few long matrices.
            A, e = xp.reshape(A, (-1, length, width)), xp.reshape(errors, (-1, 1, length))
            parts = [xp.matmul(A.mT, A), xp.matmul(e, A)]
            if A.shape[0] > count:
                parts = [xp.sum(xp.reshape(p, (count, -1, *p.shape[1:])), axis=1) for p in parts]
            return parts[0], parts[1], xp.sum(errors * errors)

        gram, downhill, squares = reduce(merged, starmap(products, self._pieces(other, bucket)))
        system = gram if other.gram is None else gram + other.gram
        # Without a penalty the system can be singular. Damping the change moves no fixed point.
        largest = xp.max(xp.linalg.diagonal(system), axis=1)[:, None, None]
        damping = 30 * xp.eps(x.dtype) * largest + 1e-30
        system = system + xp.eye(width, dtype=x.dtype) * (l2 + damping)
        change = xp.linalg.solve(system, (downhill - self._pull(other, x, l2)).mT).mT
        return x + change, squares + xp.sum(change * (xp.matmul(change, gram) - 2 * downhill))

    def gradient(self, table: Array, other: Fixed) -> tuple[Array, Array]:
        """The cost's gradient for this side's table, and the weighted sum of squared errors."""
        xp = self.xp

        def slope(bucket: Bucket) -> tuple[Array, Array]:
            x, l2 = self._own(table, bucket)
            total, squares = self._pull(other, x, l2), 0.0
            for A, targets, weights in self._pieces(other, bucket):
                errors = xp.matmul(x, A.mT) - targets
                total = total + xp.matmul(weighted := _weighted(errors, weights), A)
                squares = squares + xp.sum(weighted * errors)
            return total, squares

        return self._map(slope)

    def penalty(self, table: Array) -> Array:
        """Σ λx²."""
        return self.xp.cast(self.xp.sum(self.l2 * table * table), self.xp.double)


def _weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def padded(xp: Namespace, table: Array) -> Array:
    """The table with the row of zeros that padding points to."""
    return xp.concat([table, xp.zeros((1, table.shape[1]), dtype=table.dtype)])
