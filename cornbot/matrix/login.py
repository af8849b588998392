"""Logging in, as the same device on every start."""

import asyncio
import json
import logging
import secrets
import string
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import ConfigError, LoginError, MatrixError, StorageError
from cornbot.core.ids import Json, UserId, server_of
from cornbot.matrix.client import Client
from cornbot.matrix.private_files import read_private, write_private
from cornbot.store import keystore

log = logging.getLogger(__name__)

LOGIN_FILE = "login.json"
# Names the device that the encryption store beside it belongs to.
DEVICE_FILE = f"{keystore.FOLDER_NAME}/device"

_LASTING_TOKEN = (
    "Set matrix.password, so that cornbot can log in by itself, or set matrix.access_token to a "
    "token that lasts. One copied from Element ends with that session, or within minutes. Get one "
    "from POST /_matrix/client/v3/login or, with Matrix Authentication Service, from "
    "`mas-cli manage issue-compatibility-token USERNAME{device}`."
)


@dataclass(frozen=True)
class Saved:
    user_id: str
    homeserver: str
    device_id: str
    # Only a token that cornbot got by itself: a configured one stays in the configuration.
    access_token: str | None = None


async def connect(
    settings: MatrixSettings, folder: Path, clock: Clock, *, wait: bool = True
) -> Client:
    """A client that is logged in. Without `wait`, a server that is down is a MatrixError."""
    saved = saved_login(settings, folder)
    homeserver = settings.homeserver or await _find(settings.user_id, saved, clock, wait)
    client = Client(homeserver, clock)
    try:
        await _Login(client, settings, folder, saved).start(wait)
    except BaseException:
        await client.close()
        raise
    return client


def saved_login(settings: MatrixSettings, folder: Path) -> Saved | None:
    path = folder / LOGIN_FILE
    text = read_private(path)
    if text is None:
        return None
    try:
        fields = json.loads(text)
        saved = Saved(
            fields["user_id"], fields["homeserver"], fields["device_id"], fields["access_token"]
        )
    except (ValueError, KeyError, TypeError):
        raise StorageError(
            f"{path} is damaged. Restore it from a backup, or delete it to log in again."
        ) from None
    if saved.user_id != settings.user_id:
        raise ConfigError(
            f"The state in {folder} belongs to {saved.user_id}, but matrix.user_id is "
            f"{settings.user_id}. Correct matrix.user_id, or give this account its own storage.dir."
        )
    return saved


async def discover(user_id: str, clock: Clock) -> str:
    """The homeserver that the user id's domain names, or else that domain itself."""
    domain = f"https://{server_of(user_id)}"
    client = Client(domain, clock)
    try:
        answer = await client.request("GET", "client", api="", timeout=10)
    except MatrixError as error:
        if error.transient:
            raise MatrixError(
                f"{error} That is where the homeserver of {user_id} is looked up; "
                "set matrix.homeserver to skip this.",
                status=error.status,
            ) from None
        return domain
    finally:
        await client.close()
    entry = answer.get("m.homeserver")
    url = entry.get("base_url") if isinstance(entry, dict) else None
    if not isinstance(url, str) or not url.startswith(("https://", "http://")):
        raise ConfigError(
            f"{domain}/.well-known/matrix/client names no homeserver. Set matrix.homeserver."
        )
    return url


async def _find(user_id: str, saved: Saved | None, clock: Clock, wait: bool) -> str:
    delays = backoff()
    while True:
        try:
            return await discover(user_id, clock)
        except MatrixError as error:
            if saved:
                return saved.homeserver
            if not wait:
                raise
            log.warning("%s Trying again.", error)
            await clock.sleep(next(delays))


