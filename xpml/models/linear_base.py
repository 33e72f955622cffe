"""What linear and logistic regression share: θ as `coef_` and `intercept_`, and its solvers."""

from collections.abc import Callable

from xpml.backend import Array, Namespace, move
from xpml.base.iterative import Iterative
from xpml.base.supervised import Supervised
from xpml.data import Rows, settings
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import Loss
from xpml.objectives.penalties import Penalty
from xpml.optimize.descent import Descent
from xpml.solvers.linear.check import USUAL_TOL, Proposal
from xpml.solvers.linear.plan import fitted


class LinearModel(Iterative, Supervised):
    """Logits θ₀ + Xθ'. `coef_` is θ' with a row for each output, and `intercept_` is θ₀."""

    _anchor = "coef_"
    l2: float
    fit_intercept: bool
    coef_: Array
    intercept_: Array
    method_: str

    def _fitted_objective(self, rows: Rows) -> LinearObjective:
        """The objective of the last fit, on these rows."""
        return self._objective(rows, self._loss)

    def _objective(self, rows: Rows, loss: Loss) -> LinearObjective:
        penalty = Penalty(settings.number("l2", self.l2))
        intercept = settings.flag("fit_intercept", self.fit_intercept)
        return LinearObjective(rows, loss, penalty, intercept)

    def _minimise(
        self, objective: LinearObjective, descent: Descent, intercepts: Callable[[], Array]
    ) -> Proposal:
        """From the last fit if there is one, and else from these intercepts and no slopes."""
        rows, xp = objective.rows, objective.rows.xp

        def start() -> Array:
            theta = xp.zeros((1 + rows.n_features, rows.n_outputs), dtype=xp.double)
            if objective.intercept and not descent.rate:  # The textbook starts from zeros.
                theta[0, :] = intercepts()
            last = self._start(objective) if hasattr(self, "coef_") else theta
            if last is theta or descent.rate:
                return last
            # On new data the last fit can be so far off that its curvature has vanished.
            return xp.where(objective(last)[0] <= objective(theta)[0], last, theta)

        with self._monitored(1e-3 if descent.is_stochastic else USUAL_TOL) as monitor:
            found, needs_float64 = fitted(objective, descent, monitor, start)
            self._keep_fit(found, needs_float64, rows)
        return found

    def _start(self, objective: LinearObjective) -> Array:
        """The last fit's θ, as far as this objective could have reached it."""
        xp = objective.rows.xp
        theta = self._theta(xp)
        theta[0, :] *= float(objective.intercept)
        is_softmax = objective.loss.couples_outputs
        return theta - xp.mean(theta, axis=1, keepdims=True) if is_softmax else theta

    def _n_outputs(self) -> int:
        return 1 if self.coef_.ndim == 1 else self.coef_.shape[0]

    def _theta(self, xp: Namespace) -> Array:
        """The fitted parameters in the layout of the objectives."""
        intercepts = xp.reshape(move(self.intercept_, xp), (1, -1))
        slopes = xp.reshape(move(self.coef_, xp), (intercepts.shape[1], -1)).T
        return xp.cast(xp.concat([intercepts, slopes]), xp.double)

    def _keep_fit(self, found: Proposal, needs_float64: bool, rows: Rows) -> None:
        self.method_, rows = found.route, self._kept_as(rows, needs_float64)
        if not rows.uses_float32:  # A result that float32 can hold is finite.
            rows.require_finite(found.x)
        self._keep(found.x, rows)

    def _keep(self, theta: Array, rows: Rows) -> None:
        theta = rows.xp.cast(theta, rows.dtype)
        self.coef_ = rows.xp.reshape(rows.xp.reshape(theta[1:, :].T, (-1,)), (theta.shape[1], -1))
        self.intercept_ = theta[0, :]

    def _logit_formula(self, rows: Rows) -> Callable[[Array], Array]:
        xp = rows.xp
        slopes = xp.cast(move(self.coef_, xp), rows.dtype)
        slopes = slopes[:, None] if slopes.ndim == 1 else slopes.T
        intercepts = xp.cast(move(self.intercept_, xp), rows.dtype)
        return lambda X: xp.matmul(X, slopes) + intercepts
