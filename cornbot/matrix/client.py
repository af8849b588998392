"""Requests to the homeserver's HTTP API."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from cornbot.core.clock import Clock
from cornbot.core.errors import LoginError, MatrixError
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.core.ids import Json, UserId
from cornbot.core.retry import retrying

log = logging.getLogger(__name__)

Query = Mapping[str, str | int | bool | None]

_LONGEST_RETRY_AFTER_S = 3600.0
_ERROR_BYTES = 64 * 2**10
_CONNECTIONS = 128
_CONNECTIONS_PER_ROOM = 32


class Client:
    """An HTTP client for one account on one homeserver. `login.connect` creates it.

    A path is given as segments, which are escaped: `request("GET", "rooms", room, "state")`. Every
    failure, of the network too, is raised as a MatrixError.
    """

    def __init__(self, homeserver: str, clock: Clock) -> None:
        self.homeserver = homeserver.rstrip("/")
        self.user_id = UserId("")
        self.device_id = ""
        self.token: str | None = None
        # Called when the server rejects `token`. It returns a new token or raises LoginError.
        self.renew: Callable[[], Awaitable[str]] | None = None
        self.renewed = asyncio.Event()
        self.clock = clock
        self._base = str(URL(self.homeserver)).rstrip("/")
        self._renewing = asyncio.Lock()
        self._connections = FairSemaphore(_CONNECTIONS, _CONNECTIONS_PER_ROOM)
        self._login_error: LoginError | None = None
        self._http: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        *path: str,
        body: Json | None = None,
        query: Query | None = None,
        timeout: float = 30,
        api: str = "client/v3",
        anonymous: bool = False,
    ) -> Json:
        """Make one request. It is repeated only after a new login, if the token was rejected."""
        data = None if body is None and method not in ("POST", "PUT") else encode(body or {})
        async with self.exchange(
            method, *path, data=data, query=query, timeout=timeout, api=api, anonymous=anonymous
        ) as response:
            return await self.read_json(response)

    async def request_with_retry(
        self,
        method: str,
        *path: str,
        body: Json | None = None,
        query: Query | None = None,
        timeout: float = 30,
        api: str = "client/v3",
        anonymous: bool = False,
    ) -> Json:
        """Repeat a request until the server accepts it, or refuses it for good."""
        request = partial(
            self.request, body=body, query=query, timeout=timeout, api=api, anonymous=anonymous
        )
        retry = retrying(self.clock, when=is_transient, longest_s=15, on_retry=_log_retry)
        return await retry(request, method, *path)

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        *path: str,
        data: bytes | None = None,
        media_type: str = "application/json",
        query: Query | None = None,
        timeout: float = 30,
        api: str = "client/v3",
        anonymous: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response whose body is still to be read.

        The request first waits for a free connection, which does not count towards `timeout`.
        """
        url = self._url(api, path, query)
        renewed = False
        while True:
            token = None if anonymous else self.token
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            if data is not None:
                headers["Content-Type"] = media_type
            async with (
                # /sync is exempt from the connection limit, since all other work depends on it.
                nullcontext() if path == ("sync",) else self._connections.hold(_limit_key(path)),
                self._send(method, url, headers, data, timeout) as response,
            ):
                if response.status < 300:
                    yield response
                    return
                error = await self._read_error(response)
            if not token or not self.renew or renewed or error.errcode != "M_UNKNOWN_TOKEN":
                raise error
            await self._renew(token, self.renew)
            renewed = True

    async def read_json(self, response: aiohttp.ClientResponse) -> Json:
        """Read the body of a response from `exchange`."""
        parsed = decode(await response.read())
        if parsed is None:
            # The error has no status, so it counts as transient: a proxy may have answered.
            raise MatrixError(
                f"{self.homeserver} answered with something other than JSON. "
                "Check matrix.homeserver, and any proxy in front of the homeserver."
            )
        return parsed

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    @asynccontextmanager
    async def _send(
        self, method: str, url: URL, headers: dict[str, str], data: bytes | None, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._http is None:
            # The keep-alive is long enough for an answer to reuse the connection that was opened
            # for its typing notice.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=40)
            self._http = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "cornbot"},
            )
        deadline = aiohttp.ClientTimeout(total=timeout)
        try:
            async with self._http.request(
                method, url, headers=headers, data=data, timeout=deadline
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = _describe_failure(error, timeout)
            raise MatrixError(f"Cannot reach {self.homeserver}: {cause}.") from None

    async def _renew(self, refused: str, renew: Callable[[], Awaitable[str]]) -> None:
        async with self._renewing:
            # Every waiting request would otherwise try the same wrong password.
            if self._login_error:
                raise self._login_error
            if self.token == refused:
                try:
                    self.token = await renew()
                except LoginError as error:
                    self._login_error = error
                    raise
                self.renewed.set()

    async def _read_error(self, response: aiohttp.ClientResponse) -> MatrixError:
        raw = b""
        while len(raw) < _ERROR_BYTES and (chunk := await response.content.read(_ERROR_BYTES)):
            raw += chunk
        body = decode(raw) or {}
        errcode = _printable(body.get("errcode"))
        detail = " ".join(filter(None, [errcode, _printable(body.get("error")).rstrip(".")]))
        return MatrixError(
            f"{self.homeserver} answered {response.status}{f' ({detail})' if detail else ''}.",
            status=response.status,
            errcode=errcode,
            retry_after=_retry_after(body, response.headers),
            body=body,
        )

    def _url(self, api: str, path: tuple[str, ...], query: Query | None) -> URL:
        if api.startswith("/"):
            # An API outside the Matrix specification, such as /_synapse/admin/v1.
            prefix = api[1:]
        else:
            prefix = f"_matrix/{api}" if api else ".well-known/matrix"
        url = "/".join([self._base, prefix, *map(_escape_segment, path)])
        pairs = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in (query or {}).items()
            if value is not None
        }
        if pairs:
            url += "?" + urlencode(pairs, errors="replace")
        return URL(url, encoded=True)


