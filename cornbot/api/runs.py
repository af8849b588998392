"""The routes that start, read and cancel runs.

A client can safely repeat a request that includes `assistant_id`. See `_prepare_repeat`.
"""

import re
from dataclasses import replace
from functools import partial

from aiohttp import web

from cornbot.api import schemas, sse, threads
from cornbot.api.handler_dependencies import Backend
from cornbot.core import run_event_types
from cornbot.core.ids import Json, MessageId, RunId, SessionKey, derived_id, new_id
from cornbot.core.run_types import AnswerText, Chunk, Run, RunRequest, RunStatus
from cornbot.core.session_types import Entry
from cornbot.db import run_log, runs, transcript
from cornbot.db.interface import Tx
from cornbot.route_types import EVENT_STREAM, ApiError, ApiRequest, Route
from cornbot.runtime import run_log_follower
from cornbot.runtime.run_lifecycle import RunHandle

_LAST_SEQ = "Replay what follows this index. A Last-Event-ID header takes precedence."


def routes(backend: Backend) -> list[Route]:
    new, run = schemas.NewRun, schemas.Run
    return [
        Route("POST", "/runs", partial(_start, backend), "Start a run", new, run),
        Route("POST", "/runs/wait", partial(_wait, backend), "Run to the end", new, run),
        Route(
            "POST", "/runs/stream", partial(_stream, backend), "Stream a new run", new, EVENT_STREAM
        ),
        Route("GET", "/runs/{id}", partial(_show, backend), "Read a run", answer=run),
        Route(
            "GET",
            "/runs/{id}/stream",
            partial(_replay, backend),
            "Replay a run's log, then follow it",
            answer=EVENT_STREAM,
            query={"last_seq": _LAST_SEQ},
        ),
        Route("POST", "/runs/{id}/cancel", partial(_cancel, backend), "Cancel a run", answer=run),
    ]


async def _start(backend: Backend, call: ApiRequest) -> schemas.Run:
    request = await _read_run_request(backend, call)
    if isinstance(request, Run):
        return _to_schema(request)
    if not await _won_claim(backend.start(request)):
        raise _conflict()
    return _to_schema(await backend.db.read(lambda tx: find(tx, request.run_id)))


async def _wait(backend: Backend, call: ApiRequest) -> schemas.Run:
    request = await _read_run_request(backend, call)
    if isinstance(request, Run):
        return _to_schema(request)
    started = backend.start(request)
    if not await _won_claim(started):
        raise _conflict()
    run = await started.ended()
    if run is None:
        message = f"The run was interrupted. GET /api/v2/runs/{request.run_id} says how it ended."
        raise ApiError(503, "interrupted", message)
    return _to_schema(run)


async def _stream(backend: Backend, call: ApiRequest) -> web.StreamResponse:
    request = await _read_run_request(backend, call)
    if isinstance(request, Run):
        return await _stream_log(backend, call, request.id, after=-1)
    if await _won_claim(backend.start(request)):
        return await _stream_log(backend, call, request.run_id, after=-1)
    return sse.EventStream(call.request, backend.clock).response


async def _show(backend: Backend, call: ApiRequest) -> schemas.Run:
    return _to_schema(await backend.db.read(lambda tx: find(tx, RunId(call.param("id")))))


async def _replay(backend: Backend, call: ApiRequest) -> web.StreamResponse:
    run_id, after = RunId(call.param("id")), _resume_point(call.request)
    await backend.db.read(lambda tx: find(tx, run_id))
    return await _stream_log(backend, call, run_id, after)


async def _cancel(backend: Backend, call: ApiRequest) -> schemas.Run:
    run_id = RunId(call.param("id"))

    def cancel(tx: Tx) -> Run:
        runs.request_cancel(tx, run_id)
        return find(tx, run_id)

    return _to_schema(await backend.db.write(cancel))


async def _won_claim(started: RunHandle) -> bool:
    claimed = await started.claimed()
    if not claimed and not started.conflicted:
        raise ApiError(503, "interrupted", "The run could not be started. Send it again.")
    return claimed


async def _read_run_request(backend: Backend, call: ApiRequest) -> RunRequest | Run:
    """Return the run to start, or the completed run if this request was sent before."""
    body = await call.body(schemas.NewRun)
    if not body.input.strip():
        raise ApiError(400, "invalid_request", "input: It is blank. Send the text to answer.")
    answer = MessageId(body.assistant_id) if body.assistant_id else None
    # A repeated request gets the same question id, so that the question is stored only once.
    question = MessageId(derived_id("msg", answer, body.input) if answer else new_id("msg"))

    key = (await backend.db.read(lambda tx: threads.find(tx, body.thread_id))).key
    if backend.health.stopping:
        raise ApiError(503, "stopping", "cornbot is stopping. Try again once it is back.")
    if answer and (
        run := await backend.db.write(lambda tx: _prepare_repeat(tx, key, question, answer))
    ):
        return run
    request = RunRequest(key, (Entry(question, "user", body.input),), answer)
    given = call.request.headers.get("X-Request-Id", "")
    return replace(request, request_id=given) if re.fullmatch("[!-~]{1,200}", given) else request


