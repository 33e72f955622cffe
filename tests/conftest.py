"""The fixtures that run one test on every backend and in both float widths."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.backends import NAMES, ON_REQUEST, Backend, require_gpu
from tests.routes import as_if

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("XPML_EXAMPLES", "15")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=NAMES + ON_REQUEST,
        help="test only this backend (repeatable)",
    )


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("--backend") or NAMES
    widths = {"xp": ["float64", "float32"], "xp64": ["float64"], "xp32": ["float32"]}
    for fixture in widths.keys() & metafunc.fixturenames:
        cases = [
            pytest.param(
                (name, width), id=f"{name}-{width}", marks=[pytest.mark.gpu] * (name == "cupy")
            )
            for name in names
            for width in widths[fixture]
        ]
        metafunc.parametrize(fixture, cases, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        require_gpu()


@pytest.fixture
def xp(request):
    """Each backend in each float width."""
    return Backend(*request.param)


@pytest.fixture
def xp64(request):
    """Each backend in float64."""
    return Backend(*request.param)


@pytest.fixture
def xp32(request):
    """Each backend in float32."""
    return Backend(*request.param)


@pytest.fixture(autouse=True)
def _no_backend_from_the_environment(monkeypatch):
    monkeypatch.delenv("XPML_BACKEND", raising=False)


@pytest.fixture
def as_if_large():
    """Send small data down the paths for large data: many blocks, samples, float32 products."""
    with as_if("large"):
        yield


@pytest.fixture(params=["small", "as_if_large"])
def any_size(request):
    """Run a test on the paths for small data and on those for large data."""
    if request.param == "as_if_large":
        request.getfixturevalue("as_if_large")
