"""Policies: the compiled model, the ways to write one, and the stages that apply it."""
