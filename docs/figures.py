"""Draw the manual's pictures: `python docs/figures.py`. It needs matplotlib and scikit-learn."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn import datasets
from sklearn.pipeline import make_pipeline

import xpml
from xpml import plot


def linear_regression(left, right):
    rng = np.random.default_rng(3)
    x, line = rng.uniform(-1, 1, (18, 1)), np.linspace(-1, 1, 200)[:, None]
    y = np.sin(3 * x[:, 0]) + rng.normal(0, 0.25, 18)
    for ax, l2 in ((left, 0), (right, 0.02)):
        model = make_pipeline(xpml.PolynomialFeatures(10), xpml.LinearRegression(l2)).fit(x, y)
        ax.plot(x, y, "o")
        ax.plot(line, model.predict(line))
        ax.set(title=f"Degree 10, l2={l2}", xlabel="x", ylabel="y", ylim=(-2, 2), xticks=[-1, 0, 1])


def logistic_regression(left, right):
    iris = datasets.load_iris(as_frame=True)
    X, y = iris.data.iloc[:, 2:], iris.target_names[iris.target]
    plot.decision_boundary(xpml.LogisticRegression().fit(X, y), X, y, left).set_title("Softmax")
    X, y = datasets.make_circles(200, noise=0.15, factor=0.4, random_state=0)
    model = make_pipeline(xpml.PolynomialFeatures(2), xpml.LogisticRegression()).fit(X, y)
    plot.decision_boundary(model, X, y, right).set_title("On features of degree 2")


def penalties(left, right):
    X, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    model = xpml.LinearRegression(l1="auto").fit(X, y)
    plot.penalty_path(model, left).set_title("The lasso on diabetes")
    plot.penalty_path(model, right, show="coef").set_title("Its coefficients")


def gradient_descent(left, right):
    X, y = datasets.load_diabetes(return_X_y=True)
    X = xpml.StandardScaler().fit_transform(X)
    for rate in (0.01, 0.03, 0.1, "auto"):
        model = xpml.LinearRegression(solver="gd", learning_rate=rate, max_iter=60, tol=0)
        plot.loss_curve(model.fit(X, y), left, label=f"learning_rate={rate!r}")
    for size in (8, 32, 128):
        model = xpml.LinearRegression(
            solver="sgd", learning_rate=0.01, batch_size=size, max_iter=60, tol=0, random_state=0
        )
        plot.loss_curve(model.fit(X, y), right, label=f"batch_size={size}")
    left.set_title("Batch descent")
    right.set_title("SGD at learning_rate=0.01")


def neural_networks(left, right):
    X, y = datasets.make_moons(400, noise=0.25, random_state=0)
    model = xpml.MLPClassifier(early_stopping=True, validation_fraction=0.25, random_state=0)
    plot.decision_boundary(model.fit(X, y), X, y, left).set_title("100 hidden units")
    plot.loss_curve(model, right).set_title("Early stopping")


def pca(left, right):
    model = xpml.PCA(24).fit(datasets.load_digits().data)
    plot.explained_variance(model, left).set_title("Handwritten digits")
    plot.images(model.components_, right, columns=6).set_title("The components")


def anomaly_detection(left, right):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2)) @ [[10, 16], [0, 7]] + [50, 100]
    shown = np.vstack([X, [[35, 115], [65, 85], [60, 70]]])
    for ax, covariance in ((left, "diagonal"), (right, "full")):
        detector = xpml.GaussianAnomalyDetector(covariance).fit(X)
        plot.density_contours(detector, shown, ax).set_title(f"covariance={covariance!r}")


def mixtures(left, right):
    rng = np.random.default_rng(0)
    X = np.vstack(
        [rng.normal(size=(340, 2)) @ [[2, 1.5], [0, 1]], rng.normal([5, -6], 0.7, (60, 2))]
    )
    detector = xpml.GaussianAnomalyDetector(robust=True).fit(X)
    plot.density_contours(detector, X, left).set_title("robust=True, with anomalies left in")
    X = datasets.make_moons(600, noise=0.08, random_state=0)[0]
    detector = xpml.GaussianAnomalyDetector(n_components="auto").fit(X)
    plot.density_contours(detector, X, right).set_title('n_components="auto"')


def k_means(left, right):
    X = datasets.make_blobs(400, centers=3, random_state=8)[0]
    model = xpml.KMeans(3).fit(X)
    left.scatter(*X.T, s=12, c=[f"C{label}" for label in model.labels_])
    left.scatter(*model.cluster_centers_.T, s=90, c="black", marker="x")
    left.set_title("Three clusters")
    y, x = np.mgrid[-1:1:120j, -1.5:1.5:180j]
    picture = 0.5 + 0.5 * np.dstack(
        [np.sin(3 * x + y), np.cos(2 * np.hypot(x, y)), np.sin(2 * x * y)]
    )
    model = xpml.KMeans(8).fit(picture.reshape(-1, 3))
    right.imshow(np.hstack([picture, model.cluster_centers_[model.labels_].reshape(picture.shape)]))
    right.set_title("A picture, and the same in eight colours")
    right.set_axis_off()


def recommender(left, right):
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(3, 4))[np.repeat(range(3), 10)] @ rng.normal(size=(4, 4))
    stars = np.clip(3 + tastes[:, np.repeat(range(4), 10)] + rng.normal(0, 0.3, (30, 40)), 1, 5)
    known = np.where(rng.random(stars.shape) < 0.4, stars, np.nan)
    model = xpml.CollaborativeFilter(random_state=0).fit(*xpml.ratings_from_matrix(known))
    everything = np.argwhere(np.ones((40, 30)))
    predicted = model.predict(everything).reshape(40, 30).T
    for ax, table, title in ((left, known, "Known ratings"), (right, predicted, "Predicted")):
        picture = ax.imshow(table, vmin=1, vmax=5)
        ax.set(title=title, xlabel="user", ylabel="item")
    plt.colorbar(picture, ax=right, shrink=0.8)


for draw in (
    linear_regression,
    logistic_regression,
    penalties,
    gradient_descent,
    neural_networks,
    pca,
    anomaly_detection,
    mixtures,
    k_means,
    recommender,
):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    draw(*axes)
    name = draw.__name__.replace("_", "-")
    figure.savefig(
        Path(__file__).parent / "images" / f"{name}.png", dpi=90, metadata={"Software": None}
    )
