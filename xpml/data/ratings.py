"""Ratings as a list for each user or item, in memory that grows only with their number."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from xpml.backend import Array, Namespace, namespace_of
from xpml.files.fields import Fields

_SPARE = 16  # Arrays that can grow keep one part in so many free.


def stable_order(xp: Namespace, keys: Array, bound: int) -> Array:
    """The stable argsort of integers in `range(bound)`."""
    count = keys.shape[0]
    bits = count.bit_length()
    if bound << bits >= 2**63:
        return xp.argsort(keys, stable=True)
    # Sorting values, with each one's place in its low bits, is several times quicker.
    packed = xp.astype(keys, xp.int64)
    packed <<= bits
    packed |= xp.arange(count, dtype=xp.int64)
    packed = xp.sort(packed, stable=False)
    packed &= (1 << bits) - 1
    return packed


def with_room(array: Array, needed: int) -> Array:
    """`array` if it has `needed` rows, or else a longer copy with some more to spare."""
    xp = namespace_of(array)
    if array.shape[0] >= needed:
        return array
    extra = needed + needed // _SPARE + 64 - array.shape[0]
    return xp.concat([array, xp.zeros((extra, *array.shape[1:]), dtype=array.dtype)])


def spans(xp: Namespace, counts: Array) -> tuple[Array, Array]:
    """For lists of these lengths laid end to end: each entry's list, and its place in that."""
    owners, starts = xp.runs(counts), xp.cumulative_sum(counts) - counts
    return owners, xp.arange(owners.shape[0]) - xp.take(starts, owners)


def _taken(values: Array | None, places: Array) -> Array:
    return None if values is None else namespace_of(values).take(values, places)


class Entries(NamedTuple):
    """Ratings in any order."""

    rows: Array
    others: Array
    values: Array
    weights: Array | None = None

    def where(self, is_kept: Array) -> "Entries":
        return Entries(*(part if part is None else part[is_kept] for part in self))

    def followed_by(self, later: "Entries") -> "Entries":
        """In the types of these. Both have weights, or neither."""
        xp = namespace_of(self.rows)
        pairs = zip(self, later, strict=True)
        return Entries(*(a if a is None else xp.concat([a, xp.cast(b, a.dtype)]) for a, b in pairs))


