"""Average precision on five anomaly sets, beside scikit-learn's detectors.

    python -m bench.anomaly_quality

Prints the table in docs/anomaly-detection.md. Each is trained on a stratified half, with its
anomalies left in or taken out, and scored on the other; the figures are means over five splits.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

from bench.data import DATA
from xpml import GaussianAnomalyDetector as Detector

SETS = "thyroid", "cardio", "satimage-2", "shuttle", "mammography"
_DIRTY = {
    "xpml": Detector,
    "xpml, `robust=True`": partial(Detector, robust=True),
    'xpml, `robust=True, n_components="auto"`': partial(Detector, robust=True, n_components="auto"),
    "`IsolationForest`": IsolationForest,
    "`EllipticEnvelope`": EllipticEnvelope,
}
_CLEAN = {
    "xpml": Detector,
    'xpml, `n_components="auto"`': partial(Detector, n_components="auto"),
    "`IsolationForest`": IsolationForest,
    "`GaussianMixture(6)`": partial(GaussianMixture, 6),
}


def halves(name: str, count: int) -> Iterator[list[Any]]:
    with np.load(DATA / "anomaly" / f"{name}.npz") as data:
        X, y = data["X"].astype(float), data["y"].ravel()
    for seed in range(count):
        yield train_test_split(X, y, test_size=0.5, stratify=y, random_state=seed)


def precision(build: Any, name: str, is_clean: bool) -> float:
    scores = []
    for seed, (X, X_test, y, y_test) in enumerate(halves(name, 5)):
        model = build(random_state=seed).fit(X[y == 0] if is_clean else X)
        scores.append(average_precision_score(y_test, -model.score_samples(X_test)))
    return float(np.mean(scores))


def main() -> None:
    warnings.simplefilter("ignore")
    print(f"| Trained on | Detector | {' | '.join(SETS)} | Mean |\n{'| --- ' * 8}|")
    for rows, detectors in ("dirty", _DIRTY), ("clean", _CLEAN):
        for label, build in detectors.items():
            scores = [precision(build, name, rows == "clean") for name in SETS]
            cells = " | ".join(f"{score:.2f}" for score in scores)
            print(f"| {rows} rows | {label} | {cells} | **{np.mean(scores):.3f}** |", flush=True)


if __name__ == "__main__":
    main()
