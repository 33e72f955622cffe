import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

import xpml
from tests import datasets
from tests.backends import assert_close, assert_near, host
from xpml.backend import namespace_of
from xpml.objectives import collaborative

PAIRS, RATINGS = datasets.ratings()
centres = pytest.mark.parametrize("center", ["biases", "item_mean", None])


def fit(pairs, ratings, n_factors=3, **settings):
    return xpml.CollaborativeFilter(n_factors, random_state=0, **settings).fit(pairs, ratings)


def all_scores(model):
    """Unclipped predictions from the public attributes, users by items."""
    products = host(model.user_factors_) @ host(model.item_factors_).T
    return model.mean_ + host(model.user_biases_)[:, None] + host(model.item_biases_) + products


def held_out_rmse(pairs, ratings, **settings):
    cut = ratings.shape[0] * 4 // 5
    model = xpml.CollaborativeFilter(random_state=0, **settings).fit(
        pairs[:cut, ...], ratings[:cut]
    )
    return xpml.metrics.rmse(ratings[cut:], model.predict(pairs[cut:, ...]))


@pytest.mark.parametrize("l2", [0, 1.5])
def test_the_courses_costs_and_gradients(xp, l2):
    data, factors = (datasets.course_matrices(name) for name in ("ex8_movies", "ex8_movieParams"))
    parts = factors["X"][:5, :3], factors["Theta"][:4, :3], data["Y"][:5, :4], data["R"][:5, :4]
    cost, gradients = collaborative(*map(xp, parts), l2)
    for found, name in zip(
        (cost, *gradients), ("cost", "gradient_X", "gradient_Theta"), strict=True
    ):
        want = datasets.answer("ex8_collaborative_filtering", f"{name}_lambda{l2}")
        assert_near(found, want, xp.by_width(1e-13, 1e-6))


def test_the_objectives_gradient_checks_and_ignores_unrated_cells(xp64):
    Y = datasets.correlated(4, 3)
    Y[Y < 0] = np.nan
    factors = [xp64(datasets.correlated(rows, 2, rows)) for rows in (4, 3)]
    assert (
        xpml.check_gradient(lambda both: collaborative(*both, xp64(Y), Y > 0, 1.5), factors) < 1e-9
    )


@pytest.mark.parametrize("solver", ["als", "exact als", "lbfgs"])
@pytest.mark.parametrize("piece", [2048, 4])
def test_every_solver_minimises_the_public_objective(xp, monkeypatch, solver, piece):
    for module in ("als", "buckets"):
        monkeypatch.setattr(f"xpml.solvers.recommender.{module}.PIECE", piece)
    monkeypatch.setattr(type(namespace_of(xp([0]))), "cache_bytes", 1 << 22 if piece > 4 else 1000)
    monkeypatch.setattr(type(namespace_of(xp([0]))), "batches_solves", solver == "exact als")
    pairs, ratings = datasets.ratings(12, 9, 0.8)
    model = fit(
        xp(pairs),
        xp(ratings),
        2,
        l2=2.0,
        center=None,
        solver=solver.split()[-1],
        tol=0,
        max_iter=80,
    )
    Y, R = np.zeros((2, 9, 12))
    Y[*pairs.T[::-1]], R[*pairs.T[::-1]] = ratings, 1
    factors = [host(model.item_factors_).astype(float), host(model.user_factors_).astype(float)]
    assert model.loss_curve_[-1] == pytest.approx(collaborative(*factors, Y, R, 2.0)[0], rel=1e-5)
    best = xpml.minimize(
        lambda both: collaborative(*both, Y, R, 2.0), [np.cos(f + 1) for f in factors]
    )
    assert model.loss_curve_[-1] == pytest.approx(best.cost, rel=1e-5)


@centres
def test_a_user_is_the_ridge_regression_on_the_items(xp, center):
    model = fit(xp(PAIRS), xp(RATINGS), l2=2.0, center=center)
    model.fold_in([[99, 0], [99, 3], [99, 4]], [5, 1, 0])
    A = np.c_[host(model.item_factors_)[[0, 3, 4]], np.full(3, center == "biases")]
    target = [5, 1, 0] - host(model.item_biases_)[[0, 3, 4]] - model.mean_
    want = np.linalg.solve(A.T @ A + 2 * np.eye(4), A.T @ target)
    assert_near(
        np.r_[host(model.user_factors_)[-1], host(model.user_biases_)[-1]],
        want,
        xp.by_width(1e-10, 1e-4),
    )
    assert host(model.users_)[-1] == 99
    if center == "item_mean":
        assert_close(
            model.mean_ + model.item_biases_[3], RATINGS[PAIRS[:, 1] == 3].mean(), rtol=1e-6
        )


