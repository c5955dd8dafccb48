"""A real MCP server, made with the official SDK."""

import os
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("tests", log_level="CRITICAL")
Path(f"server-{os.getpid()}").touch()


@server.tool()
def greet(name: str) -> str:
    """Greet someone."""
    return f"{os.environ['GREETING']}, {name}"


@server.tool()
async def fail(how: str) -> str:
    if how == "die":
        os._exit(1)
    if how == "hang":
        time.sleep(1000)
    raise ToolError(f"refused {os.environ['SERVICE_TOKEN']}")


server.run()
