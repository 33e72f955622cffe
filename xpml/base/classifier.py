"""What classifiers share: labels, class weights and probabilities."""

import copy
import math
from typing import Any, Self

from xpml import metrics
from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.base.sklearn_protocol import conversion_warning
from xpml.base.supervised import Supervised
from xpml.data import Rows, chunks, settings
from xpml.data.arrays import as_array, require_rows, working_dtype
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels, class_factors, items, read_labels
from xpml.data.spelling import doubt_near_spellings, require_distinct_text
from xpml.data.targets import called, read_weights, require_given
from xpml.exceptions import warn
from xpml.files.fields import Fields
from xpml.metrics.scores import best_cut
from xpml.objectives import losses
from xpml.objectives.losses import Loss, log_sigmoid, log_softmax, sigmoid, softmax

_MAX_CLASSES = 100_000  # A stated limit: so many labels are a quantity or an id.


class Classifier(Supervised):
    """Two classes share one sigmoid output. More have a softmax, or a sigmoid each."""

    _kind = "classifier"
    multiclass: str
    class_weight: Any
    classes_: Array
    _is_softmax_: bool

    @staticmethod
    def _declare_classes(fitted: Fields, outputs: int) -> None:
        fitted["classes", "classes_"].labels(max(outputs, 2))
        field = fitted["is_softmax", "_is_softmax_"]
        field.require(not field.flag() or outputs > 1, "false")
        if outputs == 1 and fitted.has(("threshold", "threshold_")):
            field = fitted["threshold", "threshold_"]
            field.require(field.number(0) <= 1, "a probability")

    def _with_labels(self, rows: Rows, y: Any) -> tuple[Rows, list[float]]:
        """The rows with labels and class weights, and each class's total weight."""
        vars(self).pop("threshold_", None)  # Even a warm start is a new fit.
        labels = _labels_for(rows, y)
        weight, totals = self._class_weighted(labels, rows.weight)
        labels = labels.without_weightless(totals)
        if hasattr(self, "classes_"):
            self._require_same_classes(labels.classes)
            labels = labels.recoded(move(self.classes_, HOST))
        return self._labelled(rows, labels, weight), [total for total in totals if total > 0]

    def _with_known_targets(self, rows: Rows, y: Any) -> tuple[Rows, list[float]]:
        labelled, totals = copy.copy(self)._with_labels(rows, y)
        if self.class_weight is None:
            return labelled, [1, 1]
        plain = Labels(self.classes_, labelled.y[:, 0]).totals(rows.weight)
        return labelled, [total / count for total, count in zip(totals, plain, strict=True)]

    def _with_batch_labels(self, rows: Rows, y: Any, classes: Any) -> Rows:
        """The same for one batch of a stream, which need not show every class."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                "partial_fit cannot balance classes it has yet to see: make class_weight a dict."
            )
        if classes is not None:
            classes = read_labels(classes, HOST, "classes").classes
            require_distinct_text(classes, "classes")
        if hasattr(self, "classes_"):
            self._require_same_classes(self.classes_ if classes is None else classes)
            classes = move(self.classes_, HOST)
        if classes is None:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: list every label."
            )
        labels = _labels_for(rows, y).recoded(classes)
        return self._labelled(rows, labels, self._class_weighted(labels, rows.weight)[0])

    def _require_same_classes(self, classes: Array) -> None:
        if set(items(classes)) != set(items(self.classes_)):
            raise ValueError(
                f"The classes {items(classes)[:20]} are not those of the last fit, "
                f"{items(self.classes_)[:20]}: fit a new model."
            )

    def _labelled(self, rows: Rows, labels: Labels, weight: Array | None) -> Rows:
        count = labels.classes.shape[0]
        if count < 2:
            raise ValueError(
                f"y has only one class with any weight, {items(labels.classes)}, but a "
                "classifier needs at least two."
            )
        if count > _MAX_CLASSES:
            raise ValueError(
                f"y has {count} classes, above the limit of {_MAX_CLASSES}: for a quantity, "
                "use a regressor."
            )
        if not hasattr(self, "classes_"):
            doubt_near_spellings(labels.classes, "y")
        outputs = self._n_outputs() if hasattr(self, "classes_") else 1 if count == 2 else count
        self._keep_classes(labels.classes, outputs, rows.xp)
        if outputs == 1:
            return rows.but(y=labels.codes[:, None], weight=weight)
        return rows.but(y=labels.codes, n_classes=count, weight=weight)

    def _keep_classes(self, classes: Array, outputs: int, xp: Namespace) -> None:
        multiclass = settings.choice("multiclass", self.multiclass, "softmax", "one_vs_all")
        self.classes_ = move(classes, xp)
        self._is_softmax_ = outputs > 1 and multiclass == "softmax"

    def _class_weighted(
        self, labels: Labels, weight: Array | None
    ) -> tuple[Array | None, list[float]]:
        totals = labels.totals(weight)
        if self.class_weight is None:
            return weight, totals
        factors = class_factors(self.class_weight, labels.classes, totals)
        totals = [factor * total for factor, total in zip(factors, totals, strict=True)]
        if not any(totals):
            raise ValueError("class_weight is zero for every class in y: give some a weight.")
        by_row = chunks.looked_up(HOST.asarray(factors), labels.codes)
        return by_row if weight is None else by_row * weight, totals

    @property
    def _loss(self) -> Loss:
        return losses.SOFTMAX if self._is_softmax_ else losses.LOGISTIC

    @property
    def threshold_(self) -> float:
        """For two classes, the probability of `classes_[1]` above which `predict` chooses it.

        It is 0.5 after `fit`. Set it, or call `tune_threshold`; `partial_fit` and files keep it.
        """
        self._require_two_classes("threshold_", AttributeError)
        return self.__dict__.get("threshold_", 0.5)

    @threshold_.setter
    def threshold_(self, value: float) -> None:
        self._require_two_classes("threshold_", ValueError)
        self.__dict__["threshold_"] = settings.number("threshold_", value, 0, 1, "[]")

    @threshold_.deleter
    def threshold_(self) -> None:
        self.__dict__.pop("threshold_", None)

    def _require_two_classes(self, what: str, error: type[Exception]) -> None:
        self._require_fitted()
        if (count := self.classes_.shape[0]) != 2:
            raise error(
                f"{what} is for two classes, but this model has {count}: to favour some of them, "
                "fit with class_weight."
            )
        if self._n_outputs() != 1:
            raise error(f"{what} needs one output for both classes, but this network has two.")

    def tune_threshold(self, X: Any, y: Any, beta: float = 1.0, sample_weight: Any = None) -> Self:
        """Move `threshold_` to the cut with the best F-score for `classes_[1]` on labelled rows.

        X is (m, n), and y has m labels of both classes, best from rows that the fit did not see.
        F = (1 + β²) precision × recall / (β² precision + recall), so a `beta` above 1 favours
        recall.

        >>> import xpml
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 0, 1, 0, 1]
        >>> model = xpml.LogisticRegression().fit(X, y)
        >>> model.predict([[4]]).tolist(), model.tune_threshold(X, y).predict([[4]]).tolist()
        ([0], [1])
        """
        self._require_two_classes("tune_threshold", ValueError)
        beta = settings.number("beta", beta, ends="()")
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        z = as_array(self.decision_function(X), "X")
        with (xp := namespace_of(z)).active():
            name = called(y, "y")
            labels = read_labels(y, xp, name).recoded(move(self.classes_, HOST), name)
            require_rows(labels.codes, name, z.shape[0])
            weight = read_weights(sample_weight, xp, z.shape[0])
            if not all(labels.totals(weight)):
                raise ValueError(
                    f"{name} has only one class with any weight, but a threshold is tuned on rows "
                    f"of both {items(self.classes_)}."
                )
            # The cut is among probabilities, as logits above 37 have none to tell them apart.
            chances, is_positive = sigmoid(xp, xp.cast(z, xp.double)), labels.codes == 1
            if weight is not None:
                counts = weight > 0
                chances, is_positive, weight = chances[counts], is_positive[counts], weight[counts]
            self.threshold_ = max(0.0, -best_cut(xp, -chances, is_positive, weight, beta)[0])
        return self

    def decision_function(self, X: Any) -> Array:
        """The logits for X of shape (m, n): (m,) for two classes, and otherwise (m, classes)."""
        return self._from_logits(X, lambda _, z: z[:, 0] if z.shape[1] == 1 else z)

    def predict(self, X: Any) -> Array:
        """Each row's most likely label; of two, the second if its probability tops `threshold_`.

        Text labels come back as a NumPy array.
        """
        cut = _logit(self.__dict__["threshold_"]) if "threshold_" in self.__dict__ else 0

        def winner(rows: Rows, z: Array) -> Array:
            xp = rows.xp
            return xp.astype(z[:, 0] > cut, xp.int64) if z.shape[1] == 1 else xp.argmax(z, axis=1)

        codes = self._from_logits(X, winner)
        return chunks.looked_up(self.classes_, codes)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (m, classes), in the order of `classes_`; each row sums to 1."""

        def probabilities(rows: Rows, z: Array) -> Array:
            xp = rows.xp
            if z.shape[1] == 1:
                return sigmoid(xp, xp.concat([-z, z], axis=1))
            return softmax(xp, z if self._is_softmax_ else log_sigmoid(xp, z))

        return self._from_logits(X, probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""

        def log_probabilities(rows: Rows, z: Array) -> Array:
            xp = rows.xp
            if z.shape[1] == 1:
                z = xp.concat([xp.zeros_like(z), z], axis=1)
            elif not self._is_softmax_:
                z = log_sigmoid(xp, z)
            # In the answer's float, so that a probability that rounds to 1 has a logarithm of 0.
            z = xp.cast(z - xp.max(z, axis=1, keepdims=True), working_dtype(xp, None, rows.X))
            return log_softmax(xp, z)

        return self._from_logits(X, log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted correctly."""
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        return metrics.accuracy(y, self.predict(X), sample_weight)


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def _labels_for(rows: Rows, y: Any) -> Labels:
    require_given(y, "y")
    require_aligned(rows.indexes, y=y)
    name = called(y, "y")
    if rows.is_local or not chunks.is_chunked(y):
        require_rows(y := as_array(y, name), name, rows.n_rows)
    labels = rows.read_labels(y, name)
    require_distinct_text(labels.classes, name)
    if y.ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected, and is read as one"
        warn(f"{message}: pass a vector, such as y.ravel().", conversion_warning())
    return labels
