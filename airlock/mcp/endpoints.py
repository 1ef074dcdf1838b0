"""Where servers are: a command, a URL, or the `mcpServers` file that clients use."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airlock import telemetry
from airlock.core.errors import SetupError, missing_extra
from airlock.masking import register_secret
from airlock.mcp.headers import HEADER_NAME
from airlock.mcp.jsonrpc import member
from airlock.mcp.pipes import locate

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+(?::[^}-][^}]*)?)(?::-([^}]*))?\}")
# VS Code allows comments and trailing commas. Texts are matched so that they are passed over.
_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_LAST_COMMA = re.compile(r"""("(?:\\.|[^"\\])*")|,(?=\s*[]}])""")


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # on top of our own
    cwd: str | None = None
    confined: bool = False

    @property
    def environment(self) -> dict[str, str]:
        # Our own settings, the store's key among them, are not the server's business.
        ours = {n: v for n, v in os.environ.items() if not n.startswith("AIRLOCK_")}
        return {**({} if self.confined else ours), **self.env}

    def in_sandbox(
        self, read: Sequence[str], write: Sequence[str], variables: Sequence[str], network: bool
    ) -> Program:
        from airlock.sandbox import confine_command

        env = {name: _variable(name) for name in ("PATH", *variables)} | dict(self.env)
        command = [locate(self.command[0], env, self.cwd), *self.command[1:]]
        command = confine_command(
            command, env=env, read=read, write=write, network=network, cwd=self.cwd
        )
        return replace(self, command=command, env=env, confined=True)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    confined = False

    def __post_init__(self) -> None:
        if not find_spec("httpx"):
            raise missing_extra("http", "A server at a URL")
        if not re.match(r"https?://[^/\s]\S*\Z", self.url, re.IGNORECASE):
            raise SetupError("A server's URL must begin with https:// or http://.")
        for name, value in self.headers.items():
            if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise SetupError(f"The header {name!r} has a character that HTTP does not allow.")
            # A server may echo its credential, with or without the scheme before it.
            if re.search("auth|key|token|secret|cookie", name, re.IGNORECASE) and len(value) > 15:
                register_secret(value.split()[-1])


Endpoint = Program | Address


def one_endpoint(
    command: Sequence[str] | None, url: str | None, headers: Sequence[str]
) -> Endpoint:
    """From the command line, where each header is `NAME=VARIABLE`."""
    if url:
        return Address(url, dict(map(_header, headers)))
    if not command or headers:
        raise SetupError("Give a server's command after --, or its --url with any --header.")
    locate(command[0], os.environ)
    return Program(command)


def _header(option: str) -> tuple[str, str]:
    name, _, variable = option.partition("=")
    # The option is not repeated: it may be the secret itself.
    if not (variable.isidentifier() and os.environ.get(variable)):
        raise SetupError(
            "--header takes NAME=VARIABLE, such as Authorization=API_TOKEN, "
            "where that environment variable is set and holds the header's value."
        )
    return name, os.environ[variable].strip()


def _variable(name: str, default: str | None = None) -> str:
    if (value := os.environ.get(name, default)) is None:
        raise SetupError(f"The environment variable {name} is not set.")
    return value


def read_servers(path: str) -> dict[str, Endpoint]:
    """By the prefix of their tools. An entry that cannot be used is left out, with a warning."""
    try:
        document = _parse(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    entries = member(document, "mcpServers") or member(document, "servers")
    endpoints: dict[str, Endpoint] = {}
    flaws = {}
    for name, entry in entries.items():
        prefix = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_") or "server"
        if prefix in endpoints:
            raise SetupError(f"{path}: two servers' tools would both begin with {prefix}__.")
        try:
            if not member(entry).get("disabled"):
                endpoints[prefix] = _from_entry(member(entry), path)
        except SetupError as flaw:
            flaws[name] = str(flaw)
    if not endpoints:
        reasons = "".join(f"\n{name!r}: {flaw}" for name, flaw in flaws.items())
        raise SetupError(f'{path} has no server that can be used under "mcpServers".{reasons}')
    for name, reason in flaws.items():
        telemetry.warn("server_left_out", server=name, reason=reason)
    return endpoints


def _parse(data: bytes) -> Any:
    text = data.decode(json.detect_encoding(data))
    for pattern in (_COMMENT, _LAST_COMMA):  # blanked, so that an error's position stays true
        text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=_without_duplicates)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _from_entry(entry: dict[str, Any], path: str) -> Endpoint:
    if entry.get("type") == "sse":
        raise SetupError("The deprecated HTTP+SSE transport is not supported.")
    if "url" in entry:
        return Address(_expand(entry["url"]), _expand_all(entry, "headers"))
    arguments = entry.get("args", [])
    if "command" not in entry or not isinstance(arguments, list):
        raise SetupError('It needs a "url", or a "command" with a list of "args".')
    command = list(map(_expand, [entry["command"], *arguments]))
    cwd = _expand(entry.get("cwd", "")) or None
    named = {os.path.realpath(word.removeprefix("--servers=")) for word in command}
    if "proxy" in command and os.path.realpath(path) in named:
        raise SetupError("It is this proxy, which would start itself without end.")
    program = Program(command, _expand_all(entry, "env"), cwd)
    locate(command[0], program.environment, cwd)
    return program


def _expand_all(entry: dict[str, Any], key: str) -> dict[str, str]:
    if not isinstance(values := entry.get(key) or {}, dict):
        raise SetupError(f'"{key}" must be an object.')
    return {name: _expand(value) for name, value in values.items()}


def _expand(value: object) -> str:
    """Fills in `${NAME}`, `${env:NAME}` and `${NAME:-default}`, as clients do."""
    text = value if isinstance(value, str) else json.dumps(value)
    return _VARIABLE.sub(lambda found: _variable(*found.groups()), text)
