"""Collaborative filtering on explicit ratings."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, Self

from xpml.backend import Array, Namespace, fitting_namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.base.estimator import AllOrNothing
from xpml.base.iterative import Monitored
from xpml.data import Rows, settings
from xpml.data.arrays import working_dtype
from xpml.data.ids import Vocabulary, pair_columns, read_pairs, require_distinct_ids
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels, items
from xpml.data.ratings import Ratings, with_room
from xpml.data.targets import read_targets
from xpml.files.fields import Field, Fields
from xpml.models.factor_model import FactorModel
from xpml.optimize.monitor import Progress
from xpml.solvers.recommender.als import FactorPenalty, padded, solved_rows
from xpml.solvers.recommender.training import RatingsProblem

_MOST_FACTORS = 4096  # A stated limit: each user's solve takes its square.
_OVERFLOW = "ratings has values so large that the computation overflows."


class CollaborativeFilter(Monitored, FactorModel):
    """Minimises (Σ (prediction − rating)² + λ‖X‖² + λ‖Θ‖²) / 2 over the known ratings.

    A prediction is the mean, plus the user's and the item's bias, plus the product of the item's
    factors x and the user's factors θ.

    Args:
        n_factors: The length of x and θ.
        l2: A flat λ, which penalises the biases too; or "auto" for one that suits each user's and
            item's number of ratings, in any units.
        center: "biases"; "item_mean" for each item's mean + x·θ; or `None` for x·θ alone.
        solver: "als" for alternating least squares, or "lbfgs".
        max_iter: The most sweeps or steps.
        tol: The estimated relative gap in cost at which to stop; 0 runs every sweep.
        verbose: Whether to show a progress bar.
        callback: Called with a `Progress` after each sweep; returning `True` ends the fit.
        warm_start: Whether ids known from the last fit start from their factors.
        random_state: The seed of the first factors.
        backend: "numpy", "cupy" or "auto". By default the fit runs where the pairs live.
        dtype: "float32" or "float64". By default float32 ratings stay, and the rest is float64.

    Example:
        >>> import xpml
        >>> pairs = [["ann", "Up"], ["ann", "Jaws"], ["bob", "Up"], ["bob", "Big"], ["cy", "Up"]]
        >>> model = xpml.CollaborativeFilter(random_state=0).fit(pairs, [4, 1, 4, 5, 4])
        >>> model.recommend("cy").items.tolist()
        ['Big', 'Jaws']
    """

    n_factors: int
    l2: float | str
    center: str | None
    solver: str
    _penalty_: FactorPenalty

    def __init__(
        self,
        n_factors: int = 32,
        *,
        l2: float | str = "auto",
        center: str | None = "biases",
        solver: str = "als",
        max_iter: int = 500,
        tol: float | str = "auto",
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n_users = len(fitted["user_ids", "_user_ids_"].record(Vocabulary))
        n_items = len(fitted["item_ids", "_item_ids_"].record(Vocabulary))
        things, users = fitted["item_table", "_item_table_"], fitted["user_table", "_user_table_"]
        things.require((width := things.finite(n_items + 2, None).shape[1]) > 1, "factors and bias")
        users.require(users.finite(None, width).shape[0] > n_users, f"more than {n_users} rows")
        fitted["history", "_history_"].record(Ratings, n_users, n_items)  # To exclude what is seen.
        fitted["mean", "mean_"].number()
        fitted["scale", "_scale_"].positive()
        fitted["range", "_range_"].each(Field.number, 2)
        fitted.nullable("pair_names", "_pair_names_").each(Field.text, 2)
        cls._declare_progress(fitted)
        resuming["penalty", "_penalty_"].record(FactorPenalty)

    def fit(self, pairs: Any, ratings: Any) -> Self:
        """Fit to m (user, item) pairs and their ratings. A repeated pair keeps its last rating."""
        solver = settings.choice("solver", self.solver, "als", "lbfgs")
        require_aligned(pairs=pairs, ratings=ratings)
        columns, names = pair_columns(pairs)
        xp = fitting_namespace(self.backend, namespace_of(columns[0]), columns[0].shape[0])
        with AllOrNothing(self), xp.active(), xp.parallel(64 * columns[0].shape[0]):
            users, things = read_pairs(pairs, xp)
            require_distinct_ids((users, things), names)
            values = _read_ratings(ratings, xp, users)
            values = xp.cast(values, xp.double) if values.dtype != xp.float32 else values
            dtype, n_items = working_dtype(xp, self.dtype, values), len(things.classes)
            history = Ratings.of(xp, users.codes, things.codes, values, len(users.classes), n_items)
            tables = self._first_tables(xp, users, things, dtype)
            del columns, values
            self._forget()
            self._user_ids_ = Vocabulary(users.classes).prepared()
            self._item_ids_ = Vocabulary(things.classes).prepared()
            self._pair_names_, self._penalty_ = names, self._measure(xp, history)
            history = replace(history, values=self._scaled(xp, history.values, dtype))
            means, residuals = 0.0, history
            if self.center == "item_mean":
                totals = xp.bincount(history.others, xp.cast(history.values, xp.double), n_items)
                means = xp.cast(totals / xp.bincount(history.others, None, n_items), dtype)
                residuals = replace(history, values=history.values - xp.take(means, history.others))
            problem = RatingsProblem(xp, residuals, tables, self._penalty_)
            with self._monitored(1e-2 if solver == "als" else 1e-4) as monitor:
                monitor.unit = self._scale_**2
                method = problem.alternate if solver == "als" else problem.descend
                root = self._scale_**0.5
                end = method(monitor, lambda found: [table[:, :-1] * root for table in found[::-1]])
                monitor.conclude(end.stop)
            tables, self._penalty_ = end.x, problem.penalty
            del problem
            tables[1][:, -1] += means
            user_table, item_table = (xp.concat([self._unknown(xp, one), one]) for one in tables)
            self._user_table_ = with_room(user_table, user_table.shape[0] + 1)
            self._item_table_ = padded(xp, item_table)
            self._history_ = history.with_room(len(self._user_ids_) + 1, 1)
        return self

    def _first_tables(
        self, xp: Namespace, users: Labels, things: Labels, dtype: Any
    ) -> list[Array]:
        k, rng = settings.integer("n_factors", self.n_factors), generator(self.random_state)
        if k > _MOST_FACTORS:
            raise ValueError(f"n_factors must be at most {_MOST_FACTORS}, not {k}.")
        is_warm, tables = self._is_warm() and self.__sklearn_is_fitted__(), []
        if is_warm and k != self._item_table_.shape[1] - 1:
            raise ValueError("n_factors must be that of the last fit, to continue it.")
        for role, side in (("user", users), ("item", things)):
            xp.require_memory(32 * k * len(side.classes), "The factors", "lower n_factors")
            table = xp.cast(move(rng.random((len(side.classes), k + 1), "float32"), xp), dtype)
            table = (table - 0.5) * (2 / k**0.5)
            table[:, -1] = 0.0
            if is_warm:
                known = getattr(self, f"_{role}_ids_").lookup(items(side.classes), role)
                known = xp.asarray(known, dtype=xp.int64)
                last = xp.take(move(getattr(self, f"_{role}_table_"), xp), known + 1, axis=0)
                # Factors that a penalty has taken to 0 could never leave it.
                table = xp.where(known[:, None] >= 0, xp.cast(last, dtype) + 1e-3 * table, table)
                table[:, -1] *= float(self.center == "biases")
            tables.append(table)
        return tables

    def _measure(self, xp: Namespace, history: Ratings) -> FactorPenalty:
        """Set the ratings' mean, scale and range, and return the penalty on that scale."""
        center = settings.choice("center", self.center, "biases", "item_mean", None)
        l2, values = settings.unless_auto(settings.number, "l2", self.l2), history.values
        rows = Rows(xp, values[:, None], xp.double)
        variance = rows.but(shift=(mean := rows.mean())).mean(2)
        ends = (xp.cast(end(values), xp.double) for end in (xp.min, xp.max))
        low, high, mean, deviation = xp.scalars(*ends, mean[0], xp.sqrt(variance[0]))
        if not math.isfinite(deviation):
            raise ValueError(_OVERFLOW)
        self._range_, self.mean_ = [low, high], mean if center else 0.0
        self._scale_ = deviation if low < high and deviation else abs(high) or 1.0
        if l2 is None:
            return FactorPenalty.for_noise(has_bias=center == "biases")
        return FactorPenalty(l2 / self._scale_, l2 if center == "biases" else None)

    def _scaled(self, xp: Namespace, values: Array, dtype: Any) -> Array:
        return xp.cast((values - self.mean_) / self._scale_, dtype)

    def _unknown(self, xp: Namespace, table: Array) -> Array:
        """The row for an id without ratings: zeros, or the average if nothing else has the mean."""
        return xp.mean(table, axis=0, keepdims=True) * float(self.center is None)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # `fold_in` writes in place, so copies cannot share arrays.

    def fold_in(self, pairs: Any, ratings: Any) -> Self:
        """Add users, or merge ratings into their earlier ones, and solve for those users alone.

        The items stay as they are, so ratings of items that the fit did not see are left out.
        """
        require_aligned(pairs=pairs, ratings=ratings)
        with (xp := self._xp).active():
            users, things = read_pairs(pairs, xp, expected=self._pair_names_)
            require_distinct_ids((users, things), self._pair_names_)
            given, keys = _read_ratings(ratings, xp, users), items(users.classes)
            known = self._user_ids_.lookup(keys, "user")
            what = self._item_ids_.positions(things, "item")
            rows, rated, values = self._history_.entries(xp.asarray(known, dtype=xp.int64))
            usable, given = what >= 0, xp.cast(given, xp.double)
            rows = xp.concat([rows, xp.astype(users.codes, xp.int64)[usable]])
            rated = xp.concat([rated, xp.astype(what, xp.int32)[usable]])
            values = xp.concat([values, self._scaled(xp, given, values.dtype)[usable]])
            lists = Ratings.of(xp, rows, rated, values, len(keys), len(self._item_ids_))
            with xp.parallel(64 * lists.used):
                table = solved_rows(xp, lists, self._item_table_[1:, :], self._penalty_)
            if not xp.all_finite(table):
                raise ValueError(_OVERFLOW)
            table = xp.where(lists.counts[:, None] > 0, table, self._user_table_[:1, :])

            new = [key for key, position in zip(keys, known, strict=True) if position < 0]
            free, total = count(len(self._user_ids_)), len(self._user_ids_) + len(new)
            who = xp.asarray([next(free) if at < 0 else at for at in known], dtype=xp.int64)
            user_table = with_room(self._user_table_, 1 + total)
            history = self._history_.with_room(total, lists.used)
            # Nothing from here on can fail.
            xp.put(user_table, (who + 1,), table)
            history.replace(who, lists)
            self._user_table_, self._history_ = user_table, history
            self._user_ids_.add(new)
            if (given := given[usable]).shape[0]:
                ends = [*self._range_, float(xp.min(given)), float(xp.max(given))]
                self._range_ = [min(ends), max(ends)]
        return self


def _read_ratings(ratings: Any, xp: Namespace, users: Labels) -> Array:
    values = read_targets(ratings, xp, users.codes.shape[0], "ratings", "pairs")
    if values.ndim == 2 and values.shape[1] != 1:
        raise ValueError(f"ratings must be a vector, but has shape {tuple(values.shape)}.")
    return xp.reshape(values, (-1,))
