"""What tests need from the machine."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / ".programs"  # what the scripts in .ci/programs install without root
DATA = ROOT.parent / "shared" / "data"


def unavailable(reason):
    """Skip, except in CI, where everything must have been installed."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, install):
    """The path of a program; `install` is the command that would provide it."""
    path = os.pathsep.join([str(PROGRAMS / "bin"), os.environ.get("PATH", "")])
    return shutil.which(name, path=path) or unavailable(f"{name} is missing: {install}")


def data(name):
    """A third-party data set, which is not part of the repository."""
    if not (DATA / name).exists():
        pytest.skip(f"the data set {name} is not beside this checkout")
    return DATA / name


class Clock:
    """A clock that moves only when told to. It starts on a Monday at 10:00 UTC."""

    def __init__(self, now=1_799_056_800.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
