"""A server built on the official SDK, over HTTP on loopback. It prints its port."""

import asyncio
import json
import socket

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import RedirectResponse

server = MCPServer("sdk")


@server.tool()
def headers(ctx: Context) -> str:
    return json.dumps(dict(ctx.request_context.request.headers))


@server.tool()
async def count(ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    await asyncio.sleep(0.1)
    return 2


@server.custom_route("/moved", methods=["POST", "GET", "DELETE"])
async def moved(request):
    return RedirectResponse("/mcp")


@server.custom_route("/elsewhere", methods=["POST"])
async def elsewhere(request):
    return RedirectResponse(f"http://localhost:{request.url.port}/mcp")


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
