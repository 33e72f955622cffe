"""The held-out quality of a default pipeline on raw tables, beside one built by hand.

    python -m bench.table_quality [TABLE ...]

Prints the table in docs/raw-tables.md. xpml gets each file as `read_csv` gives it. scikit-learn's
pipeline gets blanks and dates parsed, ids dropped and gaps filled, and its penalty tuned.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xpml
from bench.data import DATA

#: Each file's target, whether that is a class, the columns that give it away, and its ids.
FILES = {
    "ames": ("SalePrice", False, [], ["Unnamed: 0", "Order", "PID"]),
    "credit": ("Status", True, [], []),
    "diamonds": ("price", False, [], []),
    "mpg": ("mpg", False, [], ["name"]),
    "penguins": ("species", True, [], []),
    "taxis": ("tip", False, ["total"], []),
    "telco": ("Churn", True, [], ["customerID"]),
    "titanic": ("survived", True, ["alive"], []),
}


def raw(name: str, library: Any) -> tuple[Any, Any]:
    """X as `read_csv` gives it, and y."""
    target, _, giveaways, _ = FILES[name]
    frame = library.read_csv(DATA / "tables" / f"{name}.csv")
    kept = [column for column in frame.columns if column not in (target, *giveaways)]
    return frame[kept], frame[target].to_numpy()


def cleaned(name: str) -> pd.DataFrame:
    X = raw(name, pd)[0].drop(columns=FILES[name][3])
    if name == "telco":
        X["TotalCharges"] = pd.to_numeric(X["TotalCharges"], errors="coerce")
    if name == "taxis":
        start, end = (pd.to_datetime(X.pop(column)) for column in ("pickup", "dropoff"))
        X["minutes"] = (end - start).dt.total_seconds() / 60
        X["hour"], X["weekday"] = start.dt.hour.astype(str), start.dt.day_name()
    return X.astype(dict.fromkeys(X.select_dtypes(bool), float))


def by_hand(has_classes: bool) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        sparse_threshold=0,
    )
    logistic = linear_model.LogisticRegressionCV(Cs=17, scoring="neg_log_loss", max_iter=1000)
    ridge = linear_model.RidgeCV(np.logspace(-3, 5, 33))
    return make_pipeline(encoder, logistic if has_classes else ridge)


def ours(has_classes: bool) -> Any:
    kind = xpml.LogisticRegression if has_classes else xpml.LinearRegression
    return xpml.Pipeline([xpml.TableEncoder(), kind(l2="auto")])


def measured(model: Any, X: Any, y: Any, has_classes: bool) -> tuple[float, float]:
    """The mean score (accuracy or R²) and loss (log loss or RMSE) on held-out quarters."""
    splits = ShuffleSplit(
        3 if len(y) > 10_000 else 10 if len(y) > 1000 else 30, test_size=0.25, random_state=0
    )
    found = []
    for train, test in splits.split(y):
        if has_classes:  # The status of one row of "credit" is unknown, which makes a third class.
            _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
            test = test[counts[codes[test]] > 1]
            train = train if isinstance(model, xpml.Pipeline) else train[counts[codes[train]] > 1]
        X_fit, X_test = (X.iloc[rows] if hasattr(X, "iloc") else X[rows] for rows in (train, test))
        truth, guess = y[test], model.fit(X_fit, y[train]).predict(X_test)
        if has_classes:
            loss = metrics.log_loss(truth, model.predict_proba(X_test), labels=model.classes_)
            found.append((metrics.accuracy_score(truth, guess), loss))
        else:
            found.append(
                (metrics.r2_score(truth, guess), metrics.root_mean_squared_error(truth, guess))
            )
    score, loss = np.mean(found, axis=0).tolist()
    return score, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(FILES))
    print("| Table | Measure | By hand | xpml on pandas | xpml on Polars |")
    print("| --- | --- | --- | --- | --- |")
    for name in parser.parse_args().tables:
        has_classes, y = FILES[name][1], raw(name, pd)[1]
        with warnings.catch_warnings(action="ignore"):
            found = [measured(by_hand(has_classes), cleaned(name), y, has_classes)]
        found += [measured(ours(has_classes), *raw(name, one), has_classes) for one in (pd, pl)]
        cells = " | ".join(f"{score:.4f}, {loss:.5g}" for score, loss in found)
        print(
            f"| {name} | {'accuracy, log loss' if has_classes else 'R², RMSE'} | {cells} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
