"""`airlock schema`: the JSON Schema that lets an editor complete and check a file."""

import json

import click


@click.command("schema")
@click.argument("kind", type=click.Choice(["policy", "test"], False), default="policy")
def command(kind: str) -> None:
    """Print the JSON Schema of policy files or of test files, for editors.

    \b
    Save it, and name it on the first line of a policy:
      airlock schema > airlock.schema.json
      # yaml-language-server: $schema=airlock.schema.json
    """
    from airlock.policy.format import PolicyForm
    from airlock.testing.format import SuiteForm

    form = PolicyForm if kind == "policy" else SuiteForm
    click.echo(json.dumps(form.for_editors(), indent=2))
