"""The preconditioner that a model gives to an optimiser, and its say in when to stop."""

import math

from xpml.backend import Array


class Geometry:
    """What is known of a cost's shape beyond its gradients. This base class knows nothing."""

    is_convex = False
    #: To stop, the last so many steps must have gained less than `tol`; 0 if `solve` is exact.
    look_back = 5
    refresh_every = math.inf  # In steps.
    #: The step at which to hand back control.
    limit = math.inf
    #: Set by `confirms` to have the search start afresh.
    has_changed = False
    #: Whether `solve` is so sharp that it takes the gradient's rounding for a gain. Then a problem
    #: also ends once many steps have gained nothing.
    sees_rounding = False

    def __init__(self, floors: list[float]) -> None:
        #: For each problem, a gap that counts as closed even if the cost itself is near zero.
        self.floors = floors

    def refresh(self, x: Array, is_open: list[bool]) -> bool:
        """Make `solve` hold at x for the problems that are still open; say whether it changed."""
        return False

    def solve(self, gradient: Array) -> Array:
        """An estimate of the inverse Hessian times `gradient`."""
        return gradient

    def proven_gaps(self, gradient: Array, costs: list[float]) -> list[float]:
        """Loose bounds on what is left to gain, where a rough `solve` could miss some; else 0."""
        return [0.0] * len(costs)

    def confirms(self, x: Array, step: Array, costs: list[float], ask: list[bool]) -> list[bool]:
        """For the problems in `ask`, whether a small predicted gain from `step` can be believed."""
        return ask
