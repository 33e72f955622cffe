"""Many elastic nets that share a Gram matrix, by ADMM (Boyd et al., 2011, section 6.4).

In the matrix's eigenbasis a step is two products, whatever step size each problem has.
"""

from xpml import speed
from xpml.backend import Array, Namespace, elementwise
from xpml.objectives.penalties import least_gradient

_RELAXATION = 1.7  # Over-relaxation, which about halves the steps.
_ROUND = 8  # The steps between tests, and between changes of the step sizes.
_FLAT = 1e-7  # A weaker direction of the correlations moves no prediction.


def admm_on_working_sets(
    xp: Namespace, G: Array, b: Array, l1: Array, l2: Array, allowed: Array, most_steps: int
) -> tuple[Array, Array]:
    """As `admm`, on sets of variables that double. A problem leaves once no other one pulls."""
    n = G.shape[1]
    sizes = [n >> shift for shift in (4, 3, 2, 1) if n >> shift >= speed.ADMM_FIRST_FEATURES]
    x, numbers, finished = xp.zeros_like(b), xp.arange(b.shape[1]), []
    pull = xp.abs(b)
    for size in sizes:
        # Variables rank by how many problems use them, or are near to doing so.
        nearness = xp.where(x != 0, 1.0, xp.minimum(pull / l1, 1.0)) ** 4
        ranks = xp.argsort(order := xp.argsort(-xp.sum(nearness, axis=(0, 1)), stable=False))
        chosen, is_in = order[:size], ranks < size
        part = xp.take(xp.take(G, chosen, axis=1), chosen, axis=2)
        its_b, its_l1, its_l2 = (xp.take(vector, chosen, axis=2) for vector in (b, l1, l2))
        found, is_done = admm(xp, part, its_b, its_l1, its_l2, allowed, most_steps)
        x = xp.where(is_in, xp.take(found, xp.where(is_in, ranks, 0), axis=2), 0.0)
        pull = xp.abs(xp.matmul(x, G) - b)
        is_open = xp.any(~is_in & (pull > l1), axis=(0, 2))
        finished.append(_taken(xp, ~is_open, numbers, x, is_done))
        if not xp.any(is_open):
            return _in_order(xp, finished)
        numbers, x, pull, b, l1, l2, allowed = _taken(
            xp, is_open, numbers, x, pull, b, l1, l2, allowed
        )
    return _in_order(xp, [*finished, [numbers, *admm(xp, G, b, l1, l2, allowed, most_steps)]])


def admm(
    xp: Namespace, G: Array, b: Array, l1: Array, l2: Array, allowed: Array, most_steps: int
) -> tuple[Array, Array]:
    """Minimise xᵀGx / 2 − b · x + Σ (l1 |x| + l2 x² / 2), for correlations G of (stack, n, n).

    The others are (stack, problems, n), and `allowed`, the gap, is (stack, problems). The second
    result says which problems have come within it.
    """
    values, U = xp.linalg.eigh(G)
    values, back = xp.maximum(values, 0.0)[:, None, :], U.mT
    x, dual = xp.zeros_like(b), xp.minimum(xp.maximum(b, -l1), l1)
    rho, numbers = xp.full((*b.shape[:2], 1), 0.5, dtype=xp.double), xp.arange(b.shape[1])
    finished = []
    for steps in range(_ROUND, most_steps + _ROUND, _ROUND):
        last, last_dual, inverse, shrink = x, dual, _RELAXATION / (values + rho), 1 / (rho + l2)
        for _ in range(_ROUND):
            pulled = rho * x
            smooth = xp.matmul(xp.matmul(b + pulled - dual, U) * inverse, back)
            x, dual = _proximal(xp, smooth, pulled, dual, rho, l1, shrink)
        least = xp.matmul(least_gradient(xp, x, xp.matmul(x, G) + l2 * x - b, l1), U)
        floor = xp.min(l2, axis=2, keepdims=True) + _FLAT
        is_done = xp.sum(least * least / (values + floor), axis=2) <= 2 * allowed
        moved, pushed = (xp.sum(part * part, axis=2) for part in (x - last, dual - last_dual))
        balanced = xp.sqrt((pushed + 1e-300) / (moved + 1e-300))[:, :, None]
        rho = xp.sqrt(
            rho * xp.minimum(xp.maximum(balanced, rho / 100), xp.minimum(100 * rho, 10.0))
        )
        is_open = ~xp.all(is_done, axis=0) & (steps < most_steps)
        finished.append(_taken(xp, ~is_open, numbers, x, is_done))
        if not xp.any(is_open):
            break
        state = x, dual, rho, b, l1, l2, allowed
        numbers, x, dual, rho, b, l1, l2, allowed = _taken(xp, is_open, numbers, *state)
    return _in_order(xp, finished)


def _taken(xp: Namespace, flags: Array, numbers: Array, *parts: Array) -> list[Array]:
    """The flagged problems' numbers, and their share of each part."""
    places = xp.nonzero(flags)[0]
    return [xp.take(numbers, places), *(xp.take(part, places, axis=1) for part in parts)]


def _in_order(xp: Namespace, finished: list[list[Array]]) -> tuple[Array, Array]:
    numbers, points, flags = zip(*finished, strict=True)
    order = xp.argsort(xp.concat(numbers))
    x, is_done = (xp.take(xp.concat(parts, axis=1), order, axis=1) for parts in (points, flags))
    return x, is_done


@elementwise
def _proximal(
    xp: Namespace,
    smooth: Array,
    pulled: Array,
    dual: Array,
    rho: Array,
    l1: Array,
    shrink: Array,
) -> tuple[Array, Array]:
    total = rho * smooth
    total += (1 - _RELAXATION) * pulled
    total += dual
    x = total - xp.minimum(xp.maximum(total, -l1), l1)
    x *= shrink
    return x, total - rho * x
