"""The connection to OpenAI, or to one of the many servers that copy its API.

There are two request formats: Chat Completions (`openai_chat`) and Responses (`openai_responses`).
This module chooses one, sends the request, and turns the SDK's exceptions into ModelErrors.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any, Protocol

import httpx2
from openai import (
    APIConnectionError,
    APIError,
    APIStatusError,
    AsyncOpenAI,
    AsyncStream,
    DefaultAsyncHttpxClient,
)

from cornbot.config.value_types import is_openai_itself
from cornbot.core.clock import Clock
from cornbot.core.executor_types import Model
from cornbot.core.ids import Json
from cornbot.providers import errors
from cornbot.providers.interface import (
    CONNECT_TIMEOUT_S,
    POOL,
    Abilities,
    Delta,
    Output,
    Prompt,
    is_remote,
)
from cornbot.providers.openai_chat import ChatFormat, ChatReader
from cornbot.providers.openai_responses import ResponsesFormat, ResponsesReader, chat_only_options
from cornbot.providers.prompt_normalization import sendable
from cornbot.providers.stream_keepalive import report_activity

log = logging.getLogger(__name__)


class _RequestFormat(Protocol):
    def body(self, prompt: Prompt) -> Json: ...

    def adapt(self, refusal: str) -> None:
        """Change later bodies so that the server does not refuse them for this reason again."""


class Connection:
    def __init__(self, model: Model, clock: Clock) -> None:
        self._clock = clock
        self._is_openai = is_openai_itself(model.base_url)
        length_key = "max_completion_tokens" if self._is_openai else "max_tokens"
        # These three are keyed by model name. They record which request format each model accepts,
        # as learned from the requests that its server refused.
        self._chat = defaultdict[str, ChatFormat](lambda: ChatFormat(length_key))
        self._responses = defaultdict[str, ResponsesFormat](ResponsesFormat)
        self._chat_only_models: set[str] = set()
        self._client = AsyncOpenAI(
            # If `api_key` were None, the SDK would send $OPENAI_API_KEY, even to another server.
            api_key=model.api_key or "none",
            base_url=model.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            http_client=DefaultAsyncHttpxClient(
                limits=httpx2.Limits(**POOL), trust_env=is_remote(model.base_url)
            ),
        )

    async def describe(self, model: Model) -> Abilities:
        if self._prefers_responses(model) and (options := chat_only_options(model)):
            log.warning(
                "The model %s uses Chat Completions, because the Responses API has no %s."
                ' Remove that from its options, or set api = "chat".',
                model.label,
                ", ".join(options),
            )
        assumed = 128_000 if self._is_openai else 32_768
        return Abilities(model.context_tokens or assumed, vision=True)

    async def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]:
        model, events = prompt.model, None
        try:
            events, reader = await self._open(prompt, output)
            report_activity(events.response, prompt.on_activity)
            async with events:
                async for event in events:
                    yield reader.read(event)
        except APIStatusError as error:
            wait = errors.retry_after(error.response.headers, self._clock)
            raise errors.rejected(model, error.status_code, _error_body(error), wait) from None
        except (APIConnectionError, httpx2.HTTPError):
            raise (errors.broke_off if events else errors.unreachable)(model) from None
        except APIError as error:
            raise errors.rejected_in_stream(model, error.body) from None
        except errors.GARBLED:
            raise errors.garbled(model) from None

    async def close(self) -> None:
        await self._client.close()

    def _prefers_responses(self, model: Model) -> bool:
        if model.api:
            return model.api == "responses"
        return self._is_openai and model.name not in self._chat_only_models

    async def _open(
        self, prompt: Prompt, output: Output
    ) -> tuple[AsyncStream[Any], ChatReader | ResponsesReader]:
        model, lacks_responses = prompt.model, False
        if self._prefers_responses(model) and not chat_only_options(model):
            try:
                events = await self._post("/responses", self._responses[model.name], prompt)
                return events, ResponsesReader(model, output)
            except APIStatusError as error:
                lacks_responses = _lacks_responses(error)
                if model.api or not lacks_responses:
                    raise
        events = await self._post("/chat/completions", self._chat[model.name], prompt)
        if lacks_responses:
            self._chat_only_models.add(model.name)
        return events, ChatReader(model, output)

    async def _post(self, path: str, request: _RequestFormat, prompt: Prompt) -> AsyncStream[Any]:
        """Send the request, and send it again for as long as a refusal shows what to change."""
        while True:
            body = request.body(prompt)
            try:
                # Use plain JSON, because the SDK's typed events would be the largest cost per
                # token.
                return await self._client.post(
                    path,
                    body=sendable(body),
                    cast_to=object,
                    stream=True,
                    stream_cls=AsyncStream[Any],
                )
            except APIStatusError as error:
                if error.status_code in (400, 422):
                    request.adapt(str(error.body))
                if request.body(prompt) == body:
                    raise


def _lacks_responses(error: APIStatusError) -> bool:
    """True for a chat-only model, and for a server behind $OPENAI_BASE_URL without the route."""
    unsupported = "not supported with the responses api" in str(error.body).lower()
    return unsupported or error.status_code in (404, 405)


def _error_body(error: APIStatusError) -> Json:
    # The SDK has unwrapped the body's `error`, which some servers make a bare string.
    is_json = "json" in error.response.headers.get("content-type", "")
    return {"error": error.body} if is_json else {}
