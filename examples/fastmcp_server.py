"""A FastMCP server behind Airlock, with a client in the same process."""

import asyncio

from fastmcp import Client, FastMCP
from refunds import CALLS, POLICY, refund

from airlock import Airlock
from airlock.integrations.fastmcp import AirlockMiddleware

server = FastMCP("support", tools=[refund], middleware=[AirlockMiddleware(Airlock(policy=POLICY))])


async def approve(message, response_type, params, context):
    print("Approving:", message)
    return {}


async def main():
    async with Client(server, elicitation_handler=approve) as client:
        for args in CALLS:
            result = await client.call_tool("refund", args, raise_on_error=False)
            print("The model read:", result.content[0].text)


asyncio.run(main())
