"""The tool loop, on every provider."""

import asyncio

import pytest

from cornbot.core.executor_types import Message, Model, Tool, ToolResult
from cornbot.core.model_output_envelope import Record
from cornbot.providers.interface import Output
from cornbot.providers.openai_chat import ChatReader
from tests.support.model import PROVIDERS, Call, Fail, Gate, Reply, Think

SCHEMA = {
    "type": "object",
    "properties": {
        "where": {
            "type": "object",
            "properties": {"city": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
        },
        "days": {"type": "integer", "default": 1},
    },
}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 9000}}


def tool(name="weather", result="sunny", seen=None, gate=None, **fields):
    async def run(call):
        if seen is not None:
            seen.append(call)
        if gate:
            await gate.hold()
        return ToolResult(result)

    return Tool(name, "Looks it up", fields.pop("parameters", SCHEMA), run, **fields)


async def test_parallel_calls_run_together_and_return_in_order(driver, model, provider):
    if provider == "anthropic":
        driver.configure(options=THINKING)
    seen, slow = [], Gate()
    calls = Call("weather", {"days": 2}), Call("time")
    model.script(Reply(Think("I need both"), "Looking.", *calls), "Sunny at noon.")
    tools = [tool(seen=seen, gate=slow), tool("time", "noon")]
    messages = []
    async for message in await driver.start("Well?", tools=tools):
        messages.append(message)
        if message.event_type == "tool.result":
            slow.open()

    results = [m.payload["name"] for m in messages if m.event_type == "tool.result"]
    assert results == ["time", "weather"]
    assert seen[0].arguments == {"days": 2}
    request = model.last_request
    assert request.tools["weather"]["parameters"] == SCHEMA
    assert request.dialogue[1:] == [("assistant", "Looking."), ("tool", "sunny"), ("tool", "noon")]
    assert request.messages[1].thinking == "I need both"
    assert messages[-1].text == "Sunny at noon."


async def test_a_bad_call_becomes_an_error_that_the_model_can_read(driver, model):
    seen = []
    calls = [Call("no.such tool"), Call("weather", '{"days": '), Call("weather", '{"days": NaN}')]
    model.script(Reply(*calls, Call("quiet")))
    await driver.ask("Go", tools=[tool(seen=seen), tool("quiet", "")])
    unknown, cut, nan, quiet = (result.text for result in model.last_request.results)
    assert "weather, quiet" in unknown
    assert cut == nan == "The arguments were not a valid JSON object. Nothing was run."
    assert quiet == "(no output)"
    assert not seen


async def test_a_call_that_was_cut_off_is_not_run(driver, model):
    seen = []
    model.script(Reply("Writing.", Call("weather"), finish="length"))
    answer = await driver.ask("Go", tools=[tool(seen=seen)])
    assert "cut off" in answer.notices[0]
    assert not seen


async def test_a_model_that_never_stops_calling_is_stopped_at_the_limit(driver, model):
    seen = []
    model.default = Reply(Call("weather", id="call_0"), Call("weather", id="call_0"))
    answer = await driver.ask("Go", tools=[tool(seen=seen)], max_tool_calls=3)
    assert len({call.id for call in seen}) == len(seen) == 3
    assert "Not run" in model.last_request.results[-1].text
    assert "3 tool calls in one turn (limits.tool_calls)" in answer.notices[0]


async def test_any_provider_carries_on_a_conversation_with_tool_calls(driver, model):
    history = []
    for question in ("Today?", "Tomorrow?"):
        model.script(Reply(Think("hm"), Call("weather", id="call_0")), "Sunny.")
        history += [question, (await driver.ask(*history, question, tools=[tool()])).stored]
    for other in PROVIDERS:
        driver.configure(other, name="another")
        await driver.ask(*history, "Sure?", tools=[tool()])
        roles = [role for role, _ in model.last_request.dialogue]
        assert roles == ["user", "assistant", "tool", "assistant"] * 2 + ["user"]
        assert not any(message.thinking for message in model.last_request.messages)

        await driver.ask(*history, "Sure?")
        assert not any(message.calls for message in model.last_request.messages)
        assert "sunny" in model.last_request.text


