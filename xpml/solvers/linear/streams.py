"""A linear model's epoch on one batch of a stream."""

from xpml.backend import Array, Namespace
from xpml.linalg.scaling import FARTHEST_INPUT, Scaling
from xpml.objectives.linear_model import LinearObjective
from xpml.optimize.coordinates import Coordinates, centred_and_scaled
from xpml.optimize.descent import Descent
from xpml.optimize.streams import IMPLIED_ROWS, Stream, one_epoch
from xpml.solvers.linear.stochastic import linear_epochs, theta_of


def linear_epoch(
    objective: LinearObjective, theta: Array, descent: Descent, stream: Stream
) -> tuple[Array, float, Stream]:
    """θ after one epoch on rows that the stream includes, the cost on the way, and the stream."""
    rows = objective.rows
    epochs = linear_epochs(objective, theta, descent, stream.steps, stream.weight)
    epochs.weigh_against(stream.mean_weight)
    if not descent.rate and stream.features:
        epochs.coordinates = _coordinates(objective, theta, descent, stream, stream.features)
    is_adam, n = descent.solver == "adam", 1 + rows.n_features
    size = epochs.batch_size * (1.0 if is_adam else epochs.evenness)
    noise = min(size / 32, 1.0)
    if is_adam:
        rate = noise**0.5 / n**0.5
    else:
        rate = 8 * noise**0.5 * (1 - epochs.updater.momentum) / (n**0.5 + n / size)
    cost, stream = one_epoch(epochs, descent, stream, rate, half_life=10)
    return theta_of(epochs), cost, stream


def _coordinates(
    objective: LinearObjective, theta: Array, descent: Descent, stream: Stream, features: Scaling
) -> Coordinates:
    """Those in which no step moves the logits of any row so far by much more than the rate."""
    xp, mean, unscale = objective.rows.xp, features.mean, features.unscale
    size = xp.sqrt(mean**2 + xp.where(unscale > 0, 1 / unscale, 0.0) ** 2)
    unsize, reach = xp.where(size > 0, 1 / size, 0.0), features.reach
    if not objective.intercept:
        mean, unscale, reach = 0.0, unsize, reach + xp.abs(mean)
    # Whatever the rows, a step in proportion to a slope changes their logits in proportion.
    slopes = _least_slopes(xp, theta[1:, :], objective.loss.couples_outputs)
    tame = FARTHEST_INPUT / reach
    # Unlike Adam's, a plain step also grows with the value in the row.
    most = slopes + tame if descent.solver == "adam" else xp.sqrt((slopes + tame) * tame)
    unscale = xp.minimum(unscale, most)
    if (seen := features.count / stream.size) < 1 - 1e-9:
        # `fit` measures no column, and its rows may spread far wider: a timestamp, as 1 / seen.
        is_guide = seen > 0.5 or features.count >= IMPLIED_ROWS
        unscale = xp.minimum(unscale, xp.minimum(slopes, unsize) + is_guide * seen**2 * unscale)
    # Beside the loss, which curves by at most 1 / 4.
    stiffness = 4 * (objective.penalty.curvature + 0 * theta[1:, :])[:, 0] / stream.weight
    unscale = unscale / xp.sqrt(1 + stiffness * unscale**2)
    return centred_and_scaled(xp, mean, unscale, float(objective.intercept))


def _least_slopes(xp: Namespace, slopes: Array, is_softmax: bool) -> Array:
    """Each feature's least effect on a logit; for softmax, on the gap between two."""
    if is_softmax:
        ranked = xp.sort(slopes, axis=1, stable=False)
        slopes = ranked[:, 1:] - ranked[:, :-1]
    return xp.min(xp.abs(slopes), axis=1)
