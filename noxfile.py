"""Tests on every Python and backend, lint, types, packaging, the manual and the benchmark."""

import re
import shutil
import subprocess
import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"

PYTHONS = ["3.11", "3.12", "3.13"]
PROJECT = nox.project.load_toml("pyproject.toml")
CUPY_ON_CPU = "../shared/cupy_on_cpu/run"
CUDA_FILES = "xpml/backend/cuda.py,xpml/backend/graphs.py,xpml/backend/uploads.py"
# With every line of those files and every estimator, in a time that suits each commit.
GPU_SLICE = [
    "tests/backend",
    "tests/base/test_estimator.py",
    "tests/models/test_collaborative_filter.py",
    "tests/models/test_feature_preparation.py",
    "tests/solvers/test_launches.py",
    "tests/solvers/test_routes.py",
    "tests/sources/test_dask_on_gpus.py",
    "tests/sources/test_every_source.py::test_a_timestamp_keeps_its_digits",
    "tests/sources/test_every_source.py::test_the_fit_and_its_answers",
]
ONLY_ON_A_CARD = "--deselect=tests/backend/test_cuda.py::test_data_larger_than_the_gpu_is_streamed"


def cuda_extra() -> str | None:
    """The extra that matches this machine's driver, or `None` without a CUDA device."""
    if not shutil.which("nvidia-smi"):
        return None
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True)
    version = re.search(r"CUDA (?:UMD )?Version: (\d+)", report.stdout)
    if report.returncode or not version or int(version[1]) < 12:
        return None
    return f"cuda{min(int(version[1]), 13)}"


def install(session: nox.Session, *groups: str, gpu: bool = False) -> None:
    """Install xpml and dependency groups; CuPy only if it is wanted and there is a device."""
    extra = cuda_extra() if gpu else None
    packages = nox.project.dependency_groups(PROJECT, *groups)
    session.install("-q", "-e", f".[{extra}]" if extra else ".", *packages)


def python(session: nox.Session, *arguments: str, emulated: bool = False, **options: Any) -> None:
    """Run the session's Python; if `emulated`, with CuPy working on the CPU."""
    command = [CUPY_ON_CPU, str(Path(session.bin, "python"))] if emulated else ["python"]
    session.run(*command, *arguments, external=emulated, **options)


def pytest(session: nox.Session, *options: str, emulated: bool = False, **env: str) -> None:
    # The workers fill the cores already. Tests of threading set their own counts.
    env |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    workers = "-n", "auto", "--maxprocesses", "8"
    python(session, "-m", "pytest", "-q", *workers, *options, emulated=emulated, env=env)


def gpu_tests(session: nox.Session, *options: str, emulated: bool) -> None:
    """Without a device that works, they fail instead of skipping."""
    options += (ONLY_ON_A_CARD,) * emulated
    pytest(session, "-m", "gpu", *options, emulated=emulated, XPML_REQUIRE_GPU="1")


@nox.session(python=PYTHONS)
@nox.parametrize("backend", [nox.param(name, id=name) for name in ("numpy", "strict", "cupy")])
def tests(session: nox.Session, backend: str) -> None:
    """The tests on one backend. Without a CUDA device, those on CuPy are reported as skipped."""
    install(session, "test", gpu=backend == "cupy")
    pytest(
        session,
        "--backend",
        backend,
        "-m",
        "gpu" if backend == "cupy" else "not gpu",
        *session.posargs,
    )


@nox.session
def test(session: nox.Session) -> None:
    """The tests on every backend, with the Python that runs nox."""
    install(session, "test", gpu=True)
    pytest(session, *session.posargs)


@nox.session
def cupy_on_cpu(session: nox.Session) -> None:
    """A slice of the GPU tests, with CuPy on the CPU. `-- tests` runs all, as do other paths."""
    install(session, "test", "coverage")
    if session.posargs:
        gpu_tests(session, *session.posargs, emulated=True)
        return
    session.env["COVERAGE_FILE"] = str(Path(session.create_tmp(), "coverage"))
    gpu_tests(session, "--cov=xpml/backend", "--cov-report=", *GPU_SLICE, emulated=True)
    session.run("coverage", "report", f"--include={CUDA_FILES}", "-m", "--fail-under=100")


