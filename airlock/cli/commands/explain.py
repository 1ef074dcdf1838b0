"""`airlock explain`: the decision on one call, and how each rule stood to it."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any

import click

from airlock.cli import options, policies
from airlock.core.plain import visible

if TYPE_CHECKING:
    from airlock.policy.model import SecurityPolicy
    from airlock.testing import Outcome


def _to_arguments(ctx: click.Context, param: click.Parameter, text: str) -> str:
    if not isinstance(_json_or_text(text), dict):
        raise click.BadParameter("""give one JSON object, in quotes: '{"amount": 20}'.""")
    return text


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


@click.command("explain")
@click.argument("policy")
@click.argument("tool")
@click.argument("args", metavar="[JSON]", default="{}", callback=_to_arguments)
@options.roles
@options.user
@options.workspace
@click.option("--agent", help="The caller's agent id.")
@click.option("--at", metavar="TIME", help="As in 2027-01-04T10:00Z. The default is now.")
@click.option("--said", multiple=True, metavar="TEXT", help="What the user said; repeatable.")
@click.option(
    "--after",
    type=(str, str),
    multiple=True,
    metavar="TOOL RESULT",
    help="What a tool returned earlier in the session, as text or JSON; repeatable.",
)
@policies.tools
@options.as_json
def command(policy: str, tool: str, args: str, as_json: bool, **given: Any) -> None:
    """Show the decision on a call, and why each rule did or did not match.

    Nothing runs, and every limit starts unused. The exit status is 0 whatever the decision.
    """
    from airlock.core.context import AirlockContext
    from airlock.testing import PolicyTester

    tester = PolicyTester(policy, given["tools"], at=given["at"] or time.time())
    caller = AirlockContext(given["agent"], given["user"], given["workspace"], roles=given["roles"])
    for text in given["said"]:
        tester.user(text, caller)
    for name, result in given["after"]:
        tester.saw(name, _json_or_text(result), caller)
    outcome = tester.call(tool, args, caller)
    notes = options.unknown_roles(tester.policy, caller.roles)
    notes += _notes(tester.policy, outcome, bool(given["after"]))
    rules = _rules(tester.policy, outcome, tool)
    if as_json:
        decision = {key: getattr(outcome, key) for key in ("effect", "code", "rule", "reason")}
        click.echo(json.dumps(decision | {"rules": rules, "notes": notes}))
    else:
        _show(outcome, rules, notes)


def _show(outcome: Outcome, rules: list[dict[str, Any]], notes: list[str]) -> None:
    click.secho(visible(str(outcome)), fg=policies.COLOURS[outcome.effect], bold=True)
    click.echo(visible(outcome.reason) + "\n")
    width = max((len(rule["id"]) for rule in rules), default=0)
    for rule in rules:
        line = f"{rule['id']:{width}}  {rule['effect']:5}  {rule['file']}:{rule['line']}"
        colour = policies.COLOURS[rule["effect"]] if rule["matched"] else None
        click.secho(visible(f"{'*' if colour else ' '} {line}  {rule['why']}"), fg=colour)
    for note in notes:
        click.echo(f"note: {visible(note)}")


def _rules(policy: SecurityPolicy, outcome: Outcome, tool: str) -> list[dict[str, Any]]:
    from airlock.policy.rules import Match, glob_matches

    findings, rows = {finding.rule.id: finding for finding in outcome.findings}, []
    for rule in policy.rules:
        why, (file, line) = "it is about other tools", rule.source or ("", 0)
        if finding := findings.get(rule.id):
            why = finding.why
        elif any(glob_matches(tool, each) for each in getattr(rule.tools, "patterns", ())):
            why = "the call was refused before any rule was tried"
        matched = finding is not None and finding.match is Match.YES
        row = {"id": rule.id, "effect": rule.effect, "matched": matched, "why": why}
        rows.append(row | {"file": policies.short(file), "line": line})
    return rows


def _notes(policy: SecurityPolicy, outcome: Outcome, has_history: bool) -> list[str]:
    notes = []
    if policy.shadow:
        notes.append("The policy is in shadow mode. This is what it would do if enforced.")
    if policy.flow is None and has_history:
        notes.append("The policy has no flow section, so earlier results change nothing.")
    elif policy.flow and outcome.effect != "deny" and "flow" not in outcome.deciding:
        advice = "" if has_history else " Give the session a past with --said and --after."
        notes.append(f"Flow control has nothing against this call.{advice}")
    if outcome.code == "identity_required":
        notes.append("Name the caller with --user or --agent.")
    return notes
