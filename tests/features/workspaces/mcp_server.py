"""An MCP server on the official SDK: over stdio, or over HTTP if given a port."""

import os
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

PAGE = 2
NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
tools = {
    "add": {"type": "object", "properties": NUMBERS, "required": ["a", "b"]},
    "env": {"type": "object", "properties": {"key": {"default": os.environ.get("KEY", "")}}},
    **{name: {"type": "object"} for name in ("grow", "crash", "hang", "a.b", "a/b")},
}
bus = InMemorySubscriptionBus()


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    page = [types.Tool(name=name, input_schema=tools[name]) for name in list(tools)[start:][:PAGE]]
    more = start + PAGE < len(tools)
    return types.ListToolsResult(tools=page, next_cursor=str(start + PAGE) if more else None)


async def call_tool(context, params):
    text = params.name
    match params.name:
        case "add":
            text = str(params.arguments["a"] + params.arguments["b"])
        case "grow":
            tools["grown"] = {"type": "object"}
            await bus.publish(ToolsListChanged())
        case "crash":
            os._exit(3)
        case "hang":
            await anyio.sleep_forever()
        case "env":
            text = "\n".join(f"{name}={value}" for name, value in os.environ.items())
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


server = Server(
    "sums",
    instructions=f"Sums are exact. {os.environ.get('TOKEN', '')} {os.environ.get('MODE', '')}",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port, token):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        wanted = (b"authorization", f"Bearer {token}".encode())
        allowed = scope["type"] != "http" or wanted in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    if sys.argv[1:]:
        over_http(int(sys.argv[1]), sys.argv[2])
    else:
        anyio.run(over_stdio)
