"""What a linear model's slopes cost."""

from dataclasses import dataclass
from enum import Enum

from xpml.backend import Array, Namespace, elementwise


class Trait(Enum):
    """What a route may need of a penalty. The sum of absolute values has neither."""

    QUADRATIC = "its Hessian is `l2` times the identity"
    ISOTROPIC = "it depends on the length of θ' alone, so it is the same in any orthonormal basis"


_ALL_TRAITS = frozenset(Trait)


@dataclass(frozen=True)
class Penalty:
    """λ₂‖sθ'‖² / 2 + λ₁‖sθ'‖₁, which is added to the sum of the losses. It is false if it is 0.

    s is `scale`, a factor for each feature, or 1. All three broadcast against the slopes.
    """

    l2: float = 0.0
    l1: float = 0.0
    scale: Array = None

    def __bool__(self) -> bool:
        return self.l2 > 0 or self.l1 > 0

    @property
    def traits(self) -> frozenset[Trait]:
        return frozenset() if self.l1 or self.scale is not None else _ALL_TRAITS

    @property
    def curvature(self) -> Array | float:
        """The second derivative for each slope."""
        return self.l2 if self.scale is None else self.l2 * self.scale * self.scale

    @property
    def threshold(self) -> Array | float:
        """The gradient of the loss that it takes to move each slope from 0."""
        return self.l1 if self.scale is None else self.l1 * self.scale

    def __call__(self, xp: Namespace, slopes: Array, axis: int | None = 0) -> tuple[Array, Array]:
        """Its value, summed over an `axis` or all; and the gradient of its smooth part."""
        gradient = self.curvature * slopes
        value = xp.sum(gradient * slopes, axis=axis) * 0.5
        if type(self.l1) is not float or self.l1:
            value = value + xp.sum(self.threshold * xp.abs(slopes), axis=axis)
        return value, gradient

    def __mul__(self, share: float) -> "Penalty":
        """The penalty for this share of the rows' weight, which keeps its part in the mean cost."""
        return Penalty(self.l2 * share, self.l1 * share, self.scale)


def standard_scale(xp: Namespace, mean: Array, variance: Array, eps: float) -> Array:
    """Each column's deviation; or its size, if it varies by no more than a float of this `eps`."""
    deviation, size = xp.sqrt(xp.maximum(variance, 0.0)), xp.abs(mean)
    return xp.where(deviation > eps / 4 * size, deviation, xp.where(size > 0, size, 1.0))


@elementwise
def least_gradient(xp: Namespace, x: Array, gradient: Array, threshold: Array) -> Array:
    """The shortest subgradient with L1 added to a smooth `gradient`. It is 0 at the optimum."""
    at_zero = gradient - xp.minimum(xp.maximum(gradient, -threshold), threshold)
    return xp.where(x > 0, gradient + threshold, xp.where(x < 0, gradient - threshold, at_zero))
