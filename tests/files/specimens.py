"""A small model in each state that a file can hold, and what each answers.

`python -m tests.files.specimens FOLDER` writes them. The folder of a released format version is
permanent: never write it again.
"""

import datetime
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import xpml

STEPS = np.arange(1.0, 41.0)[:, None]
X = np.sin(STEPS * [1.0, 2.3, 3.7]) * [1, 10, 0.1] + [0, 50, 0]
Y = X @ [[1, 0], [0.2, 1], [5, 2]] + np.cos(5 * STEPS)
FRAME = pd.DataFrame(X, columns=["âge", "b c", "$d$"])
CODES = np.digitize(Y[:, 0], [9, 11])
WORDS = np.array(["low", "middling", "très haut"])[CODES]
DAYS = np.array([datetime.date(2020, 1, 1 + code) for code in CODES])
PAIRS = [[f"user {u}", 2**70 + i] for u in range(6) for i in range(5) if (u + i) % 3]
STARS = [1 + (7 * k) % 5 for k in range(len(PAIRS))]
WILD = np.where((STEPS % 9 == 0) & (np.arange(3) == 0), -99999.0, X)
TABLE = {
    "size": [None if i % 7 == 0 else value for i, value in enumerate(X[:, 1].tolist())],
    "seen": [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=251 * i) for i in range(40)],
    "kind": ["7", "007", "?", None, *WORDS[4:].tolist()],
    "id": [f"row {i}" for i in range(40)],
}
BRIEF = {"hidden_layer_sizes": (3, 2), "max_iter": 5, "tol": 0, "random_state": 0}

SPECIMENS = {
    "linear": lambda: xpml.LinearRegression().fit(FRAME, Y[:, 0]),
    "linear-streamed": lambda: xpml.LinearRegression(0.5).partial_fit(X.astype("f4"), Y),
    "logistic": lambda: xpml.LogisticRegression(class_weight={"low": 2.0}, random_state=0).fit(
        X, WORDS
    ),
    "logistic-streamed": lambda: xpml.LogisticRegression(
        dtype=np.float32, random_state=0
    ).partial_fit(X, CODES > 0, [False, True]),
    "classifier": lambda: xpml.MLPClassifier(early_stopping=True, **BRIEF).fit(X, DAYS),
    "classifier-from-weights": lambda: xpml.MLPClassifier.from_weights(
        [[[1, 2, 0, 3]]], [7, 5]
    ).set_params(random_state=0),
    "regressor": lambda: xpml.MLPRegressor(activation="tanh", **BRIEF).fit(X, Y),
    "pca": lambda: xpml.PCA(2, whiten=True).fit(X),
    "scaler": lambda: xpml.StandardScaler().set_output(transform="pandas").fit(FRAME),
    "polynomials": lambda: xpml.PolynomialFeatures(2, include_bias=True).fit(X),
    "detector": lambda: xpml.GaussianAnomalyDetector().fit(X).tune_threshold(X, CODES == 2),
    "detector-streamed": lambda: xpml.GaussianAnomalyDetector("diagonal").fit(X).partial_fit(X[:9]),
    "recommender": lambda: (
        xpml.CollaborativeFilter(2, l2=0.5, random_state=0)
        .fit(PAIRS, STARS)
        .fold_in([["newcomer", 2**70]], [5])
    ),
    "linear-dependent": lambda: xpml.LinearRegression().fit(
        X[:, :2] @ [[1, 0, 1], [0, 1, 1]], pd.DataFrame(Y, columns=["cost", "time"])
    ),
    "linear-lasso": lambda: xpml.LinearRegression(l1=[0.1, 3], standardize=True).fit(X, Y[:, 0]),
    "logistic-tuned": lambda: (
        xpml.LogisticRegression("auto", cv=3, random_state=0)
        .fit(X, CODES > 0)
        .tune_threshold(X, CODES > 1)
    ),
    "regressor-wild": lambda: (
        xpml.MLPRegressor(**BRIEF | {"hidden_layer_sizes": 9})
        .fit(WILD, Y)
        .partial_fit(WILD[:20], Y[:20])
    ),
    "k-means": lambda: xpml.KMeans(3).fit(FRAME),
    "detector-mixture": lambda: xpml.GaussianAnomalyDetector(robust=True, n_components=2).fit(X),
    "detector-drifting": lambda: (
        xpml.GaussianAnomalyDetector(half_life=20).fit(X).partial_fit(WILD[:12])
    ),
    "recommender-clicks": lambda: (
        xpml.CollaborativeFilter(2, random_state=0)
        .fit(PAIRS, sample_weight=STARS)
        .fold_in([["newcomer", 2**70], ["newcomer", 2**70 + 9]])
    ),
    "pipeline": lambda: xpml.Pipeline(
        [xpml.TableEncoder(), xpml.StandardScaler(), xpml.LinearRegression(1.0)]
    ).fit(TABLE, Y[:, 0]),
    "chain": lambda: [pca := xpml.PCA(2).fit(X), xpml.LinearRegression().fit(pca.transform(X), Y)],
}
SINGLE = [name for name in SPECIMENS if name not in ("pipeline", "chain")]


def predictions(model, rows=X[:4]):
    if isinstance(model, list):
        return predictions(model[1], model[0].transform(rows))
    if isinstance(model, xpml.Pipeline):
        return model.predict(TABLE)[:8]
    if isinstance(model, xpml.CollaborativeFilter):
        return np.concatenate([model.predict(PAIRS[:4]), model.recommend("newcomer").scores])
    methods = "predict_proba", "decision_function", "transform", "predict"
    return np.asarray(next(getattr(model, name) for name in methods if hasattr(model, name))(rows))


def continued(model):
    """The model after one more batch, which needs all that it has kept."""
    if isinstance(model, list) or getattr(model, "l1_", 0):
        return model
    if isinstance(model, xpml.Pipeline):
        return model.partial_fit(TABLE, Y[:, 1])
    if isinstance(model, xpml.CollaborativeFilter):
        return model.fold_in([["newcomer", 2**70 + 1]], None if model.l2 == "auto" else [1])
    if hasattr(model, "classes_"):
        return model.partial_fit(X[:12], np.resize(model.classes_, 12))
    is_vector = isinstance(model, xpml.LinearRegression) and model.coef_.ndim == 1
    return model.partial_fit(X[:12] + 1, Y[:12, 0] if is_vector else Y[:12])


if __name__ == "__main__":
    folder, answers = Path(sys.argv[1]), {}
    folder.mkdir()
    for name, make in SPECIMENS.items():
        xpml.save(model := make(), folder / f"{name}.npz")
        answers[name] = predictions(model).tolist()
    lines = (f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in answers.items())
    (folder / "predictions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
