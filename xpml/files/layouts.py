"""What each model holds in the current version of the file format.

Saving and loading both go through these, so a file that was written can be read. Changing one makes
a new format version, and older files then need a migration.
"""

from collections.abc import Callable
from functools import partial

from xpml.data.ids import Vocabulary
from xpml.data.ratings import Ratings
from xpml.files import records
from xpml.files.fields import Fields
from xpml.moments import Moments
from xpml.objectives.gaussian import Gaussian
from xpml.objectives.monomials import Monomials
from xpml.objectives.networks import ACTIVATIONS
from xpml.solvers.als import Penalty
from xpml.solvers.calibration import Distances, Reservoir
from xpml.solvers.online import Stream


def _features(model: Fields) -> int:
    n = model.whole("n_features_in_", 1)
    if "method_" in model:
        model.text("method_")
    if "_needs_float64_" in model:
        model.flag("_needs_float64_")
    if "_columns_" in model:
        columns = model.each("_columns_", Fields.text, n)
        if "feature_names_in_" in model:
            names = model.labels("feature_names_in_", n).tolist()
            model.require(names == columns, "feature_names_in_", "the same as _columns_")
    return n


def _progress(model: Fields) -> None:
    model.whole("n_iter_")
    model.flag("converged_")
    model.each("loss_curve_", Fields.number)


def _targets(model: Fields) -> list[int]:
    shape = model.each("_target_shape_", lambda shape, i: shape.whole(i, 1))
    model.require(len(shape) <= 1, "_target_shape_", "[] or [targets]")
    if "_target_names_" in model:
        model.each("_target_names_", Fields.text, shape[0] if shape else 1)
    return shape


def _classes(model: Fields, outputs: int) -> None:
    model.labels("classes_", max(outputs, 2))
    model.require(not model.flag("_is_softmax_") or outputs > 1, "_is_softmax_", "false")


def _linear_regression(model: Fields) -> None:
    n, targets = _features(model), _targets(model)
    model.finite("coef_", *targets, n)
    model.finite("intercept_", *targets)
    if not model.is_none("rank_"):
        model.whole("rank_", 0, n)
    _progress(model)
    records.summary(model, n, targets[0] if targets else 1)


def _logistic_regression(model: Fields) -> None:
    n = _features(model)
    k = len(model.finite("coef_", None, n))
    model.require(k not in (0, 2), "coef_", "one row, or one for each of three or more classes")
    model.finite("intercept_", k)
    _classes(model, k)
    _progress(model)
    model.record("_stream_", Stream, records.stream, n, k, (1 + n) * k)


def _network(model: Fields, is_classifier: bool) -> None:
    sizes = [_features(model)]
    layers = model.each("coefs_", lambda W, j: sizes.append(W.finite(j, sizes[j], None).shape[1]))
    model.require(layers and all(sizes), "coefs_", "one or more layers with units")
    model.each("intercepts_", lambda b, j: b.finite(j, sizes[j + 1]), len(layers))
    model.text("_activation_", *ACTIVATIONS)
    if is_classifier:
        _classes(model, sizes[-1])
    else:
        model.require((_targets(model) or [1]) == sizes[-1:], "_target_shape_", "the outputs")
    if "_stream_" in model:  # A network from given weights has never been trained.
        n_parameters = sum(W.size + W.shape[1] for W in layers)
        model.record("_stream_", Stream, records.stream, sizes[0], sizes[-1], n_parameters)
        _progress(model)
    if "validation_curve_" in model:
        model.whole("best_iteration_", 0, len(model.each("validation_curve_", Fields.number)))


def _pca(model: Fields) -> None:
    n = _features(model)
    k = model.whole("n_components_", 1, n)
    model.finite("components_", k, n)
    model.finite("mean_", n)
    for name in ("explained_variance_", "explained_variance_ratio_", "_spread_"):
        model.floats(name, k)
    model.weight("_count_")
    model.flag("_is_off_centre_")
    records.summary(model, n, 0)


def _standard_scaler(model: Fields) -> None:
    n = _features(model)
    for name in ("mean_", "var_", "scale_"):
        model.floats(name, n)
    model.weight("n_samples_seen_")
    if "_count_" in model:
        model.weight("_count_")
    model.record("_summary_", Moments, records.moments, n, 0, [1])


def _polynomial_features(model: Fields) -> None:
    count = model.record("_monomials_", Monomials, records.monomials, _features(model)).count
    model.whole("n_output_features_", count, count)
    model.floats("_one_", 1)


def _anomaly_detector(model: Fields) -> None:
    n = _features(model)
    is_diagonal = model.record("_gaussian_", Gaussian, records.gaussian, n).whitening is None
    model.finite("mean_", n)
    model.floats("covariance_", *([n] if is_diagonal else [n, n]))
    model.number("threshold_")
    model.weight("_count_")
    model.record("_summary_", Moments, records.moments, n, 0, [1, 2] if is_diagonal else [2])
    model.record("_distances_", Distances, records.distances)
    model.optional("_earlier_", Distances, records.distances)
    model.optional("_reservoir_", Reservoir, records.reservoir, n)
    if "_tuning_" in model:
        model.each("_tuning_", Fields.number, 2)
        model.number("f1_", 0)


def _collaborative_filter(model: Fields) -> None:
    n_users = len(model.record("_user_ids_", Vocabulary, records.vocabulary))
    n_items = len(model.record("_item_ids_", Vocabulary, records.vocabulary))
    width = model.finite("_item_table_", n_items + 2, None).shape[1]
    model.require(width > 1, "_item_table_", "factors and a bias")
    has_everyone = len(model.finite("_user_table_", None, width)) > n_users
    model.require(has_everyone, "_user_table_", f"more than {n_users} rows")
    model.record("_history_", Ratings, records.ratings, n_users, n_items)
    model.record("_penalty_", Penalty, records.penalty)
    model.number("mean_")
    model.weight("_scale_")
    model.each("_range_", Fields.number, 2)
    if not model.is_none("_pair_names_"):
        model.each("_pair_names_", Fields.text, 2)
    _progress(model)


LAYOUTS: dict[str, Callable[[Fields], None]] = {
    "CollaborativeFilter": _collaborative_filter,
    "GaussianAnomalyDetector": _anomaly_detector,
    "LinearRegression": _linear_regression,
    "LogisticRegression": _logistic_regression,
    "MLPClassifier": partial(_network, is_classifier=True),
    "MLPRegressor": partial(_network, is_classifier=False),
    "PCA": _pca,
    "PolynomialFeatures": _polynomial_features,
    "StandardScaler": _standard_scaler,
}
