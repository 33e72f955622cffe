"""Factorising ratings, by alternating least squares (Zhou et al., 2008) or by L-BFGS."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

from xpml.backend import HOST, Array, Namespace
from xpml.data.ratings import Ratings
from xpml.optimize.descent import Descent
from xpml.optimize.geometry import Geometry
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import allowed_gap, extrapolated_gap
from xpml.solvers.recommender.als import FactorPenalty, Fixed, Regressions
from xpml.solvers.recommender.buckets import Bucket, Side, buckets
from xpml.solvers.recommender.interest import Confidence

_LEAST_NOISE = 0.05  # Of the ratings' deviation, so that some penalty stays.


class Lists(NamedTuple):
    """The users' lists and then the items', with all rows numbered by their sorted order."""

    sides: list[Side]
    parts: list[list[Bucket]]
    n_pairs: int

    @classmethod
    def of(cls, xp: Namespace, by_user: Ratings, n_items: int, width: int) -> "Lists":
        lists = [by_user, by_user.transposed(n_items)]
        sides, parts = [Side.of(xp, ratings) for ratings in lists], []
        for ratings, side, other in zip(lists, sides, sides[::-1], strict=True):
            others = xp.take(xp.astype(other.ranks, xp.int32), ratings.others)
            parts.append(buckets(xp, ratings, side, others, other.ranks.shape[0], width))
        return cls(sides, parts, by_user.used)

    def as_choices(self, xp: Namespace, confidence: Confidence, has_ratings: bool) -> "Lists":
        """The same pairs. Their strengths are the weights of ratings, or else the values."""

        def converted(parts: list[Bucket], other: Side) -> list[Bucket]:
            convert = partial(confidence.applied, xp, has_ratings, other.ranks.shape[0])
            return list(xp.each(convert, parts))

        return self._replace(parts=list(map(converted, self.parts, self.sides[::-1])))


class FactorProblem:
    """Minimises the cost of ratings, or of choices, over the users' and the items' tables.

    For ratings it is (Σ weight · error² + Σ λx²) / 2.
    """

    def __init__(
        self,
        xp: Namespace,
        lists: Lists,
        tables: list[Array],
        penalty: FactorPenalty,
        is_choices: bool,
    ) -> None:
        self.xp, self._sides, self._count = xp, lists.sides, lists.n_pairs
        self.penalty, self._is_choices = penalty, is_choices
        self._tables, self._regressions = [], []
        for table, side, parts in zip(tables, lists.sides, lists.parts, strict=True):
            self._tables.append(xp.take(table, side.order, axis=0))
            l2 = (penalty.on_factors if is_choices else penalty.of)(xp, side.counts, table)
            self._regressions.append(Regressions(xp, parts, l2, penalty.bias is not None))
        self._users, self._items = self._regressions
        self._may_relax = penalty.automatic and not is_choices

    def _fixed(self, table: Array, iterates: bool = False) -> Fixed:
        return Fixed.of(self.xp, table, self._is_choices, iterates)

    @cached_property
    def _constant(self) -> Array:
        """What restating choices as weighted ratings has added to the squared errors."""
        sums = [self.xp.sum(bucket.values) for bucket in self._users.parts]
        return self.xp.sum(self.xp.cast(self.xp.stack(sums), self.xp.double))

    def _unsorted(self, tables: list[Array]) -> list[Array]:
        pairs = zip(tables, self._sides, strict=True)
        return [self.xp.take(table, side.ranks, axis=0) for table, side in pairs]

    def _cost(self, squares: Array, tables: list[Array]) -> Array:
        if self._is_choices:
            xp = self.xp
            users, items = (xp.cast(xp.matmul(table.T, table), xp.double) for table in tables)
            squares = squares + xp.sum(users * items) - self._constant
        return (squares + self._users.penalty(tables[0]) + self._items.penalty(tables[1])) / 2

    @property
    def _floor(self) -> float:
        """A cost that is as good as 0, for ratings of deviation 1."""
        return 1e-4 * self._count

    def _rank(self, items: Array) -> Array:
        """The factors in use, and the bias."""
        xp, factors = self.xp, items[:, :-1]
        sizes = xp.linalg.eigvalsh(xp.cast(xp.matmul(factors.T, factors), xp.double))
        return 1 + xp.sum(xp.astype(sizes > sizes[-1] / 20, xp.double))

    def _relax(self, squares: float, rank: float, tables: list[Array]) -> bool:
        """Lower an automatic penalty if the errors show less noise than it was meant for."""
        # Counting every parameter in use as fully free errs towards more noise.
        free = sum(HOST.sum(HOST.minimum(side.host_counts, rank)) for side in self._sides)
        xp, left = self.xp, self._count - float(free)
        noise = max(squares / left, _LEAST_NOISE**2) ** 0.5 if left > self._count / 4 else 1.0
        relaxed = FactorPenalty.for_noise(self.penalty.bias is not None, noise)
        if relaxed.factors > 0.85 * self.penalty.factors:
            return False
        self.penalty = relaxed
        for regressions, side, table in zip(self._regressions, self._sides, tables, strict=True):
            regressions.l2 = relaxed.of(xp, side.counts, table)
        return True

    def _sweep(self, users: Array, items: Array) -> tuple[Array, Array, Array]:
        """Users come last, so that folding one in again changes next to nothing."""
        exactly = self.xp.batches_solves
        items, _ = self._items.improved(items, self._fixed(users, not exactly), exactly)
        users, squares = self._users.improved(users, self._fixed(items, not exactly), exactly)
        return users, items, squares

    def after_sweeps(self, count: int) -> list[Array]:
        """The tables after so many sweeps of ALS, which read nothing back from a GPU."""
        users, items = self._tables
        for _ in range(count):
            users, items, _ = self._sweep(users, items)
        return self._unsorted([users, items])

    def alternate(self, monitor: Monitor, describe: Callable[[list[Array]], Any]) -> Result:
        """Sweeps of ALS, until the cost settles."""
        xp, (users, items) = self.xp, self._tables
        costs: list[float] = []
        while monitor.allows_step() and not self._is_settled(costs, monitor.tol):
            users, items, squares = self._sweep(users, items)
            may_relax = self._may_relax and len(costs) >= 2
            evidence = [squares, self._rank(items)] if may_relax else []
            cost, *evidence = xp.scalars(self._cost(squares, [users, items]), *evidence)
            costs.append(cost)
            monitor.record(costs[-1], [users, items], lambda x: describe(self._unsorted(x)))
            if may_relax and self._relax(evidence[0], evidence[1], [users, items]):
                costs = []
        stop = monitor.stop(self._is_settled(costs, monitor.tol))
        return Result(self._unsorted([users, items]), stop, "ALS")

    def _is_settled(self, costs: list[float], tol: float) -> bool:
        if not tol or len(costs) < 4:  # The first sweeps from a random start forecast nothing.
            return False
        gap = extrapolated_gap(costs, 1) if costs[-1] < costs[-2] else 0.0
        return gap <= allowed_gap(tol, costs[-1], tol * self._floor)

    def descend(self, monitor: Monitor, describe: Callable[[list[Array]], Any]) -> Result:
        """L-BFGS on both tables at once, with each row scaled by its number of ratings."""
        xp, (first, width), dtype = self.xp, self._tables[0].shape, self._tables[0].dtype

        def flat(tables: list[Array]) -> Array:
            return xp.reshape(xp.cast(xp.concat(tables), xp.double), (1, -1))

        def split(x: Array) -> list[Array]:
            both = xp.reshape(xp.cast(x, dtype), (-1, width))
            return [both[:first, :], both[first:, :]]

        def evaluate(x: Array) -> tuple[Array, Array]:
            users, items = split(x)
            for_users, squares = self._users.gradient(users, self._fixed(items))
            for_items, _ = self._items.gradient(items, self._fixed(users))
            cost = self._cost(squares, [users, items])
            return xp.reshape(cost, (1,)), flat([for_users, for_items])

        pairs, ones = zip(self._regressions, self._sides, strict=True), xp.ones(width, dtype=dtype)
        stiffness = flat(
            [(its.l2 + xp.astype(side.counts, dtype)[:, None] / 4) * ones for its, side in pairs]
        )
        geometry, x = _Scaled(stiffness, monitor.tol * self._floor), flat(self._tables)
        while True:
            search = LBFGS(xp, evaluate, x, geometry, xp.eps(dtype), Descent("lbfgs"))
            end = search.run(monitor, lambda x: describe(self._unsorted(split(x))))
            x = end.x
            squares = 2 * (search.costs[0] - float(self._cost(0.0, split(x))))
            may_relax = self._may_relax and monitor.allows_step()
            if not (may_relax and self._relax(squares, float(self._rank(split(x)[1])), split(x))):
                return Result(self._unsorted(split(x)), end.stop, end.route)


class _Scaled(Geometry):
    look_back = 10

    def __init__(self, stiffness: Array, floor: float) -> None:
        super().__init__([floor])
        self._stiffness = stiffness

    def solve(self, gradient: Array) -> Array:
        return gradient / self._stiffness
