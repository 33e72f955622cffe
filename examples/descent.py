"""Every solver on unscaled data, and what happens when the learning rate is too large."""

from sklearn.datasets import load_diabetes

import xpml

X, y = load_diabetes(return_X_y=True, scaled=False)

for solver in ("lbfgs", "gd", "sgd", "adam"):
    model = xpml.LinearRegression(solver=solver, random_state=0).fit(X, y)
    print(f"{solver:<6}cost {model.loss_curve_[-1]:.1f} after {model.n_iter_} steps or epochs")

try:
    xpml.LinearRegression(solver="sgd", learning_rate=0.01).fit(X, y)
except xpml.DivergenceError as error:
    print(error)
