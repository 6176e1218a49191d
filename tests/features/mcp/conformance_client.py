"""What the conformance suite runs as the client: list the tools at an address, and call each."""

import sys

from flask_agora.features.mcp.client import McpClient
from flask_agora.features.mcp.settings import McpServer

client = McpClient(McpServer(url=sys.argv[-1]))
for tool in client.list_tools():
    result = client.call_tool(tool, {"a": 2, "b": 3} if tool["name"] == "add_numbers" else {})
    assert result["content"], result
client.close()