@nox.session
def gpu(session: nox.Session) -> None:
    """On a card: the GPU tests, then the GPU benchmark. `-- --tiny` rehearses that on the CPU."""
    emulated = "--tiny" in session.posargs
    if not emulated and not cuda_extra():
        session.error("nvidia-smi shows no device with CUDA 12 or later.")
    install(session, "test", *["bench-gpu"] * (not emulated), gpu=not emulated)
    try:
        gpu_tests(session, *["tests/backend/test_replay.py"] * emulated, emulated=emulated)
    except nox.command.CommandFailed:
        failed = True  # Time on a card is scarce, so the benchmark still runs.
    else:
        failed = False
    python(session, "-m", "bench", "--gpu", *session.posargs, emulated=emulated)
    if failed:
        session.error("GPU tests failed, so do not publish these tables.")


@nox.session
def rig(session: nox.Session) -> None:
    """A long run of the rig of awkward tables on fresh seeds. `-- --help` lists its options."""
    install(session, "test", gpu="cupy" in session.posargs)
    session.env["OPENBLAS_NUM_THREADS"] = session.env["OMP_NUM_THREADS"] = "1"
    session.run("python", "-m", "tests.rig", *session.posargs)


@nox.session
def torch(session: nox.Session) -> None:
    """The tests on PyTorch's tensors, which take the portable path."""
    install(session, "test", "torch")
    pytest(session, "--backend", "torch", "-m", "not gpu", *session.posargs)


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """The tests with each dependency at the lowest version that pyproject.toml admits."""
    project = PROJECT["project"]
    extras = [
        found for name, found in project["optional-dependencies"].items() if "cuda" not in name
    ]
    needed = [
        *project["dependencies"],
        *chain(*extras),
        *nox.project.dependency_groups(PROJECT, "test"),
    ]
    session.install("-q", "-e", ".", *{requirement.replace(">=", "==") for requirement in needed})
    # An old matplotlib calls pyparsing by names that a new pyparsing warns of.
    pytest(
        session,
        "-m",
        "not gpu",
        "-W",
        "ignore::pyparsing.PyparsingDeprecationWarning",
        *session.posargs,
    )


@nox.session
def package(session: nox.Session) -> None:
    """Install the wheel, the sdist and the last commit, each alone, and fit every model there."""
    session.install("-q", *nox.project.dependency_groups(PROJECT, "package"))
    root = Path.cwd()
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("python", "-m", "build", "--outdir", "dist", str(root), silent=True)
        script = shutil.copy(root / "tests" / "bare_install.py", ".")
        for source in [*Path("dist").iterdir(), f"git+{root.as_uri()}"]:
            session.run("python", "-m", "venv", "--clear", "empty")
            bare = shutil.which("python", path=next(Path("empty").glob("[bS]*")))
            session.run(bare, "-m", "pip", "install", "-q", str(source), external=True)
            session.run(bare, "-I", script, external=True)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual in site/, failing on any warning. `-- serve` shows it instead."""
    install(session, "docs")
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, on all code."""
    session.install("-q", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """mypy, on the package."""
    install(session, "types")
    session.run("mypy")


@nox.session
def example(session: nox.Session) -> None:
    """Run examples/NAME.py; by default the digits."""
    install(session, "examples", gpu=True)
    session.run("python", f"examples/{session.posargs[0] if session.posargs else 'digits'}.py")


@nox.session
def bench(session: nox.Session) -> None:
    """xpml beside its peers. After `--` come words from job names, and options; see --help."""
    on_gpu, counts = "--gpu" in session.posargs, "--counts" in session.posargs
    peers = "bench-gpu" if on_gpu and cuda_extra() else "bench"
    install(session, "counts" if counts else peers, gpu=on_gpu)
    # These would hold OpenBLAS to the kernel of an older processor.
    unset = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"])
    python(session, "-m", "bench", *session.posargs, emulated=counts, env=unset)
