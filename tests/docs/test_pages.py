"""What each page shows and links to exists. test_examples.py runs the whole programs."""

import ast
import json
import re
import shlex
from importlib import import_module

import pytest

from perdure.settings.loading import load_settings
from tests.support.commands import commands, flags
from tests.support.pages import PAGES, ROOT, anchors, blocks, code_spans, links

COMMAND_LINE = re.compile(r"(?:^|\| |\$ )(?:[A-Z_]+=\S+ )*(?:uv run )?perdure ([a-z][^|&>;]*)")


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)])


@pages_with("python")
def test_python_compiles_and_imports_what_perdure_has(page):
    for source in blocks(page, "python"):
        compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "perdure":
                module = import_module(node.module)
                assert [name.name for name in node.names if not hasattr(module, name.name)] == []


@pages_with("toml")
def test_settings_load(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "perdure.toml").write_text(text)
        assert load_settings(tmp_path, {}).file.model_fields_set


@pages_with("json")
def test_json_parses(page):
    assert all(json.loads(text) for text in blocks(page, "json"))


def faults_in(line):
    name, *words = shlex.split(line, comments=True)
    if name not in commands():
        return [name]
    if words and words[0].islower() and any(n.startswith(f"{name} ") for n in commands()):
        name = f"{name} {words.pop(0)}"
    if name not in commands():
        return [name]
    given = {word.strip("[]").partition("=")[0] for word in words if re.match(r"\[?--?\w", word)}
    return [f"{name} {flag}" for flag in sorted(given - flags(name) - {"--help"})]


def faults_among(lines):
    return [f for line in lines for said in COMMAND_LINE.findall(line) for f in faults_in(said)]


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_name_real_commands_and_flags(page):
    scripts = "".join(blocks(page, "sh", "")).replace("\\\n", " ")
    lines = scripts.splitlines() + code_spans(page)
    if page == "docs/cli.md":
        # Its tables leave the program's name out.
        lines += [f"perdure {line}" for line in lines if line.partition(" ")[0] in commands()]

    assert faults_among(lines) == []


def test_a_wrong_command_or_flag_would_be_noticed():
    lines = ["uv run perdure rnu", "git diff | perdure run --agnet a", "A=1 perdure pack biuld"]

    assert faults_among(lines) == ["rnu", "run --agnet", "pack biuld"]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links("README.md")}

    assert {page for page in PAGES if page.startswith("docs/")} - listed == set()
