"""Learn what benign tumours look like, flag the others, and say which measurement stands out."""

from sklearn.datasets import load_breast_cancer

import xpml

data = load_breast_cancer()
X, is_malignant = data.data, data.target == 0
detector = xpml.GaussianAnomalyDetector("full").fit(X[::2][~is_malignant[::2]])
X, is_malignant = X[1::2], is_malignant[1::2]

print(f"AUC: {xpml.metrics.roc_auc(is_malignant, detector.anomaly_score(X)):.3f}")
print(f"best F1: {detector.tune_threshold(X, is_malignant).f1_:.3f}")
shares = detector.explain(X)[detector.anomaly_score(X).argmax()]
print(f"strangest row: {shares.max():.0%} due to {data.feature_names[shares.argmax()]}")
