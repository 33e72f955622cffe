"""The `summary` of a linear or logistic fit."""

from typing import Any

from xpml.backend import move
from xpml.data import settings
from xpml.metrics.summary import Summary, summary_of
from xpml.models.linear_base import LinearModel
from xpml.solvers.linear.inference import infer


class InferredModel(LinearModel):
    """A linear model that can say how certain its coefficients are."""

    def summary(
        self, X: Any, y: Any, sample_weight: Any = None, alpha: float = 0.05, robust: bool = False
    ) -> Summary:
        """Standard errors, p-values and 1 − alpha intervals, from the rows of the fit.

        It covers one target or two classes, and needs the extra `stats`. `robust` errors do not
        assume that the model's variance is right. A penalised fit uses the penalised Hessian.

        >>> import xpml
        >>> X, y = [[1], [2], [3], [4], [5]], [2, 4, 5, 4, 5]
        >>> xpml.LinearRegression().fit(X, y).summary(X, y).stderr.round(3).tolist()
        [0.938, 0.283]
        """
        alpha, robust = settings.number("alpha", alpha, 0, 1, "()"), settings.flag("robust", robust)
        with self._reading(X, sample_weight) as (rows, home):
            if self._n_outputs() > 1:
                raise ValueError(
                    f"summary covers one target or two classes, but this model has "
                    f"{self._n_outputs()} outputs: fit a model for each."
                )
            rows, factors = self._with_known_targets(rows, y)
            robust = robust or factors != [1, 1]  # Class weights leave the likelihood behind.
            objective = self._fitted_objective(rows)
            eps = rows.xp.eps(move(self.coef_, rows.xp).dtype)
            found = infer(objective, self._theta(rows.xp), eps, robust, factors)
            names = self.__dict__.get("_columns_") or [f"x{j}" for j in range(rows.n_features)]
            return summary_of(found, objective, names, alpha, robust, home)
