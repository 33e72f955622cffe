"""The centre and scale of each column, for training on standardised rows."""

from dataclasses import dataclass, replace

from xpml.backend import Array, namespace_of
from xpml.backend.matrices import by_column
from xpml.data import Rows
from xpml.files.fields import Fields
from xpml.linalg.columns import Quantiles, quantiles, ranges
from xpml.linalg.moments import moments

#: A scaled value beyond this is wild: one step of the weights would move its row many steps' worth.
FARTHEST_INPUT = 10.0
# A column that is nearly always the same has a tiny deviation, which would magnify its exceptions.
WIDEST_RANGE = 4.0
_WILD_BATCH = 10.0  # A batch moves a settled scaling as if it lay no more scales away than this.
_ROBUST_ROWS = 16  # The fewest rows whose quartiles say anything.
_FEWEST_USUAL = 5  # A median of fewer distances could be a wild one.
_WILD = WIDEST_RANGE * FARTHEST_INPUT  # In deviations, where a column shows what is usual.
_CRUSHING = 400.0  # The same where it hardly does. This exceeds a byte, so pixels are never wild.
_TIGHT = 3.0  # The ratio of the quartiles of small counts, or of a positive measurement.
_SINGLE_SCALES = 1e3  # So many scales from 0, float32 keeps only four digits of a scale.
_SINGLE_RANGE = 1e25  # Beyond this or its inverse, folded weights leave float32's range.
SETTLED_ROWS = 32  # From here on, the rows so far are a fair guide to the next.


@dataclass(frozen=True)
class Scaling:
    """Where columns lie and how far they spread. A few wild values move neither by much."""

    count: float
    mean: Array
    deviation: Array  # 0 for a column that varies by no more than rounding.
    floor: Array
    reach: Array  # The furthest that any value lies from the mean.

    @staticmethod
    def declare(fields: Fields, n: int) -> None:
        fields["count"].positive()
        for name in ("mean", "deviation", "floor", "reach"):
            fields[name].floats(n)

    @classmethod
    def of(cls, rows: Rows, robust: bool = True) -> "Scaling":
        rows = rows.features()
        robust = robust and rows.count >= _FEWEST_USUAL
        sample = rows.in_float64().sample(127) if robust else None
        seen = quantiles(sample) if sample else None
        xp, found = rows.xp, moments(rows, diagonal=True, seen=seen)
        low, high = ranges(rows)
        varies = xp.astype(high - low > 8 * found.rounding, xp.double)
        mean, deviation = found.mean, varies * xp.sqrt(found.scatter / found.weight)
        floor = varies * (high - low) / WIDEST_RANGE
        if sample and seen:
            usual = _usual_scale(sample, seen, floor, rows.count >= _ROBUST_ROWS)
            mean = xp.where(usual < floor, seen.median, mean)
            deviation = xp.where(usual < floor, xp.minimum(deviation, usual), deviation)
            floor = xp.minimum(usual, floor)
        return cls(rows.count, mean, deviation, floor, xp.maximum(high - mean, mean - low))

    def including(self, batch: "Scaling", robust: bool = True) -> "Scaling":
        """That of both sets of rows. If `robust`, wild values add to the reach alone."""
        xp, count = namespace_of(self.mean), self.count + batch.count
        share, gap = batch.count / count, batch.mean - self.mean
        distance, scale = xp.abs(gap), xp.maximum(self.deviation, self.floor)
        floor = xp.maximum(xp.maximum(self.floor, batch.floor), distance / WIDEST_RANGE)
        deviation, is_known = batch.deviation, self.deviation > 0
        # A column that is nearly always the same has yet to show the size of its exceptions.
        is_rare = self.deviation < self.floor / 2
        is_tame = WIDEST_RANGE * floor < xp.where(is_rare, _CRUSHING * scale, _WILD * scale)
        if robust and self.count >= _FEWEST_USUAL:
            # A few rows cannot show that the stream has moved. More can, but not by any amount.
            is_near = WIDEST_RANGE * floor < _CRUSHING * scale
            is_wild = is_known & ~(is_tame if batch.count < _ROBUST_ROWS else is_near)
            gap, floor = xp.where(is_wild, 0.0, gap), xp.where(is_wild, self.floor, floor)
            deviation = xp.where(is_wild, self.deviation, deviation)
        if self.count >= SETTLED_ROWS:
            most = xp.where(is_known, _WILD_BATCH * scale, xp.inf)
            gap, deviation = xp.maximum(xp.minimum(gap, most), -most), xp.minimum(deviation, most)
            floor = xp.where(is_known & ~(is_rare & is_tame), self.floor, floor)
        variance = (1 - share) * (self.deviation**2 + share * gap**2) + share * deviation**2
        reach = xp.maximum(self.reach, batch.reach + distance)
        return Scaling(count, self.mean + share * gap, xp.sqrt(variance), floor, reach)

    def reaching(self, rows: Rows) -> "Scaling":
        """The same centres and scales, with a reach that covers these rows too."""
        xp, (low, high) = rows.xp, ranges(rows)
        rows.require_finite(high - low)
        further = xp.maximum(high - self.mean, self.mean - low)
        return replace(self, reach=xp.maximum(self.reach, further))

    @property
    def unscale(self) -> Array:
        """The factor that standardises each centred column; 0 for a constant one."""
        xp = namespace_of(self.mean)
        return xp.where(self.deviation > 0, 1 / xp.maximum(self.deviation, self.floor), 0.0)

    @property
    def needs_float64(self) -> bool:
        """Whether float32 weights on the raw columns would lose what the scaled ones say."""
        xp, unscale = namespace_of(self.mean), self.unscale
        is_far = (xp.abs(self.mean) + self.reach) * unscale > _SINGLE_SCALES
        is_extreme = (unscale > _SINGLE_RANGE) | (self.deviation > _SINGLE_RANGE)
        return bool(xp.any(is_far | is_extreme))


def _usual_scale(sample: Rows, seen: Quantiles, floor: Array, has_quartiles: bool) -> Array:
    """The scale of each column's usual values; infinite where the sample shows none."""
    xp = sample.xp

    def median_distance(X: Array) -> list[Array]:
        """From the median, of the values that differ from it: a column may be mostly zeros."""
        count = X.shape[0]
        middle = xp.sort(X, axis=0, stable=False)[count // 2, :]
        distances = xp.sort(xp.abs(X - middle), axis=0, stable=False)
        differing = xp.count_nonzero(distances, axis=0)
        places = xp.stack([count - 1 - differing * quarters // 4 for quarters in (3, 2, 1)])
        ranked = xp.take_along_axis(distances, places, axis=0)
        # Exceptions that span decades, like faint pixels beside bright ones, have no usual size.
        is_tight = (differing >= 2 * _FEWEST_USUAL) & (ranked[2, :] <= _TIGHT * ranked[0, :])
        return [xp.where(is_tight | (2 * differing > count), ranked[1, :], xp.inf)]

    (near,) = by_column(median_distance, sample.block(0, sample.n_rows).X)
    scale = xp.where((seen.quartile_gap > 0) & has_quartiles, 4 * seen.spread, xp.inf)
    # The middle 90% is itself wild where a code fills more than a twentieth of the rows.
    limit = _CRUSHING if has_quartiles else _WILD
    is_crushed = WIDEST_RANGE * xp.minimum(scale, floor) > limit * near
    is_wild = WIDEST_RANGE * floor > FARTHEST_INPUT * scale  # Then coarse units take the tails.
    return xp.where(is_crushed | is_wild, xp.minimum(scale, 4 * near), scale)
