"""The package as a user installs it, away from the checkout."""

import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.test_docs import BLOCK


def uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, words)], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_first_example_runs(source, tmp_path):
    if source == "wheel":
        uv("build", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    programs = tmp_path / "env" / "bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", "-c", ROOT / "constraints.txt", package)
    blocks = BLOCK.findall((ROOT / "README.md").read_text())
    (tmp_path / "first.py").write_text(next(b[3] for b in blocks if b[1] == "python"))
    for command in (
        ["python", "first.py"],
        ["airlock", "--help"],
        ["airlock", "check", "read-only"],
    ):
        subprocess.run([programs / command[0], *command[1:]], cwd=tmp_path, check=True)
    assert list(programs.parent.glob("lib/*/site-packages/airlock/py.typed"))
