"""Habits of small models and their servers: inline reasoning, calls as text, one slot."""

import asyncio

import pytest

from cornbot.core.clock import Clock
from cornbot.runtime.one_shot import OneShotPrompt
from tests.providers.conversation import open_conversation, tool
from tests.support.model import Gate, Reply
from tests.support.waiting import eventually

RUSSIAN = "Сегодня хорошая погода, и мы идём гулять в парке же. " * 80


@pytest.fixture
def provider():
    return "ollama"


async def test_reasoning_in_any_family_of_tags_is_neither_posted_nor_kept(driver, model):
    for text in [
        "<thought>x</thought>Quince.",
        "<thinking>x</thinking>\nQuince.",
        "<reasoning>x</reasoning> Quince.",
        "<seed:think>x</seed:think>Quince.",
        "[THINK]x[/THINK]Quince.",
        "◁think▷x◁/think▷Quince.",
        "<|channel>thought\nx<channel|>Quince.",
        "<|channel|>analysis<|message|>x<|end|><|start|>assistant<|channel|>final<|message|>Quince.",
    ]:
        model.script(Reply(*text))
        answer = await driver.ask("Fruit?")
        assert (answer.streamed, answer.text) == ("Quince.", "Quince.")


async def test_reasoning_without_an_opening_tag_is_removed_and_then_not_streamed(driver, model):
    model.script(Reply(*"x</think>Quince."), Reply(*"y\n</think>\n\nPear."), "Plum.", Reply(*"Fig"))
    assert (await driver.ask("Fruit?")).text == "Quince."
    for expected in ("Pear.", "Plum.", "Fig"):
        answer = await driver.ask("Another?")
        assert (answer.streamed, answer.text) == (expected, expected)
    assert len(answer.of("text.delta")) == 3
    model.script("I should pick one. </think> Lime.")
    assert (await driver.ask("Another?")).text == "Lime."


async def test_an_answer_about_reasoning_tags_is_left_whole(driver, model):
    for text in ("End it with `</think>`.", "The tag </think> ends it.", 'Split at "</think>".'):
        model.script(text)
        assert (await driver.ask("How?")).text == text


async def test_a_call_written_as_text_runs_and_is_not_shown(driver, model):
    call = '{"name": "current_time", "arguments": {"zone": "UTC"}}'
    for text in [
        f"<tool_call>{call}</tool_call>",
        f"<think>x</think>\n<tool_call>\n{call}\n</tool_call>\n",
        call,
        f"[TOOL_CALLS][{call}]",
        '[TOOL_CALLS]current_time[ARGS]{"zone": "UTC"}',
        "<|python_tag|>" + call.replace("arguments", "parameters"),
        "<tool_call><function=current_time><parameter=zone>\nUTC\n</parameter></function></tool_call>",
    ]:
        seen = []
        model.script(Reply(*text), "It is noon.")
        answer = await driver.ask("Time?", tools=[tool("current_time", seen=seen)])
        assert (answer.streamed, answer.text) == ("It is noon.", "It is noon.")
        assert seen == [{"zone": "UTC"}]


async def test_text_that_is_not_only_a_call_to_an_offered_tool_is_posted(driver, model):
    call, seen = '<tool_call>{"name": "current_time", "arguments": {}}</tool_call>', []
    for text in [
        f"Write {call}",
        f"{call} is how it looks.",
        f"```\n{call}\n```",
        call.replace("current_time", "other"),
        '{"name": "current_time", "age": 3}',
    ]:
        model.script(Reply(*text))
        answer = await driver.ask("Show me", tools=[tool("current_time", seen=seen)])
        assert (answer.streamed, answer.text, seen) == (text, text, [])


class ManualClock(Clock):
    """Sleeps of a second or more end only when the test advances the time."""

    def __init__(self):
        self.time, self.sleepers = 0.0, []

    def monotonic(self):
        return self.time

    async def sleep(self, seconds):
        if seconds < 1:
            await super().sleep(seconds)
            return
        self.sleepers.append((self.time + seconds, woken := asyncio.Event()))
        await woken.wait()

    async def advance(self, seconds):
        self.time += seconds
        for due, woken in self.sleepers:
            if due <= self.time:
                woken.set()
        await asyncio.sleep(0)


async def test_waiting_behind_another_thread_is_not_silence(model, tmp_path):
    clock, gates, behind = ManualClock(), [Gate(), Gate()], Gate()
    model.script(Reply(gates[0], "One, ", gates[1], "two."), behind, behind)
    async with open_conversation(tmp_path, {"m": model.table()}, clock) as chat:
        first = chat.send("First")
        await gates[0].reached()
        await chat.new_thread()
        second = chat.send("Second")
        summary = asyncio.create_task(
            OneShotPrompt(chat.env).ask("m", "", "Sum up", user=None, room=None)
        )
        await behind.reached(2)

        await clock.advance(200)
        gates[0].open()
        await eventually(lambda: first._writer.output.text)
        await clock.advance(200)
        gates[1].open()
        assert (await first.ended()).output == "One, two."
        behind.open()
        second = await second.ended()
        assert (second.error, second.output) == (None, "You said: Second")
        assert await summary == "You said: Sum up"


async def test_every_thread_fails_in_time_when_the_server_is_stuck(model, tmp_path):
    clock, model.default, turns = ManualClock(), Gate(), []
    async with open_conversation(tmp_path, {"m": model.table()}, clock) as chat:
        for count in (1, 2):
            await chat.new_thread()
            turns.append(chat.send("Hello"))
            await model.default.reached(count)
            await clock.advance(10)
        for turn, wait in zip(turns, (281, 10), strict=True):
            await clock.advance(wait)
            assert "said nothing for 300 seconds" in (await turn.ended()).error


@pytest.mark.parametrize(("chars_per_token", "kept"), [(3.5, 4), (1.1, 1), (100, 1)])
async def test_history_is_fitted_by_the_counts_that_the_model_reports(
    model, tmp_path, chars_per_token, kept
):
    """The last case is a count that cannot be true, as from a server that omits cached tokens."""
    model.default = lambda r: Reply("Да.", usage=(int(len(r.text) / chars_per_token), 2))
    async with open_conversation(tmp_path, {"m": model.table(context_tokens=8192)}) as chat:
        for _ in range(4):
            assert (await chat.ask(RUSSIAN)).output == "Да."
    assert model.last_request.text.count(RUSSIAN) == kept
