"""A plain answer, and each way in which it can go wrong, on every provider."""

import asyncio
import time
from email.utils import formatdate
from itertools import count
from types import SimpleNamespace

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Image, Message, Model
from cornbot.providers.errors import ImagesRejected, Overflow, rejected
from cornbot.sessions.history_window import as_message, head
from tests.support.model import Cut, Fail, Gate, Reply, Think


def only(*providers):
    return pytest.mark.parametrize("provider", providers)


def said(text):
    return Message("a", "assistant", text)


async def test_an_answer_streams_and_is_then_stored_whole(driver, model):
    model.script(Reply("On ", "Friday", ".", usage=(21, 3)))
    answer = await driver.ask("We leave on Friday", said("Noted"), "When?")
    assert [m.text for m in answer.of("text.delta")] == ["On ", "Friday", "."]
    [step] = [m for m in answer.messages if m.persistence == "durable"]
    assert (step.text, step.conversational) == ("On Friday.", True)
    assert step.usage == {"prompt_tokens": 21, "completion_tokens": 3, "total_tokens": 24}
    assert model.last_request.system == "Be brief."
    assert model.last_request.dialogue == [
        ("user", "We leave on Friday"),
        ("assistant", "Noted"),
        ("user", "When?"),
    ]


async def test_only_a_newline_ends_a_line_of_the_stream(driver, model):
    model.script("One\x85two\u2028three")
    assert (await driver.ask("Count")).text == "One\x85two\u2028three"


async def test_reasoning_stays_out_of_the_answer(driver, model):
    model.script(
        Reply(Think("secret "), Think("plan"), "Yes."),
        Reply("<thi", "nk>secret", " plan</th", "ink>\n\nYes."),
    )
    for _ in range(2):
        answer = await driver.ask("Well?")
        assert (answer.streamed, answer.text) == ("Yes.", "Yes.")
        assert len(answer.of("thinking")) == 1
        assert "secret" not in repr(answer.messages)


async def test_an_awkward_history_is_still_accepted(driver, model):
    history = [said("Hello"), "a\ud800b", "c\x00d", said(" "), "e", said("f"), said("g"), " "]
    await driver.ask(*history, system="")
    assert model.last_request.dialogue == [
        ("user", "(no text)"),
        ("assistant", "Hello"),
        ("user", "a\ufffdb\n\nc\ufffdd\n\ne"),
        ("assistant", "f\n\ng"),
        ("user", "(no text)"),
    ]


async def test_a_picture_reaches_a_model_that_sees_and_is_named_to_one_that_does_not(driver, model):
    picture = Message("m", "user", "", images=(Image("image/png", b"\x89PNG pixels"),))
    await driver.ask(picture)
    assert [image.data for image in model.last_request.images] == [b"\x89PNG pixels"]

    model.script(Fail(400, "image input is not supported"))
    answer = await driver.ask(picture)
    assert not model.last_request.images
    assert "would not take the pictures" in answer.notices[0]

    driver.configure(vision=False)
    await driver.ask(picture)
    assert not model.last_request.images
    assert "picture" in model.last_request.question


async def test_cut_and_empty_answers_are_said_to_be_so(driver, model):
    model.script(Reply("It was", finish="length"), Reply(" \n"), Reply(Think("h"), finish="length"))
    answer = await driver.ask("Go")
    assert answer.text == "It was"
    assert "cut off" in answer.notices[0]
    with pytest.raises(ModelError, match="empty answer"):
        await driver.ask("Go")
    with pytest.raises(ModelError, match=r"length limit.*max_output_tokens"):
        await driver.ask("Go")


@only("anthropic", "openai")
async def test_a_refusal_is_said_to_be_one(driver, model):
    model.script(Reply("First,", finish="refusal"), Reply(finish="refusal"))
    assert "declined" in (await driver.ask("Go")).notices[0]
    with pytest.raises(ModelError, match="declined"):
        await driver.ask("Go")


async def test_each_failure_names_its_cause_and_is_not_retried_here(driver, model):
    cases = [
        (Fail(429, retry_after=7), "rate limit", True, 7),
        (Fail(503, "out of memory", retry_after="soon"), "HTTP 503.*out of memory", True, None),
        (Fail(401, "bad key dummy-key"), "models.default.api_key", False, None),
        (Fail(404), 'no model "scripted"', False, None),
        (Fail(400, "top_k is wrong"), "refused.*top_k is wrong", False, None),
        (Reply("half", Fail(529, "overloaded")), "failed.*overloaded", True, None),
        (Reply("half", Cut()), "broke", True, None),
        (Reply("half", Cut(clean=True)), "broke", True, None),
    ]
    for reply, words, retryable, wait in cases:
        model.script(reply)
        with pytest.raises(ModelError, match=words) as raised:
            await driver.ask("Go")
        assert (raised.value.retryable, raised.value.retry_after) == (retryable, wait)
        assert "dummy-key" not in str(raised.value)
    assert len(model.requests) == len(cases)

    model.script(Fail(429, retry_after=formatdate(time.time() + 3600, usegmt=True)))
    with pytest.raises(ModelError) as raised:
        await driver.ask("Go")
    assert 3000 < raised.value.retry_after <= 3600

    await model.stop()
    with pytest.raises(ModelError, match="could not be reached") as raised:
        await driver.ask("Go")
    assert raised.value.retryable


