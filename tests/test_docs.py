"""Every Python snippet in the docs and docstrings runs, and so does every example."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import xpml
from bench import publish

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [path for path in sorted((ROOT / "xpml").rglob("*.py")) if b">>>" in path.read_bytes()]
NEEDS_GPU = "# Needs a GPU."


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def page_cases():
    for page in PAGES:
        if snippets(page):
            yield pytest.param(page, False, id=page.name)
        if any(NEEDS_GPU in snippet for snippet in snippets(page)):
            yield pytest.param(page, True, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "with_gpu"), list(page_cases()))
def test_snippets_run_in_order_and_print_what_they_say(
    page, with_gpu, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__"}
    for snippet in snippets(page):
        if with_gpu or NEEDS_GPU not in snippet:
            exec(compile(snippet, page.name, "exec"), scope)
            printed = capsys.readouterr().out
            for promised in re.findall(r"^print\(.*\)  # (.*)$", snippet, re.M):
                assert promised in printed


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.name)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    assert doctest.testmod(importlib.import_module(name)).failed == 0


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: xpml\.(\w+)$", reference, re.M)) == sorted(xpml.__all__)


def test_the_performance_page_agrees_with_the_full_tables():
    assert publish.overview() == publish.OVERVIEW.read_text(encoding="utf-8")


def test_the_digits_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert f"backend:           {xpml.available_backends()[-1]}" in printed
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1]) > 94


@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("anomalies", r"strangest row: \d+%"),
        ("churn", "customer leaves"),
        ("colours", "16 colours:  6 times smaller, error 1[01]"),
        ("compression", r"accuracy 9\d"),
        ("descent", "too large for this data"),
        ("network", r"held-out accuracy: 9[4-9]"),
        ("recommend", "western"),
    ],
)
def test_the_other_examples(name, last_line, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(last_line, capsys.readouterr().out.splitlines()[-1])
