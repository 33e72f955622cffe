"""Every choice of method for the candidates of a search."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from xpml import speed
from xpml.backend import HOST, Array
from xpml.data.folds import Folds
from xpml.linalg.moments import Cutoff
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.linear import by_category
from xpml.solvers.linear.search.by_passes import along_path, in_one_batch
from xpml.solvers.linear.search.folded import Folded
from xpml.solvers.linear.search.from_moments import lasso_from_moments, ridge_from_moments
from xpml.solvers.linear.search.one_by_one import in_turn
from xpml.solvers.linear.task import Rotation

#: From the candidates' l1 and l2 to x for each fold and candidate.
Method = Callable[[Folded, Array, Array], Array]


class Plan(NamedTuple):
    """Whether each fold keeps its whole scatter, and whether ridge fits are run one by one."""

    keeps_scatter: bool
    is_in_turn: bool

    @classmethod
    def of(cls, objective: LinearObjective, has_l1: bool) -> "Plan":
        rows, m = objective.rows, objective.rows.n_rows
        fits = rows.n_features <= min(speed.SEARCH_GRAM_FEATURES, max(m, speed.WORKING_SET_SPARE))
        is_long = by_category.applies_to(rows) and m >= speed.SEARCH_IN_TURN_ROWS and not has_l1
        is_in_turn = is_long and not (fits and objective.loss.is_quadratic)
        return cls(fits and not is_in_turn, is_in_turn)

    def methods(self, folded: Folded) -> tuple[Method, Method]:
        """For the candidates without l1, and for those with it."""
        return in_turn() if self.is_in_turn else _ridge_method(folded), _lasso_method(folded)


def _ridge_method(folded: Folded) -> Method:
    if folded.keeps_scatter:
        return ridge_from_moments if folded.objective.loss.is_quadratic else in_one_batch
    return _in_row_spaces(folded) if folded.objective.rows.is_wide else in_one_batch


def _lasso_method(folded: Folded) -> Method:
    if folded.keeps_scatter:
        return lasso_from_moments if folded.objective.loss.is_quadratic else in_one_batch
    return along_path(folded)


def _in_row_spaces(outer: Folded) -> Method:
    """For ridge on wide X: each fold has a row space of its own, in which its columns are few."""
    xp, rows = outer.xp, outer.given.rows

    @lru_cache(speed.SEARCH_ROW_SPACES)
    def space(f: int) -> tuple[Rotation, Folded]:
        scaled = outer.folds.training(f, rows).but(unscale=1 / outer.scale[f, :]).in_float64()
        rotation = Rotation.to_row_space(WideMatrix(scaled, outer.given.intercept), Cutoff.EXACT)
        everything = Folds(
            HOST.zeros(rows.n_rows, dtype=HOST.int32), HOST.ones((1, 1)), HOST.zeros((1, 1))
        )
        return rotation, Folded(outer.given.on(rotation.rows), everything, False, True)

    def solve(_: Folded, l1: Array, l2: Array) -> Array:
        found = []
        for f in range(outer.train.shape[0]):
            rotation, inner = space(f)
            x = _ridge_method(inner)(inner, l1, l2 * outer.share[f])[0, ...]
            theta = rotation.lift(uncentred(xp, xp.reshape(x, (-1, x.shape[2])).T, inner.origin))
            theta = xp.concat([theta[:1, :], theta[1:, :] / outer.scale[f, :][:, None]])
            x = xp.reshape(centred(xp, theta, outer.origin).T, (*x.shape[:2], -1))
            if (level := inner.objective.rows.y_shift) is not None:
                x[..., 0] += level - outer.objective.rows.y_shift
            found.append(x)
            outer.unsettled |= {(0.0, b / float(outer.share[f])) for _, b in inner.unsettled}
        return xp.stack(found)

    return solve
