"""How much of the digits a few principal components keep."""

from sklearn.datasets import load_digits

import xpml

X, y = load_digits(return_X_y=True)

for share in (0.5, 0.8, 0.95):
    pca = xpml.PCA(share).fit(X[::2])
    model = xpml.LogisticRegression(l2=30).fit(pca.transform(X[::2]), y[::2])
    accuracy = model.score(pca.transform(X[1::2]), y[1::2])
    error = pca.reconstruction_error(X[1::2]).mean()
    print(f"{pca.n_components_:>2} components: squared error {error:3.0f}, accuracy {accuracy:.1%}")
