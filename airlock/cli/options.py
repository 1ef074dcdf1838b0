"""Options that several commands share."""

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
roles = click.option("--role", "roles", multiple=True, help="A role of the caller; repeatable.")
user = click.option("--user", help="The caller's user id.")
workspace = click.option("--workspace", help="The caller's workspace id.")
store = click.option("--store", help="Where state is kept: sqlite:///path or redis://host.")
audit = click.option("--audit", type=click.Path(dir_okay=False), help="The audit trail's file.")
