"""`airlock test`: run policy tests, and print their coverage."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from airlock.cli import Unusable, options, policies
from airlock.core.plain import visible


@click.command("test")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(True, path_type=Path))
@click.option(
    "--min-coverage",
    type=click.FloatRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Fail if the coverage of any policy is lower.",
)
@click.option("--verbose", "-v", is_flag=True, help="List the tests that pass, too.")
@options.as_json
def command(paths: tuple[Path, ...], min_coverage: float, verbose: bool, as_json: bool) -> None:
    """Run policy tests, and print their coverage.

    PATH is a test file, or a folder to search for *.test.yaml: by default the current one.
    """
    from airlock.testing.suite import find_tests

    files = {file.resolve(): file for path in paths or [Path()] for file in find_tests(path)}
    if not files:
        raise Unusable("No tests were found: there is no *.test.yaml. `airlock init` drafts one.")
    report = _run(files.values())
    low = [each["policy"] for each in report["coverage"] if each["percent"] < min_coverage]
    ok = not (report["failed"] or report["errors"] or low)
    if as_json:
        click.echo(json.dumps({"ok": ok} | report))
    else:
        _show(report, verbose)
        for policy in low:
            click.secho(f"The coverage of {visible(policy)} is below {min_coverage:g}%.", fg="red")
    if not ok:
        raise SystemExit(2 if report["errors"] else 1)


def _run(files: Iterable[Path]) -> dict[str, Any]:
    from airlock.policy.document import Mistakes
    from airlock.testing import Coverage, Suite

    coverage, tested, results, errors = Coverage(), {}, [], set()
    for file in files:
        try:
            suite = Suite(file, coverage)
        except Mistakes as error:
            errors.update(error.mistakes)
        else:
            results += suite.run()
            tested[policies.short(str(suite.tester.policy.file))] = suite.tester.policy
    failed = sum(bool(result.failure) for result in results)
    return {
        "passed": len(results) - failed,
        "failed": failed,
        "errors": policies.located(sorted(errors)),
        "tests": [{"ok": not result.failure} | result._asdict() for result in results],
        "coverage": [
            {
                "policy": file,
                "percent": coverage.percent(policy),
                "missing": policies.located(coverage.missing(policy)),
            }
            for file, policy in tested.items()
        ],
    }


def _show(report: dict[str, Any], verbose: bool) -> None:
    for test in report["tests"]:
        if verbose or test["failure"]:
            verdict = click.style("PASS", "green") if test["ok"] else click.style("FAIL", "red")
            click.echo(f"{verdict} " + visible(f"{test['file']}:{test['line']}: {test['name']}"))
        if test["failure"]:
            click.echo(indent(test["failure"], "    ") + "\n")
        policies.show_located("warning", (test | {"message": note} for note in test["notes"]))
    policies.show_located("error", report["errors"])
    for each in report["coverage"]:
        click.echo(f"{visible(each['policy'])}: {each['percent']:g}% coverage")
        policies.show_located("not covered", each["missing"])
    summary = f"{report['passed']:,} passed, {report['failed']:,} failed"
    if report["errors"]:
        summary += ", " + policies.count(len(report["errors"]), "error")
    click.secho(summary, fg="red" if report["failed"] or report["errors"] else "green")
