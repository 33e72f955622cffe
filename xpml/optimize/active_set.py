"""The exact minimum of a quadratic plus L1, by a primal active-set method.

Each round solves for the variables that are not 0 and for some that pull away from it, with their
signs held. Any that would change sign stops at exactly 0. From a near start it takes a few rounds.
"""

import math

from xpml.backend import Array, Namespace
from xpml.objectives.penalties import least_gradient

_DAMPING = 1e-12  # Beside the unit diagonal. Dependent variables then move until one reaches 0.
_BENDING_DAMPINGS = 1e-11, 1e-7  # The second is for when the first is lost in rounding.
_MOST_ROUNDS = 100  # A cold start with a thousand variables takes about thirty.


def elastic_net_minimum(
    xp: Namespace,
    H: Array,
    ridge: Array,
    gradient: Array,
    x: Array,
    threshold: Array,
    negligible: float,
) -> Array:
    """Minimise gradient · d + dᵀ(H + diag(ridge))d / 2 + Σ threshold |x + d|, and return x + d.

    The search ends once a round can gain no more than `negligible`.
    """
    squares = xp.linalg.diagonal(H) + ridge
    scale = xp.sqrt(xp.where(squares > 0, squares, 1.0))
    H, start = (H + xp.diag(ridge)) / scale / scale[:, None], x * scale
    least = _on_unit_diagonal(xp, H, gradient / scale, start, threshold / scale, negligible)
    return xp.where(least == start, x, least / scale)


def _on_unit_diagonal(
    xp: Namespace, H: Array, gradient: Array, x: Array, threshold: Array, negligible: float
) -> Array:
    for _ in range(_MOST_ROUNDS):
        least = least_gradient(xp, x, gradient, threshold)
        is_free = (x != 0) | (threshold == 0)
        pull = xp.where(is_free, 0.0, xp.abs(least))
        n_free, n_pulling, size = xp.scalars(
            *(xp.sum(xp.astype(part, xp.double)) for part in (is_free, pull > 0)),
            xp.sum(least * least),
        )
        if size <= 2 * _DAMPING * negligible:
            break
        most = max(int(n_free) // 3, 16)  # More at once would mostly have to leave again.
        bar = xp.sort(pull, stable=False)[-most - 1] if n_pulling > most else 0.0
        is_chosen = is_free | ((pull >= bar) & (pull > 0))
        chosen = xp.nonzero(is_chosen)[0]
        rows = xp.take(H, chosen, axis=0)
        own, slope, limit = (xp.take(part, chosen) for part in (x, least, threshold))
        signs = xp.where(own != 0, xp.sign(own), -xp.sign(slope)) * xp.sign(limit)
        moved, gain, is_whole = _within_orthant(
            xp, xp.take(rows, chosen, axis=1), slope, own, signs
        )
        gradient = gradient + xp.matmul(moved - own, rows)
        places = xp.maximum(xp.cumulative_sum(xp.astype(is_chosen, xp.int64)) - 1, 0)
        x = xp.where(is_chosen, xp.take(moved, places), 0.0)
        if is_whole and not n_pulling:  # Unless something pulls now, that was the minimum.
            gain *= float(xp.any((x == 0) & (xp.abs(gradient) > threshold)))
        if not gain > (negligible if n_pulling <= most else 0):
            break
    return x


def _within_orthant(
    xp: Namespace, H: Array, slope: Array, x: Array, signs: Array
) -> tuple[Array, float, bool]:
    """A lower point at which no `signs * x` is negative, its gain, and whether none was held."""
    identity = xp.eye(x.shape[0], dtype=xp.double)
    step = -xp.linalg.solve(H + _DAMPING * identity, slope[:, None])[:, 0]

    def gain_of(point: Array) -> Array:
        move = point - x
        return -xp.sum(move * (slope + xp.matmul(H, move) / 2))

    is_crossing = signs * (x + step) < 0
    clipped = xp.where(is_crossing, 0.0, x + step)
    count = xp.sum(xp.astype(is_crossing, xp.double))
    gain, most, count = xp.scalars(gain_of(clipped), -xp.sum(slope * step) / 2, count)
    if not count or gain > most / 2:
        return clipped, gain, not count
    for damping in _BENDING_DAMPINGS:
        if (L := xp.cholesky(H + damping * identity)) is not None:
            point = _bent(xp, xp.invert_triangle(L), slope, x, signs)
            if (gain := float(gain_of(point))) > 0:
                return point, gain, False
    return x, 0.0, False


def _bent(xp: Namespace, root: Array, slope: Array, x: Array, signs: Array) -> Array:
    """Follow the step to its first zero, hold that variable there, and bend the rest; and so on.

    rootᵀ root is the inverse Hessian. Holding a variable projects out its column of it.
    """
    pulled, places = xp.matmul(root, -slope), xp.arange(x.shape[0])
    held, is_held = xp.zeros_like(root), places < 0
    for i in range(x.shape[0]):
        step = xp.where(is_held, 0.0, xp.matmul(pulled, root))
        lengths = xp.where(signs * step < 0, -x / step, math.inf)
        length = min(max(float(lengths[j := int(xp.argmin(lengths))]), 0.0), 1.0)
        x = x + length * step
        if length == 1:
            break
        column = root[:, j] - xp.matmul(xp.matmul(held[:i, :], root[:, j]), held[:i, :])
        held[i, :] = column = column / xp.linalg.vector_norm(column)
        pulled = (1 - length) * (pulled - column * xp.sum(column * pulled))
        is_held = is_held | (places == j)
    return xp.where(is_held | (signs * x < 0), 0.0, x)
