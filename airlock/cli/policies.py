"""What the commands about policy files share."""

import os
from collections.abc import Iterable
from typing import Any

import click

from airlock.core.plain import visible

COLOURS = {"allow": "green", "ask": "yellow", "deny": "red", "warning": "yellow", "error": "red"}

tools = click.option(
    "--tools", metavar="SOURCE", help="The real tools: module:guard, or a schema file from init."
)


def short(path: str) -> str:
    """A path from the working directory, if it is below it."""
    return os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def located(findings: Iterable[Any]) -> list[dict[str, Any]]:
    return [{"file": short(f.file), "line": f.line, "message": f.message} for f in findings]


def show_located(label: str, findings: Iterable[dict[str, Any]]) -> None:
    shown = click.style(label, fg=COLOURS.get(label))
    for each in findings:
        click.echo(f"{visible(each['file'])}:{each['line']}: {shown}: {visible(each['message'])}")
