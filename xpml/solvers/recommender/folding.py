"""Solving for a few users and new items, with the rest of a fit held fixed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xpml.backend import Array, namespace_of
from xpml.data.ratings import Ratings, less_means
from xpml.solvers.recommender.als import FactorPenalty, Fixed, Regressions
from xpml.solvers.recommender.buckets import Bucket, Side, buckets
from xpml.solvers.recommender.interest import Interest, user_rows

OVERFLOW = "The ratings or weights are so large that the computation overflows."
_ROUNDS = 2  # Of solving for the new items and then for their users again.


class Changed(NamedTuple):
    """The users, or the items, whose lists have changed: their positions, and the whole lists."""

    positions: Array
    lists: Ratings


class Edits:
    """Writes into a model's tables, which are undone if the context ends in an error."""

    def __init__(self) -> None:
        self._before: list[tuple[Array, Array, Array]] = []

    def put(self, table: Array, positions: Array, rows: Array) -> Array:
        """Returns the rows that were there. Row 0 is for unknown ids, so the others are one on."""
        xp = namespace_of(table)
        if not xp.all_finite(rows):
            raise ValueError(OVERFLOW)
        self._before.append((table, positions + 1, old := xp.take(table, positions + 1, axis=0)))
        xp.put(table, (positions + 1,), rows)
        return old

    def __enter__(self) -> "Edits":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for table, places, rows in reversed(self._before if error else []):
            namespace_of(table).put(table, (places,), rows)


def _solved_rows(
    lists: Ratings,
    other: Fixed,
    penalty: FactorPenalty,
    restate: Callable[[int, Bucket], Bucket] = lambda _, bucket: bucket,
) -> Array:
    """The best row for each list."""
    xp, (padding, width) = namespace_of(lists.counts), other.table.shape
    side = Side.of(xp, lists)
    table = xp.zeros((side.counts.shape[0], width), dtype=other.table.dtype)
    parts = [
        restate(padding - 1, b) for b in buckets(xp, lists, side, lists.others, padding - 1, width)
    ]
    l2 = (penalty.of if other.gram is None else penalty.on_factors)(xp, side.counts, table)
    table = Regressions(xp, parts, l2, penalty.bias is not None).improved(table, other, True)[0]
    return xp.take(table, side.ranks, axis=0)


def _in_turn(
    for_users: Callable[[], None], for_items: Callable[[Changed], None], items: Changed | None
) -> None:
    for_users()
    if items is not None:
        for _ in range(_ROUNDS):
            for_items(items)
            for_users()


def fold_ratings(
    edits: Edits,
    tables: list[Array],
    users: Changed,
    items: Changed | None,
    penalty: FactorPenalty,
    has_item_means: bool,
) -> None:
    """`tables` must have room for all the rows, and one to spare."""
    xp, (user_table, item_table) = namespace_of(tables[0]), tables

    def for_users() -> None:
        edits.put(
            user_table,
            users.positions,
            _solved_rows(users.lists, Fixed(item_table[1:, :]), penalty),
        )

    def for_items(items: Changed) -> None:
        lists, means = items.lists, 0.0
        if has_item_means:
            lists, means = less_means(xp, lists, lists.owners(), lists.counts.shape[0])
        rows = _solved_rows(lists, Fixed(user_table[1:, :]), penalty)
        rows[:, -1] += means
        edits.put(item_table, items.positions, rows)

    _in_turn(for_users, for_items, items)


def fold_choices(
    edits: Edits,
    interest: Interest,
    users: Changed,
    items: Changed | None,
    n_users: int,
    has_ratings: bool,
) -> None:
    """The same for `interest`, whose Gram matrices are replaced."""
    xp = namespace_of(interest.users)

    def solved(changed: Changed, table: Array, gram: Array) -> Array:
        restate = partial(interest.confidence.applied, xp, has_ratings)
        return _solved_rows(changed.lists, Fixed(table[1:, :-1], gram), interest.penalty, restate)

    def gain(new: Array, old: Array) -> Array:
        return xp.matmul(new.T, new) - xp.matmul(old[:, :-1].T, old[:, :-1])

    def for_users() -> None:
        factors = solved(users, interest.items, interest.item_gram)
        old = edits.put(
            interest.users,
            users.positions,
            user_rows(xp, factors, users.lists.counts, interest.item_gram),
        )
        interest.user_gram = interest.user_gram + gain(factors, old)

    def for_items(items: Changed) -> None:
        factors = solved(items, interest.users, interest.user_gram)
        shares = xp.astype(items.lists.counts, factors.dtype)[:, None] / n_users
        old = edits.put(interest.items, items.positions, xp.concat([factors, shares], axis=1))
        interest.item_gram = interest.item_gram + gain(factors, old)

    _in_turn(for_users, for_items, items)
