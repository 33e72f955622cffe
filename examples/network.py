"""A neural network on raw digit pixels, with dropout and early stopping."""

from sklearn.datasets import load_digits

import xpml

X, y = load_digits(return_X_y=True)
model = xpml.MLPClassifier(128, dropout=0.2, early_stopping=True, backend="auto", random_state=0)
model.fit(X[::2], y[::2])

print(f"kept epoch {model.best_iteration_} of {model.n_iter_}")
print(f"held-out accuracy: {model.score(X[1::2], y[1::2]):.1%}")
