"""Which MCP server a tool comes from, by the names that agents give such tools."""

import re

# Claude Code, Codex and Qwen Code write `mcp__server__tool`, and Codex also `mcp__server` for a whole namespace.
# Gemini CLI writes `mcp_server_tool`, and earlier `server__tool`.
_NAMED = re.compile(r"mcp__(.+?)(?:__|\.|$)|mcp_([^_]+)_|([^_].*?)__.")


def server_of(tool: str) -> str:
    """Empty for a tool whose name shows none."""
    found = _NAMED.match(tool)
    return next(filter(None, found.groups())) if found else ""
