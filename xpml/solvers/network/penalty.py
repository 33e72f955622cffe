"""`l2="auto"`: a penalty that is re-estimated as the network trains, with no rows held out.

It is the smaller of two estimates, as each is too large where the other is not.

- The evidence update (MacKay, 1992), λ ∝ γσ² / ‖Θ'‖², for γ parameters that the data determines and
  noise of variance σ². It is small while a hard function still needs large weights, but grows
  without end once the weights begin to vanish.
- The noise threshold, λ ∝ ‖r‖ ‖x‖, for residuals r and a typical row x. Weight decay on ReLUs is an
  L1 penalty on whole units, and that is how well one unit correlates with pure noise. It takes
  whatever has yet to be learnt for noise.
"""

import math
from dataclasses import dataclass, field, replace

from xpml.backend import Array, Namespace
from xpml.data import Block, Rows
from xpml.objectives.networks import Network
from xpml.optimize.streams import Stream
from xpml.solvers.network.problem import NetworkProblem
from xpml.solvers.network.units import Units

# These three were chosen on the tables of bench/network_quality.py, noisy planes and spirals.
_NOISE_SHARE = 0.18  # Most of the threshold would remove weak signals along with the noise.
_LEAST = 0.1  # On scaled data. Less gains nothing even without noise.
_LEAST_FREEDOM = 0.2  # A share of the rows. An estimate of γ can exceed their number.

_FEWEST_ROWS = 10  # Fewer cannot tell noise from a rule: XOR's four rows look just like noise.
_MOST_UNITS = 512  # The eigenvalues of a wider layer would cost more than the steps between.
_SAMPLE_ROWS = 512  # Enough for a mean square to about 10%, at the cost of two large batches.
REVIEW_STEPS = 50  # Between estimates, which on a small table each cost about as much as 25 steps.
_REVIEW_ROWS = 128  # Likewise in a stream, where one small batch stands for those since the last.
_MOST_GROWTH = 4.0  # At one estimate. A unit that a large λ has removed never comes back.
_BAND = 1.2  # The held-out error hardly feels a change of λ by less than this factor.
_TINY = 1e-30  # Keeps 0 / 0 at 0, in float32 too.


@dataclass
class AutoPenalty:
    """λ in the user's units, and the rule that moves it."""

    l2: float
    least: float
    size: float  # The m that divides λ.
    noise_gain: float  # The threshold over the root mean square residual, in the user's units.
    history: list[float] = field(default_factory=list)  # The λ of each epoch so far.
    _band: float = _BAND
    _was_rising: bool = True

    @classmethod
    def of(
        cls, rows: Rows, network: Network, stream: Stream, is_raw: bool, last: float
    ) -> "AutoPenalty":
        """For the stream that these rows end, starting from the λ of the `last` fit, or 0."""
        xp, units = rows.xp, Units.standard(rows, stream.features, stream.targets)
        row_squares = float(xp.sum((units.deviation * units.unscale) ** 2))
        gain, exchange = _NOISE_SHARE * math.sqrt(row_squares * stream.size), 1.0
        if is_raw:  # No one λ suits all units, so penalise no weight more than if it were scaled.
            units = units.for_raw_objective(xp, 0.0)
            exchange = 1 / (float(xp.max(units.raw_penalties(xp, network, 1.0))) or 1.0)
            gain *= exchange / float(units.spread[0])
        return cls(max(last, _LEAST * exchange), _LEAST * exchange, stream.size, gain)

    def applied(self, problem: NetworkProblem) -> NetworkProblem:
        """The problem under the present λ."""
        return replace(problem, l2=self.l2 / self.size)

    def estimate(self, problem: NetworkProblem, x: Array) -> float:
        """The λ that the weights x call for. `problem` may still have an earlier one."""
        if self.size < _FEWEST_ROWS:
            return self.least
        objective, xp = problem.objective, problem.rows.xp
        rows, network = objective.rows, objective.network
        decay = objective.l2 * (self.l2 / self.size / problem.l2 / rows.total_weight)
        sample = rows.sample(_SAMPLE_ROWS)
        with rows.parallel():
            curvature, squares = _curvature(sample, network, xp.cast(x, rows.dtype))
        is_penalised = xp.astype(decay > 0, xp.double)
        determined = xp.sum(is_penalised * curvature / (curvature + decay + _TINY))
        pull = xp.sum(decay * xp.cast(x, xp.double) ** 2)
        gamma, penalty, square = xp.scalars(determined, pull, squares)
        # Fitting γ parameters has shrunk the residuals by this, as in generalised cross-validation.
        freedom = max(1 - gamma / (self.size * network.sizes[-1]), _LEAST_FREEDOM)
        variance = 1.0 if network.loss.has_classes else square / freedom
        evidence = gamma * variance / (self.size * penalty + _TINY) * self.l2
        threshold = self.noise_gain * math.sqrt(square * problem.unit) / freedom
        if math.isnan(evidence + threshold):  # The solver deals with a blow-up.
            return self.l2
        return max(min(evidence, threshold, _MOST_GROWTH * self.l2), self.least)

    def review(self, problem: NetworkProblem, x: Array) -> float:
        """Move λ to its estimate if that is far enough off. Returns the factor."""
        factor = self.estimate(problem, x) / self.l2
        if 1 / self._band <= factor <= self._band:
            return 1.0
        if (factor > 1) != self._was_rising:  # Or noise could keep a fit from ever ending.
            self._band, self._was_rising = self._band * _BAND, factor > 1
        self.l2 *= factor
        return factor

    def review_batch(self, problem: NetworkProblem, x: Array, stream: Stream) -> None:
        """Move λ part of the way to a batch's estimate: a stream's later rows count for more."""
        count = problem.rows.n_counted
        if stream.n_rows % _REVIEW_ROWS < count:
            share = problem.rows.total_weight / stream.weight * max(_REVIEW_ROWS / count, 1.0)
            self.l2 *= (self.estimate(problem, x) / self.l2) ** min(2 * share, 1.0)


