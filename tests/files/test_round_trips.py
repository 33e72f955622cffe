"""What is saved comes back whole, and a save that fails harms nothing."""

import copy
import datetime
import enum
import gzip
import io
import os
import re
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import xpml
from tests.backends import assert_close, assert_near
from tests.estimators import every_estimator, fitted_arrays
from tests.files.specimens import CODES, SINGLE, SPECIMENS, X, Y, continued, predictions
from xpml.base.saving import MODELS
from xpml.files.fields import Fields

HERE = Path(__file__).parent


def reloaded(model):
    xpml.save(model, stream := io.BytesIO())
    return xpml.load(stream)


@every_estimator
def test_a_model_from_any_backend_loads_as_numpy(xp, subject, tmp_path):
    X, y = subject.data()
    model = subject().fit(xp(X), y)
    model.save(tmp_path / "model")
    loaded = xpml.load(str(tmp_path / "model"))
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert {type(array) for array in fitted_arrays(loaded)} == {np.ndarray}
    assert_near(subject.answer(loaded, X), subject.answer(model, X), 1e-12)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("name", SPECIMENS)
def test_training_goes_on_as_if_never_saved(name):
    model = SPECIMENS[name]()
    loaded = reloaded(model)
    assert_near(predictions(loaded), predictions(model), 1e-14)
    assert_near(predictions(continued(loaded)), predictions(continued(model)), 1e-12)


@pytest.mark.parametrize("name", SINGLE)
def test_answers_need_nothing_that_is_saved_for_resuming(name):
    model = SPECIMENS[name]()
    fitted, resuming = (Fields(part, name, is_saving=False) for part in model._contents()[2:4])
    type(model)._declare(fitted, resuming)
    bare = copy.copy(model)
    for attribute in resuming.checked():
        delattr(bare, attribute)
    assert_close(predictions(bare), predictions(model))


def test_a_file_names_no_attribute_or_internal_class():
    xpml.save(
        [*(SPECIMENS[name]() for name in SINGLE), *SPECIMENS["pipeline"]()], stream := io.BytesIO()
    )
    stream.seek(0)
    header = np.load(stream)["header"].tobytes().decode()
    assert not re.findall("Stream|Moments|Scaling|Vocabulary|Ratings|Distances", header)
    assert not re.findall(r'"(_\w+|\w+_)":', header)


def test_every_model_is_exported():
    assert {*MODELS, "Pipeline"} == {
        name for name in xpml.__all__ if hasattr(getattr(xpml, name), "fit")
    }


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-5, 10, 42], np.int8),
        np.array([1.0, 2.0, 3.0], np.float32),
        np.array(["=1+1", "__import__('os')", "é\n" * 200], object),
        np.array(["a", "b", "c"], np.dtypes.StringDType()),
        np.array([b"a", b"b", b"\xff"], object),
        np.array([-(2**80), 0, 2**80]),
        np.array([uuid.UUID(int=i) for i in range(3)]),
        np.array([Decimal("0.1"), Decimal(2), Decimal(3)]),
        np.array(["2020-01", "2020-02", "2021-01"], "M8[ns]"),
        np.array([datetime.datetime(2020, 1, d, tzinfo=datetime.UTC) for d in (1, 2, 3)]),
    ],
    ids=lambda classes: f"{classes.dtype}-{type(classes[0]).__name__}",
)
def test_labels_come_back_as_they_were(classes):
    model = xpml.LogisticRegression(class_weight={classes[0]: 2}).fit(X, classes[CODES])
    loaded = reloaded(model)
    assert loaded.classes_.tolist() == model.classes_.tolist()
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert loaded.class_weight == model.class_weight


def test_a_stream_that_cannot_seek(tmp_path):
    with gzip.open(tmp_path / "model.gz", "wb") as stream:
        SPECIMENS["pca"]().save(stream)
    with gzip.open(tmp_path / "model.gz") as stream:
        assert xpml.load(stream).n_components_ == 2


def test_names_and_the_choice_of_output_are_kept():
    loaded = reloaded(SPECIMENS["scaler"]())
    backwards = pd.DataFrame(X[:, ::-1], columns=["$d$", "b c", "âge"])
    scaled = loaded.transform(backwards)
    assert list(scaled.columns) == ["âge", "b c", "$d$"]
    assert_near(scaled.to_numpy(), (X - X.mean(0)) / X.std(0), 1e-12)


def test_a_chain_loads_as_a_list_even_of_one():
    pipeline = make_pipeline(xpml.StandardScaler(), xpml.LogisticRegression()).fit(X, CODES)
    assert_close(make_pipeline(*reloaded(list(pipeline))).predict(X), pipeline.predict(X))
    assert [type(step) for step in reloaded([pipeline[0]])] == [xpml.StandardScaler]


def test_code_and_generators_among_the_settings_are_left_behind():
    rng = np.random.default_rng(0)
    model = xpml.LogisticRegression(callback=lambda _: False, random_state=rng).fit(X, CODES)
    state = rng.bit_generator.state
    loaded = reloaded(model)
    assert (loaded.callback, type(loaded.random_state)) == (None, int)
    assert rng.bit_generator.state == state


@pytest.mark.parametrize("threshold", [-np.inf, np.float32(-3), -3])
def test_a_threshold_set_by_hand_is_kept(threshold):
    detector = xpml.GaussianAnomalyDetector().fit(X)
    detector.threshold_ = threshold
    assert reloaded(detector).threshold_ == threshold


