"""The table of a fit's coefficients and their uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.data import chunks, settings
from xpml.data.sources import rows_of
from xpml.data.tables import read_table
from xpml.extras import optional
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.linear.inference import Inference
from xpml.solvers.linear.uncertainty import Uncertainty

_FEW_GROUPS = 40  # The usual rule of thumb for cluster-robust errors is 30 to 50.


@dataclass(frozen=True)
class _Intervals:
    """What `interval` needs of a fit, which the model may since have replaced."""

    uncertainty: Uncertainty
    columns: list[str] | None
    is_logit: bool
    kinds: dict[str, tuple[float, float]]  # The deviations to each end, and any added variance.
    prepare: Callable[[Any], Any] | None = None  # A pipeline's earlier steps.

    def __call__(self, X: Any, kind: str) -> Array:
        reach, noise = self.kinds[settings.choice("kind", kind, *self.kinds)]
        X = self.prepare(X) if self.prepare else X
        X, names = read_table(X, expected=self.columns, sparse=True, lazy=True)
        if X.shape[1] != (n := self.uncertainty.centre.shape[0]):
            raise ValueError(
                f"X has {X.shape[1]} features, but the summary is of {n}: pass the columns that "
                "the model was fitted on."
            )

        def answer(first_row: int, X: Array) -> Array:
            with (xp := namespace_of(X)).active():
                rows = rows_of(xp, X, xp.double, names, first_row)
                return move(self.uncertainty, xp).intervals(rows, reach, noise, self.is_logit)

        return chunks.mapped(answer, X)


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What `summary` returns. The arrays are float64, with the intercept first if there is one.

    Attributes:
        names: The coefficients' names.
        coef: Their values.
        stderr: Their standard errors; NaN, like what follows, where the data cannot identify one,
            or where both it and the residuals are only rounding.
        statistic: coef / stderr, which is t for a linear model and z for a logistic one.
        pvalue: The two-sided chance of so large a statistic if the coefficient were 0.
        conf_int: The intervals, with a column for each end.
        log_likelihood: That of the rows, without any penalty; NaN if they are fitted exactly.
        aic: 2 (parameters − log_likelihood). Penalised coefficients count in part.
        r_squared: The share of y's variance that a linear fit explains; of its mean square, if the
            fit has no intercept and its columns cannot make one. NaN for a logistic fit, like the
            next two, and if y does not vary.
        adjusted_r_squared: The same, with both variances divided by their degrees of freedom.
        f_pvalue: The chance of so good a fit if every slope were 0, by the summary's own errors.
    """

    names: list[str]
    coef: Array
    stderr: Array
    statistic: Array
    pvalue: Array
    conf_int: Array
    log_likelihood: float
    aic: float
    r_squared: float
    adjusted_r_squared: float
    f_pvalue: float
    _intervals: _Intervals = field(kw_only=True)
    _title: str = field(kw_only=True)
    _headings: list[str] = field(kw_only=True)
    _notes: list[str] = field(kw_only=True)

    @cached_property
    def covariance(self) -> Array:
        """That of `coef`, of shape (p, p), with NaN in the row and column of a NaN `stderr`."""
        with (xp := namespace_of(self.coef)).active():
            whole = self._intervals.uncertainty.covariance(xp)
            first = whole.shape[0] - len(self.names)
            return whole[first:, first:]

    def interval(self, X: Any, kind: str = "prediction") -> Array:
        """The low and high ends, of shape (m, 2), for X of shape (m, n), at the summary's level.

        For a linear fit, "prediction" covers a new row's y, and "mean" its expected value. For a
        logistic fit both cover the probability of `classes_[1]`. A row gets NaN if it breaks a
        dependence between the fit's columns, since the data then says nothing about it.

        >>> import xpml
        >>> X, y = [[1], [2], [3], [4], [5]], [2, 4, 5, 4, 5]
        >>> summary = xpml.LinearRegression().fit(X, y).summary(X, y)
        >>> summary.interval([[3]], kind="mean").round(2).tolist()
        [[2.73, 5.27]]
        """
        return self._intervals(X, kind)

    def to_dict(self) -> dict[str, list[Any]]:
        """The table's columns, as `pandas.DataFrame` and `polars.DataFrame` take them."""
        low, high = move(self.conf_int, HOST).T.tolist()
        shown = "coef", "stderr", "statistic", "pvalue"
        columns = {name: move(getattr(self, name), HOST).tolist() for name in shown}
        return {"name": list(self.names), **columns, "low": low, "high": high}

    def __repr__(self) -> str:
        table = [["", *self._headings]]
        for name, *numbers in zip(*self.to_dict().values(), strict=True):
            shown = name if name.isprintable() else repr(name)  # No control codes for a terminal.
            table.append([shown, *map(format, numbers, [".6g", ".4g", ".2f", ".3g", ".6g", ".6g"])])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in table
        ]
        fit = f"log-likelihood {self.log_likelihood:.6g}, AIC {self.aic:.6g}"
        return "\n".join([self._title, *lines, fit, *self._notes])