async def test_a_cut_turn_repeats_only_the_calls_without_a_result(driver, model):
    seen = []
    model.script(Reply(Call("time"), Call("weather")))
    tools = [tool(seen=seen, gate=Gate()), tool("time", "noon", seen)]
    cut = await driver.ask_until("tool.result", "Go", tools=tools)
    unfinished = seen[1]
    assert len(asyncio.all_tasks()) < 5

    # The rest is written by another model, which cannot turn thinking on half way.
    driver.configure("anthropic", name="another", options=THINKING)
    seen.clear()
    tools[0] = tool(seen=seen)
    rest = await driver.ask("Go", cut.stored, tools=tools)
    assert seen == [unfinished]
    assert rest.text == "Tools said: noon | sunny"

    await driver.ask("Go", cut.stored, "Never mind", tools=tools)
    assert "outcome is unknown" in model.last_request.messages[-3].text
    assert model.last_request.dialogue[-2] == ("assistant", "(This answer was interrupted.)")
    assert seen == [unfinished]

    await driver.ask("Go", cut.stored, tools=tools[1:])
    assert "outcome is unknown" in model.last_request.results[-1].text


async def test_a_turn_cut_after_its_answer_ends_without_asking_again(driver, model):
    model.script(Reply("It was", finish="length"))
    cut = await driver.ask_until("model.step", "Go")
    rest = await driver.ask("Go", cut.stored)
    assert [message.event_type for message in rest.messages] == ["notice"]
    cut.messages += rest.messages
    assert (await driver.ask("Go", cut.stored)).messages == []
    assert len(model.requests) == 1


async def test_another_executors_answer_is_read_as_its_text(driver, model):
    records = (Record("assistant", {"type": "assistant"}), Record("model.step", {"calls": 1}, 2))
    await driver.ask("Hi", Message("a", "assistant", "Hello", records=records), "Again")
    assert model.last_request.dialogue[1] == ("assistant", "Hello")


async def test_results_that_pile_up_are_cut_in_plain_sight(driver, model):
    driver.configure(context_tokens=4000)
    model.script(*[Reply(Call("weather"), Call("time"))] * 3)
    tools = [tool(result="rain " * 13_000), tool("time", "noon")]
    await driver.ask("My name is Kim", Message("a", "assistant", "Hi"), "Go", tools=tools)
    assert all(len(request.text) < 3000 * 4 for request in model.requests)
    *_, newest, short = model.last_request.results
    assert newest.text.count("rain") > 500
    assert "left out to fit the context" in newest.text
    assert short.text == "noon"
    assert "Kim" in model.last_request.text


@pytest.mark.parametrize("provider", ["ollama", "openai"])
async def test_a_model_without_tools_says_so_once(driver, model):
    model.capabilities = ["completion"]
    model.default = lambda r: Fail(400, "tools param requires --jinja flag") if r.tools else "Hi."
    assert (await driver.ask("Go", tools=[tool(essential=False)])).notices == []
    asked = len(model.requests)
    first = await driver.ask("Go", tools=[tool()])
    assert first.text == "Hi."
    assert "cannot use tools" in first.notices[0]
    assert (await driver.ask("Go", first.stored, "More", tools=[tool()])).notices == []
    assert len(model.requests) == asked + 2


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_thinking_that_shortened_results_have_unbound_is_left_out(driver, model):
    before = {}

    def binding(request):
        for index, message in enumerate(request.messages):
            if message.thinking and before[message.thinking] != request.dialogue[:index]:
                return Fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
        before[thought := f"thought {len(before)}"] = request.dialogue
        return Reply(Think(thought), Call("weather") if len(before) < 5 else "Rain.")

    model.default = binding
    driver.configure(context_tokens=4000)
    assert (await driver.ask("Go", tools=[tool(result="rain " * 600)])).text == "Rain."
    assert len(model.requests) > len(before)


@pytest.mark.parametrize("provider", ["openai"])
async def test_a_strict_server_takes_another_models_calls(driver, model):
    def strict(request):
        answers = [message for message in request.messages if message.role == "assistant"]
        if not all(answer.thinking for answer in answers):
            return Fail(400, "The `reasoning_content` in the thinking mode must be passed back.")
        if any(len(call.id) != 9 for answer in answers for call in answer.calls):
            return Fail(400, "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.")
        return "Yes."

    model.script(Reply(Call("weather")), "Sunny.")
    first = await driver.ask("Today?", tools=[tool()])
    model.default = strict
    driver.configure(name="strict")
    for _ in range(2):
        assert (await driver.ask("Today?", first.stored, "Sure?", tools=[tool()])).text == "Yes."
    assert len(model.requests) == 2 + 3 + 1


def test_calls_with_neither_index_nor_id_are_told_apart():
    reader = ChatReader(Model("default", "openai", "any"), output := Output())
    for arguments in ('{"days":', " 1}", "", '{"days": 2}'):
        part = {"id": "", "function": {"name": "weather", "arguments": arguments}}
        reader.read({"choices": [{"delta": {"tool_calls": [part]}}]})
    assert [call.arguments for call in output.calls] == ['{"days": 1}', '{"days": 2}']
