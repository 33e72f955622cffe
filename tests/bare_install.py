"""Fit, save and load every model without any extra. Run by `nox -s package`."""

import importlib.resources
import sys
from pathlib import Path

import numpy as np

import xpml
from xpml.base.saving import MODELS


def assert_asks_for(extra, call):
    message = ""
    try:
        call()
    except (ImportError, xpml.BackendUnavailableError) as error:
        message = str(error)
    assert f'pip install "xpml[{extra}]"' in message, message


assert Path(xpml.__file__).is_relative_to(Path(sys.prefix).resolve())
assert (importlib.resources.files("xpml") / "py.typed").is_file()

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
y = X @ [1, 2, 3]
pairs = np.argwhere(np.ones((20, 10)))
for kind in MODELS.values():
    features, targets = X, y > 0 if kind._kind == "classifier" else y
    model = kind(random_state=0) if "random_state" in kind().get_params() else kind()
    if kind is xpml.CollaborativeFilter:
        model.l2, features, targets = 0.01, pairs, pairs.sum(axis=1)
    model.fit(features, targets).save("model.npz")
    loaded, method = xpml.load("model.npz"), "predict" if hasattr(kind, "predict") else "transform"
    assert np.allclose(getattr(loaded, method)(features), getattr(model, method)(features)), model
    if kind._kind in ("classifier", "regressor"):
        assert loaded.score(features, targets) > 0.95, model

customers = [{"plan": plan, "age": 20 + i % 50} for i, plan in enumerate(["basic", "plus"] * 50)]
churn = xpml.Pipeline([xpml.TableEncoder(), xpml.LogisticRegression(l2="auto")])
churn.fit(customers, ["leaves", "stays"] * 50).save("churn.npz")
assert xpml.load("churn.npz").predict({"plan": "plus", "age": None}).tolist() == ["stays"]

assert_asks_for("plot", lambda: xpml.plot.loss_curve([3, 2, 1]))
assert_asks_for("stats", lambda: xpml.LinearRegression().fit(X, y).summary(X, y))
assert_asks_for("cuda12", lambda: xpml.set_backend("cupy"))
print(f"xpml {xpml.__version__} works from {Path(xpml.__file__).parent}")
