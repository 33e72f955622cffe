"""Where the columns lie, by measures that wild values do not move; and how wild those are."""

from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise
from xpml.backend.matrices import by_column, extremes
from xpml.data import Block, Largest, Rows

NORMAL_QUARTILE_GAP = 1.349  # In standard deviations.
_PROBE_ROWS = 127  # Odd, and enough to place a median within 0.1 of a deviation.
_PROBE_VALUES = 1 << 18  # Very long rows get fewer, to bound the sort.
_WILDEST = 1e15  # Beside so many spreads, float64 has no digit left for one.


class Quantiles(NamedTuple):
    """Each column's median and spread in a sample of rows; wild values move neither."""

    median: Array
    spread: Array
    quartile_gap: Array
    is_whole: Array  # Whether all its values are integers.

    def offset(self, xp: Namespace, tolerance: float) -> Array | None:
        """The median, if any column's lies further than `tolerance` spreads from zero."""
        return self.median if xp.any(_is_far(xp, self.median, self.spread, tolerance)) else None


@elementwise
def _is_far(xp: Namespace, median: Array, spread: Array, tolerance: float) -> Array:
    return xp.abs(median) > tolerance * spread


@elementwise
def _widths(
    xp: Namespace, low: Array, high: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    # The middle 90% of a normal sample spans 3.3 standard deviations.
    return (high - low) / 3.3, upper - lower


@elementwise
def _is_whole(xp: Namespace, X: Array) -> Array:
    return X == xp.floor(X)


def quantiles(rows: Rows) -> Quantiles:
    """Of a few rows from all over the data."""
    xp = rows.xp
    probe = rows.in_float64().probe(min(_PROBE_ROWS, max(_PROBE_VALUES // rows.row_size, 15)))
    X = probe.X
    if probe.weight is not None and 0 < xp.count_nonzero(probe.weight) < X.shape[0]:
        X = xp.take(X, xp.nonzero(probe.weight)[0], axis=0)

    def describe(X: Array) -> list[Array]:
        ranked, count = xp.sort(X, axis=0, stable=False), X.shape[0]
        tail, quarter = (count + 16) // 20, count // 4
        ends = (ranked[i, :] for i in (tail, -1 - tail, quarter, -1 - quarter))
        return [ranked[count // 2, :], *_widths(xp, *ends), xp.all(_is_whole(xp, ranked), axis=0)]

    return Quantiles(*by_column(describe, X))


def ranges(rows: Rows) -> tuple[Array, Array]:
    """The least and the greatest value of each column, among the rows that have weight."""
    xp = rows.xp

    def ends(block: Block) -> Largest:
        X = block.X
        if block.weight is not None and not xp.all(block.weight > 0):
            X = xp.take(X, xp.nonzero(block.weight)[0], axis=0)
        if not X.shape[0]:
            return Largest(xp.full((2, X.shape[1]), -xp.inf, dtype=X.dtype))
        low, high = extremes(xp, X)
        return Largest(xp.stack([-low, high]))

    rows = rows.features()
    widest = rows.sum(ends, scratch=0 if rows.weight is None else rows.row_size).values
    return -xp.cast(widest[0, :], xp.double), xp.cast(widest[1, :], xp.double)


def require_tame(rows: Rows, purpose: str) -> None:
    """Raise if a column has a value beside which its usual ones cannot be told apart."""
    xp, (low, high) = rows.xp, ranges(rows)
    if not xp.max(high - low) > _WILDEST:  # Fill values are huge in any units.
        return
    rows.require_finite(high - low)
    spread = quantiles(rows.features()).spread
    if xp.any(is_wild := (spread > 0) & (high - low > _WILDEST * spread)):
        j = int(xp.nonzero(is_wild)[0][0])
        name = "" if rows.names is None else f" ({rows.names[j]!r})"
        raise ValueError(
            f"Column {j}{name} of X has the value {max(float(low[j]), float(high[j]), key=abs):g}, "
            f"over {_WILDEST:g} times its usual spread, which {purpose} cannot resolve. If that "
            "marks a missing value, fill it in or drop those rows."
        )
