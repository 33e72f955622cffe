"""The rules of docs/architecture.md."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(set((ROOT / "xpml").rglob("*.py")) - {ROOT / "xpml" / "__init__.py"})
LAYERS = [
    {"exceptions", "extras", "speed"},
    {"backend"},
    {"data", "files"},
    {"linalg"},
    {"objectives"},
    {"optimize"},
    {"solvers"},
    {"metrics"},
    {"base"},
    {"models"},
    {"persistence", "plot"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
MAY_NAME_ARRAY_LIBRARIES = {"backend", "data", "files", "plot"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down_and_mathematics_names_no_array_library(path):
    place = path.relative_to(ROOT).with_suffix("").parts[1]
    for package, *inner in imports(path):
        if package == "xpml":
            assert LEVEL[inner[0]] <= LEVEL[place]
        if package in {"numpy", "cupy", "cupyx", "threadpoolctl", "threading"}:
            assert place in MAY_NAME_ARRAY_LIBRARIES


def test_import_and_a_cpu_fit_load_nothing_optional():
    script = (
        "import sys, xpml; xpml.LogisticRegression().fit([[0], [1]], [0, 1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    optional = {"cupy", "nvmath", "sklearn", "scipy", "matplotlib", "dask", "pandas", "torch"}
    assert not optional & set(loaded)


@pytest.mark.parametrize(("required", "word"), [("0", "skipped"), ("1", "error")])
def test_gpu_tests_skip_with_a_reason_or_fail_on_request(required, word):
    command = [sys.executable, "-m", "pytest", "tests/backend/test_cuda.py::test_the_gpu_is_listed"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "XPML_REQUIRE_GPU": required}
    output = subprocess.run(command, cwd=ROOT, env=hidden, text=True, capture_output=True).stdout
    assert f"1 {word}" in output
    assert "CuPy" in output or "CUDA" in output or "driver" in output
