"""The errors that the parts of a workspace raise."""

from cornbot.core.errors import CornbotError


class WorkspaceError(CornbotError):
    """A file, server, command or tool call failed. The rest of the workspace goes on."""


class ServerFlooded(WorkspaceError):
    """A server sent too much, so it is not connected again until a restart."""
