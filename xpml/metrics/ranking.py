"""Scores for ranked recommendations."""

from typing import Any, NamedTuple

from xpml.backend import Array, Namespace
from xpml.data import settings
from xpml.data.ids import Vocabulary, read_ids, read_pairs, require_distinct_ids
from xpml.data.indexes import require_aligned
from xpml.data.native import column_names
from xpml.data.ratings import Entries, Ratings, stable_order
from xpml.data.targets import read_targets
from xpml.metrics.arguments import on_device


class _Hits(NamedTuple):
    """The relevant items that were recommended, with their users and their ranks from 0."""

    relevant: Ratings
    users: Array
    ranks: Array
    gains: Array


def precision_at_k(relevant: Any, recommended: Any, k: int = 10) -> float:
    """The share of each user's first k recommendations that are relevant, averaged over users.

    `relevant` has (user, item) pairs, and its users are the ones scored. `recommended` is what
    `recommend` returns, or pairs with each user's best first. A list shorter than k is filled up
    with misses.

    >>> from xpml import metrics
    >>> metrics.precision_at_k([["ann", 7]], [["ann", 3], ["ann", 7], ["ann", 5]], k=2)
    0.5
    """
    with on_device(relevant) as xp:
        hits = _hits(xp, relevant, recommended, k, None)
    return hits.users.shape[0] / (k * hits.relevant.counts.shape[0])


def ndcg_at_k(relevant: Any, recommended: Any, k: int = 10, *, gains: Any = None) -> float:
    """Σ gain / log₂(1 + rank) over the first k, as a share of the best; averaged over users.

    The arguments are those of `precision_at_k`. `gains` has a value of 0 or more for each relevant
    pair, by default 1.

    >>> from xpml import metrics
    >>> metrics.ndcg_at_k([["ann", 7]], [["ann", 3], ["ann", 5], ["ann", 7]])
    0.5
    """
    with on_device(relevant) as xp:
        truth, users, ranks, found = _hits(xp, relevant, recommended, k, gains)
        n_users = truth.counts.shape[0]

        def discounted(users: Array, ranks: Array, gains: Array) -> Array:
            worth = xp.where(ranks < k, gains / xp.log2(xp.astype(ranks, xp.double) + 2), 0.0)
            return xp.bincount(users, worth, n_users)

        owners, by_gain = truth.owners(), xp.argsort(-truth.values, stable=True)
        best = xp.take(by_gain, stable_order(xp, xp.take(owners, by_gain), n_users))
        ideal = discounted(owners, _ranks(xp, owners), xp.take(truth.values, best))
        return float(xp.mean(xp.where(ideal > 0, discounted(users, ranks, found) / ideal, 0.0)))


def _ranks(xp: Namespace, sorted_users: Array) -> Array:
    return xp.arange(sorted_users.shape[0]) - xp.searchsorted(sorted_users, sorted_users)


def _hits(xp: Namespace, relevant: Any, recommended: Any, k: int, gains: Any) -> _Hits:
    settings.integer("k", k)
    require_aligned(relevant=relevant, gains=gains)
    (users, items), names = read_pairs(relevant, xp, "relevant"), column_names(relevant)
    require_distinct_ids((users, items), names, "relevant")
    m, n_users, n_items = users.codes.shape[0], len(users.classes), len(items.classes)
    gains = xp.ones(m) if gains is None else read_targets(gains, xp, m, "gains", "relevant")
    gains = xp.reshape(xp.cast(gains, xp.double), (m,))
    if xp.min(gains) < 0:
        raise ValueError("gains must be 0 or more: shift the ratings, or clip them at 0.")
    truth = Ratings.of(xp, Entries(users.codes, items.codes, gains), n_users, n_items)

    if hasattr(recommended, "scores") and isinstance(recommended, tuple):
        given = tuple(read_ids(ids, xp, "recommended") for ids in recommended[:2])
    else:
        given = read_pairs(recommended, xp, "recommended", names, "of relevant")
    who = Vocabulary(users.classes).positions(given[0], "user")
    what = Vocabulary(items.classes).positions(given[1], "item")
    order = stable_order(xp, who + 1, n_users + 1)
    who, what = xp.take(who, order), xp.take(what, order)
    ranks = _ranks(xp, who)
    is_scored = (ranks < k) & (who >= 0) & (what >= 0)
    keys, ranks = (who * n_items + what)[is_scored], ranks[is_scored]

    known = truth.owners() * n_items + xp.astype(truth.others, xp.int64)
    order = stable_order(xp, keys, n_users * n_items)
    keys, ranks = xp.take(keys, order), xp.take(ranks, order)
    places = xp.minimum(xp.searchsorted(known, keys), known.shape[0] - 1)
    is_hit = (xp.take(known, places) == keys) & (_ranks(xp, keys) == 0)  # A repeat is a miss.
    gains = xp.take(truth.values, places[is_hit])
    return _Hits(truth, keys[is_hit] // n_items, ranks[is_hit], gains)
