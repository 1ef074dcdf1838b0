"""A firewall between an LLM agent and its tools."""