async def test_a_history_that_the_server_finds_too_long_loses_whole_turns(driver, model):
    def strict(request):
        return Fail(400, "prompt is too long") if len(request.text) > 2500 else "Fits."

    model.default = strict
    history = [m for n in range(10) for m in (f"q{n} " + "x" * 500, said(f"a{n}"))]
    front = map(as_message, head(SimpleNamespace(archive_excerpt="the trip", summary="the taxes")))
    assert (await driver.ask(*front, *history, "Last")).text == "Fits."
    kept = [text.split()[0] for _, text in model.last_request.dialogue]
    assert all(words in model.last_request.text for words in ("the trip", "the taxes"))
    assert "q0" not in kept
    assert kept[-3:] == ["q9", "a9", "Last"]
    with pytest.raises(ModelError, match=r"too long.*context_tokens"):
        await driver.ask("x" * 3000)


async def test_cancelling_closes_the_connection(driver, model):
    for reply in (Reply(gate := Gate()), Reply("So", gate)):
        model.script(reply)
        asking = asyncio.create_task(driver.ask("Go"))
        await gate.reached(gate.arrivals + 1)
        asking.cancel()
        await model.until(lambda: model.last_request.disconnected)
    model.script(Reply("So", gate))
    await driver.ask_until("text.delta", "Go")
    await model.until(lambda: model.last_request.disconnected)


async def test_two_hundred_turns_are_with_the_model_at_once(driver, model):
    model.default = gate = Gate()
    asking = asyncio.gather(*(driver.ask(f"number {n}") for n in range(200)))
    await gate.reached(200)
    gate.open()
    assert [a.text for a in await asking] == [f"You said: number {n}" for n in range(200)]
    assert model.shows <= 1


@only("anthropic")
async def test_the_cached_prefix_stays_the_same_from_turn_to_turn(driver, model):
    first = await driver.ask("One")
    await driver.ask("One", first.stored, "Two")
    before, after = (request.body for request in model.requests)
    assert after["cache_control"] == after["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert (after["system"], after["messages"][:1]) == (before["system"], before["messages"])

    driver.configure(options={"cache_control": False, "top_k": 5})
    await driver.ask("One")
    assert "cache_control" not in str(model.last_request.body)
    assert model.last_request.body["top_k"] == 5


@only("openai")
async def test_a_parameter_that_the_server_will_not_have_is_not_sent_again(driver, model):
    def picky(request):
        if "stream_options" in request.body:
            return Fail(422, "stream_options: extra inputs are not permitted")
        if "max_tokens" in request.body:
            return Fail(400, "max_tokens is not supported. Use max_completion_tokens instead.")
        return "Fine."

    model.default = picky
    driver.configure(max_output_tokens=99)
    await driver.ask("Go")
    answer = await driver.ask("Go")
    assert len(model.requests) == 4
    assert model.last_request.body["max_completion_tokens"] == 99
    assert answer.of("model.step")[0].usage["total_tokens"] > 0


@only("ollama")
async def test_long_reasoning_does_not_pass_for_silence(driver, model, monkeypatch):
    seconds = count(step=11)
    monkeypatch.setattr(Clock, "monotonic", lambda _: next(seconds))
    model.script(Reply(*[Think("hm")] * 9, "Yes."))
    assert len((await driver.ask("Well?")).of("thinking")) == 5


@only("anthropic")
async def test_cached_tokens_count_as_prompt_tokens(driver, model):
    model.script(Reply("Yes.", usage=(1000, 2), cached=900))
    [step] = (await driver.ask("Well?")).of("model.step")
    assert (step.usage["prompt_tokens"], step.payload["usage"]["cached_tokens"]) == (1000, 900)


@only("openai")
async def test_an_answer_that_the_server_gave_up_on_does_not_pass_for_whole(driver, model):
    model.script(Reply("It was", finish="insufficient_system_resource"))
    with pytest.raises(ModelError, match="broke") as raised:
        await driver.ask("Go")
    assert raised.value.retryable


def test_a_refusal_is_sorted_by_what_the_server_meant():
    model = Model("default", "openai", "llama3.2-vision")
    for body, kind in [
        ([{"error": {"message": "The input token count (9) exceeds the maximum"}}], Overflow),
        ({"error": "llama3.2-vision is still provisioning"}, ModelError),
        ({"error": "llama3.2-vision takes one image"}, ImagesRejected),
    ]:
        assert type(rejected(model, 400, body)) is kind
