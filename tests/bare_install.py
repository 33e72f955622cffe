"""Fit, save and load every model without any extra. Run by `nox -s package`."""

import importlib.resources
import sys
from pathlib import Path

import numpy as np

import xpml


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
for model, features, targets in [
    (xpml.LinearRegression(), X, y),
    (xpml.LogisticRegression(), X, y > 0),
    (xpml.MLPClassifier(random_state=0), X, y > 0),
    (xpml.MLPRegressor(random_state=0), X, y),
    (xpml.CollaborativeFilter(l2=0.01, random_state=0), pairs, pairs.sum(axis=1)),
]:
    model.fit(features, targets).save("model.npz")
    assert xpml.load("model.npz").score(features, targets) > 0.95, model
for model, width in [(xpml.PCA(2), 2), (xpml.StandardScaler(), 3), (xpml.PolynomialFeatures(), 9)]:
    model.fit(X).save("model.npz")
    assert xpml.load("model.npz").transform(X).shape == (200, width), model
xpml.GaussianAnomalyDetector().fit(X).save("model.npz")
assert xpml.load("model.npz").is_anomaly([[0, 0, 0], [9, 9, 9]]).tolist() == [False, True]

assert_asks_for("plot", lambda: xpml.plot.loss_curve([3, 2, 1]))
assert_asks_for("stats", lambda: xpml.LinearRegression().fit(X, y).summary(X, y))
assert_asks_for("cuda12", lambda: xpml.set_backend("cupy"))
print(f"xpml {xpml.__version__} works from {Path(xpml.__file__).parent}")
