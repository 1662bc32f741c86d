"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from harvest.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def code(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    script = "".join(code(page, "sh")).replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    for line in re.findall(r"^\s*harvest (.*?)(?: &&.*| \|.*)?$", script, re.MULTILINE):
        yield shlex.split(line, comments=True)


def needs_only_the_examples(words):
    has_inputs = words[0] == "plan" or any(word.startswith("examples/") for word in words)
    return has_inputs and not any(os.path.isabs(word) or "://" in word for word in words)  # noqa: PTH117


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_or_at_least_parse(page, tmp_path, monkeypatch, capsys):
    """Those that need the reader's own servers or files are only parsed."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for words in commands(page):
        if needs_only_the_examples(words):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert (done.exit_code, bool(done.stdout)) == (0, True), words
            continue
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        assert command.make_context("harvest", words).params
    for block in code(page, "python"):
        if "tcp://" not in block:
            exec(block, {})
            assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text().partition("## Manual")[2]
    pages = [str(page.relative_to(ROOT)) for page in PAGES[1:]]
    assert [page for page in pages if f"({page})" not in listed] == []
