"""Wild rows in a stream. They are held back until they prove to be a tail or a lasting shift."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from xpml.backend import Array, Namespace, namespace_of
from xpml.backend.matrices import written_out
from xpml.data import Rows
from xpml.data.arrays import is_float32
from xpml.files.fields import Fields
from xpml.linalg.columns import ranges
from xpml.linalg.moments import Moments, moments
from xpml.solvers.gaussian.wild import GAP, MOST_SHARE, Bounds, tamed, without

_YOUNG = 100  # Fewer rows are judged all over again with each batch, as the first may be wild.
_MOST_HELD = 1000
# Held rows are a shift once they exceed the share that could be wild, both of the latest rows and
# of the fit's; but it takes at least and at most so many.
_LASTING = 10, 200


class Admission(NamedTuple):
    """The rows to add to a fit; or if it `starts_afresh`, to put in its place."""

    quarantine: "Quarantine"
    rows: list[Rows]
    starts_afresh: bool = False


@dataclass(frozen=True)
class Quarantine:
    """The rows that are held, and the range of those that are not."""

    X: Array
    weights: Array
    places: Array  # In the stream.
    low: Array
    high: Array
    n_seen: int
    n_excluded: int  # Those that are held, or were and have been forgotten.
    is_young: bool  # Then all rows are held, and the tame ones are in the fit too.

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        count = fields["X"].finite(None, n).shape[0]
        fields["weights"].finite(count)
        fields["places"].finite(count)
        fields["low"].floats(n)
        fields["high"].floats(n)
        fields["n_seen"].whole()
        fields["n_excluded"].whole()
        fields["is_young"].flag()

    @classmethod
    def empty(cls, xp: Namespace, n: int) -> "Quarantine":
        nothing, far = xp.zeros(0, dtype=xp.double), xp.full(n, math.inf, dtype=xp.double)
        return cls(xp.zeros((0, n), dtype=xp.double), nothing, nothing, far, -far, 0, 0, True)

    @classmethod
    def after_fit(cls, summary: Moments, farthest: float, n_excluded: int) -> "Quarantine":
        """A fit keeps no range, but its `farthest` squared distance bounds each column's."""
        xp, mean = namespace_of(summary.mean), summary.mean
        reach = xp.sqrt(farthest * summary.squares / summary.weight)
        changes = {"low": mean - reach, "high": mean + reach, "n_excluded": n_excluded}
        return replace(cls.empty(xp, mean.shape[0]), is_young=False, **changes)

    def faded(self, factor: float, mean: Array) -> "Quarantine":
        """After so many rows that weights have fallen by this factor. The range follows slowly."""
        low, high = (mean + (end - mean) * factor**0.25 for end in (self.low, self.high))
        return replace(self, weights=self.weights * max(factor, 1e-30), low=low, high=high)

    def admitting(self, rows: Rows, summary: Moments | None) -> Admission:
        """`summary` is that of the rows that have been admitted so far."""
        if summary is None or self.is_young:
            return self._first(rows)
        xp, (low, high) = rows.xp, ranges(rows)
        bounds, later = self._bounds(summary), replace(self, n_seen=self.n_seen + rows.n_rows)
        if not xp.any((low < bounds.low) | (high > bounds.high)):
            return later._covering(low, high)._released(summary, [rows])
        rows.require_finite(high - low)
        calm = without(rows, partial(bounds.are_passed, xp), 3 * rows.n_features)
        suspects = xp.nonzero(rows.weights() != calm.weight)[0]
        if suspects.shape[0] > _MOST_HELD:  # Such a batch is large enough to judge itself.
            calm = _tame(rows)
            later = replace(later, n_excluded=self.n_excluded + rows.n_counted - calm.n_counted)
        else:
            later = later._holding(rows, suspects, self.n_seen)
        if not calm.n_counted:
            return later._released(summary, [])
        return later._covering(*ranges(calm))._released(summary, [calm])

    def _first(self, rows: Rows) -> Admission:
        xp, later = rows.xp, replace(self, n_seen=self.n_seen + rows.n_rows)
        if rows.n_rows > _MOST_HELD:
            calm = _tame(rows)
            n_excluded = rows.n_counted - calm.n_counted + self.X.shape[0]
            later = replace(later, is_young=False, n_excluded=n_excluded)._covering(*ranges(calm))
            found = (
                later._released(moments(calm, diagonal=True), [calm])
                if self.X.shape[0]
                else Admission(later, [calm])
            )
            return found._replace(starts_afresh=True)
        rows.require_finite(rows.in_float64().mean())
        later = later._holding(rows, rows.numbers_of(xp.arange(rows.n_counted)), self.n_seen)
        calm = _tame(later._rows(rows))
        later = replace(later, n_excluded=calm.n_rows - calm.n_counted)
        if calm.n_rows >= _YOUNG:
            later = replace(later._only(calm.weights() == 0), is_young=False)._covering(
                *ranges(calm)
            )
        return Admission(later, [calm], True)

    def _bounds(self, summary: Moments) -> Bounds:
        xp, mean = namespace_of(summary.mean), summary.mean
        deviation = xp.sqrt(summary.squares / summary.weight)
        reach = xp.maximum(xp.maximum(self.high - mean, mean - self.low), 3 * deviation)
        bar = xp.where(deviation > summary.rounding, GAP * reach, math.inf)
        return Bounds(xp.arange(mean.shape[0]), mean - bar, mean + bar)

    def _released(self, summary: Moments, admitted: list[Rows]) -> Admission:
        """With the held rows that the range has since come near, or that keep coming."""
        xp, held = namespace_of(self.X), self
        if self.X.shape[0]:
            n_fitted = summary.weight / float(xp.max(self.weights))
            lasting = min(max(MOST_SHARE * n_fitted, _LASTING[0]), _LASTING[1])
        while count := held.X.shape[0]:
            is_free = ~held._bounds(summary).are_passed(xp, held.X)
            since = xp.astype(count - xp.arange(count), xp.double)
            surplus = since - MOST_SHARE * (held.n_seen - held.places)
            if not xp.any(is_free) and xp.max(surplus) >= lasting:
                is_late = xp.arange(count) >= xp.argmax(surplus)
                is_free = (
                    _tame(
                        Rows(xp, held.X, xp.double, weight=xp.astype(is_late, xp.double))
                    ).weights()
                    > 0
                )
            if not (n_free := int(xp.count_nonzero(is_free))):
                break
            admitted.append(
                free := Rows(xp, held.X[is_free], xp.double, weight=held.weights[is_free])
            )
            held = replace(held._only(~is_free), n_excluded=held.n_excluded - n_free)._covering(
                *ranges(free)
            )
        return Admission(
            held._only(xp.arange(count) >= count - _MOST_HELD) if count > _MOST_HELD else held,
            admitted,
        )

    def _covering(self, low: Array, high: Array) -> "Quarantine":
        xp = namespace_of(low)
        return replace(self, low=xp.minimum(self.low, low), high=xp.maximum(self.high, high))

    def _holding(self, rows: Rows, numbers: Array, first_place: int) -> "Quarantine":
        xp, block = rows.xp, rows.in_float64().take(numbers)
        return replace(
            self,
            X=xp.concat([self.X, written_out(block.X)]),
            weights=xp.concat([self.weights, block.shares(xp)[:, 0]]),
            places=xp.concat([self.places, xp.astype(numbers, xp.double) + first_place]),
            n_excluded=self.n_excluded + numbers.shape[0],
        )

    def _only(self, is_kept: Array) -> "Quarantine":
        return replace(
            self, X=self.X[is_kept], weights=self.weights[is_kept], places=self.places[is_kept]
        )

    def _rows(self, like: Rows) -> Rows:
        """The held rows, in the float that they came in, which says how they were rounded."""
        xp = like.xp
        X = xp.cast(self.X, xp.float32) if is_float32(like.X) else self.X
        X = X if xp.all(xp.cast(X, xp.double) == self.X) else self.X
        return Rows(xp, X, xp.double, weight=self.weights)


def _tame(rows: Rows) -> Rows:
    return tamed(rows, partial(moments, diagonal=True))[0]
