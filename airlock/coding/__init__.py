"""Applying a policy to a coding agent's own tools. See docs/coding-agents.md.

`hook` speaks to Claude Code and `acp` to an editor and its agent. Both put calls through a
`project.Project`, under the tool names of Claude Code, so that one policy serves both.
"""
