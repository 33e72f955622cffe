"""Every choice of route for a linear or logistic fit. docs/architecture.md shows the table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array
from xpml.linalg.columns import require_tame
from xpml.linalg.moments import Moments
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Trait
from xpml.optimize.descent import Descent
from xpml.optimize.monitor import Monitor
from xpml.solvers.linear import (
    conjugate,
    dual,
    lasso,
    least_squares,
    newton,
    preconditioned,
    textbook,
)
from xpml.solvers.linear.check import Best, Proposal, decided
from xpml.solvers.linear.curvature import price
from xpml.solvers.linear.sampling import Form
from xpml.solvers.linear.task import Rotation, Task, cutoffs


class Route(NamedTuple):
    """A way to propose θ: once, or again and again until the check is satisfied."""

    name: str
    proposals: Callable[[Task], Iterator[Proposal]]
    needs: frozenset[Trait] = frozenset({Trait.QUADRATIC})  # Of the penalty.


def _in_row_space(task: Task) -> Iterator[Proposal]:
    """The same problem on at most as many columns as rows, by the table again."""
    for cutoff in cutoffs(task.objective):
        rotation = Rotation.to_row_space(task.wide, cutoff)
        yield from map(task.with_summary, task.rotated(rotation, _proposals))


_ROTATES = frozenset({Trait.QUADRATIC, Trait.ISOTROPIC})
TEXTBOOK = Route("textbook", textbook.proposals)
DIRECT = Route("direct", least_squares.proposals, _ROTATES)
DUAL = Route("dual", dual.proposals, _ROTATES)
ROW_SPACE = Route("row space", _in_row_space, frozenset({Trait.ISOTROPIC}))
NEWTON = Route("Newton", newton.proposals)
CG = Route("conjugate gradients", conjugate.proposals)
DESCENT = Route("descent", preconditioned.proposals)
BRIEF_DESCENT = Route("brief descent", preconditioned.brief_proposals)
LOW_RANK = Route("low rank", preconditioned.low_rank_proposals)
CAREFUL = Route("careful", preconditioned.careful_proposals, _ROTATES)
PROXIMAL = Route("proximal Newton", lasso.newton_proposals, frozenset())
ORTHANT = Route("orthant-wise", lasso.orthant_proposals, frozenset())
RESTARTS = Route("restarts", preconditioned.restarted_proposals)

#: A line gives its routes in the order in which they are tried.
# fmt: off
TABLE = [
    # solver       loss         X             routes
    ("given rate", "any",       "any",        [TEXTBOOK]),
    ("auto",       "quadratic", "very broad", [CG]),
    ("auto",       "quadratic", "broad",      [CG, DIRECT]),
    ("auto",       "quadratic", "wide",       [DUAL, ROW_SPACE]),
    ("auto",       "quadratic", "any",        [DIRECT]),
    ("auto",       "any",       "large wide", [LOW_RANK, ROW_SPACE]),
    ("any",        "any",       "large wide", [BRIEF_DESCENT, ROW_SPACE]),
    ("any",        "any",       "wide",       [ROW_SPACE]),
    ("auto",       "any",       "small",      [NEWTON, DESCENT, CAREFUL]),
    ("auto",       "any",       "dear",       [LOW_RANK, DESCENT, CAREFUL]),
    ("any",        "any",       "very broad", [DESCENT, RESTARTS]),
    ("any",        "any",       "any",        [DESCENT, CAREFUL]),
    ("auto",       "any",       "any",        [PROXIMAL, ORTHANT]),
]
# fmt: on


def _shapes(objective: LinearObjective) -> tuple[str, ...]:
    """The words of the table that describe X."""
    rows = objective.rows
    m, n = rows.n_rows, rows.n_features
    if n > rows.square_limit:
        return ("broad", "very broad") if n > speed.VERY_BROAD_FEATURES else ("broad",)
    if rows.is_wide and n > m:
        is_large = m > speed.LARGE_WIDE_ROWS and objective.penalty
        return ("wide", "large wide") if is_large else ("wide",)
    if not objective.loss.is_quadratic and newton.is_small(objective):
        return ("small",)
    exact = Form.JOINT if objective.loss.couples_outputs else Form.EACH
    is_eligible = rows.is_dense and rows.is_local and objective.penalty.l2 > 0
    return ("dear",) if is_eligible and price(rows, exact) > speed.LOW_RANK_PASSES else ()


def plan(objective: LinearObjective, descent: Descent) -> list[Route]:
    """The routes of the first matching line that has any which the penalty allows."""
    solver = "auto" if descent.is_automatic else "given rate" if descent.rate else "named"
    loss = "quadratic" if objective.loss.is_quadratic else "cross-entropy"
    facts = {"any", solver, loss, *_shapes(objective)}
    traits = objective.penalty.traits
    lines = (line[3] for line in TABLE if facts.issuperset(line[:3]))
    allowed = ([route for route in line if traits >= route.needs] for line in lines)
    if routes := next(filter(None, allowed), None):
        return routes
    raise ValueError(
        f"solver={descent.solver!r} cannot make the exact zeros of l1: use solver='auto'."
    )


def _proposals(task: Task) -> Iterator[Proposal]:
    for route in plan(task.objective, task.descent):
        yield from route.proposals(task)


def fitted(
    objective: LinearObjective,
    descent: Descent,
    monitor: Monitor,
    start: Callable[[], Array],
    known: Moments | None = None,
) -> tuple[Proposal, bool]:
    """Minimise the objective. The second result says whether float32 would spoil the first.

    `known` is the moments of its rows, if a search has measured them.
    """
    rows, xp, penalty = objective.rows, objective.rows.xp, objective.penalty
    if descent.is_stochastic:
        rows.require_local(f"solver={descent.solver!r}, unlike 'auto',")
    if objective.loss.couples_outputs:  # Two classes' weights would have to agree past any float.
        require_tame(rows, "softmax")
    if penalty.scale is None or penalty.l1:
        best = Best(objective, start)
        task = Task(objective, descent, monitor, lambda: best.theta, moments=known)
        return decided(objective, _proposals(task), best, monitor)
    # On columns that are divided by their scales, it is plain ridge.
    unscale = 1 / penalty.scale[:, 0]
    factors = xp.concat([xp.ones((1, 1), dtype=xp.double), penalty.scale])
    objective = objective.standardised()
    best, known = Best(objective, lambda: start() * factors), known and known.scaled(unscale)
    task = Task(objective, descent, monitor, lambda: best.theta, lambda x: x / factors, 0, known)
    found, needs_float64 = decided(objective, _proposals(task), best, monitor)
    summary = found.summary and found.summary.scaled(penalty.scale[:, 0])
    return replace(found, x=found.x / factors, summary=summary), needs_float64
