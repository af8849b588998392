"""Call the audio and image routes of an OpenAI-compatible server, and explain its failures."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cornbot.config.settings import ImageSettings, SpeechSettings, VoiceSettings
from cornbot.config.value_types import OPENAI_URL, is_openai_itself
from cornbot.core.errors import CornbotError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

ServerSettings = VoiceSettings | SpeechSettings | ImageSettings


class ServiceError(CornbotError):
    """A request to a speech or image server failed. The message gives the cause and the fix."""


@dataclass(frozen=True, slots=True)
class Service:
    """One use of a server, such as drawing."""

    name: str
    """The server's name in error messages, such as "picture server"."""
    table: str
    """The configuration table of the service, such as "images"."""
    seconds: float
    """The time limit for all attempts together."""
    retries: int
    if_refused: str
    """Advice for when the server rejects the request itself."""


def missing_key(settings: ServerSettings, table: str) -> str | None:
    """Return what to do if these settings name OpenAI itself but have no key."""
    if settings.provider == "openai" and is_openai_itself(settings.base_url):
        advice = f"OpenAI needs {table}.api_key. For another server, set {table}.base_url."
        return None if settings.api_key else advice
    return None


@asynccontextmanager
async def openai_client(settings: ServerSettings, service: Service) -> AsyncIterator["AsyncOpenAI"]:
    """Yield a client. A failed or slow request inside the block raises ServiceError."""
    if problem := missing_key(settings, service.table):
        raise ServiceError(problem)
    # The import takes most of a second, which other conversations should not wait for.
    await asyncio.to_thread(importlib.import_module, "openai")
    import httpx
    import httpx2
    import openai

    client = openai.AsyncOpenAI(
        # If `base_url` or `api_key` were None, the SDK would read it from the environment.
        base_url=settings.base_url or OPENAI_URL,
        api_key=settings.api_key.get_secret_value() if settings.api_key else "unused",
        timeout=service.seconds,
        max_retries=service.retries,
    )
    try:
        async with client, asyncio.timeout(service.seconds):
            yield client
    except openai.APIStatusError as error:
        # The server's own words stay out of the room, because they can quote the key.
        status, table = error.status_code, service.table
        advice = "Try again later."
        if status in (400, 413, 422):
            advice = service.if_refused
        elif status in (401, 403):
            advice = f"An operator should check {table}.api_key."
        elif status in (404, 405):
            advice = f"An operator should check {table}.base_url and {table}.name."
        raise ServiceError(f"The {service.name} answered {status}. {advice}") from None
    # While a body is streamed, the SDK lets the errors of its HTTP library through.
    except (openai.OpenAIError, httpx.HTTPError, httpx2.HTTPError, TimeoutError, ValueError):
        raise ServiceError(f"The {service.name} did not answer. Try again later.") from None


async def read_body(chunks: AsyncIterator[bytes], limit: int, service: Service) -> bytes:
    """Join a response's chunks. Raises ServiceError as soon as they exceed `limit` bytes."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise ServiceError(
                f"The {service.name} sent more than I can post (limits.attachment_bytes)."
            )
    return bytes(body)
