"""A file that a release wrote opens whole: it answers the same, and goes on learning."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import xpml
from tests.backends import assert_close, assert_near
from tests.files.specimens import SPECIMENS, X, continued, predictions
from tests.files.test_bad_files import packed
from xpml.base.saving import MODELS
from xpml.files.header import VERSION

HERE = Path(__file__).parent
every_file = pytest.mark.parametrize(
    "path", sorted(HERE.glob("v*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


@every_file
def test_it_predicts_as_it_did_and_can_be_saved_again(path):
    recorded = json.loads((path.parent / "predictions.json").read_text())[path.stem]
    xpml.save(model := xpml.load(path), again := io.BytesIO())
    for one in (model, xpml.load(again)):
        assert_close(predictions(one), np.array(recorded), rtol=1e-9, atol=1e-12)
        assert hasattr(one, "method_") == path.stem.startswith(
            ("linear", "logistic", "pca", "pipe")
        )
        assert np.isfinite(predictions(continued(one))).all()


@pytest.mark.parametrize("name", ["linear", "linear-streamed", "pca", "scaler", "logistic"])
def test_format_1_continues_as_a_model_of_today_does(name):
    old, new = xpml.load(HERE / "v1" / f"{name}.npz"), SPECIMENS[name]()
    assert_near(predictions(continued(old)), predictions(continued(new)), 1e-5)


def test_format_1_takes_earlier_rows_to_weigh_as_the_next_do():
    arrays = dict(np.load(HERE / "v1" / "logistic.npz"))
    header = json.loads(arrays.pop("header").tobytes())
    header["models"][0]["state"]["_stream_"]["record"][1]["weight"] = 40_000.0
    header["models"][0]["params"]["class_weight"] = None
    model = xpml.load(packed(header, arrays))
    model.partial_fit(X[:10], np.resize(model.classes_, 10), sample_weight=np.full(10, 1000))
    assert model._stream_.mean_weight == pytest.approx(1000)


def test_a_detector_of_format_1_still_moves_its_own_threshold():
    detector = xpml.load(HERE / "v1" / "detector-streamed.npz")
    before = detector.threshold_
    detector.partial_fit(3 * X)
    assert detector.threshold_ < before - 1
    assert_near(detector.mean_, np.concatenate([X, X[:9], 3 * X]).mean(axis=0), 1e-12)


@every_file
def test_its_parameters_come_from_the_file_and_not_from_todays_defaults(path):
    entries = json.loads(np.load(path)["header"].tobytes())["models"]
    models = loaded if isinstance(loaded := xpml.load(path), list | xpml.Pipeline) else [loaded]
    for entry, model in zip(entries, models, strict=True):
        plain = {name: v for name, v in entry["params"].items() if not isinstance(v, dict)}
        assert plain.items() <= model.get_params().items()


def test_the_present_format_has_permanent_files_of_every_model():
    paths = (HERE / f"v{VERSION}").glob("*.npz")
    headers = [json.loads(np.load(path)["header"].tobytes()) for path in paths]
    assert {header["version"] for header in headers} == {VERSION}
    assert {entry["class"] for header in headers for entry in header["models"]} == set(MODELS)
