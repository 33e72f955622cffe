"""Any library's linear model, judged in float64 by one formula."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from bench.data import to_host


def parameters(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, with a column for each output, and the intercepts."""
    parts = getattr(model, "estimators_", [model])
    slopes = np.vstack([to_host(part.coef_) for part in parts]).T
    return slopes.astype(float), np.hstack([to_host(part.intercept_) for part in parts]).astype(
        float
    )


def blocks_of_logits(model: Any, X: Any, y: Any) -> Iterator[tuple[Any, Any]]:
    xp = array_namespace(y)
    slopes, intercepts = map(xp.asarray, parameters(model))
    size = 50_000 if xp.__name__.endswith("cupy") or hasattr(X, "nnz") else 500_000 // X.shape[1]
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        yield X[rows].astype(float) @ slopes + intercepts, y[rows]


def penalty(model: Any, l2: float) -> float:
    return l2 / 2 * float(np.sum(parameters(model)[0] ** 2))


def squared_cost(X: Any, y: Any, l2: float, model: Any) -> float:
    total = sum(float(((z[:, 0] - part) ** 2).sum()) for z, part in blocks_of_logits(model, X, y))
    return (total / 2 + penalty(model, l2)) / len(y)


def logistic_cost(X: Any, y: Any, l2: float, is_softmax: bool, model: Any) -> float:
    xp, total = array_namespace(y), 0.0
    classes = xp.unique(y)
    for z, part in blocks_of_logits(model, X, y):
        is_true = part[:, None] == classes[-z.shape[1] :]
        if is_softmax:
            z = z - z.max(axis=1, keepdims=True)
            total += float(xp.log(xp.exp(z).sum(axis=1)).sum() - (z * is_true).sum())
        else:
            total += float(xp.logaddexp(0, xp.where(is_true, -z, z)).sum())
    return (total + penalty(model, l2)) / len(y)
