"""Least squares, ridge regression and the lasso."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from xpml.backend import Array
from xpml.base.saving import declare_features
from xpml.base.supervised import Regressor
from xpml.data import Rows
from xpml.files.fields import Fields
from xpml.linalg.moments import Moments
from xpml.linalg.square_roots import ScatterRoot, declare_summary, extended
from xpml.models.linear_base import scale_from
from xpml.models.linear_inference import InferredModel
from xpml.objectives.penalties import Penalty
from xpml.optimize.monitor import Progress
from xpml.solvers.linear.check import USUAL_TOL
from xpml.solvers.linear.from_summary import from_summary


class LinearRegression(InferredModel, Regressor):
    """Minimises (‖θ₀ + Xθ' − y‖² + λ₂‖θ'‖²) / 2m + λ₁‖θ'‖₁ / m, for one target or many.

    Where several θ' fit equally well without a penalty, the result is the shortest.

    Args:
        l2: λ₂, the `alpha` of scikit-learn's `Ridge`; or "auto" or a list, to cross-validate.
        l1: λ₁, which makes coefficients exactly 0. Like `l2`, it may be "auto" or a list.
        cv: For a search: a count of shuffled folds, a splitter, or (train, test) row numbers.
        standardize: Whether each coefficient is penalised times its column's deviation. "auto" is
            true if a penalty is "auto". `coef_` is in your units either way.
        fit_intercept: Whether to fit θ₀, which is never penalised.
        solver: "auto" solves directly, or by conjugate gradients on thousands of sparse columns.
            "lbfgs", "gd", "sgd" and "adam" iterate. `l1` needs "auto", which is proximal Newton.
        learning_rate: For "gd", "sgd" and "adam": "auto", or a number for the textbook update.
        batch_size: The rows in a mini-batch of "sgd" or "adam".
        momentum: For "gd" and "sgd", or Adam's β₁.
        shuffle: Whether each epoch takes the rows in a new random order.
        max_iter: The most steps or epochs that an iterative solver takes.
        tol: The estimated relative gap in cost at which it stops; 0 runs every step.
        verbose: Whether it shows a progress bar.
        callback: Called with a `Progress` after each step; returning `True` ends the fit.
        warm_start: Whether it starts from the last fit.
        random_state: The seed of the batch order.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        coef_: θ', of shape (n,) for a vector y and (k, n) for k columns.
        intercept_: θ₀, a scalar or (k,).
        rank_: The rank of X, centred if there is an intercept; `None` after an iterative fit.
        method_: The route that gave the result, such as "normal equations".
        l1_: The L1 penalty in use.
        l2_: The L2 penalty in use.
        path_: After a search, the `PenaltyPath` of all candidates.

    Example:
        >>> import xpml
        >>> model = xpml.LinearRegression().fit([[1], [2], [3]], [5, 7, 9])
        >>> model.predict([[10]]).round(6).tolist()
        [23.0]
    """

    rank_: int | None
    _summary_: Moments | ScatterRoot | None

    def __init__(
        self,
        l2: float | str | Sequence[float] = 0.0,
        *,
        l1: float | str | Sequence[float] = 0.0,
        cv: Any = 5,
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        momentum: float | str = "auto",
        shuffle: bool = True,
        max_iter: int = 1000,
        tol: float | str = "auto",
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        backend: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._store(locals())

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        n, targets = declare_features(fitted), cls._declare_targets(fitted)
        fitted["coef", "coef_"].finite(*targets, n)
        fitted["intercept", "intercept_"].finite(*targets)
        fitted.nullable("rank", "rank_").whole(0, n)
        cls._declare_fit(fitted, *targets, n)
        declare_summary(resuming, "_summary_", n, targets[0] if targets else 1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (m, n) and y of shape (m,) or (m, k). A weight of 2 is a row twice."""
        descent = self._descent("lbfgs")
        with self._fitting(X, sample_weight, self._is_warm() and not descent.is_automatic) as rows:
            rows = self._with_targets(rows, y)
            found = self._minimise(rows, descent, lambda: rows.targets().mean())
            self.rank_, self._summary_ = found.rank, found.summary
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is exactly that of a direct `fit` on all the rows so far."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            rows = self._with_targets(rows, y)
            l2, standardize = self._streamed_l2()
            summary = self._summary_ = extended(self._last_summary(), rows)
            scale = scale_from(summary.diagonal(), rows) if standardize and l2 else None
            objective = self._objective(rows, Penalty(l2, 0.0, scale))
            with self._monitored(USUAL_TOL) as monitor:
                found, verdict = from_summary(summary, objective)
                monitor.conclude(found.stop, verdict.objection)
                self._keep_fit(found, verdict.needs_float64, objective)
            self.rank_ = found.rank
        return self

    def _keep(self, theta: Array, rows: Rows) -> None:
        super()._keep(theta, rows)
        if not self._target_shape_:
            self.coef_, self.intercept_ = self.coef_[0, :], self.intercept_[0]
