"""`airlock diff`: what a change of policy would have done to the recorded calls."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from airlock.cli import options
from airlock.core.plain import to_json, visible

if TYPE_CHECKING:
    from airlock.rollout.diff import Diff, Group
    from airlock.rollout.replay import Verdict

_HEADINGS = {
    "newly_allowed": ("Newly allowed", "red"),
    "newly_denied": ("Newly denied", "yellow"),
    "newly_asked": ("Newly asked about", "yellow"),
    "not_judged": ("Cannot judge, as the arguments were not recorded or were masked", None),
}
_FAILING = {"newly-allowed": ("newly_allowed", "not_judged"), "any": tuple(_HEADINGS)}
_LONGEST_EXAMPLE = 120


@click.command("diff")
@click.argument("old")
@click.argument("new")
@options.trails
@click.option(
    "--fail-on",
    type=click.Choice(list(_FAILING)),
    help="Exit with status 1 if there are such calls, or calls that cannot be judged.",
)
@options.as_json
def command(
    old: str, new: str, trails: tuple[str, ...], fail_on: str | None, as_json: bool
) -> None:
    """List the recorded calls that the policies OLD and NEW decide differently."""
    from airlock.policy.files import load_policy
    from airlock.rollout.calls import read_calls
    from airlock.rollout.diff import Diff

    diff = Diff(load_policy(old), load_policy(new))
    for record in read_calls(trails, partial(click.echo, err=True)):
        diff.add(record)
    if as_json:
        groups = [_as_data(group) for group in diff.groups]
        report = {"calls": diff.counts, "groups": groups, "not_compared": diff.not_compared}
        click.echo(json.dumps(report))
    else:
        _show(diff)
    if fail_on and not any(diff.counts.values()):
        raise click.ClickException("The trail holds no calls, so nothing was checked.")
    if fail_on and any(diff.counts[change] for change in _FAILING[fail_on]):
        raise SystemExit(1)


def _as_data(group: Group) -> dict[str, Any]:
    verdicts = {"old": group.old, "new": group.new}
    return vars(group) | {side: verdict and verdict._asdict() for side, verdict in verdicts.items()}


def _show(diff: Diff) -> None:
    groups = diff.groups
    for change, (heading, colour) in _HEADINGS.items():
        if diff.counts[change]:
            click.secho(f"{heading}: {diff.counts[change]:,}", fg=colour, bold=True)
            for group in (group for group in groups if group.change == change):
                _show_group(group)
            click.echo()
    click.echo(f"Unchanged: {diff.counts['unchanged']:,} of {sum(diff.counts.values()):,} calls.")
    if diff.not_compared:
        click.echo(f"Changed too, but a trail cannot show how: {'; '.join(diff.not_compared)}.")


def _show_group(group: Group) -> None:
    caller = ", ".join(group.roles) or "no role"
    change = f"{_describe(group.old)} -> {_describe(group.new)}"
    click.echo(visible(f"  {group.calls:>7,}  {group.tool} as {caller}: {change}"))
    example = group.examples[0]
    args = to_json(example["args"])[:_LONGEST_EXAMPLE] if "args" in example else ""
    click.secho(visible(f"{'':11}first at {example['time']} {args}").rstrip(), dim=True)


def _describe(verdict: Verdict | None) -> str:
    return f"{verdict.effect} ({verdict.rule})" if verdict else "unknown"
