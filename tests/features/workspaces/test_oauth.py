"""An MCP server behind the SDK's own authorisation server, on loopback."""

import asyncio
import contextlib
import re
import secrets
import sys
import time

import aiohttp
import pytest
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    ProviderTokenVerifier,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

from cornbot.core.errors import ConfigError
from cornbot.demo.child_process import free_port
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.mcp import oauth
from tests.features.workspaces.harness import SUMS, mcp_json
from tests.support.waiting import eventually

CONFIG = """
matrix = {user_id = "@bot:localhost", password = "dummy"}
access = {operators = ["@op:localhost"]}
models.default = {provider = "ollama", name = "none"}
storage = {dir = "state"}
workspaces.notes = {path = "notes"}
"""


class Accounts:
    """The storage behind the SDK's endpoints. Everyone is let in, and refresh tokens rotate."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.issued = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        del self.codes[code.code]
        return self.issue(client)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        del self.refresh[token.token]
        return self.issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access, self.refresh = {}, {}

    def issue(self, client):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class InProcess(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@pytest.fixture
async def accounts(harness):
    async def list_tools(context, params):
        return types.ListToolsResult(
            tools=[types.Tool(name="page", input_schema={"type": "object"})]
        )

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(type="text", text="Private page")])

    accounts, port = Accounts(), free_port()
    url = f"http://127.0.0.1:{port}"
    app = Server("wiki", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app(
        auth=AuthSettings(
            issuer_url=url,
            resource_server_url=f"{url}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        ),
        auth_server_provider=accounts,
        token_verifier=ProviderTokenVerifier(accounts),
    )
    server = InProcess(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    harness.write(".mcp.json", mcp_json(wiki={"url": f"{url}/mcp"}))
    yield accounts
    await harness.stop()
    server.should_exit = True
    await serving


async def sign_in(harness):
    """Run the command, play the browser, and paste the address that it is sent to."""
    harness.config_file.write_text(CONFIG)
    command = ["-m", "cornbot", "mcp-login", "--config", harness.config_file, "notes", "wiki"]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdin=pipe, stdout=pipe
    )
    shown = await process.stdout.readuntil(b"Paste the address")
    link = re.search(r"http://\S+", shown.decode())[0]
    async with aiohttp.ClientSession() as browser, browser.get(link, allow_redirects=False) as page:
        output, _ = await process.communicate(f" {page.headers['Location']}\n".encode())
    assert process.returncode == 0 and b"Signed in" in output


async def test_a_server_works_after_signing_in_and_its_tokens_are_refreshed(
    harness, accounts, caplog
):
    await harness.start(allow=["*"], connect_timeout_s=90)
    assert "wiki__page" not in (await harness.turn()).tools
    assert "cornbot mcp-login notes wiki" in (await harness.resources())["wiki"].error

    await sign_in(harness)
    harness.clock.skipped = 300
    await harness.reports(lambda found: not found["wiki"].error)
    assert await (await harness.turn("!second")).text("wiki__page") == "Private page"

    # The second refresh needs the token that the first one stored.
    for refreshes in 1, 2:
        accounts.access.clear()
        await harness.start(allow=["*"], connect_timeout_s=90)
        turn = await harness.turn(message=f"msg_{refreshes}")
        assert await turn.text("wiki__page") == "Private page"
        assert len(accounts.issued) == 2 + 2 * refreshes

    state = harness.folder / "state"
    holding = {
        path
        for path in harness.folder.rglob("*")
        if path.is_file() and any(token.encode() in path.read_bytes() for token in accounts.issued)
    }
    assert {path.parent for path in holding} == {state / "mcp-oauth"}
    assert not any(path.stat().st_mode & 0o077 for path in (*holding, state / "mcp-oauth"))
    assert not any(token in caplog.text for token in accounts.issued)
    entry = oauth.find_server(harness.live.current, "notes", "wiki")
    assert await oauth.stored_auth(state, "another workspace", entry) is None

    await accounts.revoke_token(None)
    assert "cornbot mcp-login notes wiki" in await turn.error("wiki__page")
    await harness.reports(lambda found: "mcp-login" in (found["wiki"].error or ""))
    await oauth.sign_out(state, "notes", entry)
    assert await oauth.stored_auth(state, "notes", entry) is None


async def test_a_wrong_address_signs_nobody_in(harness, accounts):
    state, entry = (
        harness.folder / "state",
        oauth.find_server(harness.live.current, "notes", "wiki"),
    )
    for pasted in "", "hello", "http://127.0.0.1:8766/callback?code=1&state=2":
        with pytest.raises(WorkspaceError, match="paste the whole address"):
            await oauth.sign_in(state, "notes", entry, lambda _, pasted=pasted: pasted)
    assert await oauth.stored_auth(state, "notes", entry) is None


async def test_the_command_says_why_a_server_cannot_be_signed_in_to(harness):
    keyed = {"url": "http://127.0.0.1:1", "headers": {"authorization": "Bearer x"}}
    harness.write(
        ".mcp.json", mcp_json(local=SUMS, keyed=keyed, unset={"url": "${NOT_SET_ANYWHERE}"})
    )
    for workspace, server, cause in [
        ("other", "local", "The workspaces are: notes"),
        ("notes", "wiki", "Its servers are: local, keyed"),
        ("notes", "local", 'with a "url"'),
        ("notes", "keyed", "no Authorization header"),
        ("notes", "unset", "NOT_SET_ANYWHERE is not set"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            oauth.find_server(harness.live.current, workspace, server)
