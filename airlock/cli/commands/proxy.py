"""`airlock proxy`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from airlock.cli import options

if TYPE_CHECKING:
    from airlock.core.context import AirlockContext
    from airlock.mcp.endpoints import Endpoint
    from airlock.mcp.proxy import Proxy
    from airlock.policy.model import SecurityPolicy

_FILE = click.Path(dir_okay=False)
_FOLDER = click.Path(exists=True)


@click.command("proxy")
@click.argument("program", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--url", help="A server to reach over Streamable HTTP.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=VARIABLE",
    help="A header for --url, whose value is in that environment variable; repeatable.",
)
@click.option("--servers", type=_FILE, help="An mcpServers file, whose servers are served as one.")
@click.option("--policy", type=_FILE, help="Without one, calls are still validated and masked.")
@options.roles
@options.user
@options.workspace
@click.option("--agent", help="The caller's agent id.")
@options.store
@options.audit
@options.audit_arguments
@click.option("--pins", type=_FILE, help="Keeps tools' definitions pinned across restarts.")
@click.option("--timeout", default="5m", show_default=True, help="How long a server may be silent.")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve /mcp over HTTP instead of stdio.")
@click.option("--tokens", type=_FILE, help="Says which bearer tokens stand for which callers.")
@click.option("--allow-host", "hosts", multiple=True, help="Another name that clients reach us by.")
@click.option("--sandbox", is_flag=True, help="Confine the servers that the proxy starts.")
@click.option("--sandbox-read", type=_FOLDER, multiple=True, help="A path that they may read.")
@click.option("--sandbox-write", type=_FOLDER, multiple=True, help="A path that they may write.")
@click.option("--sandbox-env", multiple=True, metavar="NAME", help="A variable that they get.")
@click.option("--sandbox-network", is_flag=True, help="Let them use the network.")
def command(**given: Any) -> None:
    """Stand in for an MCP server, with the firewall between it and the client."""
    import asyncio

    from airlock.core.config import MIB, AirlockConfig
    from airlock.core.context import AirlockContext
    from airlock.core.quantities import to_seconds
    from airlock.guard import Airlock
    from airlock.mcp.pins import Pins
    from airlock.mcp.proxy import Proxy, serve_stdio

    _check_usage(given)
    # Not an error, as the server may have such an option of its own.
    if not given["policy"] and any(w.partition("=")[0] == "--policy" for w in given["program"]):
        note = "No policy is in force: --policy after -- goes to the server. Put it before --."
        click.echo(f"airlock: {note}", err=True)
    if not (timeout := to_seconds("--timeout", given["timeout"])):
        raise click.UsageError("--timeout must be longer than 0.")
    config = AirlockConfig(audit_arguments=given["audit_arguments"])
    guard = Airlock(config, given["policy"], store=given["store"], audit=given["audit"])
    policy = guard.services.fixed_policy
    options.warn_of_unknown_roles(policy, given["roles"])
    pins = Pins(given["pins"])
    with pins.editing():  # a file that cannot be read or made is reported now
        proxy = Proxy(guard, _servers(given), pins, timeout)
    caller = AirlockContext(given["agent"], given["user"], given["workspace"], roles=given["roles"])
    # Once it has freed a block this large, glibc reuses the memory of long messages instead of
    # mapping it anew for each (see M_MMAP_THRESHOLD in mallopt(3)). The block is never touched.
    bytes(8 * MIB)
    if given["listen"]:
        _listen(proxy, policy, caller, given)
    else:
        asyncio.run(serve_stdio(proxy, caller))


def _check_usage(given: dict[str, Any]) -> None:
    if sum(bool(given[name]) for name in ("program", "url", "servers")) != 1:
        raise click.UsageError("Give exactly one of -- COMMAND, --url and --servers.")
    if given["headers"] and not given["url"]:
        raise click.UsageError("--header needs --url.")
    if (given["tokens"] or given["hosts"]) and not given["listen"]:
        raise click.UsageError("--tokens and --allow-host need --listen.")
    if given["tokens"] and any(given[name] for name in ("roles", "user", "workspace", "agent")):
        raise click.UsageError("With --tokens, callers and their roles come from the tokens.")
    if not given["sandbox"] and any(v for name, v in given.items() if name.startswith("sandbox_")):
        raise click.UsageError("The --sandbox-* options need --sandbox.")
    if given["sandbox"] and given["url"]:
        raise click.UsageError("A server at a --url cannot be put in a --sandbox.")


def _servers(given: dict[str, Any]) -> Endpoint | dict[str, Endpoint]:
    from airlock.mcp.endpoints import Program, one_endpoint, read_servers

    def confined(server: Endpoint) -> Endpoint:
        if not (given["sandbox"] and isinstance(server, Program)):
            return server
        return server.in_sandbox(
            *(given[f"sandbox_{n}"] for n in ("read", "write", "env", "network"))
        )

    if given["servers"]:
        return {name: confined(each) for name, each in read_servers(given["servers"]).items()}
    return confined(one_endpoint(given["program"], given["url"], given["headers"]))


def _listen(
    proxy: Proxy, policy: SecurityPolicy | None, caller: AirlockContext, given: dict[str, Any]
) -> None:
    from airlock.core.errors import missing_extra
    from airlock.mcp.site import Site

    site = Site(given["listen"], bool(given["tokens"]), given["hosts"])
    try:
        from airlock.mcp.listen import serve_http

        callers: Tokens | AirlockContext = caller
        if given["tokens"]:
            from airlock.mcp.tokens import Tokens

            callers = Tokens(given["tokens"])
            options.warn_of_unknown_roles(policy, callers.roles)
    except ImportError:
        raise missing_extra("http", "--listen") from None
    serve_http(proxy, site, callers)
