"""Reading what a recommender learns from: pairs, with any ratings and weights."""

from typing import Any, NamedTuple

from xpml.backend import Array, Namespace
from xpml.data.arrays import Names
from xpml.data.ids import read_pairs, require_distinct_ids
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels
from xpml.data.targets import read_targets, read_weights


class Interactions(NamedTuple):
    """Those that have any weight. `ratings` is `None` for clicks."""

    users: Labels
    items: Labels
    ratings: Array | None
    weights: Array | None


def read_interactions(
    xp: Namespace, pairs: Any, ratings: Any, sample_weight: Any, names: Names, is_fit: bool
) -> Interactions:
    """`names` are those of the pairs' columns in the fit."""
    require_aligned(pairs=pairs, ratings=ratings, sample_weight=sample_weight)
    users, items = read_pairs(pairs, xp, expected=None if is_fit else names)
    require_distinct_ids((users, items), names)
    count = users.codes.shape[0]
    if ratings is not None:
        ratings = read_targets(ratings, xp, count, "ratings", "pairs")
        if ratings.ndim == 2 and ratings.shape[1] != 1:
            raise ValueError(f"ratings must be a vector, but has shape {tuple(ratings.shape)}.")
        ratings = xp.reshape(ratings, (-1,))
        ratings = ratings if ratings.dtype == xp.float32 else xp.cast(ratings, xp.double)
    weights = read_weights(sample_weight, xp, count, "pairs")
    if weights is None or xp.all(counts := weights > 0):
        return Interactions(users, items, ratings, weights)

    def remaining(ids: Labels) -> Labels:
        kept = Labels(ids.classes, ids.codes[counts])
        return kept.without_weightless(kept.totals(None))

    ratings = None if ratings is None else ratings[counts]
    return Interactions(remaining(users), remaining(items), ratings, weights[counts])