def is_transient(error: BaseException) -> bool:
    """Whether the homeserver was unreachable, failed, or applied a rate limit."""
    return isinstance(error, MatrixError) and error.transient


def _log_retry(error: BaseException) -> None:
    is_rate_limit = isinstance(error, MatrixError) and error.status == 429
    log.log(logging.INFO if is_rate_limit else logging.WARNING, "%s Trying again.", error)


def _limit_key(path: tuple[str, ...]) -> str:
    """Return what a request's connection is counted against: its room, or else its endpoint."""
    return "/".join(path[:2])


def _escape_segment(part: str) -> str:
    # A proxy would treat "." and ".." as relative path segments, and call a different endpoint.
    return part.replace(".", "%2E") if part in (".", "..") else quote(part, "", errors="replace")


def encode(body: Json) -> bytes:
    """Return compact JSON in valid UTF-8."""
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    try:
        return text.encode()
    except UnicodeEncodeError:
        # Joins split surrogate pairs, and replaces lone halves, which servers refuse.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def decode(raw: bytes) -> Json | None:
    """Return the JSON object in `raw`, or None if it holds anything else."""
    try:
        parsed = json.loads(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _printable(value: Any) -> str:
    return "".join(filter(str.isprintable, value[:200])) if isinstance(value, str) else ""


def _retry_after(body: Json, headers: Mapping[str, str]) -> float | None:
    try:
        if "retry_after_ms" in body:
            seconds = float(body["retry_after_ms"]) / 1000
        else:
            seconds = float(headers["Retry-After"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return min(seconds, _LONGEST_RETRY_AFTER_S) if math.isfinite(seconds) and seconds > 0 else None


def _describe_failure(error: Exception, timeout: float) -> str:
    # `str(error)` is not used, because it may quote the request's headers and so the token.
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout:g} s"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its TLS certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, ConnectionRefusedError):
            return "the connection was refused"
        return error.os_error.strerror or "the connection failed"
    return f"the connection broke ({type(error).__name__})"
