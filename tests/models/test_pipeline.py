"""Pipelines, from raw tables to files; and every last step on level codes."""

import io
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import xpml
from bench import table_quality
from bench.jobs.tables import raw_table
from tests import datasets
from tests.backends import assert_close, assert_near
from tests.routes import as_if
from xpml import Pipeline, TableEncoder
from xpml.files.header import write_models

BRIEF = {
    "hidden_layer_sizes": 4,
    "solver": "lbfgs",
    "l2": 1,
    "max_iter": 3,
    "tol": 0,
    "random_state": 0,
}
backends = pytest.mark.parametrize("backend", [None, pytest.param("cupy", marks=pytest.mark.gpu)])


def customers(m=600, seed=0):
    rng = np.random.default_rng(seed)
    town = rng.integers(12, size=m)
    X = pd.DataFrame({"income": rng.normal(5e4, 1e4, m), "age": rng.normal(40, 9, m)})
    X = X.assign(town=[f"t{i}" for i in town], region=[f"r{i // 4}" for i in town])
    X["plan"] = rng.choice(["basic", "plus", "max"], m)
    spend = X.income / 1e4 + town % 3 + (X.plan == "max") + rng.normal(size=m)
    return X, spend, np.where(spend > 6.3, "stays", "leaves")


def churn_model(**settings):
    return Pipeline([TableEncoder(), xpml.LogisticRegression(**settings)])


