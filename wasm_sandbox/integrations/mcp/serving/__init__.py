"""The MCP server that offers the code tool."""
