import sys

from benchmarks import harness
from benchmarks.agentdojo import rows

harness.show(rows(*sys.argv[1:]))
