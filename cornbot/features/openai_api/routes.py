"""The routes `/v1/models` and `/v1/chat/completions`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from cornbot.api import sse
from cornbot.app_context import AppContext
from cornbot.config.access import may_use_model
from cornbot.config.settings import Settings
from cornbot.core.errors import ModelError, Refused
from cornbot.core.ids import Json
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import entry_tokens, text_tokens
from cornbot.db import runs
from cornbot.db.interface import Tx
from cornbot.features.openai_api import temporary_sessions
from cornbot.features.openai_api.chat_request import ChatRequest, read_conversation
from cornbot.features.openai_api.chat_response import Completion
from cornbot.route_types import ApiError, ApiRequest, Caller, Route
from cornbot.runtime.allowed_models import allowed_models


@dataclass(frozen=True, slots=True)
class _Offer:
    """What a client can name as its "model": a configured model, or a persona on its model."""

    label: str
    system_prompt: str | None = None


def routes(app: AppContext) -> list[Route]:
    return [
        Route(
            "GET",
            "/v1/models",
            partial(_list_models, app),
            "List the models and personas, as OpenAI does",
            versioned=False,
            scope="chat",
        ),
        Route(
            "POST",
            "/v1/chat/completions",
            partial(_complete, app),
            "Answer a conversation, as OpenAI does",
            body=ChatRequest,
            versioned=False,
            scope="chat",
            rate_limited=True,
        ),
    ]


def _offers(settings: Settings, caller: Caller) -> dict[str, _Offer]:
    """Return the models and personas that the caller may use. If names clash, the model wins."""
    labels = [each for each in settings.models if may_use_model(settings, each, caller.user, None)]
    offers = {label: _Offer(label) for label in labels}
    default = "default" if "default" in labels else next(iter(labels), None)
    for name, persona in settings.personas.items():
        if (label := persona.model or default) in labels and name not in settings.models:
            offers[name] = _Offer(label, persona.system_prompt)
    return offers


async def _list_models(app: AppContext, call: ApiRequest) -> Json:
    assert call.caller
    names = _offers(app.settings.current, call.caller)
    models = [{"id": n, "object": "model", "created": 0, "owned_by": "cornbot"} for n in names]
    return {"object": "list", "data": models}


async def _complete(app: AppContext, call: ApiRequest) -> Json | web.StreamResponse:
    assert call.caller
    body, settings, user = await call.body(ChatRequest), app.settings.current, call.caller.user
    offer = _find_offer(settings, call.caller, body.model)
    conversation = await read_conversation(body, app.decoders, user or "")
    *history, question = conversation.entries
    prompt = "\n\n".join(filter(None, (offer.system_prompt, conversation.instructions))) or None
    await _check_size(app, offer.label, prompt or settings.chat.system_prompt, question)
    if app.health.stopping:
        raise ApiError(503, "stopping", "cornbot is stopping. Try again once it is back.")
    request = RunRequest(temporary_sessions.new_key(), (question,), user=user)

    def prepare(tx: Tx) -> None:
        try:
            allowed_models(tx, settings, offer.label, user, None)
        except Refused as refusal:
            raise ApiError(429, "insufficient_quota", str(refusal)) from None
        temporary_sessions.create(tx, request.session, offer.label, prompt, history)

    await app.db.write(prepare)
    run = app.runtime.start(request)
    try:
        if not await run.claimed():
            raise ApiError(503, "interrupted", "The run could not be started. Send it again.")
        completion = Completion(app.db, app.clock, request.run_id, body.model, int(app.clock.now()))
        if not body.stream:
            return await completion.whole()
        events = sse.EventStream(call.request, app.clock)
        include_usage = bool(body.stream_options and body.stream_options.include_usage)
        await completion.stream(events, include_usage)
        return events.response
    finally:
        # If the client has disconnected, cancel the run. Nobody can fetch the answer later, so it
        # should not cost any more.
        if not run.task.done():
            await app.db.write(lambda tx: runs.request_cancel(tx, request.run_id))


def _find_offer(settings: Settings, caller: Caller, name: str) -> _Offer:
    offers = _offers(settings, caller)
    if name in offers:
        return offers[name]
    choices = f"Choose from: {', '.join(offers) or 'none'}."
    if name in settings.models or name in settings.personas:
        problem = f"model: This token may not use {name!r}. {choices}"
        raise ApiError(403, "forbidden", problem, field="model")
    problem = f"model: There is no model or persona {name[:80]!r}. {choices}"
    raise ApiError(404, "model_not_found", problem, field="model")


async def _check_size(app: AppContext, label: str, system_prompt: str, question: Entry) -> None:
    """Refuse a question that is too long for the model, with OpenAI's error code for that."""
    # If the model's server is down, the run tries again and falls back.
    with suppress(ModelError):
        model = await app.env.models.ready(label)
        size = text_tokens(system_prompt) + entry_tokens(question)
        if size > (room := model.context_tokens - model.output_tokens):
            problem = (
                f"messages: The instructions and the last message are about {size:,} tokens long, "
                f"but this model has room for {room:,}. Send less."
            )
            raise ApiError(400, "context_length_exceeded", problem, field="messages")
