"""A network's objective as the solvers see it, and the way from their weights to the user's."""

from dataclasses import dataclass
from functools import cached_property

from xpml.backend import Array
from xpml.data import Rows
from xpml.objectives.networks import Network, NetworkObjective, flattened
from xpml.solvers.network.two_scales import TwoScales
from xpml.solvers.network.units import Units, standardised


@dataclass(frozen=True)
class NetworkProblem:
    """The solvers move a flat vector x of free weights on scaled data."""

    rows: Rows  # As the user gave them, in the float that the weights are stored in.
    units: Units
    scales: TwoScales
    l2: float  # λ / m.
    is_raw: bool  # Whether the cost and λ are in the user's units, instead of the scaled ones.

    @property
    def network(self) -> Network:
        return self.scales.network

    @property
    def unit(self) -> float:
        """What one unit of the solvers' cost is to the user."""
        return float(self.units.spread[0]) ** 2 if self.is_raw else 1.0

    @property
    def has_features(self) -> bool:
        """Whether any column varies."""
        return bool(self.rows.xp.any(self.units.unscale > 0))

    @cached_property
    def objective(self) -> NetworkObjective:
        rows, xp, l2 = self.rows, self.rows.xp, self.l2 * self.rows.total_weight
        if self.is_raw:
            penalties = self.scales.plain_penalties(self.units.raw_penalties(xp, self.network, l2))
        else:
            penalties = self.network.penalties(xp, l2)
        network = self.scales.trained(rows.dtype)
        return NetworkObjective(standardised(rows, self.units), network, penalties)

    def flat(self, free: list[Array]) -> Array:
        """The x for these free layers."""
        return flattened(self.rows.xp, self.scales.idled(free))

    def folded(self, x: Array) -> list[Array]:
        """Plain layers that do on raw data what x does on scaled data."""
        xp = self.rows.xp
        return self.units.folded(xp, self.scales.plain(self.network.layers(xp, x)))

    def stored(self, x: Array) -> list[Array]:
        """`folded`, in the float that a model keeps."""
        xp = self.rows.xp
        layers = [xp.cast(theta, self.rows.dtype) for theta in self.folded(x)]
        self.rows.require_finite(flattened(xp, layers))
        return layers
