"""A file that is damaged, foreign or inconsistent is a `ValueError`, and never a broken model."""

import contextlib
import io
import json
import pickle
import tracemalloc
import warnings
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpml
from tests.backends import assert_close
from tests.files.specimens import SPECIMENS, continued, predictions


def saved(model):
    xpml.save(model, stream := io.BytesIO())
    return stream.getvalue()


FILES = {name: saved(make()) for name, make in SPECIMENS.items()}
FILES |= {f"old {path.stem}": path.read_bytes() for path in Path(__file__).parent.glob("v1/*.npz")}
any_file = st.sampled_from(sorted(FILES))


def opened(name):
    arrays = dict(np.load(io.BytesIO(FILES[name])))
    return json.loads(arrays.pop("header").tobytes()), arrays


def packed(header, arrays, write=np.savez):
    write(stream := io.BytesIO(), header=np.frombuffer(json.dumps(header).encode(), "u1"), **arrays)
    return stream


def assert_refused(stream, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"cannot be loaded as an xpml model: .*{message}"):
            xpml.load(stream)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps(xpml.PCA())], ids=len)
def test_a_foreign_file(content):
    assert_refused(io.BytesIO(content), "damaged or foreign")


def test_other_arrays():
    np.savez(stream := io.BytesIO(), X=np.ones(3))
    assert_refused(stream, "no header")


def test_a_newer_file():
    header, arrays = opened("pca")
    assert_refused(packed(header | {"version": 3}, arrays), "version 3.*upgrade xpml")


@pytest.mark.parametrize("name", ["os.system", "Estimator", "minimize", "Moments"])
def test_only_xpmls_models_are_built(name):
    header, arrays = opened("pca")
    header["models"][0]["class"] = name
    assert_refused(packed(header, arrays), "not one of xpml's models")


@pytest.mark.parametrize("section", ["fitted", "resuming", "params"])
def test_a_file_cannot_replace_a_method(section):
    header, arrays = opened("pca")
    header["models"][0][section]["transform"] = 1
    assert_refused(packed(header, arrays), "'transform'")


def test_a_missing_parameter_does_not_take_todays_default():
    header, arrays = opened("pca")
    del header["models"][0]["params"]["whiten"]
    assert_refused(packed(header, arrays), "lacks the parameter 'whiten'")


def test_a_pickled_array_is_not_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    header, arrays = opened("pca")
    assert_refused(packed(header, arrays | {"0.mean": np.array([Touch()])}), "dtype object")
    assert not (tmp_path / "ran").exists()


def test_compression_could_hide_any_size():
    assert_refused(packed(*opened("pca"), np.savez_compressed), "compressed")


@pytest.mark.parametrize(
    ("descr", "shape"), [("<f8", (10**12,)), ("<U0", (10**12,)), ("<f8", (-1, -3))]
)
def test_an_array_that_claims_an_absurd_size(descr, shape):
    header, arrays = opened("pca")
    del arrays["0.mean"]
    with (
        zipfile.ZipFile(stream := packed(header, arrays), "a") as archive,
        archive.open("0.mean.npy", "w") as member,
    ):
        claim = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, claim)
        member.write(bytes(24))
    assert_refused(stream, "")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("linear", "n_features", 4),
        ("pca", "n_components", 10**15),
        ("polynomials", "n_output_features", 10**15),
        ("classifier", "activation", "eval"),
        ("detector", "threshold", "low"),
    ],
)
def test_a_header_that_disagrees_with_the_arrays(name, key, value):
    header, arrays = opened(name)
    header["models"][0]["fitted"][key] = value
    assert_refused(packed(header, arrays), "should be")


@pytest.mark.parametrize("part", ["starts", "counts", "others"])
def test_ratings_that_point_outside_their_arrays(part):
    header, arrays = opened("recommender")
    arrays[f"0.history.{part}"][0] = 2**30
    assert_refused(packed(header, arrays), f"{part} should be")


@settings(max_examples=100)
@given(any_file, st.floats(0, 1, exclude_max=True))
def test_any_truncation_is_refused(name, share):
    assert_refused(io.BytesIO(FILES[name][: int(share * len(FILES[name]))]), "")


@settings(max_examples=400)
@given(any_file, st.integers(0, 2**32).map(Random))
def test_flipped_bytes_are_refused_or_change_nothing(name, random):
    content = bytearray(FILES[name])
    for _ in range(random.randint(1, 3)):
        content[random.randrange(len(content))] ^= random.randint(1, 255)
    try:
        model = xpml.load(io.BytesIO(content))
    except ValueError:
        return
    assert_close(predictions(model), predictions(xpml.load(io.BytesIO(FILES[name]))))


def places(node):
    """Every (container, key) in a JSON tree."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def settings_of(header):
    return json.dumps([header["chain"], *(entry["params"] for entry in header["models"])])


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    10**18,
    10**400,
    1.5,
    "",
    "x",
    [],
    [[]],
    {},
    {"float": "nan"},
    {"array": "0.mean"},
    {"tuple": [1]},
    {"record": ["Moments", {}]},
    {"record": {}},
]
ODD_ARRAYS = [
    lambda a: a[..., None],
    lambda a: a.T,
    lambda a: np.ravel(a)[1:],
    lambda a: np.atleast_1d(a)[:0],
    lambda a: np.repeat(np.atleast_1d(a), 2, axis=-1),
    lambda a: a.astype(str),
    lambda a: np.full(a.shape, np.nan),
    lambda a: np.full(a.shape, -1),
    lambda a: np.zeros((0, 10**15)),
]


@settings(max_examples=1000)
@given(any_file, st.integers(0, 2**32).map(Random))
def test_an_edited_file_is_refused_or_gives_a_working_model(name, random):
    header, arrays = opened(name)
    node, key = random.choice(list(places(header)))
    if (edit := random.random()) < 0.15:
        del node[key]
    elif edit < 0.7:
        node[key] = random.choice(ODD_VALUES)
    else:
        key = random.choice(list(arrays))
        arrays[key] = random.choice(ODD_ARRAYS)(arrays[key])
    try:
        model = xpml.load(packed(header, arrays))
    except ValueError:
        return
    if settings_of(header) != settings_of(opened(name)[0]):
        return  # Settings are checked when they are used, as in any other model.
    if name.endswith("recommender"):  # Its ids may now be other ones.
        assert np.isfinite(model.recommend().scores).all()
        assert model.fold_in([[model.users_[0], model.items_[0]]], [1]) is model
        return
    assert (
        np.shape(predictions(model))[1:]
        == np.shape(predictions(xpml.load(io.BytesIO(FILES[name]))))[1:]
    )
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        continued(model)
