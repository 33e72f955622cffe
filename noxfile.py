"""Tests on every Python and backend, lint, types, packaging, the manual and the benchmark."""

import re
import shutil
import subprocess
import tempfile
from itertools import chain
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"

PYTHONS = ["3.11", "3.12", "3.13"]
PROJECT = nox.project.load_toml("pyproject.toml")


def cuda_extra() -> str | None:
    """The extra that matches this machine's driver, or `None` without a CUDA device."""
    if not shutil.which("nvidia-smi"):
        return None
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True)
    version = re.search(r"CUDA Version: (\d+)", report.stdout)
    if report.returncode or not version or int(version[1]) < 12:
        return None
    return f"cuda{min(int(version[1]), 13)}"


def install(session: nox.Session, *groups: str, gpu: bool = False) -> None:
    """Install xpml and dependency groups; CuPy only if it is wanted and there is a device."""
    extra = cuda_extra() if gpu else None
    packages = nox.project.dependency_groups(PROJECT, *groups)
    session.install("-q", "-e", f".[{extra}]" if extra else ".", *packages)


def pytest(session: nox.Session, *options: str) -> None:
    # The workers fill the cores already. Tests of threading set their own counts.
    session.env["OPENBLAS_NUM_THREADS"] = session.env["OMP_NUM_THREADS"] = "1"
    session.run("pytest", "-q", "-n", "auto", "--maxprocesses", "8", *options, *session.posargs)


@nox.session(python=PYTHONS)
@nox.parametrize("backend", [nox.param(name, id=name) for name in ("numpy", "strict", "cupy")])
def tests(session: nox.Session, backend: str) -> None:
    """The tests on one backend. Without a CUDA device, those on CuPy are reported as skipped."""
    install(session, "test", gpu=backend == "cupy")
    pytest(session, "--backend", backend, "-m", "gpu" if backend == "cupy" else "not gpu")


@nox.session
def test(session: nox.Session) -> None:
    """The tests on every backend, with the Python that runs nox."""
    install(session, "test", gpu=True)
    pytest(session)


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
    pytest(session, "--backend", "torch", "-m", "not gpu")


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
    pytest(session, "-m", "not gpu", "-W", "ignore::pyparsing.PyparsingDeprecationWarning")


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
            python = shutil.which("python", path=next(Path("empty").glob("[bS]*")))
            session.run(python, "-m", "pip", "install", "-q", str(source), external=True)
            session.run(python, "-I", script, external=True)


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
    """xpml beside its peers. After `--` come --quick, --gpu, --list and words from job names."""
    on_gpu = "--gpu" in session.posargs
    install(session, "bench-gpu" if on_gpu and cuda_extra() else "bench", gpu=on_gpu)
    session.run("python", "-m", "bench", *session.posargs)