@centres
def test_predictions_are_clipped_and_unknown_ids_get_the_known_side(xp, center):
    ratings = np.clip(RATINGS, 2, 4)
    model = fit(xp(PAIRS), xp(ratings), center=center, l2=0.5)
    predicted = model.predict(xp(PAIRS))
    assert xp.holds(predicted)
    assert host(predicted).dtype == xp.width
    assert_near(predicted, np.clip(all_scores(model)[*PAIRS.T], 2, 4), 1e-5)
    strangers = [[999, 3], [5, 999], [999, 999]]
    want = model.mean_ + np.array([host(model.item_biases_)[3], host(model.user_biases_)[5], 0])
    scores = all_scores(model)
    want = want if center else [scores[:, 3].mean(), scores[5].mean(), scores.mean()]
    assert_near(model.predict(strangers), np.clip(want, 2, 4), 1e-5)
    assert model.is_known(strangers).tolist() == [[False, True], [True, False], [False, False]]


def test_movielens(xp):
    data = datasets.course_matrices("ex8_movies")
    pairs, ratings = xpml.ratings_from_matrix(data["Y"], data["R"])
    assert held_out_rmse(xp(pairs), xp(ratings * 1.0)) <= 0.914


def test_a_new_users_top_ten_on_movielens_is_not_obscure():
    data = datasets.course_matrices("ex8_movies")
    model = xpml.CollaborativeFilter(random_state=0).fit(
        *xpml.ratings_from_matrix(data["Y"], data["R"])
    )
    model.fold_in([[-1, 0], [-1, 97], [-1, 6], [-1, 11]], [4, 2, 3, 5])
    assert data["R"].sum(1)[model.recommend([-1, -2]).items].min() > 5


def test_items_rated_once_do_not_fill_the_top_ten():
    pairs, ratings = datasets.ratings(300, 100, 0.3)
    rare = np.column_stack([np.arange(200), 1000 + np.arange(200)])
    model = fit(np.r_[pairs, rare], np.r_[np.clip(ratings, 1, 5), np.full(200, 5)], 32)
    assert (model.fold_in([[-1, 0]], [4]).recommend(-1).items >= 1000).sum() <= 2


@pytest.mark.parametrize(
    ("users", "items", "density", "noise"), [(200, 100, 0.9, 0.3), (3000, 1500, 0.003, 0.5)]
)
def test_defaults_suit_dense_and_sparse_ratings(users, items, density, noise):
    pairs, ratings = datasets.ratings(users, items, density, 4, noise)
    tuned = min(held_out_rmse(pairs, ratings, l2=l2) for l2 in (1, 3, 10, 30))
    assert held_out_rmse(pairs, ratings) < 1.1 * tuned


@pytest.mark.parametrize(("unit", "offset"), [(20, 0), (1e-3, 0), (1, 1000)])
def test_units_change_nothing(xp, unit, offset):
    other = fit(xp(PAIRS), xp(RATINGS * unit + offset)).predict(PAIRS)
    assert_close(
        (other - offset) / unit,
        fit(xp(PAIRS), xp(RATINGS)).predict(PAIRS),
        atol=xp.by_width(1e-8, 2e-3),
    )


@given(n=st.sampled_from([1, 5, 40, 5000]), exclude=st.booleans(), subset=st.booleans())
def test_recommend_is_a_full_sort(xp64, monkeypatch, n, exclude, subset):
    monkeypatch.setattr(
        "xpml.solvers.recommender.ranking._slices",
        lambda xp, count, *_: [slice(0, 2), slice(2, count)],
    )
    pairs, ratings = datasets.ratings(6, 1003, 0.5)
    model = fit(xp64(pairs), xp64(ratings), max_iter=2, tol=0, rank_by="rating")
    ids, scores = host(model.items_), all_scores(model)
    allowed = [*range(1002, 0, -3), 9, 10**6] if subset else None
    want = []
    for user in [4, 0, 4, 2]:
        seen = set(pairs[pairs[:, 0] == user, 1]) if exclude else set()
        options = [
            (-s, i)
            for s, i in zip(scores[user], ids, strict=True)
            if i not in seen and (not subset or i in allowed)
        ]
        want += [(user, item, -score) for score, item in sorted(options)[:n]]
    found = model.recommend(xp64([4, 0, 4, 2]), n, exclude, allowed)
    assert all(map(xp64.holds, found))
    assert_close(np.column_stack([host(part) for part in found]), want, atol=1e-9)


def test_fewer_items_than_asked_for(xp):
    pairs = [[0, item] for item in range(4)] + [[1, item] for item in range(6)]
    model = fit(xp(pairs), xp(np.arange(10.0)))
    assert sorted(model.recommend(0, n=5).items) == [4, 5]
    assert model.recommend(n=5).users.tolist() == [0, 0]
    assert len(model.recommend(0, items=[77]).items) == len(model.recommend([]).items) == 0


