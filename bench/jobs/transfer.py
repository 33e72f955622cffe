"""NumPy in and NumPy out through the GPU, beside the same call on the CPU.

The size at which the ratio passes 1 is where `backend="auto"` should change over.
"""

from functools import partial
from typing import Any

import xpml
from bench.data import Shape
from bench.harness import Job, Peer, Race, Setting


def _round_trip(estimator: type, shape: Shape, setting: Setting) -> Race:
    X, y = shape.classification(Setting(setting.quick))

    def fit_and_answer(backend: str) -> Any:
        model = estimator(backend=backend).fit(X, y)
        return model.predict(X) if hasattr(model, "predict") else model.transform(X)

    peers = [Peer("xpml on the CPU", "numpy", [partial(fit_and_answer, "numpy")])]
    return Race(partial(fit_and_answer, "cupy"), peers, X.nbytes)


JOBS = [
    Job(
        f"{name} fit and answer from NumPy, {shape}",
        partial(_round_trip, estimator, shape),
        on_gpu=True,
    )
    for shape in (Shape(m, 100, "float32") for m in (10_000, 100_000, 1_000_000, 10_000_000))
    for name, estimator in [
        ("linear", xpml.LinearRegression),
        ("logistic", xpml.LogisticRegression),
        ("PCA", partial(xpml.PCA, 10)),
    ]
]
