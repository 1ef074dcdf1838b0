"""`airlock hook claude-code`. Only exit status 2 blocks a call, so every failure must end in it."""

import json
import re
import signal
import sys
from typing import Any, NoReturn

import click

from airlock.cli import options
from airlock.core.errors import AirlockError

_SECONDS = 25  # the agent lets a call through when it tires of waiting for a hook
_LARGEST_EVENT = 128 << 20
_WITHHELD = "[withheld by Airlock]"
# Claude Code shows the original output if ours does not fit the tool's schema, with these enums.
_ENUMS = {"type", "mode", "status", "media_type", "mimeType", "cell_type", "cellType", "edit_mode"}


class _Hook(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if sys.stdin.isatty():
                raise
            _fail(_read_event(), error.format_message())


@click.command("hook", cls=_Hook)
@click.argument("agent", type=click.Choice(["claude-code"]))
@click.option("--policy", required=True, help="A policy file, or a shipped policy's name.")
@options.store
@options.audit
@options.audit_arguments
@options.user
@options.roles
@options.workspace
@click.option("--verbose", is_flag=True, help="Log refusals and faults to standard error.")
def command(agent: str, verbose: bool, **settings: Any) -> None:
    """Apply a policy to a coding agent's own tools.

    Reads one hook event from standard input. Register it for PreToolUse, PostToolUse,
    PostToolUseFailure, PostToolBatch and UserPromptSubmit.
    """
    event = _read_event()
    try:
        if hasattr(signal, "alarm"):
            signal.signal(signal.SIGALRM, _give_up)
            signal.alarm(_SECONDS)
        import logging

        from airlock.coding.hook import answer
        from airlock.coding.project import Settings

        logging.getLogger("airlock").disabled = not verbose  # the log's library is slow to import
        if output := answer(event, Settings(**settings)):
            print(json.dumps(output), flush=True)
    except BaseException as fault:
        ours = isinstance(fault, AirlockError | OSError)  # another's message may quote a secret
        _fail(event, str(fault) if ours else type(fault).__name__)


def _give_up(*signal_and_frame: object) -> NoReturn:
    raise AirlockError(f"It took more than {_SECONDS} seconds.")


def _read_event() -> dict[str, Any]:
    try:
        event = json.loads(sys.stdin.buffer.read(_LARGEST_EVENT))
    except (Exception, KeyboardInterrupt):
        event = None
    if not isinstance(event, dict):
        _fail({}, f"Its input must be one JSON object of at most {_LARGEST_EVENT >> 20} MiB.")
    return event


def _fail(event: dict[str, Any], reason: str) -> NoReturn:
    try:
        if (kind := event.get("hook_event_name")) == "PostToolUse":
            blank = {"updatedToolOutput": _withheld(event.get("tool_response", ""))}
            print(json.dumps({"hookSpecificOutput": {"hookEventName": kind, **blank}}), flush=True)
        print(f"The Airlock hook failed. {reason}", file=sys.stderr, flush=True)
    finally:
        sys.exit(2)


def _withheld(value: Any, key: str = "", depth: int = 0) -> Any:
    """`value` in the same shape, with nothing that it said."""
    if isinstance(value, dict):
        kept = [name for name in value if name.isidentifier() and depth < 16]
        return {name: _withheld(value[name], name, depth + 1) for name in kept}
    if isinstance(value, list):
        return [] if key else [{"type": "text", "text": _WITHHELD}]
    if isinstance(value, str):
        return value if key in _ENUMS and re.fullmatch("[a-z_/]{1,24}", value) else _WITHHELD
    return value if value is None or isinstance(value, bool) else min(value, 1)