def test_similar_items(xp):
    model = fit(xp(PAIRS), xp(RATINGS), l2=1.0, rank_by="rating")
    unit = host(model.item_factors_) / np.linalg.norm(host(model.item_factors_), axis=1)[:, None]
    found, order = model.similar_items([7, 2], 3), np.argsort(-unit @ unit[2])[1:4]
    assert (found.users.tolist(), found.items[3:].tolist()) == ([7] * 3 + [2] * 3, order.tolist())
    assert_near(found.scores[3:], unit[order] @ unit[2], 1e-5)
    with pytest.raises(ValueError, match="items has 99"):
        model.similar_items([1, 99])


def test_a_repeated_pair_keeps_its_last_rating(xp):
    once = fit(xp(np.r_[PAIRS, [[50, 3]]]), xp(np.r_[RATINGS, 4]))
    twice = fit(xp(np.r_[[[50, 3]], PAIRS, [[50, 3]]]), xp(np.r_[2, RATINGS, 4]))
    assert_close(twice.user_factors_, once.user_factors_)


@given(
    st.lists(
        st.lists(st.tuples(st.integers(36, 43), st.integers(0, 24), st.integers(1, 5)), min_size=1),
        max_size=6,
    )
)
def test_folding_in_piecemeal_is_folding_in_at_once(xp64, batches):
    stepwise = fit(xp64(PAIRS), xp64(RATINGS), max_iter=1, tol=0)
    at_once, everything = pickle.loads(pickle.dumps(stepwise)), [[0, 0, 3]]
    stepwise.fold_in([[0, 0]], [3])
    for batch in batches:
        stepwise.fold_in(xp64(np.array(batch)[:, :2]), [row[2] for row in batch])
        everything += batch
    at_once.fold_in(np.array(everything)[:, :2], np.array(everything)[:, 2])
    for found, want in zip(
        stepwise.recommend(range(44), 25), at_once.recommend(range(44), 25), strict=True
    ):
        assert_close(found, want, atol=1e-9)


