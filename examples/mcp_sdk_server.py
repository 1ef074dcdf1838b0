"""An MCP SDK server behind Airlock, with a client in the same process."""

import asyncio

from mcp import Client
from mcp.server.mcpserver import MCPServer
from mcp.types import ElicitResult
from refunds import CALLS, POLICY, refund

from airlock import Airlock
from airlock.integrations.mcp import AirlockMiddleware

server = MCPServer("support", middleware=[AirlockMiddleware(Airlock(policy=POLICY))])
server.add_tool(refund)


async def approve(context, params):
    print("Approving:", params.message)
    return ElicitResult(action="accept", content={})


async def main():
    async with Client(server, elicitation_callback=approve) as client:
        for args in CALLS:
            result = await client.call_tool("refund", args)
            print("The model read:", result.content[0].text)


asyncio.run(main())
