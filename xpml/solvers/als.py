"""Factorising ratings by alternating least squares (Zhou et al., 2008), or by L-BFGS.

Each user and item is a row [factors, bias] of a table. With one table fixed, every row of the other
is a small ridge regression on the rows that it shares a rating with.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xpml.backend import Array, Namespace
from xpml.data.ratings import Ratings
from xpml.data.rows import merged
from xpml.solvers.buckets import PIECE, Bucket, Side, batch_entries, buckets
from xpml.solvers.lbfgs import LBFGS, Geometry
from xpml.solvers.monitor import Monitor

_CONJUGATE_STEPS = 3
_BUCKETS_PER_TASK = 4


@dataclass(frozen=True)
class Penalty:
    """A row's λ is `factors · √(count + 1)` if `grows`, else `factors`; biases may be absent."""

    factors: float
    bias: float | None
    grows: bool

    def of(self, xp: Namespace, counts: Array, like: Array) -> Array:
        """The λ of each entry of a table like this one."""
        l2 = xp.full((counts.shape[0], like.shape[1]), self.factors, dtype=like.dtype)
        if self.grows:
            l2 *= xp.sqrt(xp.astype(counts, like.dtype) + 1)[:, None]
        l2[:, -1] = self.bias or 0.0
        return l2


class Half:
    """One side's regressions. The other side's table must end in a row of zeros."""

    def __init__(self, xp: Namespace, parts: list[Bucket], l2: Array, has_bias: bool) -> None:
        self.xp, self._parts, self.l2, self._has_bias = xp, parts, l2, has_bias

    def _map(self, task: Callable[[Bucket], tuple[Array, Array]]) -> tuple[Array, Array]:
        """The stacked first results of all buckets, and the sum of the second."""
        parts, step = self._parts, _BUCKETS_PER_TASK
        groups = [parts[i : i + step] for i in range(0, len(parts), step)]
        found = [
            pair
            for pairs in self.xp.each(lambda group: list(map(task, group)), groups)
            for pair in pairs
        ]
        squares = self.xp.cast(self.xp.stack([pair[1] for pair in found]), self.xp.wide)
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
        for _ in range(_CONJUGATE_STEPS):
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
            parts = xp.matmul(A.mT, A), xp.matmul(A.mT, e)
            if A.shape[0] > count:
                parts = [xp.sum(xp.reshape(p, (count, -1, *p.shape[1:])), axis=1) for p in parts]
            return parts[0], parts[1], xp.sum(errors * errors)

        gram, pull, squares = reduce(
            merged, (products(*piece) for piece in self._pieces(other, bucket))
        )
        # Without a penalty the system can be singular. Damping the change moves no fixed point.
        damping = (
            30 * xp.eps(x.dtype) * xp.max(xp.linalg.diagonal(gram), axis=1)[:, None, None] + 1e-30
        )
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
                total, squares = (
                    total + xp.matmul(errors.mT, A).mT,
                    squares + xp.sum(errors * errors),
                )
            return total[:, :, 0], squares

        return self._map(slope)

    def penalty(self, table: Array) -> Array:
        """Σ λx²."""
        return self.xp.cast(self.xp.sum(self.l2 * table * table), self.xp.wide)


def padded(xp: Namespace, table: Array) -> Array:
    """The table with the row of zeros that padding points to."""
    return xp.concat([table, xp.zeros((1, table.shape[1]), dtype=table.dtype)])


def solved_rows(xp: Namespace, ratings: Ratings, other: Array, penalty: Penalty) -> Array:
    """The best table for these rows, given the other side's `padded` table."""
    side, width = Side.of(xp, ratings), other.shape[1]
    table = xp.zeros((side.counts.shape[0], width), dtype=other.dtype)
    if ratings.used:
        parts = buckets(xp, ratings, side, ratings.others, other.shape[0] - 1, width)
        half = Half(xp, parts, penalty.of(xp, side.counts, table), penalty.bias is not None)
        table = half.improved(table, other, exactly=True)[0]
    return xp.take(table, side.ranks, axis=0)