def test_fold_in_does_not_copy_the_model_or_grow_without_bound():
    pairs = np.column_stack([np.arange(200_000) // 2, np.arange(200_000) % 5001])
    model = fit(pairs, pairs[:, 1] % 5, 16, max_iter=1, tol=0)
    tracemalloc.start()
    model.fold_in([[-1, 3], [7, 3]], [5, 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    small = fit(PAIRS, RATINGS)
    size = len(pickle.dumps(small))
    for _ in range(200):
        small.fold_in(PAIRS[:50], RATINGS[:50])
    assert len(pickle.dumps(small)) < 2 * size


def test_a_failed_fold_in_changes_nothing():
    model = fit(PAIRS, RATINGS)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="ratings has a missing value"):
        model.fold_in([[99, 1], [0, 1]], [1, np.nan])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "ids",
    [
        [2**53 + 1, 2**53 + 2, -7],
        [2**64 - 1, 2**64 - 2, -1],
        [2**80, 2**80 + 1, 0],
        ["7", "07", "é" * 300],
    ],
)
def test_ids_are_kept_exactly_and_zero_is_a_rating(ids):
    model = fit([[user, item] for user in ids[:2] for item in ids], [0, 5, 3] * 2, l2=0.01)
    assert model.items_.tolist() == sorted(ids)
    assert model.predict([[ids[0], ids[0]]]) < 0.1
    assert model.fold_in([[ids[2], ids[0]]], [0]).users_.tolist()[-1] == ids[2]
    assert model.recommend([ids[2]]).items.tolist() == ids[1:]


def test_frames_with_a_column_of_each_type():
    frame = pd.DataFrame({"user": [f"u{u:02}" for u in PAIRS[:, 0]], "item": PAIRS[:, 1] + 2**60})
    model = fit(frame, pd.Series(RATINGS))
    assert_close(model.predict(frame[["item", "user"]]), fit(PAIRS, RATINGS).predict(PAIRS))
    assert model.recommend("u03", 1).items > 2**60


def test_an_id_of_the_other_type_is_an_error():
    model = fit([["7", "1"], ["8", "1"]], [1, 2])
    for ask in (
        lambda: model.predict([[7, "1"]]),
        lambda: model.recommend(7),
        lambda: model.fold_in([["7", 1]], [1]),
    ):
        with pytest.raises(TypeError, match=r"type str.*type int"):
            ask()


@pytest.mark.parametrize("l2", ["auto", 0])
@pytest.mark.parametrize("solver", ["als", "lbfgs"])
def test_equal_ratings_and_a_single_rating(xp, l2, solver):
    assert_close(
        fit(xp(PAIRS), xp(RATINGS * 0 + 4), l2=l2, solver=solver).predict([[0, 1], [77, 1]]), 4.0
    )
    model = fit(xp([[5, 6]]), xp([2.0]), l2=l2, solver=solver).fold_in([[1, 6]], [3])
    assert np.isfinite(host(model.user_factors_)).all()


def test_one_item_with_a_third_of_all_ratings(xp):
    rng = np.random.default_rng(0)
    pairs = np.column_stack(
        [np.arange(30_000) // 3, rng.integers(1, 500, 30_000) * (np.arange(30_000) % 3 > 0)]
    )
    ratings = rng.normal(3, 1, 30_000) + (pairs[:, 1] == 0)
    model = fit(xp(pairs), xp(ratings))
    assert model.predict([[-1, 0]]) == pytest.approx(4, abs=0.05)
    assert (np.diff(model.loss_curve_) <= 0).all()


def test_a_warm_start_and_a_callback():
    seen = []
    model = fit(
        PAIRS, RATINGS, warm_start=True, callback=lambda progress: seen.append(progress.theta)
    )
    assert_close(seen[-1][0], model.item_factors_)
    cold = model.loss_curve_
    assert model.fit(PAIRS[::-1], RATINGS[::-1]).loss_curve_[0] < cold[-1] * 1.001 < cold[0]


def test_cross_validation():
    assert cross_val_score(xpml.CollaborativeFilter(), *datasets.ratings(100, 50)).min() > 0.6


@pytest.mark.parametrize("form", ["mask", "nan", "sparse", "sparse mask"])
def test_ratings_from_matrix(form):
    Y, R = np.array([[0.0, 4, 9], [2, 9, 9]]), np.array([[1, 1, 0], [1, 0, 0]])
    stored = scipy.sparse.coo_array((Y[R == 1], np.nonzero(R)), Y.shape)
    given = {
        "mask": (Y, R),
        "nan": (np.where(R, Y, np.nan),),
        "sparse": (stored,),
        "sparse mask": (stored, scipy.sparse.csr_matrix(R)),
    }
    pairs, ratings = xpml.ratings_from_matrix(*given[form])
    assert sorted(zip(*pairs.T, ratings, strict=True)) == [(0, 0, 0), (0, 1, 2), (1, 0, 4)]
    assert_close(pairs, xpml.ratings_from_matrix(Y, R)[0])


@pytest.mark.parametrize(
    ("pairs", "ratings", "message"),
    [
        ([[1, 2, 3]], [1], "two columns, user then item"),
        ([[1, 2]], [1, 2], "ratings has shape"),
        ([[1.5, 2]], [1], "fractional"),
        (np.array([[2.0**60, 2]]), [1], "may have been rounded"),
        ([["a", "b"], [None, "b"]], [1, 2], "Column 0 of pairs has a missing value.*row 1"),
    ],
)
def test_bad_input(pairs, ratings, message):
    with pytest.raises(ValueError, match=message):
        fit(pairs, ratings)


def test_a_pair_repeated_in_a_sparse_matrix_keeps_its_last_rating():
    assert xpml.ratings_from_matrix(scipy.sparse.coo_array(([2, 4], ([0, 0], [0, 0]))))[
        1
    ].tolist() == [4]


def test_fold_in_leaves_copies_alone():
    model = fit(PAIRS, np.clip(RATINGS, 2, 4), l2=0.1)
    twin = copy.copy(model).fold_in([[99, 777]], [3])
    assert (len(model.users_), len(twin.users_)) == (40, 41)
    assert_close(twin.predict(PAIRS), model.predict(PAIRS))


@pytest.mark.parametrize(("known", "given"), [("ann", "ann "), (" ann", "ann"), ("é", "e\u0301")])
def test_another_spelling_of_a_known_id_is_no_new_id(known, given):
    model = fit([[known, "Up"], ["bob", known]], [1, 2])
    later = fit([["bob", "Up"]], [1]).fold_in([[known, "Up"]], [1])
    for call in (
        lambda: model.fold_in([[given, "Up"]], [5]),
        lambda: model.fold_in([["cy", "Up"], ["cy ", "Up"]], [5, 5]),
        lambda: model.predict([["bob", given]]),
        lambda: model.recommend(given),
        lambda: later.recommend(given),
        lambda: xpml.metrics.precision_at_k([[known, "Up"]], [[given, "Up"]]),
    ):
        with pytest.raises(ValueError, match="differ only in spaces"):
            call()
    assert model.fold_in([["BOB", "Up"]], [5]).users_.tolist() == [*sorted([known, "bob"]), "BOB"]
