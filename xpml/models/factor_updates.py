"""Adding users, items and interactions to a fitted recommender."""

import copy
from dataclasses import replace
from itertools import count
from typing import Any, Self

from xpml.backend import Array, Namespace
from xpml.base.estimator import AllOrNothing
from xpml.data.ids import Vocabulary
from xpml.data.interactions import Interactions, read_interactions
from xpml.data.labels import Labels, items
from xpml.data.ratings import Entries, Ratings, with_room
from xpml.models.factor_model import FactorModel
from xpml.solvers.recommender.als import FactorPenalty
from xpml.solvers.recommender.folding import Changed, Edits, fold_choices, fold_ratings


class UpdatedFactors(FactorModel):
    """A recommender that takes more interactions without a refit."""

    _center_: str | None  # That of the fit.
    _penalty_: FactorPenalty
    _weight_unit_: float  # What weights are divided by.
    _added_: Ratings | None  # The lists of the items that `fold_in` has added.

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # `fold_in` writes in place, so copies cannot share arrays.

    def _scaled(self, xp: Namespace, values: Array, dtype: Any) -> Array:
        return xp.cast((values - self.mean_) / self._scale_, dtype)

    def _entries(
        self, xp: Namespace, given: Interactions, who: Array, what: Array, dtype: Any
    ) -> Entries:
        """A click's value is its weight. Ratings are still in their own units."""
        weights = given.weights
        if weights is not None:  # One that float32 would round to 0 must still count.
            weights = xp.cast(xp.maximum(weights / self._weight_unit_, 1e-30), dtype)
        if given.ratings is not None:
            return Entries(who, what, given.ratings, weights)
        ones = xp.full(who.shape[0], 1 / self._weight_unit_, dtype=dtype)
        return Entries(who, what, ones if weights is None else weights)

    def fold_in(self, pairs: Any, ratings: Any = None, sample_weight: Any = None) -> Self:
        """Add interactions of the kind that `fit` had, and solve for their users and new items.

        They merge with what those users did before. The items of the fit stay as they are.

        >>> import xpml
        >>> model = xpml.CollaborativeFilter().fit([["ann", "Up"], ["ann", "Big"], ["bob", "Jaws"]])
        >>> model.fold_in([["cy", "Up"], ["ann", "Heat"]]).items_.tolist()
        ['Big', 'Jaws', 'Up', 'Heat']
        """
        if self._adds_nothing(sample_weight):
            return self
        with (xp := self._xp).active():
            if (ratings is not None) != self._has_ratings:
                had, remedy = ("ratings", "pass") if self._has_ratings else ("clicks", "leave out")
                raise ValueError(f"This model was fitted on {had}, so {remedy} ratings in fold_in.")
            given = read_interactions(xp, pairs, ratings, sample_weight, self._pair_names_, False)
            who, new_users = _placed(xp, self._user_ids_, given.users, "user")
            what, new_items = _placed(xp, self._item_ids_, given.items, "item")
            sizes = len(self._user_ids_) + len(new_users), len(self._item_ids_) + len(new_items)
            with AllOrNothing(self), Edits() as edits, xp.parallel(64 * given.users.codes.shape[0]):
                users, things = self._merged(xp, given, who, what, sizes)
                self._refold(edits, users, things, sizes)
                history = self._history_.with_room(sizes[0], users.lists.used)
                n_fitted = self._item_ids_.ids.shape[0]
                if things is not None:
                    added = self._added_lists().with_room(sizes[1] - n_fitted, things.lists.used)
                    added.overwrite(things.positions - n_fitted, things.lists)
                    self._added_ = added
                history.overwrite(who, users.lists)
                self._history_ = history
                self._user_ids_.add(new_users)
                self._item_ids_.add(new_items)
                if given.ratings is not None:
                    ends = [
                        *self._range_,
                        float(xp.min(given.ratings)),
                        float(xp.max(given.ratings)),
                    ]
                    self._range_ = [min(ends), max(ends)]
        return self

    def _added_lists(self) -> Ratings:
        xp, history = self._xp, self._history_
        nothing = Ratings.packed(
            xp.zeros(1, dtype=xp.int64), *history.entries(xp.zeros(0, dtype=xp.int64))[1:]
        )
        lists = self._added_ or nothing.with_room(1, 1)
        return lists if history.weights is None else lists.weighted()

    def _merged(
        self, xp: Namespace, given: Interactions, who: Array, what: Array, sizes: tuple[int, int]
    ) -> tuple[Changed, Changed | None]:
        """The whole lists of these users, and of those of these items that the fit did not have."""
        dtype, is_clicks = self._history_.values.dtype, given.ratings is None
        fresh = self._entries(xp, given, given.users.codes, xp.take(what, given.items.codes), dtype)
        if not is_clicks:
            fresh = fresh._replace(values=self._scaled(xp, xp.cast(fresh.values, xp.double), dtype))
            if fresh.weights is not None:
                self._history_ = self._history_.weighted()
            elif self._history_.weights is not None:
                fresh = fresh._replace(weights=xp.ones_like(fresh.values) / self._weight_unit_)

        def merged(earlier: Ratings, rows: Array, known: int, fresh: Entries, n: int) -> Ratings:
            entries = earlier.entries(xp.where(rows < known, rows, -1)).followed_by(fresh)
            return Ratings.of(xp, entries, rows.shape[0], n, adds_up=is_clicks)

        users = Changed(who, merged(self._history_, who, len(self._user_ids_), fresh, sizes[1]))
        n_fitted = self._item_ids_.ids.shape[0]
        if sizes[1] == n_fitted or not xp.any(is_added := what >= n_fitted):
            return users, None
        ranks = xp.cumulative_sum(xp.astype(is_added, xp.int64)) - 1
        turned = fresh._replace(
            rows=xp.take(ranks, given.items.codes), others=xp.take(who, fresh.rows)
        )
        turned, what = turned.where(fresh.others >= n_fitted), what[is_added]
        known = len(self._item_ids_.added)
        return users, Changed(
            what, merged(self._added_lists(), what - n_fitted, known, turned, sizes[0])
        )

    def _refold(
        self, edits: Edits, users: Changed, things: Changed | None, sizes: tuple[int, int]
    ) -> None:
        def roomy(*tables: Array) -> list[Array]:
            return [with_room(table, size + 2) for table, size in zip(tables, sizes, strict=True)]

        if self._has_ratings:
            self._user_table_, self._item_table_ = tables = roomy(
                self._user_table_, self._item_table_
            )
            if things is not None and self._center_ is None:  # Zeros would predict a rating of 0.
                xp = self._xp
                new = things.positions[things.positions >= len(self._item_ids_)]
                edits.put(tables[1], new, xp.take(tables[1], 0 * new, axis=0))
            fold_ratings(edits, tables, users, things, self._penalty_, self._center_ == "item_mean")
        if self._interest_ is not None:
            user_table, item_table = roomy(self._interest_.users, self._interest_.items)
            self._interest_ = replace(self._interest_, users=user_table, items=item_table)
            fold_choices(edits, self._interest_, users, things, sizes[0], self._has_ratings)


def _placed(xp: Namespace, known: Vocabulary, ids: Labels, role: str) -> tuple[Array, list[Any]]:
    """The position of each distinct id, with new ones after the last; and those new ones."""
    keys, free = items(ids.classes), count(len(known))
    found = known.lookup(keys, role)
    positions = xp.asarray([next(free) if at < 0 else at for at in found], dtype=xp.int64)
    return positions, [key for key, at in zip(keys, found, strict=True) if at < 0]