def with_preparation(summary: Summary, prepare: Callable[[Any], Any], notes: list[str]) -> Summary:
    """The summary with more notes, whose `interval` passes X through `prepare` first."""
    intervals = replace(summary._intervals, prepare=prepare)
    return replace(summary, _intervals=intervals, _notes=[*summary._notes, *notes])


def summary_of(
    found: Inference,
    objective: LinearObjective,
    columns: list[str] | None,
    alpha: float,
    home: Namespace,
) -> Summary:
    """The tests and intervals that follow from standard errors, as arrays on `home`."""
    special = optional("scipy.special", "stats", "summary")
    rows, is_linear, fit = objective.rows, objective.loss.is_quadratic, found.explained
    shown = slice(0 if objective.intercept else 1, None)
    coef = move(found.uncertainty.theta, HOST)[shown, 0]
    stderr = move(found.uncertainty.stderr(rows.xp), HOST)[shown]
    statistic, residual_freedom = coef / stderr, rows.total_weight - found.n_parameters
    freedom = residual_freedom if found.n_groups is None else found.n_groups - 1
    if is_linear:
        tail = special.stdtr(freedom, -abs(statistic))
        reach, reach_of_y = (-special.stdtrit([freedom, residual_freedom], alpha / 2)).tolist()
        kinds = {"prediction": (reach_of_y, found.noise), "mean": (reach, 0.0)}
    else:
        tail, reach = special.ndtr(-abs(statistic)), -float(special.ndtri(alpha / 2))
        kinds = {"prediction": (reach, 0.0), "mean": (reach, 0.0)}
    interval = HOST.stack([coef - reach * stderr, coef + reach * stderr], axis=1)
    f_pvalue = float(special.fdtrc(fit.n_tested, freedom, fit.f_statistic))

    notes = _notes(found, objective, stderr)
    if is_linear:
        shares = f"R² {fit.r_squared:.4g}, adjusted {fit.adjusted_r_squared:.4g}"
        notes.insert(0, f"{shares}, F test p {f_pvalue:.3g}")
    arrays = {"coef": coef, "stderr": stderr, "statistic": statistic, "pvalue": 2 * tail}
    return Summary(
        names=["intercept", *(columns or [f"x{j}" for j in range(rows.n_features)])][shown],
        **move(arrays | {"conf_int": interval}, home),
        log_likelihood=found.log_likelihood,
        aic=2 * (found.n_parameters - found.log_likelihood),
        r_squared=fit.r_squared,
        adjusted_r_squared=fit.adjusted_r_squared,
        f_pvalue=f_pvalue,
        _intervals=_Intervals(move(found.uncertainty, home), columns, not is_linear, kinds),
        _title=_title(found, objective),
        _headings=[
            "coef",
            "stderr",
            "t" if is_linear else "z",
            "p",
            f"{50 * alpha:g}%",
            f"{100 - 50 * alpha:g}%",
        ],
        _notes=notes,
    )


def _title(found: Inference, objective: LinearObjective) -> str:
    is_linear, size = objective.loss.is_quadratic, f"{objective.rows.n_rows:,} rows"
    errors = f"robust (HC{int(is_linear)})"
    if found.n_groups is not None:
        size, errors = f"{size} in {found.n_groups:,} groups", "cluster-robust"
    elif isinstance(found.uncertainty.M, float):
        errors = "classical"
    return f"{'Linear' if is_linear else 'Logistic'} regression on {size}, {errors} standard errors"


def _notes(found: Inference, objective: LinearObjective, stderr: Array) -> list[str]:
    notes, penalty = [], objective.penalty
    if penalty:
        scaled = "" if penalty.scale is None else ", on standardised columns"
        notes.append(
            f"The fit is penalised (l2={penalty.l2:g}{scaled}), so errors come from the penalised "
            "Hessian. Classical tests need l2=0."
        )
    if objective.rows.weight is not None:
        notes.append(f"Weights count as repeated rows: {objective.rows.total_weight:,.6g} in all.")
    if found.n_groups is not None and found.n_groups < _FEW_GROUPS:
        notes.append(f"With fewer than {_FEW_GROUPS} groups, these errors tend to be too small.")
    if not HOST.all_finite(stderr):
        notes.append("nan: the data cannot identify the coefficient, or leaves no residual.")
    return notes
