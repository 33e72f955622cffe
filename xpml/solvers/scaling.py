"""Standardising columns for training, and folding that into the weights afterwards."""

from dataclasses import dataclass, replace

from xpml.backend import Array, Namespace, namespace_of
from xpml.backend.matrices import each_value
from xpml.columns import impression, ranges
from xpml.data.rows import Rows
from xpml.moments import moments
from xpml.objectives.networks import Network

# A column that is nearly always the same has a tiny deviation, which would magnify its exceptions.
_WIDEST_RANGE = 4.0
_WILD = 100.0  # In training, no scaled value goes further than this.
_WILD_BATCH = 10.0
SETTLED_ROWS = 32  # From here on, the rows so far are a fair guide to the next.


@dataclass(frozen=True)
class Scaling:
    """Where columns lie and how far they spread. A few wild values move neither by much."""

    count: float
    mean: Array
    deviation: Array  # 0 for a column that varies by no more than rounding.
    floor: Array
    reach: Array  # The furthest that any value lies from the mean.

    @classmethod
    def of(cls, rows: Rows, robust: bool = True) -> "Scaling":
        rows = rows.but(y=None, n_classes=0)
        robust = robust and rows.count >= SETTLED_ROWS / 2
        seen = impression(rows.but(dtype=rows.xp.wide).sample(127)) if robust else None
        xp, found = rows.xp, moments(rows, diagonal=True, seen=seen)
        low, high = ranges(rows)
        varies = xp.astype(high - low > 8 * found.rounding, xp.wide)
        mean, deviation = found.mean, varies * xp.sqrt(found.scatter / found.weight)
        floor = varies * (high - low) / _WIDEST_RANGE
        if seen:
            median, spread, quartile_gap, _ = seen
            is_crushed = (quartile_gap > 0) & (floor > 4 * spread)
            mean = xp.where(is_crushed, median, mean)
            deviation = xp.where(is_crushed, xp.minimum(deviation, 4 * spread), deviation)
            floor = xp.where(is_crushed, 4 * spread, floor)
        return cls(rows.count, mean, deviation, floor, xp.maximum(high - mean, mean - low))

    def __add__(self, batch: "Scaling") -> "Scaling":
        xp, count = namespace_of(self.mean), self.count + batch.count
        share, gap = batch.count / count, batch.mean - self.mean
        reach = xp.maximum(self.reach, batch.reach + xp.abs(gap))
        floor = xp.maximum(xp.maximum(self.floor, batch.floor), xp.abs(gap) / _WIDEST_RANGE)
        deviation = batch.deviation
        if self.count >= SETTLED_ROWS:
            is_known = self.deviation > 0
            most = xp.where(is_known, _WILD_BATCH * xp.maximum(self.deviation, self.floor), xp.inf)
            gap, deviation = xp.maximum(xp.minimum(gap, most), -most), xp.minimum(deviation, most)
            floor = xp.where(is_known, self.floor, floor)
        variance = (1 - share) * (self.deviation**2 + share * gap**2) + share * deviation**2
        return Scaling(count, self.mean + share * gap, xp.sqrt(variance), floor, reach)

    @property
    def unscale(self) -> Array:
        """The factor that standardises each centred column; 0 for a constant one."""
        xp = namespace_of(self.mean)
        return xp.where(self.deviation > 0, 1 / xp.maximum(self.deviation, self.floor), 0.0)


@dataclass(frozen=True)
class Units:
    """A network sees (X − shift) · unscale, and its outputs times `spread` plus `level` are y."""

    shift: Array
    unscale: Array
    level: Array
    spread: Array
    has_wild_values: bool = False

    @classmethod
    def standard(cls, rows: Rows, features: Scaling | None, targets: Scaling | None) -> "Units":
        """Those that standardise whichever of the two is given."""
        xp = rows.xp
        ones, more_ones = (xp.ones(n, dtype=xp.wide) for n in (rows.n_features, rows.n_outputs))
        inputs = (features.mean, features.unscale) if features else (0 * ones, ones)
        outputs = (targets.mean, targets.deviation) if targets else (0 * more_ones, more_ones)
        return cls(*inputs, *outputs, bool(features and xp.any(features.reach * inputs[1] > _WILD)))

    def invertible(self, xp: Namespace) -> "Units":
        """Units under which given weights survive, even those of columns that are constant here."""
        unscale, spread = (xp.where(part > 0, part, 1.0) for part in (self.unscale, self.spread))
        return replace(self, unscale=unscale, spread=spread)

    def for_raw_objective(self, xp: Namespace, penalty: float) -> "Units":
        """Units that scale all targets alike, and no feature so far up that λ / m gets stiff."""
        spread = float(xp.max(self.spread)) or 1.0
        unscale = xp.minimum(self.unscale, spread / penalty**0.5) if penalty else self.unscale
        return replace(self, unscale=unscale, spread=0 * self.spread + spread)

    def raw_penalties(self, xp: Namespace, network: Network, l2: float) -> Array:
        """Under `for_raw_objective`, the λs that give that objective over the squared spread."""
        flat = network.penalties(xp, l2) / self.spread[0] ** 2
        layers = network.layers(xp, flat)
        layers[0][1:, :] *= self.unscale[:, None] ** 2
        layers[-1] *= self.spread[0] ** 2
        return flat

    def folded(self, xp: Namespace, layers: list[Array]) -> list[Array]:
        """Layers that do on raw data what these do on scaled data."""
        layers = [xp.cast(theta, xp.wide) for theta in layers]
        weights = layers[0][1:, :] * self.unscale[:, None]
        layers[0] = xp.concat([layers[0][:1, :] - xp.matmul(self.shift[None, :], weights), weights])
        last = layers[-1] * self.spread
        layers[-1] = xp.concat([last[:1, :] + self.level, last[1:, :]])
        return layers

    def unfolded(self, xp: Namespace, layers: list[Array]) -> list[Array]:
        """The inverse of `folded`, but for the weights of constant columns, which become 0."""
        layers = [xp.cast(theta, xp.wide) for theta in layers]
        last = xp.concat([layers[-1][:1, :] - self.level, layers[-1][1:, :]])
        layers[-1] = xp.where(self.spread > 0, last / self.spread, 0.0)
        weights, unscale = layers[0][1:, :], self.unscale[:, None]
        biases = layers[0][:1, :] + xp.matmul(self.shift[None, :], weights)
        layers[0] = xp.concat([biases, xp.where(unscale > 0, weights / unscale, 0.0)])
        return layers


def standardised(rows: Rows, units: Units) -> Rows:
    """The rows as the network sees them."""
    xp = rows.xp
    if xp.any(units.shift != 0) or xp.any(units.unscale != 1):
        unscale = xp.cast(units.unscale, rows.dtype)

        def capped(values: Array) -> Array:
            return xp.maximum(xp.minimum(values, _WILD), -_WILD)

        def scale(X: Array) -> Array:
            X *= unscale  # The shift has made a copy already.
            return each_value(capped, X) if units.has_wild_values else X

        rows = rows.but(shift=units.shift, transform=scale)
    if xp.any(units.level != 0) or xp.any(units.spread != 1):
        y = xp.subtract_as(rows.y, units.level, xp.wide)
        rows = rows.but(y=xp.where(units.spread > 0, y / units.spread, 0.0))
    return rows
