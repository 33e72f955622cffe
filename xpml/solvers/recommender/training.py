"""Factorising ratings, by alternating least squares (Zhou et al., 2008) or by L-BFGS."""

from collections.abc import Callable
from typing import Any

from xpml.backend import HOST, Array, Namespace
from xpml.data.ratings import Ratings
from xpml.optimize.descent import Descent
from xpml.optimize.geometry import Geometry
from xpml.optimize.lbfgs import LBFGS
from xpml.optimize.monitor import Monitor
from xpml.optimize.result import Result
from xpml.optimize.stopping import allowed_gap, extrapolated_gap
from xpml.solvers.recommender.als import FactorPenalty, Regressions, padded
from xpml.solvers.recommender.buckets import Side, buckets

_LEAST_NOISE = 0.05  # Of the ratings' deviation, so that some penalty stays.


class RatingsProblem:
    """Minimises (Σ errors² + Σ λx²) / 2 over the users' and the items' tables, in that order."""

    def __init__(
        self, xp: Namespace, by_user: Ratings, tables: list[Array], penalty: FactorPenalty
    ) -> None:
        lists = [by_user, by_user.transposed(tables[1].shape[0])]
        self.xp, self._sides = xp, [Side.of(xp, ratings) for ratings in lists]
        self.penalty, self._count = penalty, by_user.used
        self._tables, self._regressions = [], []
        for ratings, table, side, other in zip(
            lists, tables, self._sides, self._sides[::-1], strict=True
        ):
            others = xp.take(xp.astype(other.ranks, xp.int32), ratings.others)
            parts = buckets(xp, ratings, side, others, other.ranks.shape[0], table.shape[1])
            self._tables.append(xp.take(table, side.order, axis=0))
            l2 = penalty.of(xp, side.counts, table)
            self._regressions.append(Regressions(xp, parts, l2, penalty.bias is not None))
        self._users, self._items = self._regressions

    def _unsorted(self, tables: list[Array]) -> list[Array]:
        pairs = zip(tables, self._sides, strict=True)
        return [self.xp.take(table, side.ranks, axis=0) for table, side in pairs]

    def _cost(self, squares: Array, tables: list[Array]) -> Array:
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

    def alternate(self, monitor: Monitor, describe: Callable[[list[Array]], Any]) -> Result:
        """Sweeps of ALS. Users come last, so that folding one in again changes next to nothing."""
        xp, (users, items) = self.xp, self._tables
        costs: list[float] = []
        while monitor.allows_step() and not self._is_settled(costs, monitor.tol):
            items, _ = self._items.improved(items, padded(xp, users), xp.batches_solves)
            users, squares = self._users.improved(users, padded(xp, items), xp.batches_solves)
            may_relax = self.penalty.automatic and len(costs) >= 2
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
            for_users, squares = self._users.gradient(users, padded(xp, items))
            for_items, _ = self._items.gradient(items, padded(xp, users))
            cost = self._cost(squares, [users, items])
            return xp.reshape(cost, (1,)), flat([for_users, for_items])

        pairs = zip(self._regressions, self._sides, strict=True)
        stiffness = flat(
            [its.l2 + xp.astype(side.counts, dtype)[:, None] / 4 for its, side in pairs]
        )
        geometry, x = _Scaled(stiffness, monitor.tol * self._floor), flat(self._tables)
        while True:
            search = LBFGS(xp, evaluate, x, geometry, xp.eps(dtype), Descent("lbfgs"))
            end = search.run(monitor, lambda x: describe(self._unsorted(split(x))))
            x = end.x
            squares = 2 * (search.costs[0] - float(self._cost(0.0, split(x))))
            may_relax = self.penalty.automatic and monitor.allows_step()
            if not (may_relax and self._relax(squares, float(self._rank(split(x)[1])), split(x))):
                return Result(self._unsorted(split(x)), end.stop, end.route)


class _Scaled(Geometry):
    look_back = 10

    def __init__(self, stiffness: Array, floor: float) -> None:
        super().__init__([floor])
        self._stiffness = stiffness

    def solve(self, gradient: Array) -> Array:
        return gradient / self._stiffness
