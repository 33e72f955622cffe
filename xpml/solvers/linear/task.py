"""What a route is given, and changes of variables that restate it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array
from xpml.data import Rows
from xpml.data.arrays import is_float32
from xpml.linalg.moments import Cutoff, Moments
from xpml.linalg.row_space import GramSpace, row_space
from xpml.linalg.square_roots import is_worth_keeping, summarise
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.centring import centred, through
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear.check import Proposal

# Preconditioned fits take tens of steps, or of epochs before the batches' noise holds them back.
_STALLED_STEPS, _STALLED_EPOCHS = 300, 100


class Rotation(NamedTuple):
    """The columns of (X − origin) V, for an orthonormal V that spans the rows.

    The logits stay the same, and ‖θ'‖ too. So the optimum lifts to the user's, and to the shortest.
    """

    rows: Rows
    name: str
    origin: Array
    expand: Callable[[Array], Array]  # V times slopes.
    contract: Callable[[Array], Array]  # Vᵀ times slopes.
    is_proven: bool = False  # Whether it is so well conditioned that a proof carries over.

    @classmethod
    def to_basis(cls, rows: Rows, name: str, origin: Array, basis: Array) -> "Rotation":
        """Any rows, rotated a block at a time to a V that is known."""
        xp = rows.xp
        if not basis.shape[1]:  # A column of zeros stands in where nothing varies.
            basis = xp.zeros((rows.n_features, 1), dtype=xp.double)
        rotated = rows.but(dtype=xp.double, rotation=(origin, basis), names=None)
        return cls(rotated, name, origin, partial(xp.matmul, basis), partial(xp.matmul, basis.T))

    @classmethod
    def to_row_space(cls, wide: WideMatrix, cutoff: Cutoff) -> "Rotation":
        """Wide X, restated as m rows of at most m columns."""
        xp, space, root = wide.xp, row_space(wide, cutoff), wide.root_weight
        X = xp.where(root > 0, space.image() / root, 0.0) if space.rank else 0 * root
        origin = xp.zeros(wide.rows.n_features, dtype=xp.double)
        if wide.is_centred:  # One of the rows serves as well as their mean, and takes no pass.
            origin = wide.anchor_row()
            X = X - X[wide.anchor, :]
        rows = wide.rows.but(X=X, dtype=xp.double, names=None, unscale=None)
        if not space.rank:
            nothing = xp.zeros((wide.rows.n_features, 0))
            return cls.to_basis(wide.rows, space.name, origin, nothing)._replace(rows=rows)
        is_proven = isinstance(space, GramSpace) and not wide.rows.uses_float32
        return cls(rows, space.name, origin, space.lift, space.project, is_proven)

    def lift(self, theta: Array) -> Array:
        """θ for the original features."""
        return through(self.rows.xp, self.origin, theta[:1, :], self.expand(theta[1:, :]))

    def project(self, theta: Array) -> Array:
        """The inverse of `lift`."""
        xp, slopes = self.rows.xp, theta[1:, :]
        reduced = xp.zeros((1 + self.rows.n_features, theta.shape[1]), dtype=xp.double)
        reduced[0, :] = centred(xp, theta, self.origin)[0, :]
        if xp.any(slopes != 0):
            reduced[1:, :] = self.contract(slopes)
        return reduced


@dataclass
class Task:
    """An objective to minimise. θ has shape (1 + features, outputs)."""

    objective: LinearObjective
    descent: Descent
    monitor: Monitor
    start: Callable[[], Array]  # The best θ so far, which each failed proposal may have improved.
    describe: Callable[[Array], Array] = lambda theta: theta  # To the user's θ, for a callback.
    first_step: int = 0
    moments: Moments | None = None  # Those of the rows, if a search has measured them.

    @property
    def patience(self) -> float:
        """The steps before a route counts as stalled, given a `tol` and a route to follow."""
        is_last = self.objective.rows.n_features > speed.VERY_BROAD_FEATURES
        steps = _STALLED_EPOCHS if self.descent.is_stochastic else _STALLED_STEPS
        return steps if self.monitor.tol and not is_last else math.inf

    @cached_property
    def wide(self) -> WideMatrix:
        """Wide rows, whose Gram matrix the routes share."""
        return WideMatrix(self.objective.rows, centre=self.objective.intercept)

    def with_summary(self, found: Proposal) -> Proposal:
        """A direct fit to wide rows, with what `partial_fit` needs if that is small."""
        if found.rank is not None and is_worth_keeping(self.objective.rows):
            found.summary = summarise(self.objective.rows)
        return found

    def rotated(
        self, rotation: Rotation, route: Callable[["Task"], Iterator[Proposal]]
    ) -> Iterator[Proposal]:
        """What a route proposes for the rotated problem, in the variables of this one."""
        inner = replace(
            self,
            objective=self.objective.on(rotation.rows),
            start=lambda: rotation.project(self.start()),
            describe=lambda theta: self.describe(rotation.lift(theta)),
            first_step=self.monitor.n_iter,
            moments=None,
        )
        for found in route(inner):
            name = f"{rotation.name}, {found.route}"
            proof = found.proof if rotation.is_proven else None
            yield Proposal(rotation.lift(found.x), found.stop, name, proof=proof, rank=found.rank)


def cutoffs(objective: LinearObjective) -> list[Cutoff]:
    """The ways to judge X's rank, each for when the fit by the one before has failed its check.

    Leaving out float32's rounding lets a and a + 7 share their weight, but can cost the fit a
    small, exact column. Keeping all that float64 resolves can need coefficients that cancel.
    """
    is_rounded = is_float32(objective.rows.X) and not objective.penalty
    return [Cutoff.ROUNDED] * is_rounded + [Cutoff.EXACT, Cutoff.COARSE]
