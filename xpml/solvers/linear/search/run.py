"""The search itself: which method solves the candidates, and which of them is best."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from xpml import speed
from xpml.backend import HOST, Array
from xpml.data.folds import read_folds
from xpml.exceptions import ConvergenceWarning, warn
from xpml.files.fields import Fields
from xpml.linalg.moments import Moments
from xpml.objectives.centring import uncentred
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty
from xpml.solvers.linear.search.folded import Folded
from xpml.solvers.linear.search.grid import Axis, l1_axis, l2_axis, short_l2_axis
from xpml.solvers.linear.search.plan import Method, Plan

_MOST_PATH_VALUES = 1 << 24  # Coefficients in the path of an automatic grid: 128 MB.
_PLATEAU = 1e-4  # A grid stops growing once a decade has gained less of the loss.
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
    n, k, plan = rows.n_features, rows.n_outputs, Plan.of(objective, has_l1=l1 != [0])
    keeps_scatter, is_in_turn = plan
    folded = Folded(objective, read_folds(cv, rows, loss.has_classes), standardize, keeps_scatter)
    if loss.has_classes and xp.any((folded.target_means <= 0) | (folded.target_means >= 1)):
        raise ValueError(
            "A fold of cv trains on no row of some class, so it could never predict it: use a "
            "count for cv, which keeps classes in proportion, or merge or drop the rare class."
        )
    # Candidates are nearly free from moments. Otherwise each is a column in every pass.
    count = 100 if loss.is_quadratic and (rows.is_dense or keeps_scatter) else 18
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
    methods = plan.methods(folded)
    with _bar(verbose) as bar:
        while True:
            grid = [(a, b) for b in for_l2.values for a in for_l1.values]
            for batch in _batches([pair for pair in grid if pair not in tried], folded, bar):
                tried.update(
                    zip(batch, _tried(folded, methods[batch[0][0] > 0], batch), strict=True)
                )
            # Of equal losses, as when no slope is left, the weakest is furthest from an end.
            best = min(reversed(grid), key=lambda pair: tried[pair].loss)
            has_plateaued, least = tried[best].loss > (1 - _PLATEAU) * least, tried[best].loss
            if has_plateaued or not (
                for_l1.extend(best[0], upwards=False) | for_l2.extend(best[1], upwards=not best[0])
            ):
                break
    if folded.unsettled:
        warn(
            f"The search did not converge for {len(folded.unsettled)} candidate(s), such as "
            f"(l1, l2) = {min(folded.unsettled)}, so their losses in path_ are rough: give a list "
            "of stronger penalties.",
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
    is_unique = penalty.l1 or ((keeps_scatter or is_in_turn) and penalty.l2 > 1e-10 * largest)
    return Found(penalty, theta if is_unique else None, path, folded.moments())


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
        alike, step = list(group), min(size, 10) if has_l1 and not folded.keeps_scatter else size
        for first in range(0, len(alike), step):
            yield (batch := alike[first : first + step])
            if bar is not None:
                bar.update(len(batch))


def _tried(folded: Folded, method: Method, batch: list[tuple[float, float]]) -> list[_Tried]:
    xp = folded.xp
    x = method(folded, *(xp.asarray(part, dtype=xp.double) for part in zip(*batch, strict=True)))
    losses = xp.to_host(folded.held_out_losses(x))
    losses = HOST.where(HOST.isnan(losses), math.inf, losses)
    spread = HOST.std(losses, axis=0)
    stderrs = spread / (len(losses) - 1) ** 0.5 if len(losses) > 1 else spread * math.nan
    whole = xp.asarray(x[0, ...], copy=True)
    return [
        _Tried(*pair, whole[j, ...])
        for j, pair in enumerate(
            zip(HOST.mean(losses, axis=0).tolist(), stderrs.tolist(), strict=True)
        )
    ]
