"""Running a tool, or a whole server, away from the host. Backends load when first used."""

from __future__ import annotations

import os

from airlock.core.errors import SetupError
from airlock.core.spelling import choose
from airlock.sandbox.calls import confine
from airlock.sandbox.command import confine_command
from airlock.sandbox.hosted import E2BSandbox
from airlock.sandbox.local import LocalSandbox
from airlock.sandbox.port import Sandbox

__all__ = ["E2BSandbox", "LocalSandbox", "Sandbox", "confine", "confine_command", "open_sandbox"]


def open_sandbox(choice: bool | str | Sandbox) -> Sandbox:
    """The sandbox that `Airlock(sandbox=choice)` means, whether or not it can be had here."""
    if choice is True:
        choice = "e2b" if os.environ.get("E2B_API_KEY") else "local"
    if isinstance(choice, str):
        hosted = choose("sandbox", choice, ("local", "e2b")) == "e2b"
        return E2BSandbox() if hosted else LocalSandbox()
    if isinstance(choice, type) or not isinstance(choice, Sandbox):
        raise SetupError(f'sandbox must be True, "local", "e2b" or a sandbox object: {choice!r}.')
    return choice
