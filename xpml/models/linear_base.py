"""What linear and logistic regression share: θ as `coef_` and `intercept_`, and its solvers."""

from collections.abc import Callable

from xpml.backend import Array, Namespace, move
from xpml.base.iterative import Iterative
from xpml.data import settings
from xpml.data.rows import Rows
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import Loss
from xpml.solvers.quasi_newton import quasi_newton


class LinearModel(Iterative):
    """Logits θ₀ + Xθ'. `coef_` is θ' with a row for each output, and `intercept_` is θ₀."""

    _anchor = "coef_"
    l2: float
    fit_intercept: bool
    solver: str
    coef_: Array
    intercept_: Array

    def _checked_solver(self) -> str:
        return settings.choice("solver", self.solver, "auto", "lbfgs")

    def _objective(self, rows: Rows, loss: Loss) -> LinearObjective:
        l2 = settings.number("l2", self.l2)
        return LinearObjective(rows, loss, l2, settings.flag("fit_intercept", self.fit_intercept))

    def _iterate(self, objective: LinearObjective, intercepts: list[float]) -> None:
        """Minimise from the last fit if there is one, else from these intercepts and no slopes."""
        rows, xp = objective.rows, objective.rows.xp
        theta = xp.zeros((1 + rows.n_features, rows.n_outputs), dtype=xp.wide)
        theta[0, :] = xp.asarray(intercepts, dtype=xp.wide) * float(objective.intercept)
        if hasattr(self, "coef_"):
            last = self._theta(xp)
            last[0, :] *= float(objective.intercept)
            # On new data the last fit can be so far off that its curvature has vanished.
            theta = xp.where(objective(last)[0] <= objective(theta)[0], last, theta)
        with self._monitored() as monitor:
            self._keep(quasi_newton(objective, theta, monitor), rows)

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
