"""Turn a run's log into a chat completion, whole or as a stream of chunks."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from cornbot.api import sse
from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.ids import Json, RunId
from cornbot.core.run_types import AnswerText, Run, RunStatus
from cornbot.db import runs
from cornbot.db.interface import Database
from cornbot.route_types import ApiError
from cornbot.runtime import run_log_follower

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}


@dataclass(slots=True)
class Completion:
    """One run, as OpenAI's protocol presents it."""

    db: Database
    clock: Clock
    run_id: RunId
    model: str
    created: int
    _finish_reason: str = "stop"

    async def whole(self) -> Json:
        """Wait for the run, and return its answer. Raises ApiError if it fails."""
        async for _ in self._follow():
            pass
        run = await self._completed_run()
        message = {"role": "assistant", "content": run.output}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return {**self._head("chat.completion"), "choices": [choice], "usage": _usage(run)}

    async def stream(self, events: sse.EventStream, include_usage: bool) -> None:
        """Send the answer as it grows.

        The HTTP headers are not sent until there is text, so that an early failure gets its own
        status code. A later failure is sent as an event, which is what OpenAI's clients expect.
        """
        sent, began = "", self.clock.monotonic()
        try:
            async for text in self._follow():
                if not (text.startswith(sent) or sent.startswith(text)):
                    raise _restarted()
                if len(text) > len(sent):
                    role = {} if sent else {"role": "assistant"}
                    await events.send([self._chunk({**role, "content": text[len(sent) :]})])
                    sent = text
                elif sent or self.clock.monotonic() - began >= sse.KEEP_ALIVE_S:
                    await events.send()
            run = await self._completed_run()
            if run.output.strip() != sent:
                raise _restarted()
        except ApiError as error:
            if not events.response.prepared:
                raise
            await events.send([_data(error.as_openai_json())])
            return
        last = [self._chunk({}, self._finish_reason)]
        if include_usage:
            head = self._head("chat.completion.chunk")
            last.append(_data({**head, "choices": [], "usage": _usage(run)}))
        await events.send([*last, "data: [DONE]\n\n"])

    async def _follow(self) -> AsyncIterator[str]:
        """Yield the answer's text so far each time the run's log is read, until the run ends.

        The text is stripped, because the final message may lack the outer whitespace that was
        streamed.
        """
        output = AnswerText()
        with run_log_follower.open_log(self.db, self.clock, self.run_id) as log:
            while not log.exhausted:
                for chunk in await log.next(sse.KEEP_ALIVE_S):
                    output.add(chunk.event_type, chunk.durable, chunk.text)
                    if chunk.event_type == run_event_types.MODEL_STEP:
                        finish = str(chunk.payload.get("finish"))
                        self._finish_reason = _FINISH_REASONS.get(finish, "stop")
                if log.status is None:
                    return
                yield output.text.strip()

    async def _completed_run(self) -> Run:
        run = await self.db.read(lambda tx: runs.find(tx, self.run_id))
        if run is None or run.status is not RunStatus.COMPLETED:
            raise ApiError(502, "run_failed", (run and run.error) or "The run was cancelled.")
        return run

    def _head(self, kind: str) -> Json:
        return {"id": self.run_id, "object": kind, "created": self.created, "model": self.model}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _data({**self._head("chat.completion.chunk"), "choices": [choice]})


def _restarted() -> ApiError:
    # The protocol has no way to take back text that has been sent.
    return ApiError(502, "answer_restarted", "The model began its answer again. Ask once more.")


def _usage(run: Run) -> Json:
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    return {name: int(run.usage.get(name, 0)) for name in names}


def _data(body: Json) -> str:
    return f"data: {json.dumps(body, separators=(',', ':'))}\n\n"
