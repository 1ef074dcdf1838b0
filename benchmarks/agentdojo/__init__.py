"""Flow control against recorded AgentDojo runs: `python -m benchmarks.agentdojo`."""
