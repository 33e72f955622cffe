"""Lists of ratings as a few rectangular arrays, so that each is one batched product.

Rows are sorted by their number of ratings, and neighbours are padded to a common length.
"""

from bisect import bisect_right
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array, Namespace
from xpml.data.ratings import Ratings

#: Longer lists are padded to a multiple of this, and are handled piece by piece.
PIECE = 2048


class Bucket(NamedTuple):
    """The rows from `first` on in sorted order. Padding rates the other side's last row, with 0."""

    first: int
    others: Array  # (rows, length)
    values: Array
    weights: Array | None = None


class Side(NamedTuple):
    """The users or the items. `order` lists them by rising count, and `ranks` is its inverse."""

    order: Array
    ranks: Array
    counts: Array  # In sorted order.
    host_counts: Array

    @classmethod
    def of(cls, xp: Namespace, ratings: Ratings) -> "Side":
        order = xp.argsort(ratings.counts, stable=True)
        counts = xp.take(ratings.counts, order)
        return cls(order, xp.argsort(order, stable=False), counts, xp.to_host(counts))


def batch_entries(xp: Namespace, row_bytes: int) -> int:
    """How many ratings to work on at a time, if each gathers so many bytes."""
    return (1 << 30 if xp.batches_solves else xp.cache_bytes) // row_bytes


def buckets(
    xp: Namespace, ratings: Ratings, side: Side, others: Array, padding: int, width: int
) -> list[Bucket]:
    """`others` stands in for `ratings.others`, `padding` is the blank row, `width` the unknowns."""
    counts, starts = side.host_counts.tolist(), xp.take(ratings.starts, side.order)
    most = batch_entries(xp, width * xp.itemsize(ratings.values.dtype))
    waste = speed.GPU_BUCKET_PADDING if xp.batches_solves else speed.BUCKET_PADDING
    least = speed.GPU_BUCKET_VALUES // width if xp.batches_solves else 0
    shapes, first = [], 0
    while first < len(counts):
        last = bisect_right(counts, waste * counts[first] + 1)
        # A bucket whose calls would take longer than its work takes in longer lists too.
        while last < len(counts) and (last + 1 - first) * counts[last] <= least:
            last += 1
        last = min(last, first + max(most // max(int(counts[last - 1]), width), 1))
        length = max(int(counts[last - 1]), 1)
        shapes.append((first, last, length if length <= PIECE else length + -length % PIECE))
        first = last

    def bucket(shape: tuple[int, int, int]) -> Bucket:
        first, last, length = shape
        offsets = xp.arange(length)
        is_rating = offsets < side.counts[first:last, None]
        places = xp.reshape(xp.where(is_rating, starts[first:last, None] + offsets, 0), (-1,))

        def laid_out(entries: Array, blank: float) -> Array:
            return xp.where(is_rating, xp.reshape(xp.take(entries, places), is_rating.shape), blank)

        weights = None if ratings.weights is None else laid_out(ratings.weights, 0.0)
        return Bucket(first, laid_out(others, padding), laid_out(ratings.values, 0.0), weights)

    return list(xp.each(bucket, shapes))
