"""Scores for predicted labels and probabilities."""

from typing import Any, NamedTuple

from xpml.backend import HOST, Array, Namespace, move
from xpml.data import settings
from xpml.data.arrays import as_array, require_rows
from xpml.data.headers import class_positions
from xpml.data.indexes import require_aligned
from xpml.data.labels import Labels, items, read_labels, shared_classes
from xpml.data.native import column_names
from xpml.data.spelling import doubt_near_spellings, require_one_spelling
from xpml.data.targets import header_of, read_targets, read_weights
from xpml.metrics.arguments import on_device, summed


class PrecisionRecallF1(NamedTuple):
    """The three scores of `precision_recall_f1`."""

    precision: float
    recall: float
    f1: float


def accuracy(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """The share of the m labels that agree.

    >>> from xpml import metrics
    >>> metrics.accuracy(["a", "b", "b", "c"], ["a", "b", "c", "c"])
    0.75
    """
    hits, total = summed(_hits, y_true, y_pred, sample_weight)
    return hits / total


def _hits(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[float, float]:
    with on_device(y_true, y_pred) as xp:
        truth, guess, weight = _label_pair(xp, y_true, y_pred, sample_weight)
        is_right = truth.codes == guess.codes
        if weight is None:
            return int(xp.count_nonzero(is_right)), is_right.shape[0]
        return float(xp.sum(xp.where(is_right, weight, 0.0))), float(xp.sum(weight))


def precision_recall_f1(
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    *,
    positive: Any = None,
    average: str = "binary",
) -> PrecisionRecallF1:
    """Precision, recall and their harmonic mean, for m true and m predicted labels.

    "binary" scores the label `positive` against the rest; by default that is the larger of two
    labels. "macro" averages the scores of all classes, and "weighted" does so by class size. A
    score of 0 / 0 is 0.

    >>> from xpml import metrics
    >>> metrics.precision_recall_f1([1, 1, 1, 1, 0], [1, 0, 0, 0, 0])
    PrecisionRecallF1(precision=1.0, recall=0.25, f1=0.4)
    """
    settings.choice("average", average, "binary", "macro", "weighted")
    require_aligned(y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    with on_device(y_true, y_pred) as xp:
        truth, guess, weight = _label_pair(xp, y_true, y_pred, sample_weight)
        classes = items(truth.classes)
        right = xp.astype(truth.codes == guess.codes, xp.double)
        right = right if weight is None else right * weight
        hits = xp.floats(xp.bincount(truth.codes, right, len(classes)))
        actual = xp.floats(xp.bincount(truth.codes, weight, len(classes)))
        claimed = xp.floats(xp.bincount(guess.codes, weight, len(classes)))
    if average == "binary":
        positive = _positive_label(classes, positive, "or choose average='macro'")
        shares = [float(label == positive) for label in classes]
    else:
        is_seen = [float(a + c > 0) for a, c in zip(actual, claimed, strict=True)]
        shares = actual if average == "weighted" else is_seen

    def averaged(wholes: list[float]) -> float:
        scores = zip(shares, hits, wholes, strict=True)
        total = sum(share * hit / whole for share, hit, whole in scores if whole)
        return total / (sum(shares) or 1)

    middles = [(a + c) / 2 for a, c in zip(actual, claimed, strict=True)]
    return PrecisionRecallF1(averaged(claimed), averaged(actual), averaged(middles))


def log_loss(
    y_true: Any, probabilities: Any, sample_weight: Any = None, *, classes: Any = None
) -> float:
    """The mean of −log(the probability given to the true label).

    `probabilities` is (m, k) with a column for each of `classes`, which default to the sorted
    labels of `y_true`; or (m,) for the second of two classes. Columns that are named after
    classes are matched by name. 0 counts as the float's epsilon.

    >>> from xpml import metrics
    >>> round(metrics.log_loss(["no", "yes"], [[0.5, 0.5], [0.5, 0.5]]), 3)
    0.693
    """
    require_aligned(y_true=y_true, probabilities=probabilities, sample_weight=sample_weight)
    with on_device(y_true, probabilities) as xp:
        truth = _read_truth(y_true, xp)
        if classes is not None:
            truth = truth.recoded(move(as_array(classes, "classes"), HOST), "y_true")
        m = truth.codes.shape[0]
        p = read_targets(probabilities, xp, m, "probabilities", "y_true")
        least = xp.eps(p.dtype)
        p = xp.reshape(xp.cast(p, xp.double), (m, -1))
        labels, columns = items(truth.classes), xp.astype(truth.codes, xp.int64)
        if p.shape[1] == 1:
            is_of_first = _class_named(probabilities, labels) == labels[0]
            p, order = xp.concat([p, 1 - p] if is_of_first else [1 - p, p], axis=1), None
        else:
            order = class_positions(column_names(probabilities), labels, "probabilities")
        if order is not None:
            columns = xp.take(xp.asarray(order, dtype=xp.int64), columns, axis=0)
        elif p.shape[1] != len(labels):
            raise ValueError(
                f"probabilities has {p.shape[1]} classes, but there are {len(labels)} labels: "
                "pass classes=model.classes_."
            )
        if xp.min(p) < 0 or xp.max(xp.abs(xp.sum(p, axis=1) - 1)) > 1e-2:
            raise ValueError("probabilities must lie in [0, 1] and sum to 1 in each row.")
        given = xp.take_along_axis(p, columns[:, None], axis=1)[:, 0]
        weight = read_weights(sample_weight, xp, m, "y_true")
        return -float(_mean(xp, xp.log(xp.maximum(given, least)), weight)) + 0.0


def roc_auc(y_true: Any, scores: Any, sample_weight: Any = None, *, positive: Any = None) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half.

    `scores` is (m,). The label `positive` is by default the one that a column of scores is named
    after, or else the larger of two.

    >>> from xpml import metrics
    >>> metrics.roc_auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    with on_device(y_true, scores) as xp:
        ranking = _read_ranking(xp, y_true, scores, sample_weight, positive)
        _, positives, negatives = weight_up_to_each_score(xp, *ranking)
        pairs = float(positives[-1] * negatives[-1])
        if not pairs:
            raise ValueError("y_true has only one class with any weight, so there is no AUC.")
        beaten = (negatives[:-1] + negatives[1:]) / 2
        return float(xp.sum((positives[1:] - positives[:-1]) * beaten)) / pairs


def average_precision(
    y_true: Any, scores: Any, sample_weight: Any = None, *, positive: Any = None
) -> float:
    """Σ precision × the gain in recall, as the threshold falls through each distinct score.

    The arguments are those of `roc_auc`. Guessing scores about the share of positives, so this
    tells models apart where positives are rare.

    >>> from xpml import metrics
    >>> round(metrics.average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 3)
    0.833
    """
    with on_device(y_true, scores) as xp:
        ranking = _read_ranking(xp, y_true, scores, sample_weight, positive)
        _, hits, misses = weight_up_to_each_score(xp, *ranking, falling=True)
        if not (total := float(hits[-1])):
            raise ValueError("y_true has no positive row with any weight, so there is no recall.")
        flagged = hits[1:] + misses[1:]
        precision = hits[1:] / xp.where(flagged > 0, flagged, 1.0)
        return float(xp.sum((hits[1:] - hits[:-1]) * precision)) / total


def _read_ranking(
    xp: Namespace, y_true: Any, scores: Any, sample_weight: Any, positive: Any
) -> tuple[Array, Array, Array | None]:
    """The scores, whether each row is positive, and the weights."""
    require_aligned(y_true=y_true, scores=scores, sample_weight=sample_weight)
    truth = _read_truth(y_true, xp)
    m, classes = truth.codes.shape[0], items(truth.classes)
    positive = _class_named(scores, classes) if positive is None else positive
    scores = read_targets(scores, xp, m, "scores", "y_true")
    if scores.ndim == 2 and scores.shape[1] > 1:
        raise ValueError("scores must be a vector: pass the positive class's column.")
    positive = _positive_label(classes, positive, "to score one class against the rest")
    is_positive = truth.codes == (classes.index(positive) if positive in classes else -1)
    return scores, is_positive, read_weights(sample_weight, xp, m, "y_true")


def weight_up_to_each_score(
    xp: Namespace, scores: Array, is_positive: Array, weight: Array | None, falling: bool = False
) -> tuple[Array, Array, Array]:
    """The distinct scores, in order; and 0, then the positive and negative weight up to each."""
    scores = xp.reshape(xp.astype(scores, xp.int8) if scores.dtype == xp.bool else scores, (-1,))
    order = xp.argsort(scores, stable=False)
    order = xp.flip(order, axis=0) if falling else order
    ranked = xp.take(scores, order, axis=0)
    edge = xp.ones(1, dtype=xp.bool)
    cuts = xp.nonzero(xp.concat([edge, ranked[1:] != ranked[:-1], edge]))[0]
    positive = xp.astype(xp.take(is_positive, order, axis=0), xp.double)
    weight = 1.0 if weight is None else xp.take(weight, order, axis=0)
    sums = (xp.cumulative_sum(x * weight, include_initial=True) for x in (positive, 1 - positive))
    positives, negatives = (xp.take(running, cuts, axis=0) for running in sums)
    return xp.take(ranked, cuts[:-1], axis=0), positives, negatives


def best_cut(
    xp: Namespace, scores: Array, is_positive: Array, weight: Array | None, beta: float
) -> tuple[float, float]:
    """The threshold, with positives below it, that has the best F-score; and that score."""
    distinct, positives, negatives = weight_up_to_each_score(xp, scores, is_positive, weight)
    hits, flagged = positives[1:], positives[1:] + negatives[1:]
    f_scores = (1 + beta**2) * hits / (beta**2 * positives[-1] + flagged)
    best = int(xp.argmax(f_scores))
    below = distinct[best]
    above = distinct[best + 1] if best + 1 < distinct.shape[0] else below + 1 + xp.abs(below)
    middle = below / 2 + above / 2  # Between neighbouring floats, this may round down to `below`.
    return float(middle if middle > below else above), float(f_scores[best])


def _mean(xp: Namespace, values: Array, weight: Array | None) -> Array:
    if weight is None:
        return xp.sum(values, axis=0) / values.shape[0]
    return xp.matmul(weight, values) / xp.sum(weight)


def _read_truth(y_true: Any, xp: Namespace) -> Labels:
    truth = read_labels(y_true, xp, "y_true")
    _check_spelling(truth.classes, "y_true")
    return truth


def _check_spelling(classes: Array, name: str) -> None:
    require_one_spelling(classes, name)
    doubt_near_spellings(classes, name)


def _class_named(column: Any, classes: list[Any]) -> str | None:
    """The class that one column is named after. A number is no name: pandas makes those up."""
    header = header_of(column)
    return header if header in classes else None


def _label_pair(
    xp: Namespace, y_true: Any, y_pred: Any, sample_weight: Any
) -> tuple[Labels, Labels, Array | None]:
    truth, guess = read_labels(y_true, xp, "y_true"), read_labels(y_pred, xp, "y_pred")
    m = truth.codes.shape[0]
    require_rows(guess.codes, "y_pred", m, "y_true")
    classes = shared_classes(truth, guess, "y_true and y_pred")
    _check_spelling(classes, "y_true with y_pred")
    weight = read_weights(sample_weight, xp, m, "y_true")
    return truth.recoded(classes), guess.recoded(classes), weight


def _positive_label(classes: list[Any], positive: Any, otherwise: str) -> Any:
    if positive is not None:
        if positive not in classes and len(classes) > 1:
            raise ValueError(f"positive={positive!r} is not among the labels {classes[:20]}.")
        return positive
    if len(classes) == 2:
        return classes[1]
    if len(classes) == 1 and classes[0] in (-1, 0, 1):
        return 1
    raise ValueError(f"The labels are {classes[:20]}, not two: pass positive=, {otherwise}.")
