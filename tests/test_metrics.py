import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

import xpml
from xpml import metrics

cases = given(m=st.integers(4, 50), weighted=st.booleans(), seed=st.integers(0, 999))


def draw(m, weighted, seed, classes):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), rng.integers(classes, size=m - classes)]
    return rng, y, np.r_[np.ones(classes), rng.integers(0, 4, m - classes)] if weighted else None


@pytest.mark.parametrize(("average", "classes"), [("binary", 2), ("macro", 3), ("weighted", 3)])
@cases
def test_label_scores(xp64, average, classes, m, weighted, seed):
    rng, y, weight = draw(m, weighted, seed, classes)
    guess = rng.integers(classes, size=m)
    want = peer.precision_recall_fscore_support(
        y, guess, average=average, sample_weight=weight, zero_division=0
    )
    for pair in [(xp64(y), xp64(guess * 1.0)), (y.astype(str), guess.astype(str).tolist())]:
        assert metrics.precision_recall_f1(*pair, weight, average=average) == pytest.approx(
            want[:3]
        )
        assert metrics.accuracy(*pair, weight) == pytest.approx(
            np.average(y == guess, weights=weight)
        )


@cases
def test_roc_auc_counts_pairs(xp, m, weighted, seed):
    rng, y, weight = draw(m, weighted, seed, 2)
    scores = rng.integers(5, size=m) / 4
    w = np.ones(m) if weight is None else weight
    wins = (np.sign(scores[y == 1, None] - scores[y == 0]) + 1) / 2
    want = w[y == 1] @ wins @ w[y == 0] / (w[y == 1].sum() * w[y == 0].sum())
    assert metrics.roc_auc(xp(y), xp(scores), weight) == pytest.approx(want)
    assert metrics.roc_auc(y, xp(scores), weight, positive=0) == pytest.approx(1 - want)


@cases
def test_average_precision_with_ties(xp, m, weighted, seed):
    rng, y, weight = draw(m, weighted, seed, 2)
    scores = rng.integers(m // 2, size=m) / 4
    for positive in (None, 0):
        want = peer.average_precision_score(y == (positive is None), scores, sample_weight=weight)
        found = metrics.average_precision(xp(y), xp(scores), weight, positive=positive)
        assert found == pytest.approx(want)


def test_average_precision_at_the_edges():
    assert metrics.average_precision([1, 1], [0.1, 0.2]) == 1
    assert metrics.average_precision(["a", "b", "b"], np.array([0, 255, 3], np.uint8)) == 1
    assert metrics.average_precision([0, 0, 1], [1, 3, 2], [1e20, 1, 1]) == 0.5
    with pytest.raises(ValueError, match="no positive row"):
        metrics.average_precision([0, 1], [0.1, 0.2], [1, 0])


@pytest.mark.parametrize("classes", [2, 3])
@cases
def test_log_loss(xp, classes, m, weighted, seed):
    rng, y, weight = draw(m, weighted, seed, classes)
    p = rng.dirichlet(np.full(classes, 3), m)
    want = pytest.approx(peer.log_loss(y, p, sample_weight=weight), 1e-5)
    assert metrics.log_loss(xp(y), xp(p[:, 1] if classes == 2 else p), weight) == want
    assert metrics.log_loss(y, xp(p[:, ::-1]), weight, classes=np.arange(classes)[::-1]) == want


@pytest.mark.parametrize("shape", [(), (2,)])
@cases
def test_regression_scores(xp, shape, m, weighted, seed):
    rng, _, weight = draw(m, weighted, seed, 2)
    y, guess = xp.rounded(rng.normal(1e4, 1, size=(2, m, *shape)))
    want = peer.root_mean_squared_error(y, guess, sample_weight=weight)
    assert metrics.rmse(xp(y), xp(guess), weight) == pytest.approx(want)
    want = peer.r2_score(y, guess, sample_weight=weight)
    assert metrics.r2(xp(y), xp(guess), weight) == pytest.approx(want)


def test_edge_values(xp64):
    assert metrics.rmse(xp64(np.uint8([0])), xp64(np.uint8([255]))) == 255
    assert metrics.rmse(xp64([[1.0], [2.0]]), [1, 2]) == 0
    assert metrics.precision_recall_f1(xp64([0, 0]), [0, 0]) == (0, 0, 0)
    assert metrics.log_loss(xp64([0, 1]), [1.0, 1.0]) == pytest.approx(-np.log(2.0**-52) / 2)


@pytest.mark.parametrize(
    ("y", "weight"),
    [
        ([0.1] * 3, None),
        ([0.0] * 3, None),
        ([7.0], None),
        ([0.3, 0.1 + 0.2], None),
        ([1, 2], [0, 5]),
    ],
)
def test_r2_with_nothing_to_explain_is_nan(xp64, y, weight):
    assert np.isnan(metrics.r2(xp64(y), y, weight))
    assert np.isnan(metrics.r2(xp64(y), np.add(y, 1), weight))


def test_r2_counts_every_target_that_varies_and_no_other(xp64):
    assert metrics.r2(xp64([[0, 9], [2, 9], [4, 9]]), [[0, 9], [2, 9], [2, 8]]) == 0.5
    assert metrics.r2(xp64(np.add([0, 2, 4], 1e15)), np.add([0, 2, 2], 1e15)) == 0.5
    assert metrics.r2(xp64([0, 2e-30, 4e-30]), [0, 2e-30, 2e-30]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.accuracy([1, 2], ["1", "2"]), "different types, such as 1 and '1'"),
        (lambda: metrics.accuracy([1, 2], [1]), "y_pred has shape .* y_true has 2 rows"),
        (lambda: metrics.accuracy([0, 1], [0.2, 0.9]), "y_pred is continuous"),
        (lambda: metrics.precision_recall_f1([0, 1, 2], [0, 1, 2]), "average='macro'"),
        (lambda: metrics.roc_auc([1, 1], [0.1, 0.2]), "only one class"),
        (lambda: metrics.log_loss([1, 1], [[0.5, 0.5]] * 2), "pass classes="),
        (lambda: metrics.log_loss([0, 1], [-1.0, 3.0]), "must lie in"),
        (lambda: metrics.rmse([1, 2], [1, np.nan]), "y_pred has a missing value.* at row 1"),
        (lambda: metrics.r2([], []), "non-empty"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@given(seed=st.integers(0, 999), k=st.integers(1, 6))
def test_ranking_scores_equal_a_loop(xp64, seed, k):
    rng = np.random.default_rng(seed)
    relevant = np.unique(rng.integers(5, size=(12, 2)), axis=0)
    gains, recommended = rng.integers(4, size=len(relevant)), rng.integers(6, size=(25, 2))
    precisions, ndcgs = [], []
    for user in np.unique(relevant[:, 0]):
        left = {item: gain for (u, item), gain in zip(relevant, gains, strict=True) if u == user}
        ideal = sum(
            gain / np.log2(rank + 2) for rank, gain in enumerate(sorted(left.values())[::-1][:k])
        )
        top = recommended[recommended[:, 0] == user, 1][:k]
        precisions.append(len(left.keys() & set(top)) / k)
        found = sum(left.pop(item, 0) / np.log2(rank + 2) for rank, item in enumerate(top))
        ndcgs.append(found / ideal if ideal else 0)
    assert metrics.precision_at_k(xp64(relevant), xp64(recommended), k) == pytest.approx(
        np.mean(precisions)
    )
    named = xpml.Recommendations(*recommended.T, np.zeros(25))
    assert metrics.ndcg_at_k(xp64(relevant), named, k, gains=gains) == pytest.approx(np.mean(ndcgs))
