"""`airlock init`: draft a policy and its tests from the tools that a guard or a server has."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from airlock.cli import Unusable, options, policies
from airlock.core.plain import visible

if TYPE_CHECKING:
    from airlock.cli.drafting import Draft
    from airlock.testing.stand_ins import StandIns


@click.command("init")
@click.argument("source", metavar="(module:guard | -- COMMAND... | --url URL)", nargs=-1)
@click.option("--url", help="The address of an MCP server.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=ENVVAR",
    help="A header for --url, with the variable that holds its value; repeatable.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="policy.yaml",
    show_default=True,
    help="The policy to write. Its tests go beside it.",
)
@click.option("--force", is_flag=True, help="Overwrite files that exist.")
@options.as_json
def command(
    source: tuple[str, ...],
    url: str | None,
    headers: tuple[str, ...],
    output: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Draft a policy and its tests from a guard's or an MCP server's tools.

    In the draft reads run, and every change needs approval. No tool is called.
    """
    from airlock.testing.stand_ins import GUARD_NAME, VERSION, StandIns

    if bool(source) == bool(url) or (headers and not url):
        raise click.UsageError("Give module:guard, or -- COMMAND..., or --url with any --header.")
    output = output / "policy.yaml" if output.is_dir() else output
    output = output if output.suffix in (".yaml", ".yml") else Path(f"{output}.yaml")
    tests, schemas = output.with_suffix(".test.yaml"), output.with_suffix(".tools.json")
    guard = source[0] if len(source) == 1 and re.fullmatch(GUARD_NAME, source[0]) else None
    module = Path(source[0].removesuffix(".py") + ".py") if len(source) == 1 else None
    if module and module.is_file() and not shutil.which(source[0]):
        raise click.UsageError(f"Name the Airlock object in {module}, as in {source[0]}:guard.")
    if not force and (taken := [p for p in (output, tests, schemas) if p.exists()]):
        raise Unusable(f"{taken[0]} exists. Name another file with --output, or use --force.")
    listing: list[dict[str, Any]] = []
    if guard:
        stand_ins = StandIns.load(guard)
    else:
        from airlock.mcp.discovery import list_tools

        listing = list_tools(source or None, url, headers)
        stand_ins = StandIns.of_listing(listing)
    annotations = {tool["name"]: tool.get("annotations") for tool in listing}
    drafts, policy, suite = _drafted(stand_ins, annotations, output.name, guard or schemas.name)
    files = {output: policy, tests: suite}
    if not guard:
        kept = [{key: tool.get(key) for key in ("name", "inputSchema")} for tool in listing]
        files[schemas] = json.dumps({"version": VERSION, "tools": kept}, indent=2) + "\n"
    output.parent.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    _report(drafts, list(map(str, files)), as_json)


def _drafted(
    stand_ins: StandIns, annotations: Mapping[str, Any], policy_file: str, tools_file: str
) -> tuple[list[Draft], str, str]:
    """The drafts, and the texts of the policy and of its tests, which are tried first."""
    from airlock.cli import drafting
    from airlock.core.context import AirlockContext
    from airlock.testing import PolicyTester

    tools = stand_ins.tools or {}
    if not tools:
        raise Unusable("No tools were found, so there is nothing to draft.")
    unnamed = [name for name in tools if not drafting.is_nameable(name)]
    drafts = [drafting.draft(t, annotations.get(n)) for n, t in tools.items() if n not in unnamed]
    policy, unfit = drafting.policy_text(drafts, unnamed), {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "draft.yaml").write_text(policy, encoding="utf-8")
        tester = PolicyTester(Path(folder, "draft.yaml"), stand_ins)
    for each in drafts:
        tester.reset()
        outcome = tester.call(each.tool.name, each.args, AirlockContext("agent", "ada"))
        if outcome.effect == "deny":
            unfit[each.tool.name] = outcome.reason
    return drafts, policy, drafting.tests_text(drafts, unfit, policy_file, tools_file)


def _report(drafts: Sequence[Draft], files: list[str], as_json: bool) -> None:
    from airlock.cli.drafting import expected

    if as_json:
        click.echo(json.dumps({"files": files, "tools": {d.tool.name: d.facts for d in drafts}}))
        return
    for each in drafts:
        effect, _ = expected(each)
        shown = click.style(f"{effect:5}", fg=policies.COLOURS[effect])
        click.echo(f"{shown}  {each.facts['effect']:12}  {each.tool.name}")
    click.echo(visible(f"Wrote {', '.join(files)}."))
    click.echo(visible(f"Check the guesses, then run: airlock test {shlex.quote(files[1])}"))
