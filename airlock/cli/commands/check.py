"""`airlock check`: load policies, and warn of what can never take effect."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from airlock.cli import options, policies
from airlock.core.errors import SetupError
from airlock.core.plain import visible

if TYPE_CHECKING:
    from airlock.core.tool import Tool
    from airlock.policy.model import SecurityPolicy


@click.command("check")
@click.argument("paths", metavar="POLICY...", nargs=-1, required=True)
@policies.tools
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@options.as_json
def command(paths: tuple[str, ...], tools: str | None, strict: bool, as_json: bool) -> None:
    """Check policy files for mistakes.

    Also warns of rules and limits that can never take effect. POLICY is a file, or the name of a
    shipped policy. Files of policy tests are passed over, so `airlock check *.yaml` works.
    """
    wanted = [path for path in paths if not path.lower().endswith((".test.yaml", ".test.yml"))]
    if not wanted:
        raise click.UsageError("These are policy tests. Run them with `airlock test`.")
    reports = [_report(path, tools) for path in wanted]
    ok = not any(report["errors"] or (strict and report["warnings"]) for report in reports)
    if as_json:
        click.echo(json.dumps({"ok": ok, "policies": reports}))
    else:
        for report in reports:
            _show(report)
    if not ok:
        raise SystemExit(1)


def _report(path: str, tools: str | None) -> dict[str, Any]:
    from airlock.policy.document import Mistakes
    from airlock.policy.files import load_policy
    from airlock.policy.lint import warnings_about

    try:
        policy = load_policy(path)
        warnings = warnings_about(policy, _real_tools(policy, tools) if tools else None)
    except Mistakes as error:
        return {"policy": path, "errors": policies.located(error.mistakes), "warnings": []}
    return {
        "policy": path,
        "errors": [],
        "warnings": policies.located(warnings),
        "mode": "shadow" if policy.shadow else "enforce",
        "rules": len(policy.rules),
        "limits": len(policy.limits),
    }


def _real_tools(policy: SecurityPolicy, source: str) -> Mapping[str, Tool] | None:
    """Raises the errors that decorating them would."""
    from airlock.policy.document import Mistake, Mistakes, line_of, read_document
    from airlock.testing import PolicyTester
    from airlock.testing.stand_ins import StandIns

    stand_ins, file, errors = StandIns.load(source), str(policy.file), []
    tester, table = PolicyTester(policy, stand_ins), read_document(file, [])
    for name in stand_ins.tools or ():
        try:
            tester.route(name)
        except SetupError as error:
            errors.append(Mistake(file, line_of(table, ["tools", name]), str(error)))
    if errors:
        raise Mistakes(errors)
    return stand_ins.tools


def _show(report: dict[str, Any]) -> None:
    policies.show_located("error", report["errors"])
    policies.show_located("warning", report["warnings"])
    if report["errors"]:
        verdict = click.style(policies.count(len(report["errors"]), "error"), fg="red")
    else:
        parts = [policies.count(report[f"{noun}s"], noun) for noun in ("rule", "limit")]
        if report["mode"] == "shadow":
            parts.append("shadow mode: they refuse nothing")
        verdict = f"{click.style('OK', fg='green')} ({', '.join(parts)})"
    click.echo(f"{visible(report['policy'])}: {verdict}")
