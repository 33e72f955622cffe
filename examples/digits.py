"""One-vs-all logistic regression on 1,797 handwritten digits, on the GPU if one works."""

import time

from sklearn.datasets import load_digits

import xpml

X, y = load_digits(return_X_y=True)
X_train, y_train, X_test, y_test = X[::2], y[::2], X[1::2], y[1::2]

backend = xpml.available_backends()[-1]
model = xpml.LogisticRegression(l2=30, multiclass="one_vs_all", backend=backend)
model.fit(X_train, y_train)  # A GPU compiles its kernels in the first fit.

start = time.perf_counter()
model.fit(X_train, y_train)
seconds = time.perf_counter() - start

print(f"backend:           {backend}")
print(f"held-out accuracy: {model.score(X_test, y_test):.1%}")
print(f"time to fit:       {1000 * seconds:.0f} ms in {model.n_iter_} steps")
