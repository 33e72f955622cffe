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
    xp, shape, loss = variants.xp, x.shape, variants.objective.loss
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
        if for_slopes:
            # Well-fitted probabilities have a mean p (1 − p) of about a third of their loss.
            weight, share = (
                variants.weight[:, None, None],
                (2 if loss.couples_outputs else 1) / (3 * shape[1]),
            )
            c = (
                xp.minimum(
                    costs[:, None, None] * share / weight,
                    1 / max(4, shape[1] * loss.couples_outputs),
                )
                + 1e-12
            )
            slopes, total = for_slopes(slopes, c, mask), c * weight
        else:
            assert diagonal is not None
            slopes, total = (
                xp.where(diagonal[..., 1:] > 0, slopes / diagonal[..., 1:], 0.0),
                diagonal[..., :1] + 1e-300,
            )
        first = has_intercept * first / total - xp.vecdot(slopes, variants.mean)[..., None]
        return xp.reshape(xp.concat([first, slopes], axis=2), start.shape)

    start = xp.reshape(x, (shape[0], -1))
    threshold = xp.reshape(variants.threshold + xp.zeros_like(x), start.shape) if has_l1 else None
    for found in orthant_steps(xp, fun, start, threshold, metric, pairs):
        yield found._replace(
            x=xp.reshape(found.x, shape), gradient=xp.reshape(found.gradient, shape)
        )