@backends
@pytest.mark.parametrize(
    "ways", [[], ["long", "too broad to square", "large"]], ids=["small", "large"]
)
@pytest.mark.parametrize(
    ("last", "method"),
    [
        (xpml.LinearRegression(), "predict"),
        (xpml.LinearRegression([1, 30], standardize=True, tol=1e-14), "predict"),
        (xpml.LinearRegression(l1=20), "predict"),
        (xpml.LogisticRegression(tol=1e-13), "predict_proba"),
        (xpml.LogisticRegression([0.01, 3, 1000], tol=1e-13), "predict_proba"),
        (xpml.MLPRegressor(**BRIEF), "predict"),
        (xpml.PCA(4, whiten=True), "transform"),
        (xpml.PCA(4), "reconstruction_error"),
        (xpml.GaussianAnomalyDetector(), "decision_function"),
        (xpml.GaussianAnomalyDetector("diagonal"), "decision_function"),
        (xpml.StandardScaler(), "transform"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_level_codes_give_what_dummy_columns_give(last, method, ways, backend):
    X, spend, churn = customers()
    y, weight = churn if is_classifier(last) else spend, 1 + np.arange(len(X)) % 2
    dummies = pd.get_dummies(X, dtype=float)[TableEncoder().fit(X).get_feature_names_out()]
    want = getattr(clone(last).fit(dummies, y, weight), method)(dummies)
    with as_if(*ways):
        model = Pipeline([TableEncoder(sparse=True), clone(last)], backend=backend).fit(
            X, y, weight
        )
        found = getattr(model, method)(X)
    assert type(found) is np.ndarray
    assert_near(found, want, 2e-4 if ways else 1e-5)
    assert_near(getattr(model, method)(X.iloc[7].to_dict()), found[7:8], 1e-6)


def test_a_long_search_finds_what_the_whole_grid_finds():
    X, _, churn = customers(3000)
    whole = churn_model(l2="auto").fit(X, churn).path_
    with as_if("long"):
        short = churn_model(l2="auto").set_params(tableencoder__sparse=True).fit(X, churn).path_
    assert len(short.l2) < len(whole.l2)
    assert short.loss.min() == pytest.approx(whole.loss.min(), rel=1e-3)


def test_categories_take_few_steps_and_no_memory_for_rows_times_levels():
    X, y = raw_table(100_000, (3, 5000))
    tracemalloc.start()
    model = churn_model().fit(X, y)
    for last in xpml.PCA(3), xpml.GaussianAnomalyDetector():
        Pipeline([TableEncoder(), last]).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.coef_.shape[1] > 4000
    assert model.n_iter_ < 25
    assert peak < 100e6  # Dummy columns would take 3.6 GB.


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_detector_on_full_sets_of_dummies(covariance, sparse):
    detector = xpml.GaussianAnomalyDetector(covariance, false_alarm_rate=0.05)
    model = Pipeline([TableEncoder(sparse=sparse), detector]).fit(customers(3000)[0])
    fresh = customers(4000, seed=1)[0]
    assert 0.035 < model.is_anomaly(fresh).mean() < 0.065
    odd = fresh[10:12].assign(age=[40, 140], town="t0", region=["r2", "r0"])
    assert model.is_anomaly(odd).tolist() == [covariance == "full", True]
    assert model.explain(odd).idxmax(axis=1)[11] == "age"
    assert model.explain(odd.iloc[1].to_dict())["age"] > 0.8


@pytest.mark.parametrize("sparse", [False, True])
def test_a_summary_has_the_names_and_values_of_statsmodels(sparse):
    X, spend, _ = customers()
    X = X.drop(columns="town")
    model = Pipeline([TableEncoder(drop_first=True, sparse=sparse), xpml.LinearRegression()])
    summary = model.fit(X, spend).summary(X, spend)
    want = smf.ols("y ~ income + age + region + plan", X.assign(y=spend)).fit()
    names = [name.replace("[T.", "_").rstrip("]").lower() for name in want.params.index]
    order = [names.index(name) for name in summary.names]
    assert_close(summary.coef, want.params.iloc[order], 1e-8)
    assert_close(summary.stderr, want.bse.iloc[order], 1e-8)
    model.fit(X.assign(age=None), spend)  # The summary keeps the encoder of its own time.
    assert_close(summary.interval(X[:3], "mean"), want.get_prediction(X[:3]).conf_int(), 1e-8)


def test_it_has_the_methods_and_results_of_its_last_step():
    X, _, churn = customers()
    model = churn_model().fit(X, churn)
    assert model.classes_.tolist() == ["leaves", "stays"]
    assert model.feature_names_in_.tolist() == list(X)
    assert model.score(X, churn) == model[-1].score(model[:-1].transform(X), churn) > 0.75
    assert model.tune_threshold(X, churn, beta=3) is model
    assert model.threshold_ == model[1].threshold_ < 0.5
    model.threshold_ = 1.0
    assert set(model.predict(X)) == {"leaves"}
    assert [hasattr(model, name) for name in ("transform", "explain", "l2")] == [False] * 3
    with pytest.raises(xpml.NotFittedError):
        churn_model().predict(X)
    with pytest.raises(ValueError, match="another order"):
        model.score(X, pd.Series(churn)[::-1])


def test_chains_of_transformers_and_streams():
    X, y = datasets.regression()
    frame = pd.DataFrame(X, np.arange(200) + 7, list("abcde"))
    chain = Pipeline([xpml.StandardScaler(), xpml.PCA()]).set_output(transform="pandas")
    Z = chain.fit_transform(frame)
    assert Z.index.equals(frame.index)
    assert_near(chain.inverse_transform(Z), X, 1e-12)
    stream = Pipeline([xpml.PolynomialFeatures(2), xpml.LinearRegression()])
    whole = clone(stream).fit(X, y)
    assert_near(
        stream.partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:]).coef_, whole.coef_, 1e-9
    )


def test_steps_that_no_longer_fit_together_are_refused():
    model = Pipeline([TableEncoder(), xpml.LinearRegression()]).fit({"c": ["a", "b"]}, [0, 10])
    with pytest.raises(AttributeError, match="belongs to a step"):
        model.l2 = 5
    model[0].fit({"c": ["b", "z"]})
    for call in lambda: model.predict({"c": "b"}), lambda: model.save(io.BytesIO()):
        with pytest.raises(ValueError, match="fitted on other features"):
            call()
    contents, shared = [step._contents() for step in model], {"backend": None, "dtype": None}
    write_models(stream := io.BytesIO(), contents, shared)
    with pytest.raises(ValueError, match=r"cannot be loaded.*other features"):
        xpml.load(stream)


def test_numbered_columns_keep_their_labels():
    model = Pipeline([TableEncoder(), xpml.StandardScaler()]).fit(
        pd.DataFrame([[1, "a"], [2, "b"]])
    )
    assert model.get_feature_names_out().tolist() == ["0", "1_a", "1_b"]


def test_a_failed_fit_leaves_every_step_as_it_was():
    X, _, churn = customers()
    model = churn_model().fit(X, churn)
    want = model.predict_proba(X)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X[["age", "plan"]], ["stays"] * len(X))
    assert_close(model.predict_proba(X), want)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "non-empty"),
        ([("pca", xpml.PCA())], "without names"),
        ([xpml.LinearRegression(), xpml.PCA()], "put it last"),
        ([xpml.PCA(), TableEncoder()], "put it first"),
        ([xpml.PCA()] * 2, "twice"),
    ],
)
def test_bad_steps(steps, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Pipeline(steps).fit([[1], [2]], [1, 2])


def test_scikit_learn_searches_it_by_the_names_of_make_pipeline():
    X, _, churn = customers()
    steps = [TableEncoder(), xpml.PCA(), xpml.PCA(5), xpml.LogisticRegression()]
    theirs = make_pipeline(*steps).get_params().keys() - {"memory", "verbose", "transform_input"}
    assert Pipeline(steps).get_params().keys() - {"backend", "dtype"} == theirs
    grid = {"logisticregression__l2": [1, 1e5], "tableencoder__min_count": [1, 500]}
    search = GridSearchCV(model := churn_model(), grid, scoring="roc_auc").fit(X, churn)
    assert search.best_params_ == {"logisticregression__l2": 1, "tableencoder__min_count": 1}
    assert not hasattr(model, "coef_")
    want = cross_val_score(make_pipeline(*model), X, churn)
    assert_close(cross_val_score(model, X.to_dict("records"), churn), want)


def test_plots_take_it():
    X, _, churn = customers()
    model = churn_model(l2=[1, 10]).fit(X, churn)
    from matplotlib.figure import Figure

    one, two, three = Figure().subplots(3)
    assert xpml.plot.penalty_path(model, one).get_xlabel() == "l2"
    assert "stays" in xpml.plot.calibration(model, X, churn, two).get_ylabel()
    curve = xpml.plot.learning_curve(model, X.to_dict("records"), churn, three, sizes=[100, 400])
    assert curve.lines[0].get_xdata().tolist() == [100, 400]


def test_it_loads_as_a_pipeline_and_a_list_as_a_list():
    X, _, churn = customers()
    model = churn_model().set_params(dtype=np.float32).fit(X, churn)
    xpml.save(model, stream := io.BytesIO())
    loaded = xpml.load(stream)
    assert (type(loaded), loaded.dtype, loaded.coef_.dtype) == (Pipeline, "float32", np.float32)
    assert_close(loaded.predict_proba(X), model.predict_proba(X))
    xpml.save(list(model), stream := io.BytesIO())
    assert type(xpml.load(stream)) is list
    with pytest.raises(TypeError, match=r"only xpml's own models.*xpml\.Pipeline"):
        xpml.save(make_pipeline(*model), io.BytesIO())


def test_a_saved_model_fits_and_answers_with_numpy_alone(tmp_path):
    X, _, churn = customers()
    model = churn_model().set_params(tableencoder__sparse=True).fit(X, churn)
    model.save(tmp_path / "churn.npz")
    script = """if True:
        import json, sys
        sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "scipy", "sklearn"]))
        import xpml
        xpml.speed.SCIPY_CODES = 0
        model, (records, y) = xpml.load(sys.argv[1]), json.load(sys.stdin)
        chance = model.predict_proba(records[0])[0, 1].item()
        print([chance, model.fit(records, y).score(records, y)])
    """
    given = json.dumps([X.to_dict("records"), churn.tolist()])
    command, root = (
        [sys.executable, "-c", script, tmp_path / "churn.npz"],
        Path(__file__).parents[2],
    )
    found = json.loads(subprocess.check_output(command, input=given, text=True, cwd=root))
    assert found == pytest.approx([model.predict_proba(X)[0, 1], model.score(X, churn)])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning:sklearn")
@pytest.mark.parametrize("name", table_quality.FILES)
def test_real_tables_need_no_cleaning(name):
    datasets.outside(f"tables/{name}.csv")
    has_classes, scores = table_quality.FILES[name][1], []
    for library in pd, pl:
        X, y = table_quality.raw(name, library)
        scores.append(table_quality.ours(has_classes).fit(X[::2], y[::2]).score(X[1::2], y[1::2]))
    floors = {
        "ames": 0.8,
        "credit": 0.74,
        "diamonds": 0.9,
        "mpg": 0.78,
        "penguins": 0.97,
        "taxis": 0.45,
    }
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert scores[0] > floors.get(name, 0.78)


def test_a_penalty_keeps_one_odd_row_from_pricing_unseen_levels():
    rng = np.random.default_rng(0)
    district, area = rng.integers(10, size=600), rng.normal(size=600)
    price = 200 + 3 * district + 20 * area + 10 * rng.normal(size=600)
    homes = {"area": area, "district": ["palace", *(f"d{j}" for j in district[1:])]}
    price[0] += 300
    model = Pipeline([TableEncoder(), xpml.LinearRegression(l2=30, standardize=True)]).fit(
        homes, price
    )
    assert_close(model.predict({"area": [0, 0], "district": ["new", None]}), [215] * 2, 0.15)


def test_rare_levels_do_not_blind_the_detector():
    rng = np.random.default_rng(0)
    zones = [f"z{j}" for j in (300 * rng.random(5000) ** 3).astype(int)]
    trips = {"fare": rng.normal(size=5000), "zone": zones}
    model = Pipeline([TableEncoder(), xpml.GaussianAnomalyDetector()]).fit(trips)
    assert model.is_anomaly({"fare": [0, 12], "zone": ["z0"] * 2}).tolist() == [False, True]


@pytest.mark.parametrize("drop_first", [False, True])
def test_a_summary_says_when_its_levels_are_collinear(drop_first):
    homes, prices = {"view": ["yard", "sea"] * 3}, [1, 5, 2, 6, 2, 7]
    steps = [TableEncoder(drop_first=drop_first), xpml.LinearRegression(l2=1)]
    table = str(Pipeline(steps).fit(homes, prices).summary(homes, prices))
    assert ("drop_first=True" in table) != drop_first


def test_names_for_an_arrays_columns_pass_through_every_step():
    model = xpml.Pipeline([xpml.StandardScaler(), xpml.PolynomialFeatures(2)]).fit(np.eye(3)[:, :2])
    assert model.get_feature_names_out(["a", "b"]).tolist() == ["a", "b", "a^2", "a b", "b^2"]
