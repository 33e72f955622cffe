"""A mixture of Gaussians, which answers as one Gaussian does. All of it is in log space."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from xpml.backend import Array, DType, Namespace, namespace_of
from xpml.files.fields import Fields
from xpml.objectives.gaussian import Gaussian


@dataclass(frozen=True)
class Mixture:
    """A component's share is its part of the total weight.

    A row's "distance" is twice the drop of its log density from `log_peak`.
    """

    components: list[Gaussian]
    covariances: Array  # (k, n, n), or (k, n) if they are diagonal.

    needs_float64 = is_off_centre = True

    @staticmethod
    def declare(fields: Fields, n: int, is_diagonal: bool) -> None:
        found = (field := fields["components"]).each(lambda one: one.record(Gaussian, n))
        field.require({one.whitening is None for one in found} == {is_diagonal}, "of one kind")
        fields["covariances"].floats(len(found), *([n] if is_diagonal else [n, n]))

    @cached_property
    def weight(self) -> float:
        return sum(one.weight for one in self.components)

    @cached_property
    def _log_peaks(self) -> list[float]:
        return [one.log_peak + math.log(one.weight / self.weight) for one in self.components]

    @cached_property
    def log_peak(self) -> float:
        """A bound on the log density: what it would be if all the components had one mean."""
        top = max(self._log_peaks)
        return top + math.log(sum(math.exp(peak - top) for peak in self._log_peaks))

    @property
    def xp(self) -> Namespace:
        return namespace_of(self.covariances)

    @property
    def whitening(self) -> Array | None:
        return self.components[0].whitening

    @property
    def mean(self) -> Array:
        return self.components[0].mean

    @property
    def scale(self) -> Array:
        return self.components[0].scale

    def each_distance(self, dtype: DType) -> Callable[[Array], Array]:
        """From a block of X to its squared Mahalanobis distances from each component: (m, k)."""
        xp, functions = self.xp, [one.distances(dtype) for one in self.components]
        return lambda X: xp.stack([distances(X) for distances in functions]).T

    def weighed(self, each: Array) -> tuple[Array, Array]:
        """From those, the rows' distances from the mixture, and each component's share in them."""
        xp = self.xp
        offsets = xp.asarray(
            [2 * (self.log_peak - peak) for peak in self._log_peaks], dtype=each.dtype
        )
        nearest = xp.min(each := xp.minimum(each, 1e300) + offsets, axis=1, keepdims=True)
        total = xp.sum(shares := xp.exp((nearest - each) / 2), axis=1, keepdims=True)
        return (nearest - 2 * xp.log(total))[:, 0], shares / total

    def distances(self, dtype: DType) -> Callable[[Array], Array]:
        each = self.each_distance(dtype)
        return lambda X: self.weighed(each(X))[0]

    def mahalanobis(self, dtype: DType) -> Callable[[Array], Array]:
        """From a block of X to each row's squared distance from its likeliest component."""
        xp, each = self.xp, self.each_distance(dtype)

        def from_likeliest(X: Array) -> Array:
            likeliest = xp.argmax(self.weighed(found := each(X))[1], axis=1)
            return xp.take_along_axis(found, likeliest[:, None], axis=1)[:, 0]

        return from_likeliest

    def contributions(self, dtype: DType) -> Callable[[Array], Array]:
        """From a block of X to each feature's part of that distance."""
        xp, each = self.xp, self.each_distance(dtype)
        functions = [one.contributions(dtype) for one in self.components]

        def from_likeliest(X: Array) -> Array:
            likeliest, parts = xp.argmax(self.weighed(each(X))[1], axis=1)[:, None], 0.0
            for j, contributions in enumerate(functions):
                parts = xp.where(likeliest == j, contributions(X), parts)
            return parts

        return from_likeliest

    def left_out_distances(self, dtype: DType) -> Callable[[Array, Array], tuple[Array, Array]]:
        """As a Gaussian's. A row leaves each component with the share that it had in it."""
        xp, each = self.xp, self.each_distance(dtype)
        functions = [one.left_out_distances(dtype) for one in self.components]

        def left_out(X: Array, weight: Array) -> tuple[Array, Array]:
            shares = self.weighed(each(X))[1]
            found = [without(X, weight * shares[:, j]) for j, without in enumerate(functions)]
            distances, limits = (xp.stack(part).T for part in zip(*found, strict=True))
            return self.weighed(distances)[0], xp.sum(limits * shares, axis=1)

        return left_out


#: What a detector scores rows by.
Density = Gaussian | Mixture
