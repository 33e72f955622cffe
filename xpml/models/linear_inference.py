"""The `summary` of a linear or logistic fit."""

from typing import Any

from xpml.backend import move
from xpml.data import Rows, chunks, settings
from xpml.data.arrays import as_array, is_float, require_rows
from xpml.data.ids import read_ids
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels
from xpml.data.spelling import require_distinct_text
from xpml.data.targets import called
from xpml.metrics.summary import Summary, summary_of
from xpml.models.linear_base import LinearModel
from xpml.solvers.linear.inference import Errors, infer


class InferredModel(LinearModel):
    """A linear model that can say how certain its coefficients are."""

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        alpha: float = 0.05,
        robust: bool = False,
        *,
        groups: Any = None,
    ) -> Summary:
        """Standard errors, p-values and 1 − alpha intervals, from the rows of the fit.

        It covers one target or two classes, and needs the extra `stats`. `robust` errors do not
        assume that the model's variance is right. `groups`, a label for each of the m rows, gives
        cluster-robust errors, which also let the rows of a group depend on each other. A fit with
        `l2` uses the penalised Hessian; one with `l1` has no summary.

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
            require_aligned(rows.indexes, y=y, groups=groups)
            rows, factors = self._with_known_targets(rows, y)
            robust = robust or factors != [1, 1]  # Class weights leave the likelihood behind.
            errors = Errors(robust, factors, None if groups is None else _read_groups(rows, groups))
            objective = self._fitted_objective(rows)
            eps = rows.xp.eps(move(self.coef_, rows.xp).dtype)
            found = infer(objective, self._theta(rows.xp), eps, errors)
            return summary_of(found, objective, self.__dict__.get("_columns_"), alpha, home)


def _read_groups(rows: Rows, groups: Any) -> Labels:
    name = called(groups, "groups")
    if rows.is_local or not chunks.is_chunked(groups):
        require_rows(groups := as_array(groups, name), name, rows.n_rows)
    if tuple(groups.shape[1:]) not in ((), (1,)):
        raise ValueError(
            f"{name} must have one label for each row, but has shape {tuple(groups.shape)}: "
            "errors are clustered in one way only."
        )
    if not chunks.is_chunked(groups) and is_float(groups):  # Rounding may have merged some.
        groups = read_ids(groups if groups.ndim == 1 else groups[:, 0], rows.xp, name).codes
    labels = rows.read_labels(groups, name)
    require_distinct_text(labels.classes, name)
    return labels
