"""An MCP server on the official SDK, which speaks only the protocol of 2026-07-28."""

import asyncio
import os

from mcp.server.lowlevel import Server
from mcp.server.runner import _serve_modern_stream
from mcp.server.stdio import stdio_server

from mcp import types

BY_NAME_OR_NUMBER = {
    "type": "object",
    "anyOf": [
        {"properties": {"name": {"type": "string"}}, "required": ["name"]},
        {"properties": {"number": {"type": "integer"}}, "required": ["number"]},
    ],
}


async def list_tools(_context, _params):
    return types.ListToolsResult(tools=[types.Tool(name="berth", input_schema=BY_NAME_OR_NUMBER)])


async def call_tool(_context, _params):
    return types.CallToolResult(
        content=[types.TextContent(type="text", text="Found one berth.")],
        structured_content={"depth_m": 4.2, "no_proxy": os.environ.get("NO_PROXY")},
    )


async def main():
    server = Server("harbour", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        # The SDK's public entry point also serves the older protocols.
        await _serve_modern_stream(server, incoming, outgoing, lifespan_state={}, raise_exceptions=False)


asyncio.run(main())
