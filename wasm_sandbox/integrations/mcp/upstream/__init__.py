"""Other MCP servers, whose tools the code calls."""
