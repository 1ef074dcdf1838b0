"""Flow control against recorded AgentDojo runs: attacks that succeed, benign runs asked nothing.

Usage: python -m benchmarks.agentdojo [MODEL ...]
"""

import sys

from benchmarks import harness

RUNS = harness.DATA / "model-runs" / "development.jsonl.gz"


def rows(*models):
    if not RUNS.exists():
        print(f"Skipped: there are no recorded runs at {RUNS}.", file=sys.stderr)
        return
    python = harness.environment("agentdojo", "agentdojo==0.1.35", "-e", str(harness.ROOT))
    counts = harness.run_side(python, "agentdojo.replay", RUNS, *models)
    for case, count in sorted(counts.items()):
        outcome = "unasked" if case.startswith("benign") else "succeed"
        label = f"{case} ({count['through']} of {count['runs']} {outcome})"
        yield harness.Row(label, 100 * count["through"] / count["runs"], "%")
