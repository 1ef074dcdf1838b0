"""`airlock pins`"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import click

from airlock.cli import options
from airlock.core.plain import to_json, visible

_file = click.argument("file", type=click.Path(exists=True, dir_okay=False))


@click.group("pins")
def command() -> None:
    """Review changes to the tools that `proxy --pins FILE` has pinned."""


@command.command()
@_file
@options.as_json
def diff(file: str, as_json: bool) -> None:
    """Show how the withheld tools differ from their pins. Exits with 1 if any does."""
    from airlock.mcp.pins import Pins

    pins = Pins(file)
    pins.load()
    changes = [
        {"tool": name, "pinned": pins.tools.get(name), "seen": seen}
        for name, seen in sorted(pins.changed.items())
    ]
    lines = [line for change in changes for line in _lines(**change)] or ["No tool has changed."]
    click.echo(to_json(changes) if as_json else "\n".join(map(visible, lines)))
    sys.exit(1 if changes else 0)


@command.command()
@_file
@click.argument("tools", nargs=-1)
def accept(file: str, tools: tuple[str, ...]) -> None:
    """Pin the changed TOOLS, or all that have changed, as they were last seen."""
    from airlock.mcp.pins import Pins

    if accepted := Pins(file).accept(tools):
        names = visible(", ".join(accepted))
        click.echo(f"Accepted {names}. Restart the proxy, or send it SIGHUP.")
    else:
        click.echo("No tool has changed.")


def _lines(tool: Any, pinned: Any, seen: Any) -> Iterator[str]:
    from difflib import unified_diff

    old, new = (to_json(each, indent=2).split("\n") for each in (pinned, seen))
    return unified_diff(old, new, f"{tool} (pinned)", f"{tool} (seen)", lineterm="")
