"""Trials of the homeserver and the bot's account."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from cornbot.cli.checkups.findings import Finding
from cornbot.config.settings import MatrixSettings, Settings
from cornbot.config.values import is_loopback
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, LoginError, MatrixError
from cornbot.matrix import login
from cornbot.matrix.aliases import rooms_named
from cornbot.matrix.client import Client

_DEADLINE_S = 15


async def check_matrix(settings: Settings, clock: Clock) -> AsyncIterator[Finding]:
    matrix, folder = settings.matrix, settings.storage.dir
    server, url = await try_homeserver(matrix.user_id, matrix.homeserver, clock)
    yield server
    if server.failed:
        yield Finding("skip", "login", "Needs the homeserver, as do encryption and rooms.")
        return
    matrix = matrix.model_copy(update={"homeserver": url})
    async with AsyncExitStack() as stack:
        try:
            saved = login.saved_login(matrix, folder)
            client = await stack.enter_async_context(visit(matrix, clock))
        except CornbotError as error:
            yield login_failure(error)
            yield Finding("skip", "encryption", "Needs the login, as do rooms.")
            return
        device = f", on the device {saved.device_id}" if saved else ""
        yield Finding("ok", "login", f"{matrix.user_id}{device}")
        if matrix.access_token and client.token != matrix.access_token.get_secret_value():
            fix = "so the password is used. Replace the token, or remove it."
            yield Finding("warn", "login", f"matrix.access_token is not accepted, {fix}")
        for subject, trial in (("encryption", _check_encryption), ("rooms", _check_names)):
            try:
                async for finding in trial(client, settings):
                    yield finding
            except MatrixError as error:
                yield Finding("FAIL", subject, f"{error} Look in its log, and try again.")


async def try_homeserver(user_id: str, url: str | None, clock: Clock) -> tuple[Finding, str]:
    """Also returns the address, which is looked up if it was not given."""
    try:
        url = url or await login.discover(user_id, clock)
    except CornbotError as error:
        return Finding("FAIL", "homeserver", str(error)), ""
    fix = "Set matrix.homeserver to the address that serves /_matrix, not that of a web client."
    client = Client(url, clock)
    try:
        answer = await client.request("GET", "versions", api="client", timeout=_DEADLINE_S)
    except MatrixError as error:
        if error.transient:
            fix = "Start the homeserver, or correct matrix.homeserver."
        return Finding("FAIL", "homeserver", f"{error} {fix}"), url
    finally:
        await client.close()
    if not answer.get("versions"):
        return Finding("FAIL", "homeserver", f"{url} is not a Matrix homeserver. {fix}"), url
    if url.startswith("http://") and not is_loopback(urlsplit(url).hostname or ""):
        text = f"{url} answers, but the password and token cross the network unencrypted."
        return Finding("warn", "homeserver", f"{text} Use https:// in matrix.homeserver."), url
    return Finding("ok", "homeserver", url), url


@asynccontextmanager
async def visit(matrix: MatrixSettings, clock: Clock) -> AsyncIterator[Client]:
    """Logged in without touching the bot's own device: a password gets one that is removed."""
    visitor = matrix.model_copy(update={"device_name": f"{matrix.device_name} (trial)"})
    with tempfile.TemporaryDirectory() as scratch:
        client = await login.connect(visitor, Path(scratch), clock, wait=False)
        try:
            yield client
        finally:
            if not matrix.access_token or client.token != matrix.access_token.get_secret_value():
                with suppress(MatrixError, LoginError):
                    await client.request("POST", "logout", timeout=_DEADLINE_S)
            await client.close()


def login_failure(error: CornbotError) -> Finding:
    if isinstance(error, MatrixError) and error.status == 429:
        wait = f"in {error.retry_after:.0f} s" if error.retry_after else "later"
        return Finding("FAIL", "login", f"The homeserver is limiting logins. Try again {wait}.")
    return Finding("FAIL", "login", str(error))


async def _check_encryption(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    from cornbot.matrix.crypto.diagnosis import diagnose

    faults = await diagnose(client, settings.matrix, settings.storage.dir)
    for fault in faults:
        yield Finding("FAIL", "encryption", fault)
    if not faults:
        started = login.saved_login(settings.matrix, settings.storage.dir)
        text = (
            "The keys here match the server's." if started else "It is set up at the first start."
        )
        yield Finding("ok", "encryption", text)


async def _check_names(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    joined = (await client.request("GET", "joined_rooms")).get("joined_rooms", [])
    yield Finding("ok", "rooms", f"The bot is in {len(joined)}.")
    for room, key in rooms_named(settings).items():
        room_id = room
        if room.startswith("#"):
            try:
                room_id = (await client.request("GET", "directory", "room", room))["room_id"]
            except (MatrixError, KeyError):
                fix = "Correct it, or use the room's id."
                yield Finding("FAIL", "rooms", f"{room}, in {key}, leads to no room. {fix}")
                continue
        if room_id not in joined:
            yield Finding("warn", "rooms", f"The bot is not in {room}, named in {key}. Invite it.")
    for operator in settings.access.operators:
        if operator.startswith("@*:"):
            text = f"{operator} makes everyone on that server an operator, a bridge's users too."
            yield Finding("warn", "access", f"{text} List the people in access.operators.")
        elif not await _may_exist(client, operator):
            fix = "Correct it in access.operators."
            yield Finding("warn", "access", f"The homeserver knows no {operator}. {fix}")


async def _may_exist(client: Client, user: str) -> bool:
    try:
        await client.request("GET", "profile", user, timeout=_DEADLINE_S)
    except MatrixError as error:
        return error.status != 404
    return True