class _Login:
    def __init__(
        self, client: Client, settings: MatrixSettings, folder: Path, saved: Saved | None
    ) -> None:
        self._client = client
        self._settings = settings
        self._path = folder / LOGIN_FILE
        self._saved = saved
        enrolled = (read_private(folder / DEVICE_FILE) or "").strip()
        self._device_id = enrolled or (saved.device_id if saved else "")
        self._has_worked = bool(enrolled and saved and saved.homeserver == client.homeserver)

    async def start(self, wait: bool) -> None:
        client, settings = self._client, self._settings
        client.user_id = UserId(settings.user_id)
        ask = self._wait_for if wait else client.request
        configured = (
            settings.access_token.get_secret_value().strip() if settings.access_token else None
        )
        own = self._saved.access_token if self._saved else None
        try:
            for token in filter(None, [configured, own]):
                if await self._adopt(token, ask):
                    if token == configured:
                        await self._save(None)
                    break
            else:
                client.device_id = self._device_id or _new_device_id()
                client.token = await self._log_in(ask)
        except MatrixError as error:
            if error.transient:
                raise
            raise ConfigError(
                f"{error} Check that matrix.homeserver is the address of a Matrix homeserver."
            ) from None
        client.renew = self._renew

    async def _wait_for(self, *request: str, **options: Any) -> Json:
        """At an address that has worked, a proxy's refusal means that the homeserver is away."""
        delays = backoff(longest=15)
        while True:
            try:
                return await self._client.persist(*request, **options)
            except MatrixError as error:
                if not (self._has_worked and error.passing):
                    raise
                log.warning("%s That is not the homeserver's answer. Trying again.", error)
                await self._client.clock.sleep(next(delays))

    async def _adopt(self, token: str, ask: Callable[..., Awaitable[Json]]) -> bool:
        if not (token.isascii() and token.isprintable()):
            raise LoginError(
                "matrix.access_token holds characters that no token has. Copy it anew."
            )
        self._client.token = token
        try:
            answer = await ask("GET", "account", "whoami")
        except MatrixError as error:
            if error.status in (401, 403):
                return False
            raise
        self._check_user(answer)
        if not isinstance(answer.get("device_id"), str):
            raise LoginError(
                "matrix.access_token belongs to no device, so it cannot be used for encryption. "
                + _LASTING_TOKEN.format(device="")
            )
        self._client.device_id = answer["device_id"]
        return True

    async def _renew(self) -> str:
        log.warning("The homeserver no longer accepts the access token.")
        self._device_id = self._client.device_id
        token = await self._log_in(self._client.request)
        if self._client.device_id != self._device_id:
            # Everything in memory belongs to the old device. The next start takes its keys over.
            raise LoginError(
                f"The homeserver replaced device {self._device_id} with "
                f"{self._client.device_id}. Start cornbot again to carry on with that one."
            )
        return token

    async def _log_in(self, ask: Callable[..., Awaitable[Json]]) -> str:
        client, settings = self._client, self._settings
        if not settings.password:
            device = f" {self._device_id}".rstrip()
            raise LoginError(
                f"{client.homeserver} does not accept the access token of {settings.user_id}: it "
                "is wrong, has expired or was revoked. " + _LASTING_TOKEN.format(device=device)
            )
        # Written first, so that a crash in the middle of a login leaves no stray device.
        if not self._saved:
            await self._save(None)
        body = {
            "type": "m.login.password",
            "identifier": {"type": "m.id.user", "user": settings.user_id},
            "password": settings.password.get_secret_value(),
            "device_id": client.device_id,
            "initial_device_display_name": settings.device_name,
        }
        try:
            answer = await ask("POST", "login", body=body, anonymous=True)
        except MatrixError as error:
            if error.status in (400, 401, 403) and error.errcode:
                raise self._turned_down(error) from None
            raise
        self._check_user(answer)
        token, device_id = answer.get("access_token"), answer.get("device_id", client.device_id)
        if not isinstance(token, str) or not isinstance(device_id, str):
            raise LoginError(f"{client.homeserver} accepted the password, but gave no token.")
        client.device_id = device_id
        await self._save(token)
        log.info("Logged in as %s, device %s.", client.user_id, client.device_id)
        return token

    def _turned_down(self, error: MatrixError) -> LoginError:
        user_id = self._settings.user_id
        if error.errcode == "M_FORBIDDEN":
            return LoginError(
                f"Wrong password for {user_id}, or no such account: {error} "
                "Correct matrix.password or matrix.user_id."
            )
        if error.errcode in ("M_USER_DEACTIVATED", "M_USER_LOCKED", "M_USER_SUSPENDED"):
            return LoginError(f"{error} Ask the server's administrator to restore {user_id}.")
        return LoginError(
            f"{user_id} cannot log in with a password: {error} Set matrix.access_token instead."
        )

    def _check_user(self, answer: Json) -> None:
        if (user_id := answer.get("user_id")) != self._settings.user_id:
            raise LoginError(
                f"The credentials are those of {user_id!r}, but matrix.user_id is "
                f"{self._settings.user_id}. Correct one of them."
            )

    async def _save(self, token: str | None) -> None:
        client = self._client
        saved = Saved(client.user_id, client.homeserver, client.device_id, token)
        if saved != self._saved:
            await asyncio.to_thread(write_private, self._path, json.dumps(asdict(saved)))
            self._saved = saved


def _new_device_id() -> str:
    return "".join(secrets.choice(string.ascii_uppercase) for _ in range(10))
