"""The search itself: which method solves the candidates, and which of them is best."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from xpml import speed
from xpml.backend import HOST, Array
from xpml.data.folds import Folds, read_folds
from xpml.exceptions import ConvergenceWarning, warn
from xpml.files.fields import Fields
from xpml.linalg.moments import Cutoff, Moments
from xpml.linalg.wide_matrix import WideMatrix
from xpml.objectives.centring import centred, uncentred
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty
from xpml.solvers.linear import by_category
from xpml.solvers.linear.search.by_passes import along_path, in_one_batch
from xpml.solvers.linear.search.folded import Folded
from xpml.solvers.linear.search.from_moments import lasso_from_moments, ridge_from_moments
from xpml.solvers.linear.search.grid import Axis, l1_axis, l2_axis, short_l2_axis
from xpml.solvers.linear.search.one_by_one import in_turn
from xpml.solvers.linear.task import Rotation

#: From the candidates' l1 and l2 to x for each fold and candidate.
Method = Callable[[Folded, Array, Array], Array]
_MOST_PATH_VALUES = 1 << 24  # Coefficients in the path of an automatic grid: 128 MB.
_MOST_SPACES = 11  # Ten folds keep their row spaces, in case the grid grows.
_LEVEL = 1e-4  # A grid stops growing once a decade has gained less of the loss.
_MOST_CANDIDATES = 10_000  # A stated limit.


@dataclass(frozen=True, eq=False)
class PenaltyPath:
    """What a search found, with an entry for each candidate. It is `path_` on the model.

    Attributes:
        l1: The candidates' L1 penalties, which fall within each `l2`.
        l2: Their L2 penalties, falling.
        loss: The mean over the folds of the held-out squared error or cross-entropy.
        loss_stderr: Its standard error; NaN for a single fold.
        coef: The coefficients of a fit to all rows, of shape (candidates, *coef_.shape).
    """

    l1: Array
    l2: Array
    loss: Array
    loss_stderr: Array
    coef: Array

    def __getitem__(self, name: str) -> Array:
        return vars(self)[name]

    @staticmethod
    def declare(fields: Fields, *shape: int) -> None:
        count = fields["l1"].finite(None).shape[0]
        fields["l2"].finite(count)
        fields["loss"].floats(count)
        fields["loss_stderr"].floats(count, may_be_nan=True)
        fields["coef"].floats(count, *shape)


class Found(NamedTuple):
    """The best penalty, any θ and moments that its fit can start from, and the path."""

    penalty: Penalty
    theta: Array | None
    path: PenaltyPath
    moments: Moments | None


class _Tried(NamedTuple):
    loss: float
    stderr: float
    theta: Array  # (outputs, 1 + features)


def search(
    objective: LinearObjective,
    l1: list[float] | None,
    l2: list[float] | None,
    cv: Any,
    standardize: bool,
    verbose: bool,
) -> Found:
    """`None` stands for "auto"."""
    rows, xp, loss = objective.rows, objective.rows.xp, objective.loss
    m, n, k = rows.n_rows, rows.n_features, rows.n_outputs
    is_full = n <= min(speed.SEARCH_GRAM_FEATURES, max(m, speed.WORKING_SET_SPARE))
    is_long = by_category.applies_to(rows) and m >= speed.SEARCH_IN_TURN_ROWS and l1 == [0]
    is_in_turn = is_long and not (is_full and loss.is_quadratic)
    is_full = is_full and not is_in_turn
    folded = Folded(objective, read_folds(cv, rows, loss.has_classes), standardize, is_full)
    if loss.has_classes and xp.any(
        (folded.shares_of_classes <= 0) | (folded.shares_of_classes >= 1)
    ):
        raise ValueError(
            "A fold of cv trains on no row of some class, so it could never predict it: use a "
            "count for cv, which keeps classes in proportion, or merge or drop the rare class."
        )
    # Candidates are nearly free from moments. Otherwise each is a column in every pass.
    count = 100 if loss.is_quadratic and (rows.is_dense or is_full) else 18
    count = max(min(count, _MOST_PATH_VALUES // (n * k)), 8)
    others = max(len(l1 or [0]), len(l2 or [0]))
    for_l1 = (
        Axis(l1) if l1 else l1_axis(folded, count if l2 and others == 1 else max(count // 4, 10))
    )
    for_l2 = Axis(l2) if l2 else l2_axis(folded, count if l1 and others == 1 else 7)
    for_l2 = short_l2_axis(folded) if is_in_turn and standardize and not l2 else for_l2
    if len(for_l1.values) * len(for_l2.values) > _MOST_CANDIDATES:
        raise ValueError(f"l1 and l2 make over {_MOST_CANDIDATES:,} candidates: list fewer.")

    tried: dict[tuple[float, float], _Tried] = {}
    least = math.inf
    methods = in_turn() if is_in_turn else _ridge_method(folded), _lasso_method(folded)
    with _bar(verbose) as bar:
        while True:
            grid = [(a, b) for b in for_l2.values for a in for_l1.values]
            for batch in _batches([pair for pair in grid if pair not in tried], folded, bar):
                tried.update(
                    zip(batch, _tried(folded, methods[batch[0][0] > 0], batch), strict=True)
                )
            # Of equal losses, as when no slope is left, the weakest is furthest from an end.
            best = min(reversed(grid), key=lambda pair: tried[pair].loss)
            is_level, least = tried[best].loss > (1 - _LEVEL) * least, tried[best].loss
            if is_level or not (
                for_l1.extend(best[0], upwards=False) | for_l2.extend(best[1], upwards=not best[0])
            ):
                break
    if folded.unsettled:
        warn(
            f"The search did not converge for (l1, l2) = {sorted(folded.unsettled)!s:.200}, so "
            "their losses in path_ are rough: try stronger penalties.",
            ConvergenceWarning,
        )
    losses, stderrs, thetas = zip(*(tried[pair] for pair in grid), strict=True)
    l1s, l2s, losses, stderrs = (
        xp.asarray(part, dtype=xp.double) for part in (*zip(*grid, strict=True), losses, stderrs)
    )
    path = PenaltyPath(l1s, l2s, losses, stderrs, xp.stack(thetas)[..., 1:])
    theta = uncentred(xp, tried[best].theta.T, folded.origin, folded.objective.rows.y_shift)
    penalty = Penalty(best[1], best[0], folded.scale[:1, :].T if standardize else None)
    # Where L2 is too weak to tell, only a fit from no slopes is sure to find the shortest θ'.
    largest = float(xp.max(folded.squares / folded.scale**2))
    is_unique = penalty.l1 or ((is_full or is_in_turn) and penalty.l2 > 1e-10 * largest)
    return Found(penalty, theta if is_unique else None, path, folded.moments())


def _ridge_method(folded: Folded) -> Method:
    if folded.is_full:
        return ridge_from_moments if folded.objective.loss.is_quadratic else in_one_batch
    return _in_row_spaces(folded) if folded.objective.rows.is_wide else in_one_batch


def _lasso_method(folded: Folded) -> Method:
    if folded.is_full:
        return lasso_from_moments if folded.objective.loss.is_quadratic else in_one_batch
    return along_path(folded)


def _in_row_spaces(outer: Folded) -> Method:
    """For ridge on wide X: each fold has a row space of its own, in which its columns are few."""
    xp, rows = outer.xp, outer.given.rows

    @lru_cache(_MOST_SPACES)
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


def _bar(verbose: bool) -> Any:
    if not verbose:
        return nullcontext()
    from tqdm.auto import tqdm

    return tqdm(total=0, unit="penalty")


def _batches(
    pairs: list[tuple[float, float]], folded: Folded, bar: Any
) -> Iterator[list[tuple[float, float]]]:
    """Candidates that one method can solve together, within a bound on their coefficients."""
    size = max(speed.SEARCH_BATCH_VALUES // math.prod(folded.cross.shape), 1)
    if bar is not None:
        bar.total += len(pairs)
    for has_l1, group in groupby(
        sorted(pairs, key=lambda pair: pair[0] > 0), lambda pair: pair[0] > 0
    ):
        # A path takes its candidates in turn, so short batches keep the bar moving.
        alike, step = list(group), min(size, 10) if has_l1 and not folded.is_full else size
        for first in range(0, len(alike), step):
            yield (batch := alike[first : first + step])
            if bar is not None:
                bar.update(len(batch))


def _tried(folded: Folded, method: Method, batch: list[tuple[float, float]]) -> list[_Tried]:
    xp = folded.xp
    x = method(folded, *(xp.asarray(part, dtype=xp.double) for part in zip(*batch, strict=True)))
    losses = xp.to_host(folded.held_out_losses(x))
    losses = HOST.where(HOST.isnan(losses), math.inf, losses)
    stderrs = (
        losses.std(axis=0) / (len(losses) - 1) ** 0.5 if len(losses) > 1 else losses[0] * math.nan
    )
    whole = xp.asarray(x[0, ...], copy=True)
    return [
        _Tried(*pair, whole[j, ...])
        for j, pair in enumerate(zip(losses.mean(axis=0).tolist(), stderrs.tolist(), strict=True))
    ]