class Level(enum.StrEnum):
    LOW = "low"


class Ridge(xpml.LinearRegression):
    pass


def spoilt():
    model = xpml.LinearRegression().fit(X, Y)
    model.coef_ = model.coef_[:, :2]
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (xpml.PCA, "not fitted"),
        (lambda: Ridge().fit(X, Y), "subclass"),
        (lambda: [xpml.PCA().fit(X), "passthrough"], "only xpml's own models"),
        (list, "non-empty list"),
        (lambda: xpml.PCA().fit(X).set_params(ddof=Level.LOW), "cannot hold the Level"),
        (spoilt, r"changed after its fit.*coef_ should be of shape \(2, 3\)"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(make, message, tmp_path):
    (path := tmp_path / "model.npz").write_bytes(b"old")
    with pytest.raises((TypeError, ValueError), match=message):
        xpml.save(make(), path)
    assert path.read_bytes() == b"old"


def test_a_full_disk_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        SPECIMENS["pca"]().save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model.npz"], b"old")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_save_that_is_killed_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(b"old")
    script = (
        "import os, sys, xpml, zipfile\n"
        "zipfile.ZipFile.close = lambda _: os.kill(os.getpid(), 9)\n"
        "xpml.PCA().fit([[0], [1]]).save(sys.argv[1])"
    )
    killed = subprocess.run([sys.executable, "-c", script, path], cwd=HERE.parents[1])
    assert (killed.returncode, path.read_bytes()) == (-signal.SIGKILL, b"old")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")
def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "model.npz").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    SPECIMENS["pca"]().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert xpml.load(path).n_components_ == 2


def test_a_path_that_cannot_be_a_model_file(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        SPECIMENS["pca"]().save(tmp_path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        SPECIMENS["pca"]().save(tmp_path / "absent" / "model.npz")
    with pytest.raises(FileNotFoundError):
        xpml.load(tmp_path / "absent.npz")


class SmallDisk(io.RawIOBase):
    """An unbuffered file that takes 100 bytes a call, until it is full."""

    def __init__(self, room, when_full):
        self.content, self.room, self.when_full = b"", room, when_full

    def write(self, data):
        taken = bytes(data[: min(100, self.room - len(self.content))])
        self.content += taken
        return len(taken) or self.when_full()


def no_space():
    raise OSError("No space left on device")


@pytest.mark.parametrize("when_full", [no_space, lambda: 0, lambda: None])
def test_an_unbuffered_stream_gets_the_whole_model_or_raises(when_full):
    model = SPECIMENS["pca"]()
    model.save(disk := SmallDisk(10**6, when_full))
    assert_near(predictions(xpml.load(io.BytesIO(disk.content))), predictions(model), 1e-14)
    with pytest.raises(OSError, match=r"No space|refused the last"):
        model.save(SmallDisk(len(disk.content) - 1, when_full))


def test_two_saves_in_one_stream_do_not_load_as_the_second():
    SPECIMENS["pca"]().save(stream := io.BytesIO())
    second = stream.tell()
    SPECIMENS["linear"]().save(stream)
    stream.seek(0)
    with pytest.raises(ValueError, match=r"A stream holds one save.*as a list"):
        xpml.load(stream)
    stream.seek(second)
    assert type(xpml.load(stream)) is xpml.LinearRegression


def test_a_model_passes_through_a_pipe():
    reading, writing = os.pipe()

    def send():
        with open(writing, "wb") as pipe:
            SPECIMENS["pca"]().save(pipe)

    with ThreadPoolExecutor(1) as sender, open(reading, "rb") as pipe:
        sender.submit(send)
        assert xpml.load(pipe).n_components_ == 2


def test_a_text_stream_is_not_called_damaged():
    with pytest.raises(TypeError, match="open it with 'rb'"):
        xpml.load(io.StringIO())


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX owners")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_overwriting_keeps_the_owner_and_group_where_allowed(tmp_path, monkeypatch, may_give_away):
    (path := tmp_path / "model.npz").touch()
    before, given = path.stat(), {}

    def chown(draft, owner, group):  # The real one needs root to show anything.
        if owner != -1 and not may_give_away:
            raise PermissionError
        given.update({key: n for key, n in (("owner", owner), ("group", group)) if n != -1})

    monkeypatch.setattr(os, "chown", chown)
    SPECIMENS["pca"]().save(path)
    assert given == {"group": before.st_gid} | ({"owner": before.st_uid} if may_give_away else {})
    assert xpml.load(path).n_components_ == 2


@pytest.mark.skipif(os.name != "posix", reason="only POSIX can sync a folder")
def test_the_file_is_synced_and_then_its_folder(tmp_path, monkeypatch):
    path, synced = tmp_path / "model.npz", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    SPECIMENS["pca"]().save(path)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_settings_that_are_frames_and_series_are_saved_as_their_values():
    frame = pd.DataFrame({"a": [1.0, 2, 8, 9], "b": [0.0, 1, 0, 1]})
    clusters = xpml.KMeans(2, init=frame.loc[[0, 3], ["b", "a"]]).fit(frame)
    line = xpml.LinearRegression(pd.Series([0.1, 1.0]), cv=2).fit(frame, [1, 2, 3, 5])
    xpml.save([clusters, line], file := io.BytesIO())
    clusters, line = xpml.load(file)
    assert clusters.init.tolist() == [[1, 0], [9, 1]]
    assert line.l2 == [0.1, 1.0]
