"""Installing the right CuPy."""

import runpy
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        ("NVIDIA-SMI 550.54  Driver Version: 550.54  CUDA Version: 12.4", "cuda12"),
        ("NVIDIA-SMI 610.43  KMD Version: 610.43  CUDA UMD Version: 13.3", "cuda13"),
        ("NVIDIA-SMI 470.82  Driver Version: 470.82  CUDA Version: 11.4", None),
    ],
)
def test_nox_finds_the_extra_for_a_driver(monkeypatch, header, extra):
    monkeypatch.setitem(sys.modules, "nox", MagicMock())
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(
        "subprocess.run", lambda *_, **__: subprocess.CompletedProcess([], 0, header)
    )
    assert runpy.run_path(str(ROOT / "noxfile.py"))["cuda_extra"]() == extra


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_no_cupy_is_admitted_whose_bincount_fails_on_empty_input(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    cupy = Requirement(project["optional-dependencies"][extra][0])
    assert list(cupy.specifier.filter(["14.1.9", "14.2.0"])) == ["14.2.0"]
