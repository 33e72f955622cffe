"""The table of a fit's coefficients and their uncertainty."""

from dataclasses import dataclass, field
from typing import Any

from xpml.backend import HOST, Array, Namespace, move
from xpml.extras import optional
from xpml.objectives.linear_model import LinearObjective
from xpml.solvers.linear.inference import Inference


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
    """

    names: list[str]
    coef: Array
    stderr: Array
    statistic: Array
    pvalue: Array
    conf_int: Array
    log_likelihood: float
    aic: float
    _title: str = field(kw_only=True)
    _headings: list[str] = field(kw_only=True)
    _notes: list[str] = field(kw_only=True)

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


def summary_of(
    found: Inference,
    objective: LinearObjective,
    features: list[str],
    alpha: float,
    robust: bool,
    home: Namespace,
) -> Summary:
    """The tests and intervals that follow from standard errors, as arrays on `home`."""
    special = optional("scipy.special", "stats", "summary")
    is_linear, m = objective.loss.is_quadratic, objective.rows.total_weight
    l2 = objective.penalty.l2
    shown = slice(0 if objective.intercept else 1, None)
    coef, stderr = (move(values, HOST)[shown] for values in (found.theta, found.stderr))
    statistic, freedom = coef / stderr, m - found.n_parameters
    if is_linear:
        tail, reach = special.stdtr(freedom, -abs(statistic)), -special.stdtrit(freedom, alpha / 2)
    else:
        tail, reach = special.ndtr(-abs(statistic)), -special.ndtri(alpha / 2)
    interval = HOST.stack([coef - reach * stderr, coef + reach * stderr], axis=1)

    notes = []
    if objective.penalty:
        notes.append(
            f"The fit is penalised (l2={l2:g}), so errors come from the penalised "
            "Hessian. Classical tests need l2=0."
        )
    if objective.rows.weight is not None:
        notes.append(f"Weights count as repeated rows: {m:,.6g} in all.")
    if not HOST.all_finite(stderr):
        notes.append("nan: the data cannot identify the coefficient, or leaves no residual.")
    errors = f"robust (HC{int(is_linear)})" if robust else "classical"
    kind = "Linear" if is_linear else "Logistic"
    arrays = {"coef": coef, "stderr": stderr, "statistic": statistic, "pvalue": 2 * tail}
    return Summary(
        names=["intercept", *features][shown],
        **move(arrays | {"conf_int": interval}, home),
        log_likelihood=found.log_likelihood,
        aic=2 * (found.n_parameters - found.log_likelihood),
        _title=f"{kind} regression on {objective.rows.n_rows:,} rows, {errors} standard errors",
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
