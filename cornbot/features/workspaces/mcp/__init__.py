"""MCP servers: reading `.mcp.json`, connecting to the servers, and calling their tools."""
