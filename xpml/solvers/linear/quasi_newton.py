"""L-BFGS on many variants at once, preconditioned by their folds' scatter or by a diagonal."""

from collections.abc import Callable, Iterator

from xpml.backend import Array
from xpml.optimize.directions import CurvaturePairs
from xpml.optimize.orthant import Iterate, orthant_steps
from xpml.solvers.linear.variants import Variants

#: From centred slopes' gradients, each variant's mean curvature and any mask, to steps.
ForSlopes = Callable[[Array, Array, Array | None], Array]


def preconditioned_steps(
    variants: Variants,
    x: Array,
    has_l1: bool,
    for_slopes: ForSlopes | None = None,
    pairs: CurvaturePairs | None = None,
) -> Iterator[Iterate]:
    """Orthant-wise L-BFGS with the intercepts set apart by centring; by default on the diagonal."""
    xp, shape = variants.xp, x.shape
    has_intercept = float(variants.objective.intercept)
    diagonal = None if for_slopes else variants.curvature(x)

    def fun(flat: Array) -> tuple[Array, Array]:
        costs, gradient = variants(x if flat is start else xp.reshape(flat, shape))
        return costs, xp.reshape(gradient, flat.shape)

    def metric(gradient: Array, costs: Array, free: Array | None) -> Array:
        gradient = xp.reshape(gradient, shape)
        first, mask = gradient[..., :1], None if free is None else xp.reshape(free, shape)[..., 1:]
        slopes = gradient[..., 1:] - variants.mean * first
        slopes = slopes if mask is None else slopes * mask
        if diagonal is not None:
            slopes = xp.where(diagonal[..., 1:] > 0, slopes / diagonal[..., 1:], 0.0)
            total = diagonal[..., :1] + 1e-300
        elif for_slopes:
            c = _mean_curvature(variants, costs, shape[1])
            slopes, total = for_slopes(slopes, c, mask), c * variants.weight[:, None, None]
        first = has_intercept * first / total - xp.vecdot(slopes, variants.mean)[..., None]
        return xp.reshape(xp.concat([first, slopes], axis=2), start.shape)

    start = xp.reshape(x, (shape[0], -1))
    threshold = xp.reshape(variants.threshold + xp.zeros_like(x), start.shape) if has_l1 else None
    for found in orthant_steps(xp, fun, start, threshold, metric, pairs):
        point, gradient = xp.reshape(found.x, shape), xp.reshape(found.gradient, shape)
        yield found._replace(x=point, gradient=gradient)


def _mean_curvature(variants: Variants, costs: Array, k: int) -> Array:
    """Well-fitted probabilities have a mean p (1 − p) of about a third of their loss."""
    is_softmax = variants.objective.loss.couples_outputs
    guess = costs / variants.weight * ((2 if is_softmax else 1) / (3 * k))
    return variants.xp.minimum(guess, 1 / max(4, k * is_softmax))[:, None, None] + 1e-12
