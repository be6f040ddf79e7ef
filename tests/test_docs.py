"""The commands and code in the docs run, and the generated reference is current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mlpalg
from tests.formats.keras_files import build_layer, write_h5

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def list_pages_with(language):
    return [page.relative_to(ROOT).as_posix() for page in PAGES if find_code_blocks(page, language)]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Run a script in a directory that has the sample models, and stop at the first command that fails."""
    shutil.copytree(ROOT / "sample_models", tmp_path / "sample_models", ignore=shutil.ignore_patterns("build"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def run_script(script):
        result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_script


@pytest.mark.parametrize("page", list_pages_with("sh"))
def test_shell_examples(shell, page):
    keras_1 = [build_layer("Dense", "d", output_dim=1, activation="sigmoid", batch_input_shape=[None, 2])]
    write_h5("old.h5", {"class_name": "Sequential", "config": keras_1}, {"d": [[[1], [2]], [3]]}, "1.2.2")
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    assert shell("\n".join(line for line in lines if not line.startswith(("pip ", "make ", "uv "))))


@pytest.mark.parametrize("page", list_pages_with("python"))
def test_python_examples(shell, page, capsys):
    exec("".join(find_code_blocks(page, "python")), {})
    assert capsys.readouterr().out


def test_the_sample_report_is_current(shell):
    (transcript,) = find_code_blocks("docs/accuracy.md", "console")
    command, expected = transcript.removeprefix("$ ").split("\n", 1)
    assert shell(command) == expected


def test_the_makefile_recipe(shell):
    Path("Makefile").write_text(*find_code_blocks("docs/recipes.md", "make"))
    assert float(shell("make -s -j2 --no-print-directory")) > 0.9


def test_the_github_actions_recipe(shell):
    (workflow,) = find_code_blocks("docs/recipes.md", "yaml")
    steps = [" ".join(step.split()) for step in re.findall(r"- run: >?\s*(mlpalg .*(?:\n {10}.*)*)", workflow)]
    shell("\n".join(["GITHUB_STEP_SUMMARY=summary.md", *steps]))
    assert "new.h5" in Path("summary.md").read_text() and "<testsuite" in Path("report.xml").read_text()


def test_the_demo(shell):
    assert float(shell("make -s --no-print-directory -C sample_models").split()[-1]) >= 0.95


def test_the_command_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/commands.py"))["format_reference"]()
    assert (ROOT / "docs/commands.md").read_text().split() == expected.split(), "run: make docs"


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in mlpalg.__all__ if not re.search(rf"`{name}\b", page)] == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_the_readme_lists_every_page(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
