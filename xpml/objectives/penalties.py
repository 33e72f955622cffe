"""What a linear model's slopes cost."""

from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from xpml.backend import Array, Namespace


class Trait(Enum):
    """What a route may need of a penalty. The sum of absolute values has neither."""

    QUADRATIC = "its Hessian is `l2` times the identity"
    ISOTROPIC = "it depends on the length of θ' alone, so it is the same in any orthonormal basis"


@dataclass(frozen=True)
class Penalty:
    """λ‖θ'‖² / 2, which is added to the sum of the losses. It is false if it is 0 everywhere."""

    l2: float = 0.0

    traits: ClassVar[frozenset[Trait]] = frozenset(Trait)

    def __bool__(self) -> bool:
        return self.l2 > 0

    def __call__(self, xp: Namespace, slopes: Array, axis: int | None = 0) -> tuple[Array, Array]:
        """Its value for each column of slopes, or with no `axis` for all; and its gradient."""
        gradient = self.l2 * slopes
        return xp.sum(gradient * slopes, axis=axis) * 0.5, gradient

    def __mul__(self, share: float) -> "Penalty":
        """The penalty for this share of the rows' weight, which keeps its part in the mean cost."""
        return Penalty(self.l2 * share)
