"""The units that a network is trained in, and folding them into its weights afterwards."""

from dataclasses import dataclass, replace

from xpml.backend import Array, Namespace
from xpml.data import Rows
from xpml.linalg.scaling import Scaling
from xpml.objectives.centring import centred, through
from xpml.objectives.networks import Network


@dataclass(frozen=True)
class Units:
    """A network sees (X − shift) · unscale, and its outputs times `spread` plus `level` are y."""

    shift: Array
    unscale: Array
    level: Array
    spread: Array
    # Each feature's deviation, and the furthest that it lies from its shift; 0 if it is not scaled.
    deviation: Array
    reach: Array

    @classmethod
    def standard(cls, rows: Rows, features: Scaling | None, targets: Scaling | None) -> "Units":
        """Those that standardise whichever of the two is given."""
        xp = rows.xp
        ones, more_ones = (xp.ones(n, dtype=xp.double) for n in (rows.n_features, rows.n_outputs))
        inputs = (features.mean, features.unscale) if features else (0 * ones, ones)
        outputs = (targets.mean, targets.deviation) if targets else (0 * more_ones, more_ones)
        sizes = (features.deviation, features.reach) if features else (0 * ones, 0 * ones)
        return cls(*inputs, *outputs, *sizes)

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
        layers = [xp.cast(theta, xp.double) for theta in layers]
        weights = layers[0][1:, :] * self.unscale[:, None]
        layers[0] = through(xp, self.shift, layers[0][:1, :], weights)
        last = layers[-1] * self.spread
        layers[-1] = xp.concat([last[:1, :] + self.level, last[1:, :]])
        return layers

    def unfolded(self, xp: Namespace, layers: list[Array]) -> list[Array]:
        """The inverse of `folded`, but for the weights of constant columns, which become 0."""
        layers = [xp.cast(theta, xp.double) for theta in layers]
        last = xp.concat([layers[-1][:1, :] - self.level, layers[-1][1:, :]])
        layers[-1] = xp.where(self.spread > 0, last / self.spread, 0.0)
        first, unscale = centred(xp, layers[0], self.shift), self.unscale[:, None]
        layers[0] = xp.concat([first[:1, :], xp.where(unscale > 0, first[1:, :] / unscale, 0.0)])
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
        y = xp.subtract_as(rows.y, units.level, xp.double)
        rows = rows.but(y=xp.where(units.spread > 0, y / units.spread, 0.0))
    return rows
