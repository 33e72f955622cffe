"""What a row costs, as a function of its logits z and its target y.

For all three losses the derivative with respect to z is the residual: prediction minus target.
"""

from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise


class Loss(NamedTuple):
    """A loss on logits of shape (rows, outputs)."""

    #: `(xp, z, y)` to the losses and the residuals.
    evaluate: Callable[[Namespace, Array, Array], tuple[Array, Array]]
    #: `(xp, z)` to each residual's derivative with respect to its own logit.
    curvature: Callable[[Namespace, Array], Array]
    #: `(xp, z)` to the predictions.
    predict: Callable[[Namespace, Array], Array]
    #: Whether a row has one loss for all its outputs, instead of one for each.
    couples_outputs: bool = False
    #: Whether its curvature is the same at every z, so that the optimum solves linear equations.
    is_quadratic: bool = False
    #: Whether the targets are shares of classes, from 0 to 1, instead of quantities in any units.
    has_classes: bool = True


@elementwise
def _squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    residual = z - y
    return 0.5 * residual * residual, residual


@elementwise
def sigmoid(xp: Namespace, z: Array) -> Array:
    """g(z) = 1 / (1 + e^-z). An overflow of the exponential gives the right limit, 0."""
    return 1 / (1 + xp.exp(-z))


@elementwise
def log_sigmoid(xp: Namespace, z: Array) -> Array:
    """log g(z), finite however large z is."""
    return xp.minimum(z, 0) - xp.log1p(xp.exp(-xp.abs(z)))


@elementwise
def _cross_entropy(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    # Working from the nearer of 0 and 1 keeps a residual of 1e-30 from rounding to nothing.
    odds = xp.exp(-xp.abs(z))
    miss = xp.astype(z > 0.0, z.dtype) - y
    doubt = odds / (1.0 + odds)
    return miss * z + xp.log1p(odds), miss + xp.copysign(doubt, 0.0 - z)


@elementwise
def _sigmoid_slope(xp: Namespace, z: Array) -> Array:
    odds = xp.exp(-xp.abs(z))
    total = 1.0 + odds
    return odds / (total * total)


def log_softmax(xp: Namespace, z: Array) -> Array:
    """z - logsumexp(z), row by row."""
    z = z - xp.max(z, axis=1, keepdims=True)
    return z - xp.log(xp.sum(xp.exp(z), axis=1, keepdims=True))


def softmax(xp: Namespace, z: Array) -> Array:
    """e^z / Σe^z, row by row."""
    odds = _exp_below(xp, z, xp.max(z, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)


@elementwise
def _exp_below(xp: Namespace, z: Array, top: Array) -> Array:
    return xp.exp(z - top)


def _softmax_cross_entropy(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    z = z - xp.max(z, axis=1, keepdims=True)
    residual = xp.exp(z)
    total = xp.sum(residual, axis=1, keepdims=True)
    residual /= total
    residual -= y
    # Residuals sum to 0. Enforcing it restores the true class's where p - 1 has cancelled.
    residual -= y * xp.sum(residual, axis=1, keepdims=True)
    z *= y
    return xp.log(total) - xp.sum(z, axis=1, keepdims=True), residual


def _softmax_slope(xp: Namespace, z: Array) -> Array:
    p = softmax(xp, z)
    leads = p > 0.75
    others = xp.sum(xp.where(leads, 0.0, p), axis=1, keepdims=True)  # 1 - p, without cancelling.
    return p * xp.where(leads, others, 1 - p)


def _unit(xp: Namespace, z: Array) -> Array:
    return xp.ones_like(z)


SQUARED = Loss(_squared, _unit, lambda xp, z: z, is_quadratic=True, has_classes=False)
LOGISTIC = Loss(_cross_entropy, _sigmoid_slope, sigmoid)
SOFTMAX = Loss(_softmax_cross_entropy, _softmax_slope, softmax, couples_outputs=True)
