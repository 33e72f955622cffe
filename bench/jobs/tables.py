"""From a raw table, with text columns, to a fit and to one answer.

The peers get their best input: glum a frame of pandas categoricals, made inside its time.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import xpml
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import load, tightening

_NUMBERS = 10
_LEVELS = 2, 3, 5, 10, 20, 50, 100, 210, 400, 700  # 1,500 in all.


def raw_table(m: int, levels: tuple[int, ...] = _LEVELS, seed: int = 0) -> tuple[Any, Any]:
    """Correlated numbers in mixed units, text with common and rare levels, and two classes."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=m)
    numbers = rng.normal(size=(_NUMBERS, m)) + hidden
    logits = rng.normal(size=_NUMBERS) @ numbers / 4
    units = np.geomspace(0.1, 1000, _NUMBERS)
    columns = {f"number {j}": (numbers[j] + 2) * units[j] for j in range(_NUMBERS)}
    for j, count in enumerate(levels):
        # Each leans on the hidden factor, and the first levels are the commonest.
        share = 1 / (1 + np.exp(-1.5 * rng.normal(size=m) - 0.7 * hidden))
        codes = (count * share**2).astype(int)
        logits += rng.normal(0, 0.4, count)[codes]
        names = np.array([f"level {i}" for i in range(count)], object)
        columns[f"text {j}"] = names[codes]
    return pd.DataFrame(columns), (logits + rng.logistic(size=m) > 0).astype(int)


def _texts(X: Any) -> list[str]:
    return [name for name in X if name.startswith("text")]


def _sklearn_encoder(X: Any, scale: bool = False) -> Any:
    numbers = [load("sklearn.impute.SimpleImputer")(strategy="median")]
    numbers += [load("sklearn.preprocessing.StandardScaler")()] * scale
    return load("sklearn.compose.make_column_transformer")(
        (load("sklearn.preprocessing.OneHotEncoder")(handle_unknown="ignore"), _texts(X)),
        remainder=load("sklearn.pipeline.make_pipeline")(*numbers),
    )


def _sklearn(X: Any, **settings: Any) -> Any:
    logistic = load("sklearn.linear_model.LogisticRegression")(max_iter=10_000, **settings)
    return load("sklearn.pipeline.make_pipeline")(_sklearn_encoder(X, scale=True), logistic)


def _categorical(X: Any) -> Any:
    return X.astype(dict.fromkeys(_texts(X), "category"))


def _glum(X: Any, y: Any) -> Iterator[Run]:
    estimator = partial(load("glum.GeneralizedLinearRegressor"), family="binomial", l1_ratio=0)
    yield from tightening(
        lambda tol: estimator(alpha=1 / len(X), gradient_tol=tol).fit(_categorical(X), y)
    )


def _ours() -> Any:
    return xpml.Pipeline([xpml.TableEncoder(min_count=1), xpml.LogisticRegression()])


def _fit(setting: Setting) -> Race:
    X, y = raw_table(setting.rows(500_000))

    def cost(model: Any) -> float:
        """A number's coefficient adds under 1e-6 of it, whether or not the column is scaled."""
        if hasattr(model, "predict_proba"):
            chance, coef = model.predict_proba(X)[:, 1], model[-1].coef_
        else:
            chance, coef = model.predict(_categorical(X)), model.coef_
        return float(np.sum(coef**2) / 2 - np.log(np.where(y, chance, 1 - chance)).sum()) / len(y)

    def sklearn(solver: str) -> Peer:
        attempts = tightening(lambda tol: _sklearn(X, solver=solver, tol=tol).fit(X, y))
        return Peer(f"sklearn {solver}", "sklearn", attempts)

    peers = [Peer("glum", "glum", _glum(X, y)), sklearn("newton-cholesky")]
    return Race(lambda: _ours().fit(X, y), peers, int(X.memory_usage(deep=True).sum()), cost)


def _encoding(setting: Setting) -> Race:
    X = raw_table(setting.rows(500_000))[0]
    peer = Peer("sklearn", "sklearn", [lambda: _sklearn_encoder(X).fit_transform(X)])
    size = int(X.memory_usage(deep=True).sum())
    return Race(lambda: xpml.TableEncoder().fit_transform(X), [peer], size)


def _one_row(setting: Setting) -> Race:
    X = raw_table(20_000)[0]
    ours, row = xpml.TableEncoder().fit(X), X[:1]

    def attempts() -> Iterator[Run]:
        yield partial(_sklearn_encoder(X).fit(X).transform, row)

    return Race(lambda: ours.transform(row), [Peer("sklearn", "sklearn", attempts())], 0)


def _one_record(setting: Setting) -> Race:
    import pandas as pd

    X, y = raw_table(setting.rows(20_000), (2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5))
    ours, text = _ours().fit(X, y), X.iloc[0].to_json()

    def attempts() -> Iterator[Run]:
        model = _sklearn(X).fit(X, y)
        yield lambda: model.predict_proba(pd.DataFrame([json.loads(text)]))

    peers = [Peer("sklearn", "sklearn", attempts())]
    return Race(lambda: ours.predict_proba(json.loads(text)), peers, 0)


def _many_levels(setting: Setting) -> Race:
    X, y = raw_table(setting.rows(1_000_000), (50_000,))
    peer = Peer("sklearn", "sklearn", [lambda: _sklearn(X).fit(X, y)])
    return Race(lambda: _ours().fit(X, y), [peer], int(X.memory_usage(deep=True).sum()))


JOBS = [
    Job(name, prepare, floor, section="Raw tables")
    for name, prepare, floor in [
        ("table to logistic, 500,000 × 20 with 1,500 levels", _fit, 2),
        ("table to logistic, 1M × 11 with 50,000 levels", _many_levels, None),
        ("encoding that table of 500,000 × 20", _encoding, 10),
        ("encoding one row of it", _one_row, 10),
        ("one JSON record of 22 columns to probabilities", _one_record, 10),
    ]
]