def _curvature(rows: Rows, network: Network, x: Array) -> tuple[Array, Array]:
    """The eigenvalues of the mean loss's Hessian, laid out as x is; and the mean squared residual.

    A layer's Gauss-Newton Hessian is taken as the Kronecker product of the second moments of its
    inputs and of its Δs, so that units which are alike count once. Of several outputs, a row's
    whole curvature is put along its residual: one pass serves them all.
    """
    xp, loss, layers = rows.xp, network.loss, network.layers(rows.xp, x)

    def moments(A: Array, share: Array, is_hidden: bool) -> Array:
        if is_hidden and A.shape[1] <= _MOST_UNITS:
            return xp.cast(xp.matmul(A.T, A * share), xp.double)
        return xp.cast(xp.matmul((A * A).T, share)[:, 0], xp.double)

    def totals(block: Block) -> tuple[Array, ...]:
        z, inputs, outputs = network.forward(xp, layers, block.X)
        residual, share = loss.predict(xp, z) - block.y, block.shares(xp)
        squares = xp.sum(residual * residual, axis=1, keepdims=True)
        trace = xp.sum(loss.curvature(xp, z), axis=1, keepdims=True)
        last = residual / xp.sqrt(squares + _TINY) * xp.sqrt(trace)
        found = [xp.cast(xp.sum(squares * share), xp.double)]
        for j, delta in network.errors(xp, layers, last, outputs):
            found += [moments(inputs[j], share, j > 0), moments(delta, share, j < len(outputs))]
        return tuple(found)

    sums = rows.sum(totals, scratch=network.scratch + rows.row_size, at_least=256)
    squares, *factors = (total / rows.total_weight for total in sums)
    curvature, spectra = xp.zeros(x.shape, dtype=xp.double), (_spectrum(xp, M) for M in factors)
    for theta in reversed(network.layers(xp, curvature)):
        theta[1:, :] = next(spectra)[:, None] * next(spectra)
    if network.factors is not None:  # A wild column is as large as the coarse units see it.
        first = network.layers(xp, curvature)[0]
        first *= xp.cast(network.factors[:, -1:], xp.double) ** 2
    return curvature, squares / network.sizes[-1]


def _spectrum(xp: Namespace, moments: Array) -> Array:
    """The eigenvalues of a matrix of second moments, which may be given by its diagonal."""
    if moments.ndim == 1:
        return moments
    return xp.maximum(xp.linalg.eigvalsh(xp.where(xp.isfinite(moments), moments, 0.0)), 0.0)
