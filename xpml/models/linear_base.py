"""What linear and logistic regression share: θ as `coef_` and `intercept_`, and its solvers."""

from collections.abc import Callable

from xpml.backend import Array, Namespace, move
from xpml.base.iterative import Iterative
from xpml.data import settings
from xpml.data.rows import Rows
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import Loss
from xpml.solvers.linear_descent import descend


class LinearModel(Iterative):
    """Logits θ₀ + Xθ'. `coef_` is θ' with a row for each output, and `intercept_` is θ₀."""

    _anchor = "coef_"
    l2: float
    fit_intercept: bool
    coef_: Array
    intercept_: Array

    def _objective(self, rows: Rows, loss: Loss) -> LinearObjective:
        l2 = settings.number("l2", self.l2)
        return LinearObjective(rows, loss, l2, settings.flag("fit_intercept", self.fit_intercept))

    def _iterate(self, objective: LinearObjective, intercepts: list[float]) -> None:
        """Minimise from the last fit if there is one, else from these intercepts and no slopes."""
        rows, xp, descent = objective.rows, objective.rows.xp, self._descent("lbfgs")
        theta = xp.zeros((1 + rows.n_features, rows.n_outputs), dtype=xp.wide)
        if objective.intercept and not descent.rate:  # The textbook starts from zeros.
            theta[0, :] = xp.asarray(intercepts, dtype=xp.wide)
        if hasattr(self, "coef_"):
            last = self._start(objective)
            # On new data the last fit can be so far off that its curvature has vanished.
            theta = (
                last
                if descent.rate
                else xp.where(objective(last)[0] <= objective(theta)[0], last, theta)
            )
        with self._monitored(1e-3 if descent.is_stochastic else 1e-8) as monitor:
            self._keep(descend(objective, theta, descent, monitor), rows)

    def _start(self, objective: LinearObjective) -> Array:
        """The last fit's θ, as far as this objective could have reached it."""
        xp = objective.rows.xp
        theta = self._theta(xp)
        theta[0, :] *= float(objective.intercept)
        return (
            theta - xp.mean(theta, axis=1, keepdims=True)
            if objective.loss.couples_outputs
            else theta
        )

    def _n_outputs(self) -> int:
        return 1 if self.coef_.ndim == 1 else self.coef_.shape[0]

    def _theta(self, xp: Namespace) -> Array:
        """The fitted parameters in the layout of the objectives."""
        intercepts = xp.reshape(move(self.intercept_, xp), (1, -1))
        slopes = xp.reshape(move(self.coef_, xp), (intercepts.shape[1], -1)).T
        return xp.cast(xp.concat([intercepts, slopes]), xp.wide)

    def _keep(self, theta: Array, rows: Rows) -> None:
        theta = rows.xp.cast(theta, rows.dtype)
        rows.require_finite(theta)
        self.coef_ = rows.xp.reshape(rows.xp.reshape(theta[1:, :].T, (-1,)), (theta.shape[1], -1))
        self.intercept_ = theta[0, :]

    def _logit_formula(self, rows: Rows) -> Callable[[Array], Array]:
        xp = rows.xp
        slopes = xp.cast(move(self.coef_, xp), rows.dtype)
        slopes = slopes[:, None] if slopes.ndim == 1 else slopes.T
        intercepts = xp.cast(move(self.intercept_, xp), rows.dtype)
        return lambda X: xp.matmul(X, slopes) + intercepts