def _resume_point(request: web.Request) -> int:
    # A browser that reconnects keeps its old URL and adds the header, so the header wins.
    after = -1
    for name, value in (
        ("last_seq", request.query.get("last_seq")),
        ("Last-Event-ID", request.headers.get("Last-Event-ID") or None),
    ):
        if value is not None:
            if not re.fullmatch("[0-9]{1,15}", value):
                message = f"{name} must be the id of an event: a whole number, 0 or more."
                raise ApiError(400, "invalid_last_seq", message)
            after = int(value)
    return after


async def _stream_log(
    backend: Backend, call: ApiRequest, run_id: RunId, after: int
) -> web.StreamResponse:
    stream = sse.EventStream(call.request, backend.clock)
    with run_log_follower.open_log(backend.db, backend.clock, run_id, after) as log:
        while True:
            chunks = await log.next(sse.KEEP_ALIVE_S)
            await stream.send(
                sse.event(c.event_type, _data(c, call.version), c.index) for c in chunks
            )
            if log.exhausted or log.status is None:
                return stream.response


def _data(chunk: Chunk, version: int) -> Json:
    if version == 1 or chunk.event_type in (run_event_types.START, run_event_types.DONE):
        return chunk.payload
    return {
        "event_type": chunk.event_type,
        "payload": chunk.payload,
        "persistence": chunk.persistence,
        "usage": chunk.usage,
        "api_duration_ms": chunk.api_duration_ms,
        "session_committed": chunk.session_committed,
        "conversational": chunk.conversational,
        "text": chunk.text,
        "protocol": chunk.protocol or 1,
    }


def find(tx: Tx, run_id: RunId) -> Run:
    run = runs.find(tx, run_id)
    if run is None:
        message = f"There is no run {run_id[:80]!r}. Runs are kept for storage.run_log_days."
        raise ApiError(404, "run_not_found", message)
    return run


def _conflict() -> ApiError:
    message = "Another run is active in this thread. Wait for it to end, or cancel it."
    return ApiError(409, "conflict", message)


def _to_schema(run: Run) -> schemas.Run:
    return schemas.Run(
        id=run.id,
        thread_id=run.session,
        assistant_id=run.message_id,
        status=run.status,
        model=run.model,
        output=run.output,
        usage=schemas.Usage(**run.usage),
        error=schemas.Problem(code="run_failed", message=run.error) if run.error else None,
        timings=run.timings,
        created_at=run.created_at,
        ended_at=run.ended_at,
    )


_RUNS_SEARCHED = 100


def _prepare_repeat(tx: Tx, key: SessionKey, question: MessageId, answer: MessageId) -> Run | None:
    """Return the run that has already completed this request, or None if there is none.

    If an earlier run was interrupted, its unfinished text is removed so that a new run can
    continue. Raises ApiError if the answer's id belongs to another question and answer.
    """
    stored = transcript.find(tx, key, answer) or transcript.find(tx, key, question)
    if stored is None or stored.position is None:
        return None
    newest = [entry.id for entry in transcript.last(tx, key, 2)]
    if newest != [question, answer] and (stored.id == answer or newest[-1] != question):
        raise ApiError(
            409,
            "assistant_id_in_use",
            "This assistant_id belongs to another exchange of the thread. Only the latest"
            " request can be repeated, with the same input; otherwise pick a new id.",
        )
    tries = (run for run in runs.recent(tx, _RUNS_SEARCHED, key) if run.message_id == answer)
    last = next(tries, None)
    if last and last.status is RunStatus.COMPLETED:
        return last
    if last and stored.id == answer and stored.text == last.output:
        _drop_unfinished(tx, stored, last)
    return None


def _drop_unfinished(tx: Tx, answer: Entry, run: Run) -> None:
    """Remove the text of the interrupted step, which the model will write again from its start."""
    output = AnswerText()
    for chunk in run_log.after(tx, run.id, -1):
        output.add(chunk.event_type, chunk.durable, chunk.text)
    if unfinished := output.text.removeprefix(output.settled):
        text = answer.text.removesuffix(unfinished).removesuffix("\n\n")
        transcript.set_text(tx, run.session, answer.id, text)
