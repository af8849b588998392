"""Make one GET request within limits of size and time."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from yarl import URL

from cornbot.config.settings import LimitSettings
from cornbot.features.web.conversation_links import parse_url
from cornbot.features.web.errors import HttpStatusError, WebError
from cornbot.features.web.ssrf_guard import AddressGuard

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; cornbot)", "Accept-Encoding": "gzip, deflate"}
_NOT_PUBLIC = (
    "It is not on the public internet. I open such an address only if a person types it, "
    "and an operator has listed it in web.allow_private."
)


@dataclass(frozen=True, slots=True)
class Download:
    url: URL
    """The address after redirects."""
    media_type: str
    charset: str | None
    data: bytes = field(repr=False)


async def download(url: URL, guard: AddressGuard, limits: LimitSettings) -> Download:
    """Download a page, connecting only where the guard allows. Raises WebError."""
    async with _time_limit(limits):
        for _ in range(_MAX_REDIRECTS + 1):
            async with _guarded_get(url, guard) as response:
                location = response.headers.get("Location")
                if response.status not in _REDIRECTS or not location:
                    data = await _read_body(response, limits)
                    return Download(url, response.content_type, response.charset, data)
            target = parse_url(location, base=url)
            if target is None:
                raise WebError("It redirects to something that is not a web page.")
            url = target
            guard.on_redirect()
    raise WebError(f"It redirects more than {_MAX_REDIRECTS} times.")


async def download_from_service(
    url: URL, headers: Mapping[str, str], limits: LimitSettings
) -> bytes:
    """Download from a server that the configuration names, which may be private.

    No redirect is followed, because a query can make a search engine redirect anywhere.
    """
    async with _time_limit(limits), _get(url, aiohttp.TCPConnector(), headers) as response:
        return await _read_body(response, limits)


@asynccontextmanager
async def _time_limit(limits: LimitSettings) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(limits.web_page_s):
            yield
    except TimeoutError:
        raise WebError(
            f"It took longer than {limits.web_page_s:g} s (limits.web_page_s)."
        ) from None


@asynccontextmanager
async def _guarded_get(url: URL, guard: AddressGuard) -> AsyncIterator[aiohttp.ClientResponse]:
    if url.user is not None or url.password is not None:
        raise WebError("Its address holds a user name or a password, which I do not send.")
    verdicts: list[bool] = []

    def create_socket(address_info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, (ip, *_) = address_info
        verdicts.append(guard.allows(url.host or "", ip))
        if not verdicts[-1]:
            # aiohttp then tries the host's next address.
            raise PermissionError("The address is not public")
        return socket.socket(family, kind, protocol)

    try:
        async with _get(url, aiohttp.TCPConnector(socket_factory=create_socket), {}) as response:
            yield response
    except WebError:
        if verdicts and not any(verdicts):
            raise WebError(_NOT_PUBLIC) from None
        raise


@asynccontextmanager
async def _get(
    url: URL, connector: aiohttp.TCPConnector, headers: Mapping[str, str]
) -> AsyncIterator[aiohttp.ClientResponse]:
    # Each request gets a new session, so no cookie is kept and no reused connection can bypass the
    # address check.
    session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
    try:
        async with (
            session,
            session.get(url, headers={**_HEADERS, **headers}, allow_redirects=False) as response,
        ):
            yield response
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ValueError) as error:
        raise WebError(_describe(error)) from None


async def _read_body(response: aiohttp.ClientResponse, limits: LimitSettings) -> bytes:
    if not 200 <= response.status < 300:
        raise HttpStatusError(response.status)
    limit = limits.web_page_bytes
    too_large = WebError(f"It is larger than {limit:,} bytes (limits.web_page_bytes).")
    if (response.content_length or 0) > limit:
        raise too_large
    data = bytearray()
    # aiohttp decompresses a little at a time, so this also stops a compression bomb.
    async for chunk in response.content.iter_chunked(2**16):
        data += chunk
        if len(data) > limit:
            raise too_large
        # Compressed data can keep the buffer full, and this loop would then block all rooms.
        await asyncio.sleep(0)
    return bytes(data)


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "There is no server of that name."
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "Its certificate is not trusted."
    if isinstance(error, aiohttp.ClientConnectorError):
        return "I could not connect to the server."
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return "Its address is not valid."
    return "The server's answer was damaged or broke off."
