"""Check the homeserver, the login, encryption, and the rooms and people in the settings."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import MatrixSettings, Settings
from cornbot.config.value_types import is_loopback
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, LoginError, MatrixError
from cornbot.matrix import homeserver_discovery, login
from cornbot.matrix.client import Client
from cornbot.matrix.room_aliases_in_config import rooms_named

_TIMEOUT_S = 15


class HomeserverCheck(NamedTuple):
    result: CheckResult
    url: str
    """The address that was given or looked up. Empty if the lookup failed."""


async def check_matrix(settings: Settings, clock: Clock) -> AsyncIterator[CheckResult]:
    matrix, folder = settings.matrix, settings.storage.dir
    server, url = await check_homeserver(matrix.user_id, matrix.homeserver, clock)
    yield server
    if server.failed:
        yield CheckResult("skip", "login", "Needs the homeserver, as do encryption and rooms.")
        return
    matrix = matrix.model_copy(update={"homeserver": url})
    async with AsyncExitStack() as stack:
        try:
            saved = login.saved_login(matrix, folder)
            client = await stack.enter_async_context(temporary_login(matrix, clock))
        except CornbotError as error:
            yield describe_login_failure(error)
            yield CheckResult("skip", "encryption", "Needs the login, as do rooms.")
            return
        device = f", on the device {saved.device_id}" if saved else ""
        yield CheckResult("ok", "login", f"{matrix.user_id}{device}")
        if matrix.access_token and client.token != matrix.access_token.get_secret_value():
            fix = "so the password is used. Replace the token, or remove it."
            yield CheckResult("warn", "login", f"matrix.access_token is not accepted, {fix}")
        for subject, check in (
            ("encryption", _check_encryption),
            ("rooms", _check_rooms_and_operators),
        ):
            try:
                async for result in check(client, settings):
                    yield result
            except MatrixError as error:
                yield CheckResult("FAIL", subject, f"{error} Look in its log, and try again.")


async def check_homeserver(user_id: str, url: str | None, clock: Clock) -> HomeserverCheck:
    """Check that a homeserver answers at `url`, or else at the address in `.well-known`."""
    try:
        url = url or await homeserver_discovery.discover(user_id, clock)
    except CornbotError as error:
        return HomeserverCheck(CheckResult("FAIL", "homeserver", str(error)), "")
    fix = "Set matrix.homeserver to the address that serves /_matrix, not that of a web client."
    client = Client(url, clock)
    try:
        answer = await client.request("GET", "versions", api="client", timeout=_TIMEOUT_S)
    except MatrixError as error:
        if error.transient:
            fix = "Start the homeserver, or correct matrix.homeserver."
        return HomeserverCheck(CheckResult("FAIL", "homeserver", f"{error} {fix}"), url)
    finally:
        await client.close()
    if not answer.get("versions"):
        return HomeserverCheck(
            CheckResult("FAIL", "homeserver", f"{url} is not a Matrix homeserver. {fix}"), url
        )
    if url.startswith("http://") and not is_loopback(urlsplit(url).hostname or ""):
        text = f"{url} answers, but the password and token cross the network unencrypted."
        return HomeserverCheck(
            CheckResult("warn", "homeserver", f"{text} Use https:// in matrix.homeserver."), url
        )
    return HomeserverCheck(CheckResult("ok", "homeserver", url), url)


@asynccontextmanager
async def temporary_login(matrix: MatrixSettings, clock: Clock) -> AsyncIterator[Client]:
    """Log in without affecting the bot's own device. A password login is logged out on exit."""
    renamed = matrix.model_copy(update={"device_name": f"{matrix.device_name} (trial)"})
    with tempfile.TemporaryDirectory() as scratch:
        client = await login.connect(renamed, Path(scratch), clock, wait=False)
        try:
            yield client
        finally:
            if not matrix.access_token or client.token != matrix.access_token.get_secret_value():
                with suppress(MatrixError, LoginError):
                    await client.request("POST", "logout", timeout=_TIMEOUT_S)
            await client.close()


def describe_login_failure(error: CornbotError) -> CheckResult:
    if isinstance(error, MatrixError) and error.status == 429:
        wait = f"in {error.retry_after:.0f} s" if error.retry_after else "later"
        return CheckResult("FAIL", "login", f"The homeserver is limiting logins. Try again {wait}.")
    return CheckResult("FAIL", "login", str(error))


async def _check_encryption(client: Client, settings: Settings) -> AsyncIterator[CheckResult]:
    from cornbot.matrix.crypto.diagnosis import diagnose

    problems = await diagnose(client, settings.matrix, settings.storage.dir)
    for problem in problems:
        yield CheckResult("FAIL", "encryption", problem)
    if not problems:
        started = login.saved_login(settings.matrix, settings.storage.dir)
        text = (
            "The keys here match the server's." if started else "It is set up at the first start."
        )
        yield CheckResult("ok", "encryption", text)


async def _check_rooms_and_operators(
    client: Client, settings: Settings
) -> AsyncIterator[CheckResult]:
    joined = (await client.request("GET", "joined_rooms")).get("joined_rooms", [])
    yield CheckResult("ok", "rooms", f"The bot has joined {len(joined) or 'none yet'}.")
    for room, key in rooms_named(settings).items():
        room_id = room
        if room.startswith("#"):
            try:
                room_id = (await client.request("GET", "directory", "room", room))["room_id"]
            except (MatrixError, KeyError):
                fix = "Correct it, or use the room's id."
                yield CheckResult("FAIL", "rooms", f"{room}, in {key}, leads to no room. {fix}")
                continue
        if room_id not in joined:
            yield CheckResult(
                "warn", "rooms", f"The bot is not in {room}, named in {key}. Invite it."
            )
    for operator in settings.access.operators:
        if operator.startswith("@*:"):
            text = f"{operator} makes everyone on that server an operator, a bridge's users too."
            yield CheckResult("warn", "access", f"{text} List the people in access.operators.")
        elif not await _may_exist(client, operator):
            fix = "Correct it in access.operators."
            yield CheckResult("warn", "access", f"The homeserver knows no {operator}. {fix}")


async def _may_exist(client: Client, user: str) -> bool:
    try:
        await client.request("GET", "profile", user, timeout=_TIMEOUT_S)
    except MatrixError as error:
        return error.status != 404
    return True
