"""The manual's examples, run as a reader would run them: in order, in an empty folder."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import airlock
from airlock.cli import main
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page's files by name, its Python as one script, and its commands."""
    files, script, commands = {}, [], []
    for _, language, info, body in BLOCK.findall(page.read_text()):
        body = textwrap.dedent(body)
        if title := re.search(r'title="([^"]+)"', info):
            files[title[1]] = body
        elif language == "python":
            script.append(body)
        elif language == "console":
            commands += re.findall(r"^\$ (.*)", body.replace("\\\n", ""), re.MULTILINE)
    return files, "\n".join(script), commands


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    files, script, commands = examples(page)
    for name, body in (files | {"example.py": script}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(body)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in ["python example.py", *commands]:
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"


def test_links_lead_somewhere():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_the_references_name_every_public_name_setting_and_command():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "commands.md"))
    names = [*airlock.__all__, *vars(airlock.AirlockConfig())]
    assert [name for name in names if not re.search(rf"`{name}\b", api)] == []
    assert [name for name in main.list_commands(None) if f"`airlock {name}" not in commands] == []
