"""What linear and logistic regression share: θ as `coef_` and `intercept_`, and its solvers."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from xpml.backend import Array, Namespace, move
from xpml.base.iterative import Iterative
from xpml.base.supervised import Supervised
from xpml.data import Rows, settings
from xpml.files.fields import Fields
from xpml.linalg.moments import Moments, moments
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.penalties import Penalty, standard_scale
from xpml.optimize.descent import Descent
from xpml.solvers.linear.check import USUAL_TOL, Proposal
from xpml.solvers.linear.plan import fitted, plan
from xpml.solvers.linear.search.run import PenaltyPath, search


class LinearModel(Iterative, Supervised):
    """Logits θ₀ + Xθ'. `coef_` is θ' with a row for each output, and `intercept_` is θ₀."""

    _anchor = "coef_"
    l1: Any
    l2: Any
    cv: Any
    standardize: bool | str
    fit_intercept: bool
    coef_: Array
    intercept_: Array
    method_: str
    l1_: float
    l2_: float
    path_: PenaltyPath
    #: The columns' deviations, of shape (n, 1), if the penalty is on standardised coefficients.
    _scale_: Array = None

    @classmethod
    def _declare_fit(cls, fitted: Fields, *coef_shape: int) -> None:
        fitted["method", "method_"].text()
        fitted["l1", "l1_"].number(0)
        fitted["l2", "l2_"].number(0)
        fitted.optional("scale", "_scale_").finite(coef_shape[-1], 1)
        fitted.optional("path", "path_").record(PenaltyPath, *coef_shape)
        cls._declare_progress(fitted)

    def _objective(self, rows: Rows, penalty: Penalty) -> LinearObjective:
        intercept = settings.flag("fit_intercept", self.fit_intercept)
        return LinearObjective(rows, self._loss, penalty, intercept)

    def _fitted_objective(self, rows: Rows) -> LinearObjective:
        """The objective of the last fit, on these rows."""
        l1, l2 = (vars(self).get(f"{name}_", getattr(self, name)) for name in ("l1", "l2"))
        return self._objective(rows, Penalty(l2, l1, move(self._scale_, rows.xp)))

    def _penalties(self) -> tuple[list[float] | None, list[float] | None, bool]:
        """The candidates for l1 and l2, with `None` for "auto"; and whether to standardise."""
        l1, l2 = settings.candidates("l1", self.l1), settings.candidates("l2", self.l2)
        chosen = settings.flag_or_auto("standardize", self.standardize)
        return l1, l2, (l1 is None or l2 is None) if chosen is None else chosen

    def _streamed_l2(self) -> tuple[float, bool]:
        """The penalty of `partial_fit`, which is that of the last search if there was one."""
        l1, l2, standardize = self._penalties()
        if l1 != [0]:
            raise ValueError("partial_fit cannot make the exact zeros of l1: use fit, or l1=0.")
        if not (l2 and len(l2) == 1) and "path_" not in vars(self):
            raise ValueError("partial_fit cannot search for l2: give a number, or call fit first.")
        strength = l2[0] if l2 and len(l2) == 1 else self.l2_
        if strength != vars(self).get("l2_"):
            vars(self).pop("path_", None)
        return strength, standardize

    def _minimise(self, rows: Rows, descent: Descent, intercepts: Callable[[], Array]) -> Proposal:
        """Search for the penalty if need be. Fit from its result, the last fit, or no slopes."""
        xp, (l1, l2, standardize), tuned = rows.xp, self._penalties(), None
        if l1 and l2 and isinstance(self.l1, Real) and isinstance(self.l2, Real):
            scale = _scale_of(rows) if standardize and (l1[0] or l2[0]) else None
            objective = self._objective(rows, Penalty(l2[0], l1[0], scale))
            vars(self).pop("path_", None)
        else:
            objective = self._objective(rows, Penalty(l1=1.0 if l1 is None else l1[0]))
            plan(objective, descent)  # A solver that cannot finish refuses before the search.
            tuned = search(objective, l1, l2, self.cv, standardize, self.verbose)
            objective = self._objective(rows, tuned.penalty)

        def start() -> Array:
            if tuned and tuned.theta is not None and not descent.rate:
                return tuned.theta
            theta = xp.zeros((1 + rows.n_features, rows.n_outputs), dtype=xp.double)
            if objective.intercept and not descent.rate:  # The textbook starts from zeros.
                theta[0, :] = intercepts()
            last = self._start(objective) if hasattr(self, "coef_") else theta
            if last is theta or descent.rate:
                return last
            # On new data the last fit can be so far off that its curvature has vanished.
            return xp.where(objective(last)[0] <= objective(theta)[0], last, theta)

        with self._monitored(1e-3 if descent.is_stochastic else USUAL_TOL) as monitor:
            found, needs_float64 = fitted(
                objective, descent, monitor, start, tuned and tuned.moments
            )
            self._keep_fit(found, needs_float64, objective)
        if tuned:
            coef = xp.reshape(xp.cast(tuned.path.coef, self.coef_.dtype), (-1, *self.coef_.shape))
            self.path_ = replace(tuned.path, coef=coef)
        return found

    def _start(self, objective: LinearObjective) -> Array:
        """The last fit's θ, as far as this objective could have reached it."""
        xp = objective.rows.xp
        theta = self._theta(xp)
        theta[0, :] *= float(objective.intercept)
        is_softmax = objective.loss.couples_outputs and not objective.penalty.l1
        return theta - xp.mean(theta, axis=1, keepdims=True) if is_softmax else theta

    def _n_outputs(self) -> int:
        return 1 if self.coef_.ndim == 1 else self.coef_.shape[0]

    def _theta(self, xp: Namespace) -> Array:
        """The fitted parameters in the layout of the objectives."""
        intercepts = xp.reshape(move(self.intercept_, xp), (1, -1))
        slopes = xp.reshape(move(self.coef_, xp), (intercepts.shape[1], -1)).T
        return xp.cast(xp.concat([intercepts, slopes]), xp.double)

    def _keep_fit(self, found: Proposal, needs_float64: bool, objective: LinearObjective) -> None:
        self.method_, rows = found.route, self._kept_as(objective.rows, needs_float64)
        self._keep_penalty(objective.penalty)
        if not rows.uses_float32:  # A result that float32 can hold is finite.
            rows.require_finite(found.x)
        self._keep(found.x, rows)

    def _keep_penalty(self, penalty: Penalty) -> None:
        self.l1_, self.l2_ = penalty.l1, penalty.l2
        vars(self).pop("_scale_", None)
        if penalty.scale is not None:
            self._scale_ = penalty.scale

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


def scale_from(columns: Moments, rows: Rows) -> Array:
    """The factors of a standardised penalty, as a column."""
    xp = rows.xp
    mean, variance = columns.mean[: rows.n_features], columns.squares / columns.weight
    return standard_scale(xp, mean, variance, rows.stored_eps)[:, None]


def _scale_of(rows: Rows) -> Array:
    return scale_from(moments(rows.features().in_float64(), diagonal=True), rows)
