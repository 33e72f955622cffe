"""A first layer that learns both a column's usual values and those that lie wildly far from them.

No one scale serves both: the usual one sends the far rows' activations to thousands, and the whole
range crushes the rest to a point. So *fine* units see the usual scale and saturate on far rows,
while *coarse* units see the whole range. A sigmoid or tanh saturates by itself. A fine ReLU is
given a ceiling c, and is stored as two plain units: min(relu(a), c) = relu(a) − relu(a − c).

Layers are *plain* as stored, and *free* as trained. A plain first layer has the fine units, then
their twins, then the coarse units; in a free one the twins are idle. Both act on scaled features.
"""

from dataclasses import dataclass, replace
from typing import Any

from xpml.backend import Array, DType, Namespace, move
from xpml.data import Block, Rows
from xpml.linalg.scaling import FARTHEST_INPUT, WIDEST_RANGE
from xpml.objectives.networks import Network

_CEILING = 3.0  # First weights give activations of deviation 1, so few usual rows reach this.
_LARGEST_WEIGHT = 16.0  # Training leaves weights on scaled columns well under this.
_MIMICKED_ROWS = 2048  # Many more than a first layer usually has units.
_RIDGE = 1e-4  # Beside activations near 1, this only settles what the rows leave open.


@dataclass(frozen=True)
class TwoScales:
    """The split of a network's first layer. Without wild values it changes nothing."""

    xp: Namespace
    network: Network
    reach: Array  # (n,) The furthest that any scaled value lies from 0.
    shrink: Array | None  # (n,) The coarse units' factor on each column.

    @classmethod
    def of(cls, xp: Namespace, network: Network, reach: Array) -> "TwoScales":
        is_wild = reach > FARTHEST_INPUT
        shrink = xp.where(is_wild, WIDEST_RANGE / reach, 1.0) if xp.any(is_wild) else None
        return cls(xp, network, reach, shrink)

    @property
    def n_fine(self) -> int:
        """As many as there are coarse units; none if the first layer is the output."""
        sizes = self.network.sizes
        if self.shrink is None or len(sizes) == 2:
            return 0
        return sizes[1] // (2 if self.network.activation.saturates else 3)

    @property
    def n_twins(self) -> int:
        return 0 if self.network.activation.saturates else self.n_fine

    def _parts(self) -> tuple[slice, slice, slice]:
        """The fine units, their twins and the coarse units."""
        first_coarse = self.n_fine + self.n_twins
        return slice(self.n_fine), slice(self.n_fine, first_coarse), slice(first_coarse, None)

    def _factors(self) -> Array:
        """A free first layer times these is a plain one, but for its twins."""
        xp, (_, twins, coarse) = self.xp, self._parts()
        factors = xp.ones((1 + self.network.sizes[0], self.network.sizes[1]), dtype=xp.double)
        factors[:, twins] = 0.0
        if self.shrink is not None:
            factors[1:, coarse] *= self.shrink[:, None]
        return factors

    def trained(self, dtype: DType) -> Network:
        """The network that computes from free layers what the plain ones do."""
        if self.shrink is None:
            return self.network
        xp, ceilings = self.xp, None
        if self.n_twins:
            ceilings = xp.full(self.network.sizes[1], xp.inf, dtype=dtype)
            ceilings[: self.n_fine] = _CEILING
        return replace(self.network, factors=xp.cast(self._factors(), dtype), ceilings=ceilings)

    def plain_penalties(self, penalties: Array) -> Array:
        """The λs under which free weights cost what the plain ones do under these."""
        if self.shrink is not None:
            layers, fine = self.network.layers(self.xp, penalties), self._parts()[0]
            layers[0] *= self._factors() ** 2
            if self.n_twins:
                layers[0][:, fine] *= 2
                layers[1][1:, :][fine, :] *= 2
                layers[1][1:, :][self._parts()[1], :] = 0.0
        return penalties

    def plain(self, free: list[Array]) -> list[Array]:
        if self.shrink is None:
            return free
        xp, (fine, twins, _) = self.xp, self._parts()
        layers = [xp.astype(theta, xp.double) for theta in free]
        layers[0] *= self._factors()
        if self.n_twins:
            layers[0][:, twins] = layers[0][:, fine]
            layers[0][0, twins] -= _CEILING
            layers[1][1:, :][twins, :] = -layers[1][1:, :][fine, :]
        return layers

    def free(self, plain: list[Array]) -> list[Array]:
        """The inverse of `plain`, for layers that have this split."""
        if self.shrink is None:
            return plain
        factors = self._factors()
        return self.idled([self.xp.where(factors > 0, plain[0] / factors, 0.0), *plain[1:]])

    def idled(self, free: list[Array]) -> list[Array]:
        """The layers with the twins' weights at 0, where they stay and cost no penalty."""
        if not self.n_twins:
            return free
        layers, twins = [self.xp.asarray(theta, copy=True) for theta in free], self._parts()[1]
        layers[0][:, twins] = 0.0
        layers[1][1:, :][twins, :] = 0.0
        return layers

    # Layers that were trained before the wild values came

    def within(self, plain: list[Array]) -> "TwoScales":
        """The split that these layers have, which may cover fewer of the wild columns, or none."""
        if self.shrink is None:
            return self
        xp, (fine, twins, coarse), first = self.xp, self._parts(), plain[0]
        if self.n_twins:
            outgoing = plain[1][1:, :]
            is_paired = (
                xp.all(first[1:, twins] == first[1:, fine])
                & xp.all(outgoing[twins, :] == -outgoing[fine, :])
                & xp.all(xp.abs(first[0, fine] - first[0, twins] - _CEILING) < 0.01)
            )
            if not is_paired:
                return replace(self, shrink=None)
        least = xp.max(xp.abs(first[1:, coarse]), axis=1) / _LARGEST_WEIGHT
        is_covered = (least <= self.shrink) | (self.shrink == 1)
        shrink = xp.where(is_covered, self.shrink, xp.minimum(least, 1.0))
        return self if xp.all(is_covered) else replace(self, shrink=shrink)

    def strays(self, scaled: Rows) -> Array:
        """Whether each row lies too far out for a split that came from `within`."""
        xp = self.xp
        shrink = xp.ones_like(self.reach) if self.shrink is None else self.shrink
        counts = xp.where(self.reach * shrink > FARTHEST_INPUT, shrink * shrink, 0.0)

        def is_far(block: Block) -> Array:
            return xp.matmul(block.X * block.X, xp.cast(counts, scaled.dtype)) > FARTHEST_INPUT**2

        return scaled.map(is_far, scratch=scaled.row_size)

    def mimicking(self, plain: list[Array], spread: Array, rng: Any) -> list[Array]:
        """Free layers that do nearly what any plain ones do on usual rows.

        Coarse units let go of the wild columns, the least useful units make way for any twins, and
        the next layer is refitted on normal draws with each scaled column's `spread`.
        """
        xp, first = self.xp, self.xp.asarray(plain[0], copy=True)
        is_wild = self.reach[:, None] > FARTHEST_INPUT
        first[1:, :] = xp.where(is_wild, 0.0, first[1:, :])
        if len(plain) == 1:
            return [first]
        # Draws in the span of the weights stand for rows of any width.
        width, activate = first.shape[1], self.network.activation.forward
        root = xp.qr_triangle(xp.concat([plain[0], first], axis=1)[1:, :] * spread[:, None])
        z = xp.matmul(move(rng.normal(size=(_MIMICKED_ROWS, root.shape[0])), xp), root)
        old, blind = (activate(xp, part, first[0, :]) for part in (z[:, :width], z[:, width:]))
        outgoing = plain[1][1:, :]
        wanted = xp.matmul(old, outgoing) + plain[1][0, :]

        strength = xp.linalg.vector_norm(outgoing, axis=1)
        by_use = xp.argsort(strength * xp.std(old, axis=0))
        spare, kept = by_use[: self.n_twins], by_use[self.n_twins :]
        reliance = xp.take(strength * xp.std(old - blind, axis=0), kept)
        kept = xp.take(kept, xp.argsort(-reliance))
        fine, coarse = kept[: self.n_fine], kept[self.n_fine :]

        def arranged(with_wild: Array, without: Array) -> Array:
            parts = (with_wild, fine), (0 * without, spare), (without, coarse)
            return xp.concat([xp.take(part, units, axis=1) for part, units in parts], axis=1)

        new = arranged(xp.minimum(old, _CEILING) if self.n_twins else old, blind)
        new = xp.concat([xp.ones((_MIMICKED_ROWS, 1), dtype=xp.double), new], axis=1)
        second = xp.concat([plain[1][:1, :], arranged(outgoing.T, outgoing.T).T])
        gram = xp.matmul(new.T, new) + _RIDGE * _MIMICKED_ROWS * xp.eye(1 + width, dtype=xp.double)
        second += xp.linalg.solve(gram, xp.matmul(new.T, wanted - xp.matmul(new, second)))
        return [arranged(plain[0], first), second, *plain[2:]]
