"""Logging in, and staying logged in."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, LoginError, MatrixError, StorageError
from cornbot.matrix import homeserver_discovery, login
from cornbot.matrix.client import Client


@pytest.fixture
def connect(proxy, account, tmp_path, cleanup):
    async def connect(*, wait=True, **changes):
        given = {"homeserver": proxy.url, "user_id": account.user_id, "password": account.password}
        client = await login.connect(
            MatrixSettings(**given | changes), tmp_path, Clock(), wait=wait
        )
        cleanup.push_async_callback(client.close)
        return client

    return connect


@pytest.fixture
def serve(cleanup):
    """A client for a server on loopback that answers everything with `handler`."""

    async def serve(handler):
        runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        client = Client(f"http://127.0.0.1:{runner.addresses[0][1]}", Clock())
        cleanup.push_async_callback(client.close)
        return client

    return serve


async def test_one_device_lasts_through_restarts_and_revoked_tokens(proxy, connect):
    first, second = await connect(), await connect()
    assert second.device_id == first.device_id
    assert len(proxy.seen("POST .*/login")) == 1

    await first.request("POST", "logout")
    answers = await asyncio.gather(*(second.request("GET", "account", "whoami") for _ in range(5)))
    assert {answer["device_id"] for answer in answers} == {first.device_id}
    assert len(proxy.seen("POST .*/login")) == 2

    await second.request("POST", "logout")
    assert (await connect()).device_id == first.device_id


async def test_a_wrong_password_is_tried_once(proxy, synapse, account, connect):
    with pytest.raises(LoginError, match=r"Wrong password.*matrix\.password"):
        await connect(password="wrong")
    assert len(proxy.seen("POST .*/login")) == 1

    client = await connect()
    await synapse.admin("POST", f"v1/reset_password/{account.user_id}", {"new_password": "other"})
    asked = [client.request_with_retry("GET", "account", "whoami") for _ in range(5)]
    assert {type(e) for e in await asyncio.gather(*asked, return_exceptions=True)} == {LoginError}
    assert len(proxy.seen("POST .*/login")) == 3


async def test_a_revoked_token_without_a_password_says_how_to_get_a_lasting_one(
    account, connect, tmp_path
):
    by_token = {"password": None, "access_token": account.access_token}
    client = await connect(**by_token)
    assert client.device_id == account.device_id
    assert account.access_token not in (tmp_path / "login.json").read_text()
    await client.request("POST", "logout")
    for attempt in (client.request_with_retry("GET", "sync"), connect(**by_token)):
        with pytest.raises(LoginError, match=f"token that lasts.*{account.device_id}"):
            await attempt
    assert (await connect(access_token=account.access_token)).device_id == account.device_id


async def test_a_server_that_is_down_is_waited_for_and_gets_no_stray_device(proxy, connect):
    proxy.inject("login", status=502)
    with pytest.raises(MatrixError):
        await connect(wait=False)
    for fault in ({"drop": True}, {"status": 429}, {"lose_response": True}):
        proxy.inject("login", **fault)
    client = await connect()
    assert len((await client.request("GET", "devices"))["devices"]) == 2


async def test_another_accounts_token_or_folder_is_refused(register, connect, tmp_path):
    other = await register("other")
    with pytest.raises(LoginError, match=other.user_id):
        await connect(access_token=other.access_token)
    await connect()
    with pytest.raises(ConfigError, match=r"its own storage\.dir"):
        await connect(user_id=other.user_id, password=other.password)
    (tmp_path / "login.json").write_text("{")
    with pytest.raises(StorageError, match="is damaged"):
        await connect()


async def test_an_address_with_no_homeserver_is_a_configuration_error(synapse, connect):
    with pytest.raises(ConfigError, match=r"matrix\.homeserver"):
        await connect(homeserver=f"{synapse.url}/elsewhere")


async def test_the_homeserver_is_found_through_well_known(serve, monkeypatch):
    answers = [
        web.json_response({"m.homeserver": {"base_url": "https://matrix.example.org"}}),
        web.Response(status=404),
        web.json_response({"m.homeserver": {"base_url": 7}}),
    ]

    async def handler(request):
        assert request.path == "/.well-known/matrix/client"
        return answers.pop(0)

    url = (await serve(handler)).homeserver
    monkeypatch.setattr(homeserver_discovery, "Client", lambda _, clock: Client(url, clock))
    assert (
        await homeserver_discovery.discover("@bot:example.org", Clock())
        == "https://matrix.example.org"
    )
    assert await homeserver_discovery.discover("@bot:example.org", Clock()) == "https://example.org"
    with pytest.raises(ConfigError, match="names no homeserver"):
        await homeserver_discovery.discover("@bot:example.org", Clock())


@pytest.fixture
def website(serve, monkeypatch):
    """The user id's domain, on loopback. Set `answer`, and read `requests` and `urls`."""

    async def start(answer):
        site = SimpleNamespace(answer=answer, requests=[], urls=[])

        async def handler(request):
            site.requests.append((request.path, "Authorization" in request.headers))
            return site.answer()

        def client_for(url, clock):
            site.urls.append(url)
            return Client(url if url.startswith("http://127.0.0.1:") else site.url, clock)

        site.url = (await serve(handler)).homeserver
        monkeypatch.setattr(homeserver_discovery, "Client", client_for)
        monkeypatch.setattr(login, "Client", client_for)
        return site

    return start


