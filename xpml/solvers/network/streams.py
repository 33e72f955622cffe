"""Where training starts for a network that has weights already."""

from dataclasses import replace
from typing import Any

from xpml.backend import Array
from xpml.data import Rows
from xpml.linalg.scaling import SETTLED_ROWS, Scaling
from xpml.optimize.streams import IMPLIED_ROWS, Stream
from xpml.solvers.network.problem import NetworkProblem
from xpml.solvers.network.training import FINAL_CUT, first_weights, revived

# Wild rows are a group to be learnt, rather than slips, once they pass this number and this share.
_FEW_STRAYS, _STRAY_SHARE = 5, 1e-3


def resumed(stream: Stream, layers: list[Array] | None, rows: Rows) -> Stream:
    """The stream that a batch of these rows joins, if the network has these stored layers."""
    if layers is None:
        return stream
    features = stream.features or _implied_scaling(layers, rows)
    # However the weights were come by, a first batch moves them as a fit's last steps would.
    cut = stream.cut if stream.steps else min(stream.cut, FINAL_CUT)
    keeps_function = stream.keeps_function or features.count >= SETTLED_ROWS
    return replace(stream, features=features, cut=cut, keeps_function=keeps_function)


def warm_start(problem: NetworkProblem, layers: list[Array], rng: Any) -> Array:
    """The x that computes what these stored layers do; nearly, if wild values are new to them."""
    scales, plain = problem.scales, problem.units.unfolded(problem.rows.xp, layers)
    if scales.within(plain) is scales:
        return problem.flat(scales.free(plain))
    spread = problem.units.deviation * problem.units.unscale
    return problem.flat(scales.mimicking(plain, spread, rng))


def continued(
    problem: NetworkProblem, layers: list[Array], stream: Stream, rng: Any
) -> tuple[NetworkProblem, NetworkProblem | None, Array, Stream]:
    """The problem of a batch, that of the rows in it to train on, the start, and the stream.

    Making room for wild values costs a trained network some accuracy, so the first few such rows
    are left out instead.
    """
    rows, xp = problem.rows, problem.rows.xp
    plain = problem.units.unfolded(xp, layers)
    if (present := problem.scales.within(plain)) is problem.scales:
        return problem, problem, problem.flat(present.free(plain)), stream
    as_it_is = replace(problem, scales=present)
    weight = rows.weights()
    is_stray = present.strays(as_it_is.objective.rows) & (weight > 0)
    count = int(xp.count_nonzero(is_stray))
    if stream.strays + count > max(_FEW_STRAYS, _STRAY_SHARE * stream.n_rows):
        x = warm_start(problem, layers, rng)
        return problem, problem, x, replace(stream, strays=0, updater=None)
    taught: NetworkProblem | None = as_it_is
    if count:
        usual = rows.but(weight=xp.where(is_stray, 0.0, weight))
        taught = replace(as_it_is, rows=usual) if usual.total_weight else None
    x = as_it_is.flat(present.free(plain))
    return as_it_is, taught, x, replace(stream, strays=stream.strays + count)


def following(
    problem: NetworkProblem, before: NetworkProblem, layers: list[Array], rng: Any
) -> Array:
    """The x that these layers had `before`: the first few rows' scaling is too poor to keep."""
    xp, fresh = problem.rows.xp, first_weights(problem.rows.xp, problem.network, rng)
    if before.scales.n_twins != problem.scales.n_twins:
        return problem.flat(fresh)
    free = before.scales.free(before.units.unfolded(xp, layers))
    return problem.flat(revived(xp, free, fresh, before.units))


def _implied_scaling(layers: list[Array], rows: Rows) -> Scaling:
    """A guess at the rows that given weights were trained on, from those and a first batch."""
    xp, batch = rows.xp, Scaling.of(rows)
    # On standardised columns, each of n weights into a unit is about 1 / √n.
    size = xp.sqrt(rows.n_features * xp.mean(xp.cast(layers[0][1:, :], xp.double) ** 2, axis=1))
    deviation = xp.maximum(xp.where(size > 0, 1 / size, xp.abs(batch.mean)), batch.deviation)
    return replace(batch, count=IMPLIED_ROWS, deviation=deviation)
