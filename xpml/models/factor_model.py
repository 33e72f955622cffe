"""What a fitted recommender answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from xpml import metrics
from xpml.backend import HOST, Array, Namespace, is_array, move, namespace_of
from xpml.base.estimator import Estimator
from xpml.data import settings
from xpml.data.ids import Vocabulary, read_ids, read_pairs
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels
from xpml.data.labels import items as listed
from xpml.data.ratings import Ratings
from xpml.solvers.recommender.ranking import best_matches, pair_scores


class Recommendations(NamedTuple):
    """Flat arrays with a row for each suggestion, best first for each query in turn.

    After `similar_items`, `users` holds the items that were asked about.
    """

    users: Array
    items: Array
    scores: Array


class FactorModel(Estimator):
    """A rating is mean + scale · (user bias + item bias + the factors' product).

    A table has a row [factors, bias] for each id, after a first row that stands for unknown ids.
    The items' table ends in a row of zeros, and the users' in spare rows.
    """

    _kind = "regressor"
    _anchor = "_item_table_"
    mean_: float
    _scale_: float
    _range_: list[float]
    _user_ids_: Vocabulary
    _item_ids_: Vocabulary
    _user_table_: Array
    _item_table_: Array
    _history_: Ratings
    _pair_names_: list[str] | None

    @property
    def users_(self) -> Array:
        """The user ids, in the order of the rows of their factors."""
        return move(self._user_ids_.all(), self._xp)

    @property
    def items_(self) -> Array:
        """The item ids, sorted."""
        return move(self._item_ids_.all(), self._xp)

    @property
    def user_factors_(self) -> Array:
        """Θ, of shape (users, n_factors)."""
        return self._in_units(self._user_table_[1 : 1 + len(self._user_ids_), :-1], 0.5)

    @property
    def item_factors_(self) -> Array:
        """X, of shape (items, n_factors)."""
        return self._in_units(self._item_table_[1:-1, :-1], 0.5)

    @property
    def user_biases_(self) -> Array:
        """What each user adds to `mean_`."""
        return self._in_units(self._user_table_[1 : 1 + len(self._user_ids_), -1], 1)

    @property
    def item_biases_(self) -> Array:
        """What each item adds to `mean_`."""
        return self._in_units(self._item_table_[1:-1, -1], 1)

    def _in_units(self, part: Array, power: float) -> Array:
        with self._xp.active():
            return part * self._scale_**power

    @property
    def _xp(self) -> Namespace:
        self._require_fitted()
        return namespace_of(self._item_table_)

    @contextmanager
    def _answering(self, argument: Any) -> Iterator[tuple[Namespace, Namespace]]:
        """Where to compute, which is where the tables are, and where the answer belongs."""
        with (xp := self._xp).active():
            yield xp, namespace_of(argument) if is_array(argument) else HOST

    def _positions(self, pairs: Any, xp: Namespace) -> tuple[Array, Array]:
        users, items = read_pairs(pairs, xp, expected=self._pair_names_)
        return self._user_ids_.positions(users, "user"), self._item_ids_.positions(items, "item")

    def is_known(self, pairs: Any) -> Array:
        """For m pairs, whether the user and whether the item has been seen: booleans, (m, 2)."""
        with self._answering(pairs) as (xp, home):
            return move(xp.stack(self._positions(pairs, xp), axis=1) >= 0, home)

    def predict(self, pairs: Any) -> Array:
        """The rating of each of m (user, item) pairs, clipped to the range seen: (m,)."""
        with self._answering(pairs) as (xp, home):
            who, what = self._positions(pairs, xp)
            scores = pair_scores(xp, self._user_table_, self._item_table_, who + 1, what + 1)
            low, high = self._range_
            return move(xp.minimum(xp.maximum(self.mean_ + self._scale_ * scores, low), high), home)

    def score(self, pairs: Any, ratings: Any, sample_weight: Any = None) -> float:
        """R² of the predicted ratings; NaN if the ratings do not vary."""
        require_aligned(pairs=pairs, ratings=ratings, sample_weight=sample_weight)
        return metrics.r2(ratings, self.predict(pairs), sample_weight)

    def recommend(
        self, users: Any = None, n: int = 10, exclude_seen: bool = True, items: Any = None
    ) -> Recommendations:
        """The `n` items with the highest unclipped score for each of `users`, by default all.

        `items` limits the choice to those of them that are known. A user gets fewer than `n` rows
        where fewer items remain, and an unknown user gets what is best on average.
        """
        with self._answering(users) as (xp, home):
            asked = read_ids(self._user_ids_.all() if users is None else users, xp, "users")
            who = self._user_ids_.positions(asked, "user")
            candidates, chosen = self._item_table_[1:-1, :], None
            if items is not None:
                chosen = self._item_ids_.positions(read_ids(items, xp, "items"), "item")
                chosen = xp.sort(xp.unique_values(chosen[chosen >= 0]))
                candidates = xp.take(candidates, chosen, axis=0)

            def seen(part: slice) -> tuple[Array, Array]:
                rows, rated, _ = self._history_.entries(who[part])
                if chosen is None:
                    return rows, rated
                rated = xp.astype(rated, xp.int64)
                places = xp.minimum(xp.searchsorted(chosen, rated), chosen.shape[0] - 1)
                is_candidate = xp.take(chosen, places) == rated
                return rows[is_candidate], places[is_candidate]

            queries = xp.take(self._user_table_, who + 1, axis=0)
            biases = xp.asarray(queries[:, -1], copy=True)
            queries[:, -1] = 1.0  # To pick up the item's bias. The user's changes no ranking.
            excluded = seen if settings.flag("exclude_seen", exclude_seen) else None
            n = settings.integer("n", n)
            rows, best, scores = best_matches(xp, queries, candidates, n, excluded)
            scores = self.mean_ + self._scale_ * (scores + xp.take(biases, rows))
            best = best if chosen is None else xp.take(chosen, best)
            return self._named(asked, rows, best, scores, home)

    def similar_items(self, items: Any, n: int = 10) -> Recommendations:
        """For each of `items`, the `n` others whose factors are nearest by cosine."""
        with self._answering(items) as (xp, home):
            asked = read_ids(items, xp, "items")
            what = self._item_ids_.positions(asked, "item")
            if xp.any(what < 0):
                unknown = listed(asked.classes)[int(asked.codes[int(xp.argmin(what))])]
                raise ValueError(f"items has {unknown!r}, which no one has rated: leave it out.")
            factors = self._item_table_[1:-1, :-1]
            lengths = xp.sqrt(xp.vecdot(factors, factors))[:, None]
            directions = factors / xp.where(lengths > 0, lengths, 1.0)

            def itself(part: slice) -> tuple[Array, Array]:
                return xp.arange(part.stop - part.start), what[part]

            queries = xp.take(directions, what, axis=0)
            found = best_matches(xp, queries, directions, settings.integer("n", n), itself)
            return self._named(asked, *found, home)

    def _named(
        self, asked: Labels, rows: Array, best: Array, scores: Array, home: Namespace
    ) -> Recommendations:
        def ids(known: Array, places: Array) -> Array:
            xp = namespace_of(known)
            return move(xp.take(known, move(places, xp), axis=0), home)

        queries = ids(asked.classes, self._xp.take(asked.codes, rows))
        return Recommendations(queries, ids(self._item_ids_.ids, best), move(scores, home))
