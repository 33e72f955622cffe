"""Values so wild that their column's variance would hide every other anomaly.

They are few, they add at least half to the variance, and a gap of eight times parts their
deviations from the others': one that holds at most half as many values as lie beyond it. A heavy
tail thins out and so has no such gap, and a rare level has no others.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xpml.backend import HOST, Array, Namespace, move
from xpml.backend.matrices import by_column, take_columns, written_out
from xpml.data import Block, Rows
from xpml.linalg.columns import NORMAL_QUARTILE_GAP, ranges
from xpml.linalg.moments import Moments

GAP = 8.0
_INFLATION = 1.5
MOST_SHARE = 0.04  # More are a mode of the data. But up to five are few, among 20 rows or more.
_BY_CHANCE = 1e7  # Among a handful of rows, a gap must be as rare as one fit in so many.
_BINS = 256  # Half an octave of deviation each, down from a column's largest.
_MOST_COLUMNS, _MOST_ROUNDS = 256, 4  # A wild row shows in any one of its columns.


class Bounds(NamedTuple):
    """For some columns, by rising numbers: the ends of their tame values."""

    columns: Array
    low: Array
    high: Array

    def are_passed(self, xp: Namespace, X: Array) -> Array:
        """Whether each stored row has a value beyond them."""
        values = xp.cast(written_out(take_columns(xp, X, self.columns)), xp.double)
        return xp.any((values < self.low) | (values > self.high), axis=1)


def without(rows: Rows, is_left_out: Callable[[Array], Array], scratch: int) -> Rows:
    """The rows, with weight 0 where the function of a block's X says so."""
    xp = rows.xp

    def weight(block: Block) -> Array:
        return xp.where(is_left_out(block.X), 0.0, xp.cast(block.shares(xp)[:, 0], xp.double))

    return rows.but(weight=rows.in_float64().map(weight, scratch=scratch, at_least=256))


def tamed(rows: Rows, measure: Callable[[Rows], Moments]) -> tuple[Rows, Moments]:
    """The rows less any wild ones, and their `measure`. On most data that is the only pass."""
    summary = measure(rows)
    for _ in range(_MOST_ROUNDS):
        if (bounds := _wild_bounds(rows, summary)) is None:
            break
        fewer = without(rows, partial(bounds.are_passed, rows.xp), 3 * bounds.columns.shape[0])
        by_weight = 1 - fewer.total_weight / rows.total_weight
        if by_weight > max(MOST_SHARE, 3 * (1 - fewer.n_counted / rows.n_counted)):
            break  # A heavy row stands for many.
        rows, summary = fewer, measure(fewer)
    return rows, summary


def _wild_bounds(rows: Rows, summary: Moments) -> Bounds | None:
    xp, variance = rows.xp, summary.squares / summary.weight
    count = min(max(min(rows.n_rows // 100, 2047), 127), max((1 << 18) // rows.row_size, 15))
    probe = rows.in_float64().sample(count)
    if probe.n_rows < 4:
        return None
    median, deviation = by_column(partial(_middle, xp), probe.X)
    is_wide = variance > (1.2 + 12 / probe.n_rows**0.5) * deviation**2
    if not xp.any(is_wide):
        return None
    low, high = ranges(rows.in_float64())
    # Only a column of two values has all the variance that its ends allow; or one with a huge end.
    has_two_values = variance > (1 - 1e-5) * (high - summary.mean) * (summary.mean - low)
    is_level = has_two_values & (deviation == 0) & (high - low < 100)
    reach = xp.maximum(high - median, median - low)
    columns = xp.nonzero(is_wide & ~is_level & (reach > GAP * deviation))[0]
    suspicion = reach / xp.where(deviation > 0, deviation, xp.sqrt(variance))
    order = xp.argsort(-xp.take(suspicion, columns), stable=True)
    columns = xp.sort(xp.take(columns, order[: min(_MOST_COLUMNS, order.shape[0])]))
    for source in (probe, rows):  # Few columns get past the probe, with their largest value added.
        if not columns.shape[0]:
            return None
        centre, largest = xp.take(median, columns), xp.take(reach, columns)
        count_in = partial(_histogram, xp, columns, centre, largest)
        counts = source.in_float64().sum(count_in, scratch=6 * columns.shape[0], at_least=_BINS)
        bars = move(_bars(xp.to_host(counts), is_probe=source is probe), xp) * largest
        is_wild = bars < math.inf
        columns, centre, bars = columns[is_wild], centre[is_wild], bars[is_wild]
    return Bounds(columns, centre - bars, centre + bars) if columns.shape[0] else None


def _middle(xp: Namespace, X: Array) -> list[Array]:
    """Each column's median, and the deviation of a Gaussian with its quartiles."""
    ranked, count = xp.sort(X, axis=0, stable=False), X.shape[0]
    gap = ranked[-1 - count // 4, :] - ranked[count // 4, :]
    return [ranked[count // 2, :], gap / NORMAL_QUARTILE_GAP]


def _histogram(xp: Namespace, columns: Array, centre: Array, largest: Array, block: Block) -> Array:
    """(columns, bins): how many rows deviate by each share of the most, other than by 0."""
    sizes = xp.abs(written_out(take_columns(xp, block.X, columns)) - centre) / largest
    bins = xp.astype(
        xp.minimum(xp.maximum(-2 * xp.log2(sizes + 1e-300), 0.0), _BINS - 1.0), xp.int64
    )
    counts = xp.astype((sizes > 0) & (block.shares(xp) > 0), xp.double)
    places = xp.reshape(bins + _BINS * xp.arange(columns.shape[0]), (-1,))
    found = xp.bincount(places, xp.reshape(counts, (-1,)), _BINS * columns.shape[0])
    return xp.reshape(found, (-1, _BINS))


def _bars(counts: Array, is_probe: bool) -> Array:
    """From host histograms, the share of the largest deviation that is wild; or infinity.

    All arrays are (columns, bins), and describe a cut just below each bin.
    """
    xp, bins = HOST, HOST.arange(_BINS)
    if is_probe:
        counts = counts + (bins == 0)
    above, squares = (xp.cumulative_sum(x, axis=1) for x in (counts, counts * 0.5**bins))
    total, rest = above[:, -1:], above[:, -1:] - above
    # The empty bins below each.
    occupied = xp.where(counts > 0, bins, 2 * _BINS)
    following = xp.flip(xp.cumulative_min(occupied[:, :0:-1], axis=1), axis=1)
    n_empty = xp.concat([following - bins[:-1] - 1, 0 * total], axis=1)
    width = round(2 * math.log2(GAP))
    within = xp.concat([above[:, width:], xp.repeat(total, width, axis=1)], axis=1) - above
    if is_probe:  # It may have no other values, or by chance too many wild ones.
        is_gap = (counts > 0) & (within <= above / 2 + (above > 1)) & (above <= total / 3 + 5)
        return xp.where(xp.any(is_gap, axis=1), 1.0, math.inf)
    is_empty = (within == 0) & (rest >= 3) & (n_empty * (rest - 1) >= 2 * math.log2(_BY_CHANCE))
    is_gap = (counts > 0) & (is_empty | ((within <= above / 2) & (rest - within >= 20)))
    is_gap &= above <= xp.maximum(MOST_SHARE * total, xp.minimum(total / 4, 5))
    is_gap &= squares[:, -1:] >= _INFLATION * (squares[:, -1:] - squares)
    deepest = xp.max(xp.where(is_gap, bins, -1), axis=1)
    return xp.where(deepest >= 0, 0.5 ** ((deepest + 1.001) / 2), math.inf)
