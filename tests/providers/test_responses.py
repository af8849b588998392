"""OpenAI's Responses API, against a strict imitation of it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.config.settings import ModelSettings
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Image, Message, Model, Tool, ToolResult
from cornbot.providers.interface import Output
from cornbot.providers.openai_chat import ChatReader
from cornbot.providers.openai_responses import ResponsesReader
from cornbot.providers.settings_check import provider_problem
from tests.support.model import Call, Cut, Fail, Reply, Think

MODEL = Model("default", "openai", "any")


async def forecast(call):
    return ToolResult(f"Sunny in {call.arguments['city']}")


WEATHER = Tool("weather", "", {"type": "object", "properties": {"city": {}}}, forecast)


@pytest.fixture
def provider():
    return "responses"


def asks_for_weather():
    calls = [Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
    return Reply(Think("Two cities."), "Looking.", *calls, usage=(900, 40), cached=512)


async def test_reasoning_pictures_and_tools_make_a_turn_that_openai_does_not_store(driver, model):
    question = Message("m", "user", "Here?", images=(Image("image/png", b"\x89PNG pixels"),))
    model.script(asks_for_weather(), Reply(Think("Done."), "Both ", "sunny."))
    answer = await driver.ask(question, tools=[WEATHER])
    assert answer.text == "Looking.\n\nBoth sunny."
    assert "Two cities" not in answer.streamed and answer.of("thinking")
    assert answer.of("model.step")[0].payload["usage"] == {
        "prompt_tokens": 900,
        "completion_tokens": 40,
        "total_tokens": 940,
        "cached_tokens": 512,
    }
    request = model.last_request
    assert (request.system, request.images[0].data) == ("Be brief.", b"\x89PNG pixels")
    assert (request.messages[1].thinking, request.messages[1].text) == ("Two cities.", "Looking.")
    assert [result.text for result in request.results] == ["Sunny in Oslo", "Sunny in Rome"]

    await driver.ask(question, answer.stored, "Sure?", tools=[WEATHER])
    assert "Sunny in Rome" in model.last_request.text
    assert not any(message.thinking for message in model.last_request.messages)
    assert [request.body["store"] for request in model.requests] == [False] * 3
    assert not model.rejections


@pytest.mark.parametrize(
    ("provider_after", "name", "reasoning"),
    [
        ("responses", "scripted", "Two cities."),
        ("responses", "other", ""),
        ("openai", "scripted", ""),
    ],
)
async def test_a_cut_turn_carries_on_with_any_model(driver, model, provider_after, name, reasoning):
    model.script(asks_for_weather(), "Sunny.")
    cut = await driver.ask_until("model.step", "Weather?", tools=[WEATHER])
    driver.configure(provider_after, name=name)
    assert (await driver.ask("Weather?", cut.stored, tools=[WEATHER])).text == "Sunny."
    assert model.last_request.messages[1].thinking == reasoning
    assert not model.rejections


async def test_reasoning_that_cannot_be_used_is_left_out(driver, model):
    stale = Fail(400, "The encrypted content for item rs_1 could not be verified.")
    model.script(asks_for_weather(), stale, "Sunny.")
    assert (await driver.ask("Weather?", tools=[WEATHER])).text.endswith("Sunny.")
    assert not model.last_request.messages[1].thinking

    unsupported = Fail(400, "Encrypted content is not supported with this model.")
    model.script(unsupported, asks_for_weather(), "Sunny.")
    assert (await driver.ask("Weather?", tools=[WEATHER])).text.endswith("Sunny.")
    assert "include" not in model.last_request.body
    assert not model.rejections


async def test_options_written_for_chat_are_translated_or_stay_on_chat(driver, model, caplog):
    schema = {"name": "reply", "schema": {"type": "object"}}
    options = {
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "verbosity": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "max_completion_tokens": 99,
        "stream_options": {"include_usage": True},
        "frequency_penalty": 0,
        "top_p": 0.5,
    }
    driver.configure(options=options)
    await driver.ask("Hi", tools=[WEATHER])
    expected = {
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low", "format": {"type": "json_schema", **schema}},
        "tool_choice": {"type": "function", "name": "weather"},
        "max_output_tokens": 99,
        "top_p": 0.5,
    }
    assert {key: model.last_request.body[key] for key in expected} == expected

    driver.configure(options={"seed": 0, "stop": ["END"]})
    await driver.ask("Hi")
    assert (model.last_request.provider, model.last_request.body["seed"]) == ("openai", 0)
    assert "has no seed, stop" in caplog.text


async def test_each_way_to_end_badly_is_named(driver, model):
    model.script(Reply("It was", finish="length"), Reply("First,", finish="refusal"))
    assert "cut off" in (await driver.ask("Go")).notices[0]
    assert "declined" in (await driver.ask("Go")).notices[0]
    for reply, words, retryable in [
        (Reply("half", Fail(500, "out of memory")), "failed.*out of memory", True),
        (Reply("half", Fail(429, "slow down")), "rate limit.*slow down", True),
        (Reply("half", Fail(400, "flagged")), "refused.*flagged", False),
        (Reply("half", Cut(clean=True)), "broke", True),
        (Fail(404, "Not Found"), 'api = "chat"', False),
    ]:
        model.script(reply)
        with pytest.raises(ModelError, match=words) as raised:
            await driver.ask("Go")
        assert raised.value.retryable == retryable


def test_refusal_and_error_events_are_read():
    reader = ResponsesReader(MODEL, output := Output())
    assert reader.read({"type": "response.refusal.delta", "delta": "No."}).text == "No."
    reader.read({"type": "response.completed", "response": {}})
    assert output.finish == "refusal"
    with pytest.raises(ModelError, match="too long"):
        reader.read({"type": "error", "code": "context_length_exceeded", "message": "Too much"})


def test_a_misplaced_api_setting_is_named():
    def problem(provider, **fields):
        table = ModelSettings(provider=provider, name="x", api="responses", api_key="k", **fields)
        return provider_problem("big", table)

    assert 'models.big.api is only for the provider "openai"' in problem("ollama")
    assert "options.reasoning must have the form" in problem("openai", options={"reasoning": "low"})
    assert problem("openai") is None


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text(max_size=3), min_size=1, max_size=4), min_size=1, max_size=3))
def test_reasoning_details_are_whole_however_they_were_split(blocks):
    reader, expected = ChatReader(MODEL, output := Output()), []
    for index, pieces in enumerate(blocks):
        head = {"type": "reasoning.text", "index": index}
        for fragment in [*({"text": piece} for piece in pieces), {"signature": f"s{index}"}]:
            delta = {"reasoning_details": [head | fragment]}
            reader.read({"choices": [{"delta": delta}]})
        expected.append(head | {"text": "".join(pieces), "signature": f"s{index}"})
    assert output.reasoning["message"]["reasoning_details"] == expected
