"""What a fitted recommender answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from xpml import metrics
from xpml.backend import HOST, Array, Namespace, is_array, move, namespace_of
from xpml.base.estimator import Estimator
from xpml.data import settings
from xpml.data.headers import with_columns
from xpml.data.ids import Vocabulary, read_ids, read_pairs
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels
from xpml.data.labels import items as listed
from xpml.data.ratings import Ratings
from xpml.solvers.recommender.interest import Interest
from xpml.solvers.recommender.ranking import Products, best_matches, pair_scores

_DOUBTFUL_COUNT = 5  # An item with so few users has its similarities halved.


class Recommendations(NamedTuple):
    """Flat arrays with a row for each suggestion, best first for each query in turn.

    After `similar_items`, `users` holds the items that were asked about.
    """

    users: Array
    items: Array
    scores: Array

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns "user", "item" and "score", for a frame or for JSON. Ids keep their type."""
        return dict(
            zip(("user", "item", "score"), map(listed, move(tuple(self), HOST)), strict=True)
        )


class FactorModel(Estimator):
    """A rating is mean + scale · (user bias + item bias + the factors' product).

    A table has a row [factors, bias] for each id, after a first row that stands for unknown ids.
    Both end in spare rows of zeros. A model of clicks has none of this, but only its `Interest`.
    """

    _kind = "regressor"
    _anchor = "_history_"
    rank_by: str
    mean_: float
    _scale_: float
    _range_: list[float]
    _user_ids_: Vocabulary
    _item_ids_: Vocabulary
    _user_table_: Array
    _item_table_: Array
    _interest_: Interest | None
    _history_: Ratings
    _pair_names_: list[str] | None

    @property
    def users_(self) -> Array:
        """The user ids, in the order of the rows of their factors."""
        return move(self._user_ids_.all().copy(), self._xp)

    @property
    def items_(self) -> Array:
        """The item ids: those of the fit, sorted, and then any that `fold_in` has added."""
        return move(self._item_ids_.all().copy(), self._xp)

    @property
    def user_factors_(self) -> Array:
        """Θ, of shape (users, n_factors)."""
        return self._in_units(self._main_tables()[0][:, :-1], 0.5)

    @property
    def item_factors_(self) -> Array:
        """X, of shape (items, n_factors)."""
        return self._in_units(self._main_tables()[1][:, :-1], 0.5)

    @property
    def user_biases_(self) -> Array:
        """What each user adds to `mean_`; 0 for clicks."""
        return self._in_units(self._main_tables()[0][:, -1], 1, self._has_ratings)

    @property
    def item_biases_(self) -> Array:
        """What each item adds to `mean_`; 0 for clicks."""
        return self._in_units(self._main_tables()[1][:, -1], 1, self._has_ratings)

    def _in_units(self, part: Array, power: float, counts: bool = True) -> Array:
        with self._xp.active():
            return part * (counts * vars(self).get("_scale_", 1.0) ** power)

    @property
    def _has_ratings(self) -> bool:
        return "_item_table_" in vars(self)

    def _whole_tables(self) -> tuple[Array, Array]:
        """Those that `predict` goes by."""
        self._require_fitted()
        if self._interest_ is None or self._has_ratings:
            return self._user_table_, self._item_table_
        return self._interest_.users, self._interest_.items

    def _main_tables(self) -> tuple[Array, Array]:
        """Their rows for the known ids."""
        users, items = self._whole_tables()
        return users[1 : 1 + len(self._user_ids_), :], self._known_items(items)

    def _known_items(self, table: Array) -> Array:
        return table[1 : 1 + len(self._item_ids_), :]

    def _anchor_array(self) -> Array:
        return self._whole_tables()[1]

    @property
    def _xp(self) -> Namespace:
        return namespace_of(self._anchor_array())

    def _ranks_by(self) -> str:
        return settings.choice("rank_by", self.rank_by, "interest", "rating")

    def _interest_in_use(self) -> Interest | None:
        """`rank_by` may have changed since the fit."""
        if self._ranks_by() == "rating" and self._has_ratings:
            return None
        if self._interest_ is None:
            raise ValueError(
                "This model was fitted with rank_by='rating': fit it again for interest."
            )
        return self._interest_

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
        """The rating of each of m (user, item) pairs, clipped to the range seen: (m,).

        After a fit on clicks it is the preference score, from about 0 to about 1.
        """
        with self._answering(pairs) as (xp, home):
            who, what = self._positions(pairs, xp)
            scores = pair_scores(xp, *self._whole_tables(), who + 1, what + 1, self._has_ratings)
            if not self._has_ratings:
                return move(scores, home)
            low, high = self._range_
            return move(xp.minimum(xp.maximum(self.mean_ + self._scale_ * scores, low), high), home)

    def score(self, pairs: Any, ratings: Any = None, sample_weight: Any = None) -> float:
        """R² of the predicted ratings; NaN if the ratings do not vary.

        Without ratings, the NDCG of these users' top ten, with these held-out pairs as relevant.
        """
        if ratings is None:
            return self._ndcg(pairs, sample_weight)
        if self.__sklearn_is_fitted__() and not self._has_ratings:
            raise ValueError(
                "This model was fitted on clicks, so it predicts no ratings: give none."
            )
        require_aligned(pairs=pairs, ratings=ratings, sample_weight=sample_weight)
        return metrics.r2(ratings, self.predict(pairs), sample_weight)

    def _ndcg(self, pairs: Any, gains: Any) -> float:
        self._require_fitted()
        pairs = with_columns(pairs, self._pair_names_, "pairs", may_rename=True)
        with self._xp.active():
            users = read_pairs(pairs, self._xp)[0].classes
        return metrics.ndcg_at_k(pairs, self.recommend(users), gains=gains)

    def recommend(
        self, users: Any = None, n: int = 10, exclude_seen: bool = True, items: Any = None
    ) -> Recommendations:
        """The `n` items with the highest score for each of `users`, by default all.

        `items` limits the choice to those of them that are known. A user gets fewer than `n` rows
        where fewer items remain, and an unknown user gets what is popular and well rated.
        """
        with self._answering(users) as (xp, home):
            asked = read_ids(self._user_ids_.all() if users is None else users, xp, "users")
            who = self._user_ids_.positions(asked, "user")
            chosen = None
            if items is not None:
                chosen = self._item_ids_.positions(read_ids(items, xp, "items"), "item")
                chosen = xp.sort(xp.unique_values(chosen[chosen >= 0]))

            def products(users: Array, items: Array) -> Products:
                items = self._known_items(items)
                candidates = items if chosen is None else xp.take(items, chosen, axis=0)
                return Products(xp.take(users, who + 1, axis=0), candidates)

            def seen(part: slice) -> tuple[Array, Array]:
                rows, rated, *_ = self._history_.entries(who[part])
                if chosen is None:
                    return rows, rated
                rated = xp.astype(rated, xp.int64)
                places = xp.minimum(xp.searchsorted(chosen, rated), chosen.shape[0] - 1)
                is_candidate = xp.take(chosen, places) == rated
                return rows[is_candidate], places[is_candidate]

            excluded = seen if settings.flag("exclude_seen", exclude_seen) else None
            n, interest, liking = settings.integer("n", n), self._interest_in_use(), None
            if self._has_ratings:
                liking = products(self._user_table_, self._item_table_)
                biases = xp.asarray(liking.queries[:, -1], copy=True)
                # To pick up the item's bias. The user's changes no order.
                liking.queries[:, -1] = 1.0
            if interest is not None:
                if liking is not None and xp.any((usual := self._item_table_[:1, :]) != 0):
                    liking = liking._replace(candidates=liking.candidates - usual)  # Not centred.
                found = products(interest.users, interest.items)
                rows, best, scores = best_matches(xp, found, n, excluded, liking)
            elif liking is not None:
                rows, best, scores = best_matches(xp, liking, n, excluded)
                scores = self.mean_ + self._scale_ * (scores + xp.take(biases, rows))
            best = best if chosen is None else xp.take(chosen, best)
            return self._named(asked, rows, best, scores, home)

    def similar_items(self, items: Any, n: int = 10) -> Recommendations:
        """For each of `items`, the `n` others that the same users choose, and rate alike.

        The score is a cosine of factors, lowered for items that few have chosen. With
        `rank_by="rating"` it is the plain cosine of `item_factors_`.
        """
        with self._answering(items) as (xp, home):
            asked = read_ids(items, xp, "items")
            what = self._item_ids_.positions(asked, "item")
            if xp.any(what < 0):
                unknown = listed(asked.classes)[int(asked.codes[int(xp.argmin(what))])]
                raise ValueError(
                    f"items has {unknown!r}, which the model has not seen: leave it out."
                )
            directions, trust = _directions(xp, self._main_tables()[1]), 1.0
            if (interest := self._interest_in_use()) is not None:
                table = self._known_items(interest.items)
                if self._has_ratings:
                    parts = _directions(xp, table) * 0.75**0.5, directions * 0.25**0.5
                    directions = xp.concat(parts, axis=1)
                counts = table[:, -1:] * self._user_ids_.ids.shape[0]
                trust = counts / (counts + _DOUBTFUL_COUNT)

            def itself(part: slice) -> tuple[Array, Array]:
                return xp.arange(part.stop - part.start), what[part]

            products = Products(xp.take(directions, what, axis=0), directions * trust)
            found = best_matches(xp, products, settings.integer("n", n), itself)
            return self._named(asked, *found, home)

    def _named(
        self, asked: Labels, rows: Array, best: Array, scores: Array, home: Namespace
    ) -> Recommendations:
        def ids(known: Array, places: Array) -> Array:
            xp = namespace_of(known)
            return move(xp.take(known, move(places, xp), axis=0), home)

        queries = ids(asked.classes, self._xp.take(asked.codes, rows))
        return Recommendations(queries, ids(self._item_ids_.all(), best), move(scores, home))


def _directions(xp: Namespace, table: Array) -> Array:
    """Each row's factors, at length 1."""
    factors = table[:, :-1]
    lengths = xp.sqrt(xp.vecdot(factors, factors))[:, None]
    return factors / xp.where(lengths > 0, lengths, 1.0)
