"""The recommender's lists: clicks, weights, ranking by interest, and folding in new items."""

import io
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

import xpml
from bench.jobs.clicks import clicks
from bench.ranking_quality import popular_lists, splits
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml.backend import namespace_of
from xpml.metrics import ndcg_at_k

PAIRS, RATINGS = datasets.ratings()
COUNTS = 1.0 + np.arange(len(PAIRS)) % 4
kinds = pytest.mark.parametrize("has_ratings", [False, True], ids=["clicks", "ratings"])


def fit(*data, **settings):
    return xpml.CollaborativeFilter(**{"n_factors": 3, "random_state": 0} | settings).fit(*data)


def movielens():
    datasets.outside("course/ex8_movies.mat")
    return next(splits(1))


def dense_cost(factors, weight, target, l2):
    """The objective over all users × items, and its gradients."""
    Theta, X = factors
    errors = weight * (Theta @ X.T - target)
    cost = np.sum(errors * (Theta @ X.T - target)) + l2 * (np.sum(X * X) + np.sum(Theta * Theta))
    return cost / 2, [errors @ X + l2 * Theta, errors.T @ Theta + l2 * X]


@kinds
@pytest.mark.parametrize("solver", ["als", "exact als", "lbfgs"])
@pytest.mark.parametrize("piece", [2048, 4])
def test_every_solver_minimises_the_cost_over_all_pairs(
    xp, monkeypatch, solver, piece, has_ratings
):
    for module in ("als", "buckets"):
        monkeypatch.setattr(f"xpml.solvers.recommender.{module}.PIECE", piece)
    monkeypatch.setattr(type(namespace_of(xp([0]))), "batches_solves", solver == "exact als")
    pairs, ratings = datasets.ratings(12, 9, 0.7)
    settings = {"l2": 2.0, "confidence": 3.0, "center": None, "tol": 0, "max_iter": 60}
    counts = COUNTS[: len(pairs)]
    data = xp(pairs), xp(ratings) if has_ratings else None, counts
    model = fit(*data, n_factors=1, solver=solver.split()[-1], dtype=xp.width, **settings)
    weight, target = np.full((12, 9), float(not has_ratings)), np.zeros((12, 9))
    weight[*pairs.T], target[*pairs.T] = (counts, ratings) if has_ratings else (1 + 3 * counts, 1)
    factors = [host(part).astype(float) for part in (model.user_factors_, model.item_factors_)]
    assert model.loss_curve_[-1] == pytest.approx(dense_cost(factors, weight, target, 2)[0], 1e-4)
    best = xpml.minimize(lambda x: dense_cost(x, weight, target, 2), [np.cos(f) for f in factors])
    assert model.loss_curve_[-1] == pytest.approx(best.cost, rel=1e-4)


def test_a_folded_in_user_and_item_solve_the_papers_equations(xp64, monkeypatch):
    monkeypatch.setattr("xpml.solvers.recommender.folding._ROUNDS", 40)
    model = fit(xp64(PAIRS), None, COUNTS, l2=2.0, confidence=3.0, dtype="float64")

    def solved(other, chosen, counts):
        c = np.ones(len(other))
        c[chosen] += 3 * np.array(counts)
        return np.linalg.solve(other.T * c @ other + 2 * np.eye(3), c[chosen] @ other[chosen])

    model.fold_in([[99, item] for item in (0, 3, 0, 4, 5, 6)], sample_weight=[1, 2, 4, 1, 1, 1])
    want = solved(host(model.item_factors_), [0, 3, 4, 5, 6], [5, 2, 1, 1, 1])
    assert_near(host(model.user_factors_)[-1], want, 1e-9)
    assert_near(model.predict([[99, 7]]), [want @ host(model.item_factors_)[7]], 1e-9)
    model.fold_in([[user, 777] for user in range(10)])
    want = solved(host(model.user_factors_), list(range(10)), [1] * 10)
    assert_near(host(model.item_factors_)[-1], want, 1e-5)


