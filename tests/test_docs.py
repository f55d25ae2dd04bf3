"""The examples in the README and the manual run, in order, in an empty folder.

A block of text right after an example is what it prints last.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import isotrope
from isotrope._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = [
    "torch",
    "dask",
    "distributed",
    "xarray",
    "faiss",
    "onnxruntime",
    "sentence_transformers",
    "mne",
]


def examples(page):
    """Return each example's language, its code, and the text block right after it, if any."""
    body = r"((?:(?!```).*\n)*)```\n"
    return re.findall(
        rf"^```(python|sh)\n{body}(?:\n```text\n{body})?", page.read_text("utf-8"), re.M
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    if sys.platform == "win32" and "```sh" in page.read_text("utf-8"):
        pytest.skip("the page's commands are written for bash")
    for package in re.findall(r"^(?:import|from) (\w+)", page.read_text("utf-8"), re.M):
        if package in FRAMEWORKS:
            pytest.importorskip(package)
    for language, code, shown in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)
        printed = capfd.readouterr().out
        if shown:
            assert printed.split()[-len(shown.split()) :] == shown.split()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_has_every_public_name():
    text = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [name for name in isotrope.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_the_manual_has_every_option():
    text = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    context = click.Context(main)
    for name in main.list_commands(context):
        for option in main.get_command(context, name).params:
            if isinstance(option, click.Option):
                spellings = "|".join(option.opts + option.secondary_opts)
                assert re.search(rf"[` ]({spellings})[` ]", text), (name, spellings)
