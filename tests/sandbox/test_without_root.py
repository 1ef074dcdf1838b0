import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, program


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run without root")
def test_the_local_sandbox_holds_for_an_ordinary_user(local):
    # The interpreter and the project may lie in folders that only root can enter.
    needed = sorted({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), ROOT.resolve()})
    closed = {p for path in needed for p in path.parents if not p.stat().st_mode & 0o001}
    command = [program("bwrap", "apt-get install bubblewrap"), "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        command += ["--tmpfs", folder]
    for path in needed:
        for parent in reversed(path.parents):
            command += ["--dir", parent] if closed & set(parent.parents) else []
        command += ["--ro-bind", path, path]
    command += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
    command += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += ["tests/sandbox/test_local.py", "tests/sandbox/test_command.py"]
    env = {"PATH": os.environ["PATH"], "HOME": "/tmp", "CI": os.environ.get("CI", "")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
