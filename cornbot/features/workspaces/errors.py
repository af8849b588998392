"""The failure of one part of a workspace."""

from cornbot.core.errors import CornbotError


class WorkspaceError(CornbotError):
    """A file, server, command or tool call failed. The rest of the workspace goes on."""


class Flood(WorkspaceError):
    """A server sent more than cornbot will take, so it is not connected again unasked."""
