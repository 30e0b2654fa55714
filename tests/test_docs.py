"""The docs' examples run, and their links and options exist."""

import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from gpuwhy.cli.main import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: ([\w, ]+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
COMMANDS = typer.main.get_command(build_app([])).commands
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [(re.findall(r"\w+", needs), code) for needs, kind, code in found if kind == language]


def is_at_hand(need):
    assert need in ("gpu", "server", "torch", "optuna", "distributed"), (
        "a misspelt need would skip its example for good"
    )
    return need not in ("gpu", "server") and importlib.util.find_spec(need) is not None


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path):
    for _, code in blocks(page, "python"):
        compile(code, page.name, "exec")
    runnable = [code for needs, code in blocks(page, "python") if all(map(is_at_hand, needs))]
    if not runnable:
        pytest.skip("its examples need a GPU, a server or an extra")
    (tmp_path / "example.py").write_text("\n".join(runnable))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def unknown_words(line):
    words = shlex.split(re.split(r" -- | [|>#&]", line)[0])
    if words[0] not in COMMANDS:
        return [words[0]]
    known = {option for parameter in COMMANDS[words[0]].params for option in parameter.opts} | {"--help"}
    return [word for word in words if re.match(r"--?[a-z]", word) and word.partition("=")[0] not in known]


def command_lines(page):
    text = page.read_text().replace("\\\n", " ")
    code = "\n".join(code for _, _, code in BLOCK.findall(text))
    in_blocks = re.findall(r"(?:^\s*|\$ |\| |`)gpuwhy ([a-z]+ [^`\n]*)", code, re.MULTILINE)
    return in_blocks + re.findall(r"`gpuwhy ([a-z]+[^`\n]*)`", text)


def links(page):
    return re.findall(r'(?:\]\(|src="|srcset=")(?!https?:|#)([^)"#]+)', page.read_text())


def test_the_checks_see_what_they_look_for():
    assert {line.split()[0] for page in PAGES for line in command_lines(page)} == set(COMMANDS)
    assert unknown_words("diagnose gpu.csv --device=T4 --jsno | less -S") == ["--jsno"]
    assert sum(len(blocks(page, "python")) for page in PAGES) > 5


@pages
def test_command_lines_use_real_commands_and_options(page):
    assert {line: unknown_words(line) for line in command_lines(page) if unknown_words(line)} == {}


@pages
def test_links_lead_somewhere(page):
    assert [target for target in links(page) if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert {link for link in links(PAGES[0]) if link.endswith(".md")} >= {f"docs/{page.name}" for page in PAGES[1:]}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name):
    examples = re.findall(rf"gpuwhy ({name}\b[^`\n]*)", COMMANDS[name].help.partition("Example")[2])
    assert examples
    assert [unknown_words(example) for example in examples] == [[]] * len(examples)
