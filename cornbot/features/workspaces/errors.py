"""The errors that the parts of a workspace raise."""

from cornbot.core.errors import CornbotError


class WorkspaceError(CornbotError):
    """A file, server, command or tool call failed. The rest of the workspace goes on."""


class ServerFlooded(WorkspaceError):
    """An MCP server sent too much data. It stays disconnected until the workspace is restarted."""