PUBLIC = {("/.well-known/matrix/client", False), ("/_matrix/client/versions", False)}
WEB_PAGES = [partial(web.Response, status=status, text="<html>") for status in (404, 403, 200)]


async def test_a_restart_uses_the_saved_homeserver_when_well_known_fails(proxy, connect, website):
    site = await website(partial(web.json_response, {"m.homeserver": {"base_url": proxy.url}}))
    device_id = (await connect(homeserver=None)).device_id
    names = [{"m.homeserver": {"base_url": url}} for url in (site.url, "https://[", 7)]
    for site.answer in [*WEB_PAGES, *(partial(web.json_response, each) for each in names)]:
        try:
            client = await connect(homeserver=None, wait=False)
        finally:
            assert set(site.requests) <= PUBLIC
        assert (client.homeserver, client.device_id) == (proxy.url, device_id)


async def test_a_homeserver_that_has_moved_is_remembered(synapse, connect, website):
    await connect()
    site = await website(partial(web.json_response, {"m.homeserver": {"base_url": synapse.url}}))
    await connect(homeserver=None)
    site.answer = partial(web.Response, status=502)
    assert (await connect(homeserver=None)).homeserver == synapse.url


@pytest.mark.parametrize("page", WEB_PAGES)
@pytest.mark.parametrize("is_configured", [False, True])
async def test_a_website_gets_no_credentials(connect, website, page, is_configured):
    site = await website(page)
    with pytest.raises(ConfigError, match=r"matrix\.homeserver"):
        await connect(
            homeserver=site.url if is_configured else None, access_token="secret", wait=False
        )
    assert site.requests
    assert set(site.requests) <= PUBLIC


@pytest.mark.parametrize("host", ["example.org", "[::1]"])
async def test_well_known_is_read_without_the_server_names_port(website, host):
    site = await website(WEB_PAGES[0])
    assert (
        await homeserver_discovery.discover(f"@bot:{host}:8448", Clock()) == f"https://{host}:8448"
    )
    assert site.urls == [f"https://{host}"]


async def test_all_connections_are_used_at_once_by_requests_for_different_rooms(serve):
    everyone = asyncio.Barrier(128)

    async def handler(request):
        await everyone.wait()
        return web.json_response({"path": request.raw_path, "body": await request.json()})

    client = await serve(handler)
    requests = (client.request("POST", "..", f"a/b?#{room}") for room in range(128))
    answers = await asyncio.gather(*requests)
    assert answers[0] == {"path": "/_matrix/client/v3/%2E%2E/a%2Fb%3F%230", "body": {}}


@pytest.mark.parametrize("status", [200, 502])
async def test_a_page_from_a_proxy_is_a_passing_error(serve, status):
    async def handler(_):
        return web.Response(status=status, text="<html>", headers={"Retry-After": "3"})

    with pytest.raises(MatrixError) as caught:
        await (await serve(handler)).request("GET", "sync")
    assert caught.value.transient
    assert caught.value.retry_after == (3 if status == 502 else None)
