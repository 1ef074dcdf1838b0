"""`airlock learn`: the least policy that allows the recorded calls."""

import json
import os
from functools import partial
from pathlib import Path

import click

from airlock.cli import options

_NEW_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("learn")
@options.trails
@click.option("-o", "--output", type=_NEW_FILE, help="Write the policy to this file.")
@click.option("--tests", type=_NEW_FILE, help="Write its tests to this file. Needs --output.")
@click.option(
    "--headroom",
    type=click.FloatRange(1, 1000),
    default=1.5,
    show_default=True,
    help="Limits and bounds are at least this many times what was seen.",
)
@click.option("--force", is_flag=True, help="Overwrite files that exist.")
@options.as_json
def command(
    trails: tuple[str, ...],
    output: Path | None,
    tests: Path | None,
    headroom: float,
    force: bool,
    as_json: bool,
) -> None:
    """Print the least policy that allows the recorded calls.

    Calls that were refused, or that flow control flagged, are left out.
    """
    from airlock.rollout.calls import read_calls
    from airlock.rollout.learn import Learned, to_yaml
    from airlock.rollout.usage import Usage

    if tests and not output:
        raise click.UsageError("--tests needs --output, since tests name their policy's file.")
    for path in filter(None, (output, tests)):
        if path.exists() and not force:
            raise click.UsageError(f"{path} exists. Choose another name, or pass --force.")
    usage = Usage()
    for record in read_calls(trails, partial(click.echo, err=True)):
        usage.add(record)
    if not usage.uses:
        raise click.ClickException(
            "The trail holds no call that ran, so there is nothing to learn."
        )
    learned = Learned(usage, headroom)
    if output:
        output.write_text(to_yaml(learned.policy()), encoding="utf-8")
        if tests:
            document = learned.tests(os.path.relpath(output, tests.parent))
            tests.write_text(to_yaml(document), encoding="utf-8")
        click.echo(f"Wrote {' and '.join(map(str, filter(None, (output, tests))))}.", err=True)
    if as_json:
        click.echo(json.dumps({"calls": usage.counts, "policy": learned.policy()}))
    elif not output:
        click.echo(to_yaml(learned.policy()), nl=False)
