"""The held-out error of a default network, beside scikit-learn's network and a tuned linear model.

    python -m bench.network_quality [--cache FILE] [TABLE ...]

Prints the table in docs/neural-networks.md. The error is the log loss, or the squared error over
the variance of y, on a quarter of the rows, averaged over a few random splits.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, linear_model, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpml
from bench.data import DATA

#: Each file's target, whether that is a class, and the columns that are ids or give it away.
FILES = {
    "ames": ("SalePrice", False, ["Unnamed: 0", "Order", "PID"]),
    "credit": ("Status", True, []),
    "diamonds": ("price", False, []),
    "mpg": ("mpg", False, ["name"]),
    "penguins": ("species", True, []),
    "taxis": ("tip", False, ["pickup", "dropoff", "total", "pickup_zone", "dropoff_zone"]),
    "telco": ("Churn", True, ["customerID"]),
    "titanic": ("survived", True, ["alive"]),
}
#: scikit-learn's bundled sets, and whether each has classes.
BUNDLED = {
    "breast_cancer": True,
    "diabetes": False,
    "digits": True,
    "iris": True,
    "linnerud": False,
    "wine": True,
}
_FIXED_L2 = 0.1  # A light penalty, which suits data with little noise.


def table(name: str) -> tuple[Any, Any, bool]:
    """X, y and whether y holds classes. Text becomes dummy columns, and a gap the median."""
    if name in BUNDLED:
        return *getattr(datasets, f"load_{name}")(return_X_y=True), BUNDLED[name]
    target, has_classes, dropped = FILES[name]
    frame = pd.read_csv(DATA / "tables" / f"{name}.csv", na_values=[" "]).drop(columns=dropped)
    if name == "credit":  # Its categories are numbered, and it has codes for what is unknown.
        frame = frame[frame[target] > 0].replace(99999999, np.nan)
        frame = frame.astype(dict.fromkeys(["Home", "Marital", "Records", "Job"], str))
    y, X = frame.pop(target).to_numpy(), pd.get_dummies(frame, dtype=float)
    y = np.unique(y, return_inverse=True)[1] if has_classes else y.astype(float)
    return X.fillna(X.median()).to_numpy(float), y, has_classes


def splits(X: Any, y: Any, has_classes: bool) -> Iterator[list[Any]]:
    """A small table's error is noisy, so it gets more splits."""
    for seed in range(1 if len(X) > 10_000 else 3 if len(X) > 1000 else 40):
        yield train_test_split(X, y, random_state=seed, stratify=y if has_classes else None)


def sklearn_network(has_classes: bool, seed: int) -> Any:
    kind = neural_network.MLPClassifier if has_classes else neural_network.MLPRegressor
    model = make_pipeline(StandardScaler(), kind(random_state=seed))
    return model if has_classes else TransformedTargetRegressor(model, transformer=StandardScaler())


def tuned_linear(has_classes: bool, seed: int) -> Any:
    logistic = linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    ridge = linear_model.RidgeCV(np.logspace(-3, 5, 33))
    return make_pipeline(StandardScaler(), logistic if has_classes else ridge)


def ours(**settings: Any) -> Callable[[bool, int], Any]:
    kinds = xpml.MLPRegressor, xpml.MLPClassifier
    return lambda has_classes, seed: kinds[has_classes](random_state=seed, **settings)


def measured(name: str, build: Callable[[bool, int], Any]) -> dict[str, float]:
    """The mean held-out error, score and processor time of a model on a table."""
    X, y, has_classes = table(name)
    found = []
    for seed, (X_fit, X_test, y_fit, y_test) in enumerate(splits(X, y, has_classes)):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            model = build(has_classes, seed).fit(X_fit, y_fit)
        seconds = time.process_time() - start
        if has_classes:
            error = metrics.log_loss(y_test, model.predict_proba(X_test))
        else:
            error = np.mean((model.predict(X_test) - y_test) ** 2 / y.var(axis=0))
        found.append((error, model.score(X_test, y_test), seconds))
    return dict(zip(("error", "score", "seconds"), np.mean(found, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*FILES, *BUNDLED])
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' errors")
    given = parser.parse_args()
    cache = json.loads(given.cache.read_text()) if given.cache and given.cache.exists() else {}
    print('| Table | scikit-learn | Linear | `l2=0.1` | `"auto"` | Error ratio | Time ratio |')
    print("| --- | --- | --- | --- | --- | --- | --- |")
    ratios = []
    for name in given.tables:
        if name in FILES and not (DATA / "tables" / f"{name}.csv").exists():
            continue
        if name not in cache:
            cache[name] = [
                measured(name, peer)["error"] for peer in (sklearn_network, tuned_linear)
            ]
            if given.cache:
                given.cache.write_text(json.dumps(cache))
        fixed, automatic = measured(name, ours(l2=_FIXED_L2)), measured(name, ours())
        ratios.append(automatic["error"] / min(cache[name]))
        errors = [f"{error:.3g}" for error in (*cache[name], fixed["error"], automatic["error"])]
        cells = [
            name,
            *errors,
            f"{ratios[-1]:.2f}",
            f"{automatic['seconds'] / fixed['seconds']:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean of the error ratios: {np.exp(np.mean(np.log(ratios))):.2f}")


if __name__ == "__main__":
    main()
