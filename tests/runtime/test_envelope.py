"""Both executor contracts, and executors that misbehave."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.errors import EnvelopeError
from cornbot.core.model_output_envelope import Record, RuntimeMessage, is_conversation_message
from cornbot.core.run_types import RunStatus
from cornbot.runtime.normalize_output import normalize
from tests.runtime.harness import hello, open_harness, said

GOOD = {"cornbot_protocol": 2, "event_type": "message", "payload": {}, "text": "Hello"}
MALFORMED = [
    ("cornbot_protocol", 3),
    ("cornbot_protocol", "2"),
    ("event_type", None),
    ("event_type", "two\nlines"),
    ("event_type", "done"),
    ("payload", None),
    ("payload", []),
    ("payload", "text"),
    ("payload", {"value": object()}),
    ("payload", {"value": float("nan")}),
    ("persistence", "forever"),
    ("session_committed", 1),
    ("conversational", "yes"),
    ("text", 5),
    ("api_duration_ms", True),
    ("api_duration_ms", float("inf")),
    ("usage", [1]),
    ("usage", {"total_tokens": float("nan")}),
    ("usage", {"prompt_tokens": True}),
    ("usage", {"completion_tokens": "3"}),
]
RESULT = {"type": "result", "usage": {"input_tokens": 7, "output_tokens": 3}, "result": "Hi"}


def yielding(*messages):
    async def executor(turn):
        for message in messages:
            yield message

    return executor


async def test_each_malformed_envelope_fails_the_run_with_its_reason(harness):
    for field, value in MALFORMED:
        fields = {**GOOD, field: value}
        # `type` would make it a fine V1 message, were it to fall through.
        for message in ({**fields, "type": "assistant"}, RuntimeMessage(**fields)):
            run = await harness.run(yielding(message))
            assert (run.status, field in run.error) == (RunStatus.FAILED, True), (field, value)
    assert (await harness.run(yielding(GOOD))).output == "Hello"


async def test_a_v2_payload_is_copied_and_never_read(harness):
    async def executor(turn):
        payload = json.loads(json.dumps(RESULT))
        yield RuntimeMessage("result", payload, "durable", session_committed=True)
        payload["usage"]["input_tokens"] = 999
        yield said("Hello")

    run = await harness.run(executor)
    assert (run.usage, run.output) == ({}, "Hello")
    assert (await harness.records())[0] == Record("result", RESULT, 2, None)


async def test_v1_messages_are_read_as_the_claude_contract_has_them(harness):
    delta = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "He"}}
    answer = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Hello"}]}}
    forged = {"protocol": 2, "conversational": True}
    messages = [
        {"type": "system"},
        {"type": "stream_event", "event": delta},
        answer,
        forged,
        RESULT,
    ]
    run = await harness.run(yielding(*messages))
    log = (await harness.log(run.id))[1:-1]
    assert [chunk.payload for chunk in log] == messages
    assert [chunk.session_committed for chunk in log] == [False, True, True, True, True]
    assert (run.output, log[1].text) == ("Hello", "He")
    assert run.usage == {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    records = await harness.records()
    assert [record.event_type for record in records] == ["system", "assistant", "message", "result"]
    assert [is_conversation_message(record) for record in records] == [False, True, False, False]


async def test_nothing_durable_is_stored_until_the_hook_says_committed(harness):
    executor = yielding({"type": "assistant", "content": "Hello"})
    executor.session_committed = lambda message: False
    assert (await harness.run(executor)).output == "Hello"
    assert await harness.records() == []
    await harness.run(hello)
    assert not harness.turns[-1].is_resume


async def test_an_executor_that_misbehaves_fails_its_own_run_only(tmp_path):
    def raising(error):
        async def executor(turn):
            raise error
            yield

        return executor

    async def hangs(turn):
        await asyncio.Event().wait()
        yield

    async def no_generator(turn):
        return "Hello"

    cases = [
        (raising(KeyError("a secret")), "KeyError"),
        (raising(SystemExit(1)), "SystemExit"),
        (raising(asyncio.CancelledError()), "cancelled its own"),
        (yielding("just text"), "not a RuntimeMessage"),
        (yielding({**RESULT, "is_error": True}), "agent failed"),
        (yielding(), "empty answer"),
        (no_generator, "must `yield`"),
    ]
    async with open_harness(tmp_path / "a") as harness:
        for executor, reason in cases:
            run = await harness.run(executor)
            assert (run.status, reason in run.error) == (RunStatus.FAILED, True), run.error
            assert "secret" not in run.error
        assert (await harness.run(hello)).status is RunStatus.COMPLETED
    async with open_harness(tmp_path / "b", limits={"model_silence_s": 0.05}) as harness:
        assert "limits.model_silence_s" in (await harness.run(hangs)).error


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "text", "delta", "content", "total_tokens"]), inner
        )
    ),
    max_leaves=6,
)
names = [*GOOD, "type", "usage", "event", "message", "persistence", "duration_api_ms"]
kinds = st.sampled_from([GOOD, RESULT, {"type": "assistant"}, {"type": "stream_event"}])


@given(kinds, st.dictionaries(st.sampled_from(names), values, max_size=3))
def test_any_message_is_normalized_or_refused_and_the_brand_decides_how(base, changes):
    message = {**base, **changes}
    with suppress(EnvelopeError):
        line = normalize(message)
        assert (line.protocol is None) == ("cornbot_protocol" not in message)
        json.loads(line.body(), parse_constant=pytest.fail)
