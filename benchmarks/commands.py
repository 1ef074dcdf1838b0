"""How long each command takes to start."""

import pkgutil
import sys

from airlock.cli import commands
from benchmarks import harness
from benchmarks.harness import Row


def rows():
    yield Row("Python itself", harness.process_milliseconds(sys.executable, "-c", ""), "ms")
    airlock = (sys.executable, "-m", "airlock")
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    slowest = max(harness.process_milliseconds(*airlock, name, "--help") for name in names)
    yield Row("`airlock COMMAND --help`, the slowest", slowest, "ms")
    suite = str(harness.ROOT / "policies" / "read-only.test.yaml")
    for words in (["--help"], ["mask"], ["check", "read-only"], ["explain", "read-only", "get_x"]):
        yield Row(f"`airlock {words[0]}`", harness.process_milliseconds(*airlock, *words), "ms")
    yield Row("`airlock test`", harness.process_milliseconds(*airlock, "test", suite), "ms")


if __name__ == "__main__":
    harness.show(rows())