def test_repeats_add_up_and_a_weight_of_zero_drops_a_pair(xp):
    repeated = fit(xp(np.repeat(PAIRS, COUNTS.astype(int), axis=0)))
    weighted = fit(xp(np.r_[PAIRS, [[99, 99]]]), None, np.r_[COUNTS, 0])
    assert_near(weighted.predict(PAIRS), repeated.predict(PAIRS), 1e-3)
    assert weighted.is_known([[99, 99]]).tolist() == [[False, False]]


@kinds
def test_the_units_of_ratings_and_weights_change_no_list(xp, has_ratings):
    def lists(unit, offset):
        ratings = xp(RATINGS * unit + offset) if has_ratings else None
        return fit(xp(PAIRS), ratings, COUNTS * unit).recommend()

    for other in lists(1e4, 0), lists(0.01, -3):
        assert_near(other.scores, lists(1, 0).scores, 2e-3)


@given(
    n=st.sampled_from([1, 7, 500]), subset=st.booleans(), center=st.sampled_from(["biases", None])
)
def test_lists_are_a_full_sort_of_interest_and_liking(xp64, n, subset, center):
    pairs, ratings = datasets.ratings(8, 203, 0.5)
    model = fit(xp64(pairs), xp64(ratings), center=center, max_iter=2, tol=0)
    Theta, X = (host(table) for table in (model._interest_.users, model._interest_.items))
    ids, allowed = host(model.items_), range(0, 203, 3) if subset else None
    stars = host(model.item_factors_) @ host(model.user_factors_)[4] + host(model.item_biases_)
    liking = (stars - stars.mean() * (center is None)) / ratings.std()
    scores = (np.maximum(X[1 : 1 + len(ids)] @ Theta[5], 0) + 0.01) * np.exp(0.4 * liking)
    is_open = ~np.isin(ids, pairs[pairs[:, 0] == 4, 1]) & (np.isin(ids, allowed) | (not subset))
    found = model.recommend(4, n, items=allowed)
    assert_near(found.scores, np.sort(scores[is_open])[::-1][:n], 1e-9)
    assert_near(found.scores, scores[np.searchsorted(ids, found.items)], 1e-9)


def test_interest_leaves_predictions_alone_and_rating_restores_the_plain_lists():
    both, plain = fit(PAIRS, RATINGS), fit(PAIRS, RATINGS, rank_by="rating")
    assert_close(both.predict(PAIRS), plain.predict(PAIRS))
    assert_close(both.set_params(rank_by="rating").recommend().scores, plain.recommend().scores)
    with pytest.raises(ValueError, match="fit it again"):
        plain.set_params(rank_by="interest").recommend()


def test_movielens_lists(xp32):
    pairs, stars, held_out, liked = movielens()
    model = fit(xp32(pairs), xp32(stars * 1.0), n_factors=32)
    assert model.score(liked) >= 0.37
    assert np.bincount(model.recommend().items).max() < 943 / 3
    assert fit(xp32(pairs), n_factors=32).score(held_out) >= 0.43


@kinds
def test_movielens_neighbours_strangers_and_newcomers(has_ratings):
    pairs, stars, held_out, liked = movielens()

    def some(rows):
        return pairs[rows], stars[rows] if has_ratings else None

    model, counts = fit(*some(slice(None)), n_factors=32), np.bincount(pairs[:, 1])
    assert model.similar_items(49, 1).items == 180  # Star Wars, and Return of the Jedi.
    assert np.quantile(counts[model.similar_items(model.items_[:500], 3).items], 0.01) > 5
    assert counts[model.recommend(-1).items].min() > 200
    relevant = liked if has_ratings else held_out
    is_new = pairs[:, 0] % 5 == 0
    later = fit(*some(~is_new), n_factors=32).fold_in(*some(is_new))
    theirs = relevant[relevant[:, 0] % 5 == 0]
    assert later.score(theirs) > 0.9 * model.score(theirs)
    is_new = pairs[:, 1] % 5 == 0
    later = fit(*some(~is_new), n_factors=32).fold_in(*some(is_new))
    assert later.score(relevant) > 0.9 * model.score(relevant)
    assert 0.1 < np.mean(later.recommend().items % 5 == 0) < 0.3


