"""A geometry for correlated columns that costs a few passes, where a dense Hessian costs dozens.

Scaled columns mostly share a few strong directions. Shrinking just those leaves a Hessian that is
nearly round (Frangella, Tropp and Udell, 2023).
"""

from xpml import speed
from xpml.backend import Array, Namespace, move
from xpml.backend.random import generator
from xpml.linalg.moments import moments
from xpml.objectives.linear_model import logits
from xpml.optimize.coordinates import Coordinates, centred_and_scaled
from xpml.optimize.stopping import PROOF_SLACK
from xpml.solvers.linear.curvature import Curvature
from xpml.solvers.linear.sampling import Form

# A fit whose step still gains this share of the cost after so many would not end in time. Wide X is
# spared that, as its next route costs hundreds of steps.
_TRIAL_STEPS, _SLOW_GAIN = 7, 5e-3
_SAMPLE_VALUES = 1 << 21  # Beyond these, the sample is a sixteenth of X at most.
_PROVEN_TOLS = 100  # To stop, λ must prove that the gap is within so many times `tol`.


class LowRankCurvature(Curvature):
    """Measured once, and roughly. So a stop rests on what λ proves, and it needs λ > 0."""

    look_back = 1

    def refresh(self, x: Array, is_open: list[bool]) -> bool:
        rows, xp, intercept = self.rows, self.xp, float(self.objective.intercept)
        # A sample would miss rare columns, whose steps would then be far too long.
        columns = moments(rows.features().but(shift=None), diagonal=True)
        centre = columns.mean if rows.shift is None else columns.mean - rows.shift
        variance = columns.squares / columns.weight + (1 - intercept) * centre * centre
        most = max(_SAMPLE_VALUES // rows.n_features, rows.n_rows // 16, 1)
        few = rows.sample(min(speed.LOW_RANK_ROWS, most))
        z = logits(xp, xp.cast(self.theta(x), rows.dtype), few.X)
        c = xp.mean(self.objective.loss.curvature(xp, z), axis=1) + 1e-30
        shares = c * xp.cast(few.weights() / few.total_weight, c.dtype)
        usual, ridge = float(xp.sum(shares)), self.objective.penalty.l2 / rows.total_weight
        centre, unscale = centre * intercept, 1 / xp.sqrt(usual * variance + ridge)
        A = xp.subtract_as(few.X, centre, rows.dtype)
        A *= xp.sqrt(shares)[:, None]
        A *= xp.cast(unscale, rows.dtype)
        scaled = centred_and_scaled(xp, centre, unscale, intercept / usual**0.5)
        self.form, self._whitening = Form.LOW_RANK, _deflated(xp, scaled, A)
        self._is_unproven, self.is_too_hard = is_open, True
        return True

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        costs, steps = self._monitor.history, self._monitor.n_iter
        is_due = steps - self._first_step == _TRIAL_STEPS and not self.rows.is_wide
        if is_due and costs[-2] > (1 + _SLOW_GAIN) * costs[-1]:
            self.limit = steps
        return super().evaluate(x)

    def proven_gaps(self, gradient: Array, costs: list[float]) -> list[float]:
        xp, ridge = self.xp, self.objective.penalty.l2 / self.rows.total_weight
        gaps = xp.vecdot(gradient, gradient) / (2 * ridge)
        return xp.floats(gaps * (PROOF_SLACK / _PROVEN_TOLS))

    def confirms(self, x: Array, step: Array, costs: list[float], ask: list[bool]) -> list[bool]:
        # A problem that ends for want of a lower point may be on a plateau, so it must go on.
        pairs = zip(self._is_unproven, ask, strict=True)
        self._is_unproven = [was and not is_proven for was, is_proven in pairs]
        self.is_too_hard = any(self._is_unproven)
        return ask


def _deflated(xp: Namespace, scaled: Coordinates, A: Array) -> Coordinates:
    """`scaled`, with the strongest directions of AᵀA shrunk. A is a sample of rows in them."""
    rank = min(speed.LOW_RANK, *A.shape)
    mix = xp.cast(move(generator(0).uniform(-1, 1, (A.shape[0], rank)), xp), A.dtype)
    block = xp.matmul(A.T, xp.matmul(A, xp.matmul(A.T, mix)))
    if not xp.all_finite(block):
        return scaled
    basis = xp.linalg.qr(block)[0]
    images = xp.cast(xp.matmul(A, basis), xp.double)
    values, turn = xp.linalg.eigh(xp.matmul(images.T, images))
    vectors = xp.matmul(xp.cast(basis, xp.double), turn)
    vectors = xp.concat([xp.zeros((1, rank), dtype=xp.double), vectors])  # θ₀ has no part in them.
    floor = xp.maximum(values[0], 1e-6 * values[-1]) + 1e-300
    cuts = (1 - xp.sqrt(floor / xp.maximum(values, floor)))[:, None] * vectors.T

    def shrunk(rows: Array) -> Array:
        return rows - xp.matmul(xp.matmul(rows, vectors), cuts)

    return Coordinates(lambda g: shrunk(scaled.pull(g)), lambda step: scaled.push(shrunk(step)))