class Factorisation:
    """Minimises (Σ errors² + Σ λx²) / 2 over the users' and the items' tables, in that order."""

    def __init__(
        self, xp: Namespace, by_user: Ratings, tables: list[Array], penalty: Penalty
    ) -> None:
        lists = [by_user, by_user.transposed(tables[1].shape[0])]
        self.xp, self._sides = xp, [Side.of(xp, ratings) for ratings in lists]
        self._tables, self._halves = [], []
        for ratings, table, side, other in zip(
            lists, tables, self._sides, self._sides[::-1], strict=True
        ):
            others = xp.take(xp.astype(other.ranks, xp.int32), ratings.others)
            parts = buckets(xp, ratings, side, others, other.ranks.shape[0], table.shape[1])
            self._tables.append(xp.take(table, side.order, axis=0))
            self._halves.append(
                Half(xp, parts, penalty.of(xp, side.counts, table), penalty.bias is not None)
            )

    def _unsorted(self, tables: list[Array]) -> list[Array]:
        return [
            self.xp.take(table, side.ranks, axis=0)
            for table, side in zip(tables, self._sides, strict=True)
        ]

    def _cost(self, squares: Array, tables: list[Array]) -> Array:
        return (
            squares + self._halves[0].penalty(tables[0]) + self._halves[1].penalty(tables[1])
        ) / 2

    def alternate(self, monitor: Monitor, describe: Callable[[list[Array]], Any]) -> list[Array]:
        """Sweeps of ALS. Users come last, so that folding one in again changes next to nothing."""
        xp, (users, items), costs = self.xp, self._tables, []
        while monitor.allows_step() and not monitor.converged:
            items, _ = self._halves[1].improved(items, padded(xp, users), xp.batches_solves)
            users, squares = self._halves[0].improved(users, padded(xp, items), xp.batches_solves)
            costs.append(float(self._cost(squares, [users, items])))
            monitor.record(costs[-1], [users, items], lambda x: describe(self._unsorted(x)))
            monitor.converged = monitor.tol > 0 and _is_settled(costs, monitor.tol)
        return self._unsorted([users, items])

    def descend(self, monitor: Monitor, describe: Callable[[list[Array]], Any]) -> list[Array]:
        """L-BFGS on both tables at once, with each row scaled by its number of ratings."""
        xp, (first, width), dtype = self.xp, self._tables[0].shape, self._tables[0].dtype

        def flat(tables: list[Array]) -> Array:
            return xp.reshape(xp.cast(xp.concat(tables), xp.wide), (1, -1))

        def split(x: Array) -> list[Array]:
            both = xp.reshape(xp.cast(x, dtype), (-1, width))
            return [both[:first, :], both[first:, :]]

        def evaluate(x: Array) -> tuple[Array, Array]:
            users, items = split(x)
            for_users, squares = self._halves[0].gradient(users, padded(xp, items))
            for_items, _ = self._halves[1].gradient(items, padded(xp, users))
            return xp.reshape(self._cost(squares, [users, items]), (1,)), flat(
                [for_users, for_items]
            )

        pairs = zip(self._halves, self._sides, strict=True)
        stiffness = flat(
            [half.l2 + xp.astype(side.counts, dtype)[:, None] / 4 for half, side in pairs]
        )
        ratings = float(xp.sum(self._sides[0].counts))
        search = LBFGS(
            xp,
            evaluate,
            flat(self._tables),
            _Scaled(stiffness, 1e-6 * monitor.tol * ratings),
            xp.eps(dtype),
        )
        return self._unsorted(
            split(search.run(monitor, lambda x: describe(self._unsorted(split(x)))))
        )


class _Scaled(Geometry):
    patience = 10

    def __init__(self, stiffness: Array, floor: float) -> None:
        super().__init__([floor])
        self._stiffness = stiffness

    def solve(self, gradient: Array) -> Array:
        return gradient / self._stiffness


def _is_settled(costs: list[float], tol: float) -> bool:
    """Whether the gains, if they go on shrinking as they have, add up to less than `tol`."""
    if len(costs) < 4:  # The first sweeps from a random start say nothing of the later ones.
        return False
    earlier, later = costs[-3] - costs[-2], costs[-2] - costs[-1]
    if later <= 0:
        return True
    return earlier > later and later * earlier / (earlier - later) <= tol * max(
        costs[-1], 1e-3 * costs[0]
    )
