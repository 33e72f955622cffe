"""Standardising columns for training, and folding that into the weights afterwards."""

from dataclasses import dataclass

from xpml.backend import Array, Namespace, namespace_of
from xpml.data.rows import Block, Rows
from xpml.moments import Moments, moments
from xpml.objectives.networks import Network

# A column that is nearly always the same has a tiny deviation, which would magnify its exceptions.
_WIDEST_RANGE = 4.0


@dataclass(frozen=True)
class Scaling:
    """Columns' moments and extremes. They merge, so a stream can be scaled by all of it so far."""

    moments: Moments
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Rows) -> "Scaling":
        xp, found = rows.xp, moments(rows.but(y=None, n_classes=0), diagonal=True)
        centre = xp.cast(found.mean, rows.dtype)

        def extremes(block: Block) -> list[Array]:
            X = block.X
            X = X if block.weight is None else xp.where(block.weight[:, None] > 0, X, centre)
            return [xp.min(X, axis=0), xp.max(X, axis=0)]

        scratch = 0 if rows.weight is None else rows.n_features
        ends = xp.cast(xp.stack(rows.but(y=None).sum(extremes, scratch=scratch)), xp.wide)
        return cls(found, xp.min(ends, axis=0), xp.max(ends, axis=0))

    def __add__(self, other: "Scaling") -> "Scaling":
        xp = namespace_of(self.low)
        low, high = xp.minimum(self.low, other.low), xp.maximum(self.high, other.high)
        return Scaling(self.moments + other.moments, low, high)

    @property
    def mean(self) -> Array:
        return self.moments.mean

    @property
    def deviation(self) -> Array:
        """Each column's standard deviation; 0 where it varies by no more than rounding."""
        xp = namespace_of(self.low)
        deviation = xp.sqrt(self.moments.scatter / self.moments.weight)
        return xp.where(self.high - self.low > 8 * self.moments.rounding, deviation, 0.0)

    @property
    def unscale(self) -> Array:
        """The factor that standardises each centred column; 0 for a constant one."""
        xp, deviation = namespace_of(self.low), self.deviation
        scale = xp.maximum(deviation, (self.high - self.low) / _WIDEST_RANGE)
        return xp.where(deviation > 0, 1 / scale, 0.0)


@dataclass(frozen=True)
class Units:
    """A network sees (X − shift) · unscale, and its outputs times `spread` plus `level` are y."""

    shift: Array
    unscale: Array
    level: Array
    spread: Array

    @classmethod
    def standard(cls, rows: Rows, features: Scaling | None, targets: Scaling | None) -> "Units":
        """Those that standardise whichever of the two is given."""
        xp = rows.xp
        ones, more_ones = (xp.ones(n, dtype=xp.wide) for n in (rows.n_features, rows.n_outputs))
        inputs = (features.mean, features.unscale) if features else (0 * ones, ones)
        outputs = (targets.mean, targets.deviation) if targets else (0 * more_ones, more_ones)
        return cls(*inputs, *outputs)

    def gentled(self, xp: Namespace) -> "Units":
        """Units that only shrink, and all targets alike, so the raw objective can be restated."""
        spread = xp.ones_like(self.spread) * xp.maximum(xp.max(self.spread), 1.0)
        unscale = xp.where(self.unscale > 0, xp.minimum(self.unscale, 1.0), 1.0)
        return Units(self.shift, unscale, self.level, spread)

    def raw_penalties(self, xp: Namespace, network: Network, l2: float) -> Array:
        """Under gentled units, the λs that give the raw objective, over the squared spread."""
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

        def scale(X: Array) -> Array:
            X *= unscale  # The shift has made a copy already.
            return X

        rows = rows.but(shift=units.shift, transform=scale)
    if xp.any(units.level != 0) or xp.any(units.spread != 1):
        y = xp.subtract_as(rows.y, units.level, xp.wide)
        rows = rows.but(y=xp.where(units.spread > 0, y / units.spread, 0.0))
    return rows
