"""Collaborative filtering on ratings or on clicks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from xpml.backend import Array, Namespace, fitting_namespace, move, namespace_of
from xpml.backend.random import generator
from xpml.base.estimator import AllOrNothing
from xpml.base.iterative import Monitored
from xpml.data import Rows, settings
from xpml.data.arrays import working_dtype
from xpml.data.ids import Vocabulary, pair_columns
from xpml.data.interactions import Interactions, read_interactions
from xpml.data.labels import items
from xpml.data.ratings import Ratings, less_means, with_room
from xpml.exceptions import warn
from xpml.files.fields import Field, Fields
from xpml.models.factor_updates import UpdatedFactors
from xpml.optimize.monitor import Progress
from xpml.solvers.recommender.als import FactorPenalty
from xpml.solvers.recommender.folding import OVERFLOW
from xpml.solvers.recommender.interest import Confidence, Interest, usual_penalty
from xpml.solvers.recommender.training import FactorProblem, Lists

_MOST_FACTORS = 4096  # A stated limit: each user's solve takes its square.
_INTEREST_SWEEPS = 5  # Beside ratings. More do not improve the lists.


class CollaborativeFilter(Monitored, UpdatedFactors):
    """Learns factors x for each item and θ for each user, to recommend items and predict ratings.

    A rating is the mean, plus the user's and the item's bias, plus x·θ. The fit minimises
    (Σ weight · (prediction − rating)² + λ‖X‖² + λ‖Θ‖²) / 2 over the known ratings.

    Without ratings the pairs are clicks. Then x·θ is fitted to 1 for those, with a confidence c as
    its weight, and to 0 for all other pairs, with weight 1. By default ratings get such a model
    too, of what users choose to rate, and lists go by both.

    Args:
        n_factors: The length of x and θ.
        l2: A flat λ, which penalises the biases too; or "auto" for one that suits each user's and
            item's number of pairs, in any units.
        rank_by: "interest" for what users choose and how they rate it; or "rating" for that alone.
        confidence: α, for c = 1 + α · strength; or "auto" for a c that suits the data's density
            and grows only slowly with the strength.
        center: For ratings: "biases"; "item_mean" for each item's mean + x·θ; or `None` for x·θ.
        solver: "als" for alternating least squares, or "lbfgs".
        max_iter: The most sweeps or steps.
        tol: The estimated relative gap in cost at which to stop; 0 runs every sweep.
        verbose: Whether to show a progress bar.
        callback: Called with a `Progress` after each sweep; returning `True` ends the fit.
        warm_start: Whether ids known from the last fit start from their factors.
        random_state: The seed of the first factors.
        backend: "numpy", "cupy" or "auto". By default the fit runs where the pairs live.
        dtype: "float32" or "float64". By default float32 for clicks and for float32 ratings.

    Example:
        >>> import xpml
        >>> pairs = [["ann", "Up"], ["ann", "Jaws"], ["bob", "Up"], ["bob", "Big"], ["cy", "Up"]]
        >>> model = xpml.CollaborativeFilter(random_state=0).fit(pairs, [4, 1, 4, 5, 4])
        >>> model.recommend("cy").items.tolist()
        ['Big', 'Jaws']
    """

    n_factors: int
    l2: float | str
    confidence: float | str
    center: str | None
    solver: str

    def __init__(
        self,
        n_factors: int = 32,
        *,
        l2: float | str = "auto",
        rank_by: str = "interest",
        confidence: float | str = "auto",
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
        n_items = len(item_ids := fitted["item_ids", "_item_ids_"].record(Vocabulary))
        interest = fitted.nullable("interest", "_interest_").record(Interest, n_users, n_items)
        if interest is None or fitted.has(("item_table", "_item_table_")):
            things, users = (
                fitted["item_table", "_item_table_"],
                fitted["user_table", "_user_table_"],
            )
            rows, width = things.finite(None, None).shape
            things.require(rows > n_items + 1 and width > 1, f"over {n_items + 1} rows of factors")
            users.require(users.finite(None, width).shape[0] > n_users, f"more than {n_users} rows")
            fitted["scale", "_scale_"].positive()
            fitted["range", "_range_"].each(Field.number, 2)
            resuming.nullable("center", "_center_").text("biases", "item_mean")
            resuming["penalty", "_penalty_"].record(FactorPenalty)
        fitted["history", "_history_"].record(Ratings, n_users, n_items)  # To exclude what is seen.
        fitted["mean", "mean_"].number()
        fitted.nullable("pair_names", "_pair_names_").each(Field.text, 2)
        cls._declare_progress(fitted)
        resuming["weight_unit", "_weight_unit_"].positive()
        added = (
            resuming["added", "_added_"]
            if item_ids.added
            else resuming.nullable("added", "_added_")
        )
        added.record(Ratings, len(item_ids.added), n_users)

    def fit(self, pairs: Any, ratings: Any = None, sample_weight: Any = None) -> Self:
        """Fit to m (user, item) pairs, with m ratings or as clicks.

        A weight is the strength of an interaction, such as a play count, and weighs its rating's
        error. A repeated pair keeps its last rating and weight. Repeated clicks add up.
        """
        if self._ranks_by() == "rating" and ratings is None:
            raise ValueError("rank_by='rating' needs ratings: for clicks, use rank_by='interest'.")
        columns, names = pair_columns(pairs)
        xp = fitting_namespace(self.backend, namespace_of(columns[0]), columns[0].shape[0])
        with AllOrNothing(self), xp.active(), xp.parallel(64 * columns[0].shape[0]):
            del columns
            given = read_interactions(xp, pairs, ratings, sample_weight, names, is_fit=True)
            like = xp.zeros(0, dtype=xp.float32) if ratings is None else given.ratings
            dtype, n_items = working_dtype(xp, self.dtype, like), len(given.items.classes)
            for_ratings, for_interest = self._first_tables(xp, given, dtype)
            self._forget()
            self._user_ids_ = Vocabulary(given.users.classes).prepared()
            self._item_ids_ = Vocabulary(given.items.classes).prepared()
            self._pair_names_, self._interest_, self._added_, self.mean_ = names, None, None, 0.0
            # The automatic settings take weights in any units, and a given λ or α as they are.
            is_relative = given.weights is not None and "auto" == self.l2 == self.confidence
            self._weight_unit_ = (
                float(xp.sum(given.weights / given.users.codes.shape[0])) if is_relative else 1.0
            )
            entries = self._entries(xp, given, given.users.codes, given.items.codes, dtype)
            history = Ratings.of(xp, entries, len(self._user_ids_), n_items, ratings is None)
            del given, entries
            if for_ratings:
                history, lists = self._fit_ratings(xp, history, for_ratings)
            else:
                lists = Lists.of(xp, history, n_items, self.n_factors)
            if for_interest:
                self._fit_interest(xp, history, lists, for_interest)
            self._history_ = history.with_room(len(self._user_ids_) + 1, 1)
        return self

    def _first_tables(self, xp: Namespace, given: Interactions, dtype: Any) -> list[list[Array]]:
        """The users' and the items' for ratings, and then for interest; or none of either."""
        k, rng = settings.integer("n_factors", self.n_factors), generator(self.random_state)
        if k > _MOST_FACTORS:
            raise ValueError(f"n_factors must be at most {_MOST_FACTORS}, not {k}.")
        is_warm = self._is_warm() and self.__sklearn_is_fitted__()
        if is_warm and k != self._main_tables()[1].shape[1] - 1:
            raise ValueError("n_factors must be that of the last fit, to continue it.")
        sides = {"user": given.users.classes, "item": given.items.classes}

        def first(role: str, width: int, last: Array | None) -> Array:
            xp.require_memory(32 * k * len(sides[role]), "The factors", "lower n_factors")
            table = xp.cast(move(rng.random((len(sides[role]), width), "float32"), xp), dtype)
            table = (table - 0.5) * (2 / k**0.5)
            if last is not None:
                known = getattr(self, f"_{role}_ids_").lookup(items(sides[role]), role)
                known = xp.asarray(known, dtype=xp.int64)
                last = xp.cast(xp.take(move(last, xp), known + 1, axis=0)[:, :width], dtype)
                # Factors that a penalty has taken to 0 could never leave it.
                table = xp.where(known[:, None] >= 0, last + 1e-3 * table, table)
            if width > k and (last is None or self.center != "biases"):
                table[:, -1] = 0.0
            return table

        state = vars(self) if is_warm else {}
        found: list[list[Array]] = [[], []]
        if given.ratings is not None:
            found[0] = [first(role, k + 1, state.get(f"_{role}_table_")) for role in sides]
        if self._ranks_by() == "interest":
            last = state.get("_interest_")
            found[1] = [first(role, k, last and getattr(last, f"{role}s")) for role in sides]
        return found

    def _solve(self, problem: FactorProblem, scale: float, width: int) -> list[Array]:
        """The tables at the end of the user's solver. Their first `width` columns are factors."""
        solver = settings.choice("solver", self.solver, "als", "lbfgs")
        with self._monitored(1e-2 if solver == "als" else 1e-4) as monitor:
            monitor.unit = scale**2
            method = problem.alternate if solver == "als" else problem.descend
            end = method(monitor, lambda found: [x[:, :width] * scale**0.5 for x in found[::-1]])
            monitor.conclude(end.stop)
        return end.x

    def _fit_ratings(
        self, xp: Namespace, history: Ratings, tables: list[Array]
    ) -> tuple[Ratings, Lists]:
        """Returns the history in scaled ratings, and its lists."""
        penalty, (n_items, width) = self._measure(xp, history), tables[1].shape
        history = replace(history, values=self._scaled(xp, history.values, tables[1].dtype))
        residuals, means = history, 0.0
        if self.center == "item_mean":
            residuals, means = less_means(xp, history, history.others, n_items)
        lists = Lists.of(xp, residuals, n_items, width)
        problem = FactorProblem(xp, lists, tables, penalty, is_choices=False)
        tables, self._penalty_ = self._solve(problem, self._scale_, width - 1), problem.penalty
        tables[1][:, -1] += means
        with_unknown = (xp.concat([self._unknown(xp, table), table]) for table in tables)
        self._user_table_, self._item_table_ = (with_room(x, x.shape[0] + 1) for x in with_unknown)
        return history, lists

    def _measure(self, xp: Namespace, history: Ratings) -> FactorPenalty:
        """Set the ratings' mean, scale and range, and return the penalty on that scale."""
        center = self._center_ = settings.choice("center", self.center, "biases", "item_mean", None)
        l2, values = settings.unless_auto(settings.number, "l2", self.l2), history.values
        weight = None if history.weights is None else xp.cast(history.weights, xp.double)
        rows = Rows(xp, values[:, None], xp.double, weight=weight)
        variance = rows.but(shift=(mean := rows.mean())).mean(2)
        ends = (xp.cast(end(values), xp.double) for end in (xp.min, xp.max))
        low, high, mean, deviation = xp.scalars(*ends, mean[0], xp.sqrt(variance[0]))
        if not math.isfinite(deviation):
            raise ValueError(OVERFLOW)
        if low == high and self.rank_by == "rating" and history.used > 1:
            message = f"Every rating is {low:g}, so lists by rating mean nothing: for purchases or "
            warn(message + "clicks, leave out the ratings and rank_by.", UserWarning)
        self._range_, self.mean_ = [low, high], mean if center else 0.0
        self._scale_ = deviation if low < high and deviation else abs(high) or 1.0
        if l2 is None:
            return FactorPenalty.for_noise(has_bias=center == "biases")
        return FactorPenalty(l2 / self._scale_, l2 if center == "biases" else None)

    def _unknown(self, xp: Namespace, table: Array) -> Array:
        """The row for an id without ratings: zeros, or the average if nothing else has the mean."""
        return xp.mean(table, axis=0, keepdims=True) * float(self.center is None)

    def _fit_interest(
        self, xp: Namespace, history: Ratings, lists: Lists, tables: list[Array]
    ) -> None:
        n_users, n_items, has_ratings = (
            len(self._user_ids_),
            len(self._item_ids_),
            self._has_ratings,
        )
        strengths = history.weights if has_ratings else history.values
        alpha = settings.unless_auto(settings.number, "confidence", self.confidence, ends="()")
        if alpha is None:
            confidence = Confidence.automatic(xp, strengths, history.used / n_users / n_items)
        else:
            confidence = Confidence(alpha, None)
        # Beside ratings, a given λ is in their units.
        l2 = None if has_ratings else settings.unless_auto(settings.number, "l2", self.l2)
        if l2 is None:
            extra = confidence.usual_extra(xp, strengths)
            penalty = usual_penalty(history.used, n_users, n_items, extra)
        else:
            penalty = FactorPenalty(l2, None)
        choices = lists.as_choices(xp, confidence, has_ratings)
        problem = FactorProblem(xp, choices, tables, penalty, is_choices=True)
        if has_ratings:
            tables = problem.after_sweeps(min(_INTEREST_SWEEPS, self.max_iter))
        else:
            tables = self._solve(problem, 1.0, self.n_factors)
        if not (strengths is None or xp.all_finite(tables[0])):
            raise ValueError(OVERFLOW)
        counts = [xp.take(side.counts, side.ranks) for side in lists.sides]
        self._interest_ = Interest.of(tables, counts, confidence, penalty)