@pytest.mark.parametrize(
    ("users", "items", "count"), [(300, 200, 15_000), (3000, 2000, 30_000)], ids=["dense", "sparse"]
)
def test_defaults_suit_any_density_and_heavy_tailed_counts(users, items, count):
    pairs = clicks(users, items, count)
    train, test = np.split(pairs, [len(pairs) * 4 // 5])
    score = fit(train, n_factors=32).score(test)
    tuned = [
        fit(train, n_factors=32, l2=l2, confidence=c).score(test)
        for l2 in (3, 10, 30)
        for c in (1, 10)
    ]
    assert score > 0.9 * max(tuned)
    assert score > 1.3 * ndcg_at_k(test, popular_lists(train))
    plays = np.ceil(np.random.default_rng(0).pareto(0.7, len(train)))
    assert fit(train, None, plays, n_factors=32).score(test) > 0.85 * score


def test_purchases_given_as_ratings_of_one_get_real_lists():
    train, test = np.split(clicks(500, 500, 10_000), [8000])
    ones = np.ones(len(train))
    assert fit(train, ones, n_factors=32).score(test) > 0.9 * fit(train, n_factors=32).score(test)
    with pytest.warns(UserWarning, match="Every rating is 1"):
        fit(train, ones, rank_by="rating")


def test_where_choices_say_nothing_the_ratings_decide():
    pairs, ratings = datasets.ratings(300, 200, 0.2)
    train, test = np.split(np.arange(len(pairs)), [len(pairs) * 4 // 5])
    model = fit(pairs[train], ratings[train], n_factors=32)
    lists = np.column_stack(model.recommend()[:2])
    plain = np.column_stack(model.set_params(rank_by="rating").recommend()[:2])
    gains = [model.predict(found).mean() - ratings[test].mean() for found in (lists, plain)]
    assert gains[0] > 0.7 * gains[1]


@kinds
def test_strangers_and_users_of_only_new_items_get_the_popular_ones(xp, has_ratings):
    pairs = np.array([[user, item] for item in range(5) for user in range(2 * item + 2)])

    def with_ratings(pairs):
        return pairs, xp(np.full(len(pairs), 3.0)) if has_ratings else None

    model = fit(xp(pairs), with_ratings(pairs)[1])
    model.fold_in(*with_ratings([[50, 60]]))
    assert model.recommend([-1, 50], 3).items.tolist() == [4, 3, 2] * 2


@pytest.mark.parametrize("center", ["biases", "item_mean", None])
def test_a_new_item_is_predicted_and_keeps_learning(xp, center):
    pairs, ratings = datasets.ratings(120, 30, 0.7, noise=0.1)
    is_new = pairs[:, 1] == 29
    model = fit(xp(pairs[~is_new]), xp(ratings[~is_new]), center=center)
    its_pairs, its_ratings = pairs[is_new], ratings[is_new]
    model.fold_in(its_pairs[:1], its_ratings[:1]).fold_in(its_pairs[1:40], its_ratings[1:40])
    assert model.score(its_pairs[40:], its_ratings[40:]) > 0.7
    assert 29 in model.recommend(its_pairs[-1, 0], 30).items
    assert 29 not in model.recommend(its_pairs[0, 0], 30).items
    assert len(model.similar_items(29, 3).items) == 3


@kinds
def test_files_keep_all_that_fold_in_needs(xp, has_ratings):
    def given(pairs, weights=None):
        return pairs, RATINGS[: len(pairs)] if has_ratings else None, weights

    model = fit(xp(PAIRS), given(PAIRS)[1]).fold_in(*given([[99, 77], [3, 77], [99, 2]]))
    model.save(stream := io.BytesIO())
    later = given([[i, 77 + i % 90] for i in range(200)], COUNTS[:200])
    found, want = (one.fold_in(*later).recommend() for one in (xpml.load(stream), model))
    assert_near(found.scores, want.scores, 1e-3)
    model.save(stream := io.BytesIO())
    assert_close(xpml.load(stream).items_, model.items_)


@kinds
def test_a_fold_in_that_fails_late_changes_nothing(has_ratings, monkeypatch):
    model = fit(PAIRS, RATINGS if has_ratings else None)
    before = pickle.dumps(model)
    monkeypatch.setattr("xpml.solvers.recommender.folding.user_rows", lambda *_: np.array(np.inf))
    with pytest.raises(ValueError, match="overflows"):
        model.fold_in([[3, 77], [99, 1]], [1, 2] if has_ratings else None, [1, 2])
    assert pickle.dumps(model) == before


def test_the_other_kind_of_input_is_refused():
    for call in (
        lambda: fit(PAIRS).fold_in(PAIRS, RATINGS),
        lambda: fit(PAIRS, RATINGS).fold_in(PAIRS),
        lambda: fit(PAIRS).score(PAIRS, RATINGS),
        lambda: fit(PAIRS, rank_by="rating"),
    ):
        with pytest.raises(ValueError, match=r"clicks|ratings"):
            call()


def test_to_dict_keeps_the_ids_own_types(xp64):
    frame = pd.DataFrame({"who": [f"u{user}" for user in PAIRS[:, 0]], "what": PAIRS[:, 1] + 2**60})
    found = fit(frame).recommend(["u3", "u4"], 2)
    columns = json.loads(json.dumps(found.to_dict()))
    assert (columns["user"], columns["item"]) == (["u3", "u3", "u4", "u4"], found.items.tolist())
    assert fit(xp64(PAIRS)).recommend(xp64([3]), 1).to_dict()["user"] == [3]


def test_clicks_are_cross_validated_and_take_no_users_times_items():
    assert cross_val_score(xpml.CollaborativeFilter(), clicks(300, 200, 6000)).min() > 0.1
    pairs = np.random.default_rng(0).integers(50_000, size=(100_000, 2))
    tracemalloc.start()
    fit(pairs, max_iter=2, tol=0).recommend(range(500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6


def test_extreme_weights_and_later_changes_of_settings():
    for weights in np.r_[1e-60, COUNTS[1:]], COUNTS * 1e307:
        assert np.isfinite(fit(PAIRS, None, weights).recommend().scores).all()
    model = fit(PAIRS, RATINGS, center="item_mean").set_params(center="biases")
    model.items_[:] = 0
    assert model.fold_in([[user, 77] for user in range(20)], [5] * 20).predict([[30, 77]]) > 4.5
    before = model.similar_items(0).scores
    model.fold_in([[100 + user, 24] for user in range(2000)], [3] * 2000)
    assert_close(model.similar_items(0).scores, before)


def test_one_click_gives_no_worse_a_list_than_none():
    pairs = movielens()[0]
    is_new = pairs[:, 0] % 4 == 0
    model, theirs = fit(pairs[~is_new], n_factors=32), pairs[is_new]
    firsts = np.unique(theirs[:, 0], return_index=True)[1]
    popular = model.score(rest := np.delete(theirs, firsts, axis=0))
    assert model.fold_in(theirs[firsts]).score(rest) > popular


def test_a_warm_start_on_clicks():
    model = fit(PAIRS, warm_start=True)
    cold = model.loss_curve_
    assert model.fit(PAIRS[::-1]).loss_curve_[0] < cold[-1] * 1.001 < cold[0]
