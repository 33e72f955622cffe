"""Binary, one-vs-all and softmax logistic regression."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from xpml.base.classifier import Classifier
from xpml.base.saving import declare_features
from xpml.files.fields import Fields
from xpml.models.linear_inference import InferredModel
from xpml.objectives.penalties import Penalty
from xpml.optimize.monitor import Progress
from xpml.optimize.streams import IMPLIED_ROWS, Stream
from xpml.solvers.linear.streams import linear_epoch


class LogisticRegression(InferredModel, Classifier):
    """Minimises the mean cross-entropy of the logits θ₀ + Xθ', plus (λ₂‖θ'‖² / 2 + λ₁‖θ'‖₁) / m.

    Features need no scaling: the solver adapts to their units, and λ stays in yours.

    Args:
        l2: λ₂, which is `1 / C` in scikit-learn; or "auto" or a list, to cross-validate.
        l1: λ₁, which makes coefficients exactly 0. Like `l2`, it may be "auto" or a list.
        cv: For a search: a count of shuffled folds, a splitter, or (train, test) row numbers.
        standardize: Whether each coefficient is penalised times its column's deviation. "auto" is
            true if a penalty is "auto". `coef_` is in your units either way.
        fit_intercept: Whether to fit θ₀, which is never penalised.
        multiclass: For three or more classes, "softmax", or "one_vs_all" for a sigmoid each.
        class_weight: "balanced", or a dict from label to a factor on its rows' weights.
        solver: "lbfgs", "gd", "sgd" or "adam". "auto" is L-BFGS, or Newton's method on small data.
            `l1` needs "auto", which is then proximal Newton.
        learning_rate: For "gd", "sgd" and "adam": "auto", or a number for the textbook update.
        batch_size: The rows in a mini-batch of "sgd" or "adam".
        momentum: For "gd" and "sgd", or Adam's β₁.
        shuffle: Whether each epoch takes the rows in a new random order.
        max_iter: The most steps or epochs to take.
        tol: The estimated relative gap in cost at which to stop; 0 runs every step.
        verbose: Whether to show a progress bar.
        callback: Called with a `Progress` after each step; returning `True` ends the fit.
        warm_start: Whether to start from the last fit.
        random_state: The seed of the batch order.
        backend: "numpy", "cupy" or "auto". By default the fit runs where X lives.
        dtype: "float32" or "float64". By default float32 stays, and the rest is float64.

    Attributes:
        classes_: The labels, sorted.
        coef_: θ', of shape (1, n) for two classes and otherwise (classes, n).
        intercept_: θ₀, of shape (1,) or (classes,).
        l1_: The L1 penalty in use.
        l2_: The L2 penalty in use.
        path_: After a search, the `PenaltyPath` of all candidates.

    Example:
        >>> import xpml
        >>> X, y = [[1], [2], [8], [9]], ["low", "low", "high", "high"]
        >>> model = xpml.LogisticRegression().fit(X, y)
        >>> model.predict([[0], [10]]).tolist()
        ['low', 'high']
    """

    _stream_: Stream

    def __init__(
        self,
        l2: float | str | Sequence[float] = 1.0,
        *,
        l1: float | str | Sequence[float] = 0.0,
        cv: Any = 5,
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        multiclass: str = "softmax",
        class_weight: Any = None,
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
        n, coef = declare_features(fitted), fitted["coef", "coef_"]
        k = coef.finite(None, n).shape[0]
        coef.require(k not in (0, 2), "one row, or one for each of three or more classes")
        fitted["intercept", "intercept_"].finite(k)
        cls._declare_classes(fitted, k)
        cls._declare_fit(fitted, k, n)
        resuming["stream", "_stream_"].record(Stream, n, k, (1 + n) * k)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (m, n) and m labels of any type. A weight of 2 is a row twice."""
        with self._fitting(X, sample_weight, self._is_warm()) as rows:
            rows, totals = self._with_labels(rows, y)
            descent = self._descent("lbfgs")
            priors = rows.xp.asarray(self._prior_logits(totals), dtype=rows.xp.double)
            self._minimise(rows, descent, lambda: priors)
            self._stream_ = Stream(rows.total_weight, rows.n_rows, rows.n_rows)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one stochastic epoch on these rows. The first call needs all the `classes`."""
        if self._adds_nothing(sample_weight):
            return self
        with self._fitting(X, sample_weight, resume=True) as rows:
            rows, xp = self._with_batch_labels(rows, y, classes), rows.xp
            is_first, descent = not hasattr(self, "coef_"), self._online_descent()
            known = 0 if is_first else IMPLIED_ROWS  # A `coef_` set by hand comes with no stream.
            stream = getattr(self, "_stream_", Stream(known, known, known)).including(rows)
            rows = self._kept_as(rows, self._needs_float64_ or stream.outgrows(rows))
            l2, standardize = self._streamed_l2()
            if standardize and l2 and self._scale_ is None:
                raise ValueError(
                    "partial_fit cannot standardise by rows that it has yet to see: call fit "
                    "first, or scale X and set standardize=False."
                )
            objective = self._objective(
                rows, Penalty(l2, 0.0, self._scale_ if standardize else None)
            )
            self._keep_penalty(objective.penalty)
            theta = xp.zeros((1 + rows.n_features, rows.n_outputs), dtype=xp.double)
            theta = theta if is_first else self._start(objective)
            theta, cost, self._stream_ = linear_epoch(objective, theta, descent, stream)
            rows.require_finite(xp.cast(theta, rows.dtype))
            self._keep(theta, rows)
            self.method_ = f"{descent.solver}, streamed"
            self._record_epoch(cost)
        return self

    def _prior_logits(self, totals: list[float]) -> list[float]:
        """The best intercepts when all slopes are 0."""
        logs = [math.log(total) for total in totals]
        if self._is_softmax_:
            middle = sum(logs) / len(logs)
            return [log - middle for log in logs]
        if len(totals) == 2:
            return [logs[1] - logs[0]]
        whole = sum(totals)
        return [math.log(total / max(whole - total, 1e-16 * whole)) for total in totals]
