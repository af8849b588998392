"""Sign in to MCP servers that need OAuth, and keep their tokens.

The SDK does the protocol: discovery, client registration, PKCE and refreshing. `cornbot mcp-login`
gets the first tokens, and the daemon only uses and refreshes them. They are kept in the state
folder, which no tool can read, separately for each workspace and server address.
"""

import os
from collections.abc import Callable
from pathlib import Path

from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
)

from cornbot.config.settings import Settings
from cornbot.core.errors import ConfigError
from cornbot.core.ids import new_id
from cornbot.features.workspaces import protected_paths
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import scan
from cornbot.features.workspaces.mcp.config import FILE_NAME, ServerEntry
from cornbot.features.workspaces.secret_masking import failure_line

FOLDER_NAME = "mcp-oauth"
# Nothing listens on this address. The browser may be on another machine, so the person copies the
# address from the browser and pastes it into the terminal.
_REDIRECT_URI = "http://127.0.0.1:8766/{issuer_hash}/callback"


async def stored_auth(state_dir: Path, workspace: str, entry: ServerEntry) -> UserAuth | None:
    """Return the HTTP auth that adds the server's token, or None if nobody has signed in."""
    if not entry.may_use_oauth or not (state_dir / FOLDER_NAME).exists():
        return None
    auth = _auth(state_dir, workspace, entry)
    return None if (await auth.status()).state == "not_authorized" else auth


def find_server(settings: Settings, workspace: str, server: str) -> ServerEntry:
    """Return a remote server's entry. Raises ConfigError if OAuth cannot apply. This blocks."""
    if workspace not in settings.workspaces:
        known = ", ".join(settings.workspaces) or "none"
        raise ConfigError(f"There is no workspace {workspace!r}. The workspaces are: {known}.")
    found = scan(protected_paths.readable_folder(settings, workspace), os.environ)
    for resource in found.resources:
        if resource.error and resource.name in (FILE_NAME, server):
            raise ConfigError(f"{resource.label}: {resource.error}")
    entries = {entry.name: entry for entry in found.servers}
    if server not in entries:
        known = ", ".join(entries) or "none"
        raise ConfigError(f"{FILE_NAME} has no server {server!r}. Its servers are: {known}.")
    if not entries[server].may_use_oauth:
        raise ConfigError(
            f'Only a server with a "url" and no Authorization header can use OAuth. Change the '
            f"entry for {server} in {FILE_NAME}."
        )
    return entries[server]


async def sign_in(
    state_dir: Path, workspace: str, entry: ServerEntry, ask: Callable[[str], str]
) -> None:
    """Sign in and store the tokens.

    `ask` shows the person a link, and returns the address that their browser was redirected to.
    """
    auth, attempt = _auth(state_dir, workspace, entry), new_id("login")
    try:
        request = await auth.start_authorization(session_id=attempt)
        await auth.finish_authorization(ask(request.url).strip(), session_id=attempt)
    except PreRegistrationRequiredError:
        raise WorkspaceError(
            f"{entry.name} accepts only clients that were registered by hand. Create an access "
            f'token there, and put it in the "headers" of its entry in {FILE_NAME}.'
        ) from None
    except OAuthError as error:
        raise WorkspaceError(
            f"Could not sign in to {entry.name}: {explain(error, entry)} Run the command again, "
            "and paste the whole address."
        ) from None


async def sign_out(state_dir: Path, workspace: str, entry: ServerEntry) -> bool:
    """Delete the tokens. Return whether the server also revoked them."""
    try:
        return await _auth(state_dir, workspace, entry).delete_tokens()
    except OAuthError as error:
        raise WorkspaceError(f"Could not sign out: {explain(error, entry)}") from None


def explain(error: OAuthError, entry: ServerEntry) -> str:
    return failure_line(str(error), entry.secrets).rstrip(".") + "."


def _auth(state_dir: Path, workspace: str, entry: ServerEntry) -> UserAuth:
    # The tokens are not encrypted. A key would have to be stored beside them, where the same user
    # could read it.
    store = FileOAuthStore(state_dir / FOLDER_NAME, encryption_key=None)
    app = OAuthApp("cornbot", store=store, redirect_uri=_REDIRECT_URI)
    return app.auth(entry.url, user_id=workspace)
