"""Log in to the homeserver, as the same device on every start.

The configured token is tried first, then the token from the last password login, then the
password. A password login reuses the saved device id, because the encryption keys belong to it.
"""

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
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, LoginError, MatrixError, StorageError
from cornbot.core.ids import Json, UserId
from cornbot.core.private_files import read_private, write_private
from cornbot.core.retry import retrying
from cornbot.db.encryption import keystore
from cornbot.matrix.client import Client
from cornbot.matrix.homeserver_discovery import find_homeserver, wait_for_homeserver

log = logging.getLogger(__name__)

LOGIN_FILE = "login.json"
# This file holds the id of the device that the encryption store belongs to.
DEVICE_FILE = f"{keystore.FOLDER_NAME}/device"

_TOKEN_ADVICE = (
    "Set matrix.password, so that cornbot can log in by itself, or set matrix.access_token to a "
    "token that lasts. One copied from Element ends with that session, or within minutes. Get one "
    "from POST /_matrix/client/v3/login or, with Matrix Authentication Service, from "
    "`mas-cli manage issue-compatibility-token USERNAME{device}`."
)


@dataclass(frozen=True)
class SavedLogin:
    """The content of login.json."""

    user_id: str
    homeserver: str
    device_id: str
    # Set only after a password login. A configured token is never copied here.
    access_token: str | None = None


async def connect(
    settings: MatrixSettings, folder: Path, clock: Clock, *, wait: bool = True
) -> Client:
    """Return a client that is logged in.

    Waits for a homeserver that is down, or raises MatrixError if `wait` is false. Raises
    ConfigError for a wrong address, and LoginError for wrong credentials.
    """
    saved = saved_login(settings, folder)
    last_used = saved.homeserver if saved else None
    store_device = (read_private(folder / DEVICE_FILE) or "").strip()
    # The device file is written only after a login has succeeded.
    known_good = last_used if store_device else None
    if wait:
        homeserver = await wait_for_homeserver(settings, last_used, clock, known_good)
    else:
        homeserver = await find_homeserver(settings, last_used, clock, known_good=None)
    client = Client(homeserver, clock)
    try:
        await _Login(client, settings, folder, saved, store_device).start(wait)
    except BaseException:
        await client.close()
        raise
    return client


def saved_login(settings: MatrixSettings, folder: Path) -> SavedLogin | None:
    """Read login.json, if it exists. Raises if it is damaged or is another account's."""
    path = folder / LOGIN_FILE
    text = read_private(path)
    if text is None:
        return None
    try:
        fields = json.loads(text)
        saved = SavedLogin(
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


class _Login:
    """Gives a client its token, and a new one whenever the homeserver rejects it."""

    def __init__(
        self,
        client: Client,
        settings: MatrixSettings,
        folder: Path,
        saved: SavedLogin | None,
        store_device: str,
    ) -> None:
        self._client = client
        self._settings = settings
        self._path = folder / LOGIN_FILE
        self._saved = saved
        self._device_id = store_device or (saved.device_id if saved else "")
        self._has_worked = bool(store_device and saved and saved.homeserver == client.homeserver)

    async def start(self, wait: bool) -> None:
        client, settings = self._client, self._settings
        client.user_id = UserId(settings.user_id)
        send = self._request_with_retry if wait else client.request
        configured = (
            settings.access_token.get_secret_value().strip() if settings.access_token else None
        )
        own = self._saved.access_token if self._saved else None
        try:
            for token in filter(None, [configured, own]):
                if await self._try_token(token, send):
                    await self._save(None if token == configured else token)
                    break
            else:
                client.device_id = self._device_id or _new_device_id()
                client.token = await self._log_in_with_password(send)
        except MatrixError as error:
            if error.transient:
                raise
            raise ConfigError(
                f"{error} Check that matrix.homeserver is the address of a Matrix homeserver."
            ) from None
        client.renew = self._renew

    async def _request_with_retry(self, *request: str, **options: Any) -> Json:
        """Make a request, and retry it during outages.

        If this address has worked before, a refusal that comes from a proxy counts as an outage
        too.
        """

        def is_from_proxy(error: BaseException) -> bool:
            if not isinstance(error, MatrixError) or error.account_blocked:
                return False
            return self._has_worked and error.is_retryable

        def log_retry(error: BaseException) -> None:
            log.warning("%s That is not the homeserver's answer. Trying again.", error)

        retry = retrying(self._client.clock, when=is_from_proxy, longest_s=15, on_retry=log_retry)
        return await retry(self._client.request_with_retry, *request, **options)

    async def _try_token(self, token: str, send: Callable[..., Awaitable[Json]]) -> bool:
        """Give the token to the client. Return False if the homeserver rejects it."""
        if not (token.isascii() and token.isprintable()):
            raise LoginError(
                "matrix.access_token holds characters that no token has. Copy it anew."
            )
        self._client.token = token
        try:
            answer = await send("GET", "account", "whoami")
        except MatrixError as error:
            if error.status in (401, 403):
                return False
            raise
        self._check_user(answer)
        if not isinstance(answer.get("device_id"), str):
            raise LoginError(
                "matrix.access_token belongs to no device, so it cannot be used for encryption. "
                + _TOKEN_ADVICE.format(device="")
            )
        self._client.device_id = answer["device_id"]
        return True

    async def _renew(self) -> str:
        log.warning("The homeserver no longer accepts the access token.")
        self._device_id = self._client.device_id
        token = await self._log_in_with_password(self._client.request)
        if self._client.device_id != self._device_id:
            # The keys in memory belong to the old device. A restart moves them to the new one.
            raise LoginError(
                f"The homeserver replaced device {self._device_id} with "
                f"{self._client.device_id}. Start cornbot again to carry on with that one."
            )
        return token

    async def _log_in_with_password(self, send: Callable[..., Awaitable[Json]]) -> str:
        client, settings = self._client, self._settings
        if not settings.password:
            device = f" {self._device_id}".rstrip()
            raise LoginError(
                f"{client.homeserver} does not accept the access token of {settings.user_id}: it "
                "is wrong, has expired or was revoked. " + _TOKEN_ADVICE.format(device=device)
            )
        # Save the device id first, so that a crash during the login leaves no unused device.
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
            answer = await send("POST", "login", body=body, anonymous=True)
        except MatrixError as error:
            if error.status in (400, 401, 403) and error.errcode:
                raise self._login_error(error) from None
            raise
        self._check_user(answer)
        token, device_id = answer.get("access_token"), answer.get("device_id", client.device_id)
        if not isinstance(token, str) or not isinstance(device_id, str):
            raise LoginError(f"{client.homeserver} accepted the password, but gave no token.")
        client.device_id = device_id
        await self._save(token)
        log.info("Logged in as %s, device %s.", client.user_id, client.device_id)
        return token

    def _login_error(self, error: MatrixError) -> LoginError:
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
        saved = SavedLogin(client.user_id, client.homeserver, client.device_id, token)
        if saved != self._saved:
            await asyncio.to_thread(write_private, self._path, json.dumps(asdict(saved)))
            self._saved = saved


def _new_device_id() -> str:
    return "".join(secrets.choice(string.ascii_uppercase) for _ in range(10))