@dataclass
class Ratings:
    """Row r rated `others[starts[r]:][:counts[r]]`. Its `values` and `weights` lie alike."""

    starts: Array
    counts: Array
    others: Array
    values: Array
    used: int  # The entries after these are free.
    weights: Array | None = None

    @staticmethod
    def declare(fields: Fields, n_rows: int, n_others: int) -> None:
        room = len(fields["others"].indices(None, n_others, "int32"))
        fields["values"].floats(room)
        fields.nullable("weights").floats(room)
        used = fields["used"].whole(0, room)
        starts, field = fields["starts"].indices(None, used + 1, "int64"), fields["counts"]
        counts = field.indices(len(starts), used + 1, "int64")
        is_inside = len(starts) >= n_rows and (starts + counts).max() <= used >= counts.sum()
        field.require(is_inside, f"the lengths of {n_rows} lists")

    @classmethod
    def of(
        cls, xp: Namespace, entries: "Entries", n_rows: int, n_others: int, adds_up: bool = False
    ) -> "Ratings":
        """Grouped by row and sorted. A repeated pair keeps its last entry, or its values add up."""
        rows, others, values, weights = entries
        keys = xp.astype(rows, xp.int64) * n_others + xp.cast(others, xp.int64)
        order = stable_order(xp, keys, n_rows * n_others)
        keys, values = xp.take(keys, order), xp.take(values, order)
        is_repeat = keys[1:] == keys[:-1] if keys.shape[0] else keys > 0
        if xp.any(is_repeat):
            is_last = xp.concat([~is_repeat, xp.ones(1, dtype=xp.bool)])
            keys, order = keys[is_last], order[is_last]
            if adds_up:
                pairs = xp.cumulative_sum(xp.astype(is_last, xp.int64), include_initial=True)[:-1]
                values = xp.cast(xp.bincount(pairs, values, keys.shape[0]), values.dtype)
            else:
                values = values[is_last]
        edges = xp.searchsorted(keys, xp.arange(n_rows + 1, dtype=xp.int64) * n_others)
        others, starts = (
            xp.take(xp.cast(others, xp.int32), order),
            xp.asarray(edges[:-1], copy=True),
        )
        return cls(
            starts, edges[1:] - starts, others, values, order.shape[0], _taken(weights, order)
        )

    @classmethod
    def packed(cls, counts: Array, others: Array, values: Array, weights: Array) -> "Ratings":
        """From lists of these lengths, laid end to end."""
        starts = namespace_of(counts).cumulative_sum(counts) - counts
        return cls(starts, counts, others, values, others.shape[0], weights)

    def owners(self) -> Array:
        """The row of each entry, for ratings that come straight from `of`."""
        return namespace_of(self.counts).runs(self.counts, self.used)

    def transposed(self, n_others: int) -> "Ratings":
        """The same ratings grouped the other way, for ratings that come straight from `of`."""
        xp = namespace_of(self.counts)
        order = stable_order(xp, self.others, n_others)
        counts = xp.astype(xp.bincount(self.others, None, n_others), xp.int64)
        owners = xp.take(xp.astype(self.owners(), xp.int32), order)
        return Ratings.packed(
            counts, owners, xp.take(self.values, order), _taken(self.weights, order)
        )

    def entries(self, rows: Array) -> "Entries":
        """Those of some rows, each with its place among `rows`. A row of −1 has none."""
        xp = namespace_of(self.counts)
        known = xp.maximum(rows, 0)
        owners, places = spans(xp, xp.where(rows < 0, 0, xp.take(self.counts, known)))
        places += xp.take(xp.take(self.starts, known), owners)
        parts = self.others, self.values, self.weights
        return Entries(owners, *(_taken(part, places) for part in parts))

    def with_room(self, n_rows: int, n_entries: int) -> "Ratings":
        """The same ratings, with space for so many rows in all and so many more entries."""
        xp, kept = namespace_of(self.counts), self
        if self.used + n_entries > self.others.shape[0] and int(xp.sum(self.counts)) < self.used:
            # Only the current lists, without those that they replaced.
            kept = Ratings.packed(self.counts, *self.entries(xp.arange(self.counts.shape[0]))[1:])
        starts, counts = (with_room(part, n_rows) for part in (kept.starts, kept.counts))
        others, values, weights = (
            part if part is None else with_room(part, kept.used + n_entries)
            for part in (kept.others, kept.values, kept.weights)
        )
        return Ratings(starts, counts, others, values, kept.used, weights)

    def weighted(self) -> "Ratings":
        """With weights, which are 1 if there were none."""
        ones = namespace_of(self.values).ones_like
        return self if self.weights is not None else replace(self, weights=ones(self.values))

    def overwrite(self, rows: Array, lists: "Ratings") -> None:
        """Give `rows` these lists, in time that depends on them alone. There must be room."""
        xp, end = namespace_of(self.counts), self.used + lists.used
        self.others[self.used : end], self.values[self.used : end] = lists.others, lists.values
        if self.weights is not None:
            self.weights[self.used : end] = lists.weights
        self.used, starts = end, lists.starts + self.used
        xp.put(self.starts, (rows,), starts)
        xp.put(self.counts, (rows,), lists.counts)


def less_means(xp: Namespace, ratings: Ratings, groups: Array, count: int) -> tuple[Ratings, Array]:
    """The ratings less the weighted mean of each one's group, and those means."""
    values, weights = ratings.values, ratings.weights
    totals = xp.bincount(
        groups, xp.cast(values if weights is None else values * weights, xp.double), count
    )
    means = xp.cast(totals / xp.bincount(groups, weights, count), values.dtype)
    return replace(ratings, values=values - xp.take(means, groups)), means
