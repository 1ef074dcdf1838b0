"""Every benchmark, or those named, as one table. Each runs in a process of its own."""

import subprocess
import sys

from benchmarks import harness

ALL = "calls policies peers masking audit stores flow sandbox proxy adapters hook console commands"
ONE = "from benchmarks import harness, {0}; harness.show({0}.rows(), header=False)"

harness.show([])
failed = []
for name in sys.argv[1:] or [*ALL.split(), "rollout", "agentdojo"]:
    print(f"| **{name}** |" + " |" * 5, flush=True)
    if subprocess.run([sys.executable, "-c", ONE.format(name)], cwd=harness.ROOT).returncode:
        failed.append(name)
sys.exit(f"These benchmarks failed: {', '.join(failed)}" if failed else 0)
