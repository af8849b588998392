"""Whatever happened in a conversation, and whatever its tools are, no service refuses it."""

import asyncio
from dataclasses import dataclass, replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cornbot.core.executor_types import Image, Tool, ToolResult
from cornbot.db import transcript
from cornbot.sessions import model_refusals
from tests.providers.conversation import open_conversation, tool
from tests.support.model import Call, Fail, Gate, Reply, Think
from tests.support.model_profiles import PROFILES
from tests.support.model_requests import Rejected, Request

PICTURE = Image("image/png", b"\x89PNG picture")
AWKWARD_SCHEMAS = {
    "anything": {"type": "object", "properties": {"value": True}},
    "bare_array": {"type": "object", "properties": {"ids": {"type": "array"}}},
    "brackets": {
        "type": "object",
        "properties": {"filter[x]": {"type": "string"}, "$top": {"type": "integer"}},
        "required": ["filter[x]"],
    },
    "references": {
        "type": "object",
        "properties": {"tree": {"$ref": "#/$defs/node"}},
        "$defs": {
            "node": {
                "type": "object",
                "properties": {"label": {"const": "leaf"}, "next": {"$ref": "#/$defs/node"}},
            }
        },
    },
    "draft_four": {
        "type": "object",
        "properties": {
            "n": {"type": ["number", "null"], "exclusiveMinimum": True, "required": True}
        },
    },
}


@dataclass(frozen=True)
class RandomTurn:
    model: str | None
    """The profile to change to first. None is the profile under test."""
    text: str
    picture: bool
    steps: list
    """The model's replies that call tools."""
    ending: str
    resume_with: str | None
    edit: tuple[int, str | None] | None
    """The index of an earlier message, and its new text. None deletes it."""


texts = st.sampled_from(["Hello", "", " \n", "Привет 🌽", "nul \0 here", "<think>"])
calls = st.builds(
    Call,
    st.sampled_from(["plain", "camera", "silent", "brackets", "no such.tool"]),
    st.sampled_from([{}, {"a": [1]}, "{broken"]),
    st.sampled_from([None, "call_0", "functions.plain:0"]),
)
steps = st.builds(
    lambda thought, text, called: [*thought, *text, *called],
    st.sampled_from([[], [Think("Let me look")]]),
    st.sampled_from([[], ["Looking."], ["\n"]]),
    st.lists(calls, min_size=1, max_size=2),
)
ENDINGS = {
    "answer": Reply(Think("Now I know"), "Done."),
    "empty": Reply(" "),
    "length": Reply("Half a", Call("plain", {"a": 1}), finish="length"),
    "refusal": Reply(finish="refusal"),
    "late refusal": Reply("First,", finish="refusal"),
    "failure": Fail(400, "Something else is wrong"),
    "outage": Reply("Half", Fail(500)),
}
INTERRUPTIONS = [f"{a} in {b}" for a in ("stop", "crash") for b in ("wait", "text", "tool")]
models = st.none() | st.sampled_from(list(PROFILES))
turns = st.builds(
    RandomTurn,
    models,
    texts,
    st.booleans(),
    st.lists(steps, max_size=2),
    st.sampled_from([*INTERRUPTIONS, *ENDINGS]),
    models,
    st.none() | st.tuples(st.integers(0, 9), st.none() | texts),
)


def returning(name, result):
    async def run(call):
        return result

    return replace(tool(name), run=run)


async def play(chat, model, turn, profile):
    gate = Gate()

    async def wait(call):
        await gate.hold()
        return ToolResult("waited")

    chat.tools[0] = Tool("slow", "", {"type": "object"}, wait)
    interruption, _, place = turn.ending.partition(" in ")
    held = {"wait": Reply(gate), "text": Reply("So far", gate)}
    held["tool"] = Reply(Call("plain"), Call("slow"))
    model.clear_script()
    model.script(*(Reply(*step) for step in turn.steps), held.get(place) or ENDINGS[turn.ending])
    await chat.use(turn.model or profile)
    running = chat.send(turn.text, (PICTURE,) * turn.picture)
    if place:
        reached = asyncio.create_task(gate.reached())
        await asyncio.wait([reached, running.task], return_when=asyncio.FIRST_COMPLETED)
        reached.cancel()
        if interruption == "stop":
            await chat.stop(running)
        else:
            await chat.crash()
            await chat.use(turn.resume_with or profile)
            running = chat.resume()
        gate.open()
    await running.ended()
    if turn.edit:
        await chat.db.write(lambda tx: edit(tx, chat.key, *turn.edit))


def edit(tx, key, index, text):
    entries = transcript.all_messages(tx, key)
    entry = entries[index % len(entries)]
    if text is None:
        transcript.remove(tx, key, [entry.id])
    else:
        transcript.set_text(tx, key, entry.id, text)


@pytest.mark.parametrize("profile", PROFILES)
async def test_no_history_makes_a_request_that_is_refused(model, tmp_path, profile):
    tables = {name: model.profile_table(name, retries=0) for name in PROFILES}
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    tables["anthropic"]["options"] = thinking
    loop = asyncio.get_running_loop()

    async def converse(conversation):
        await chat.new_thread()
        model.rejections.clear()
        for turn in conversation:
            await play(chat, model, turn, profile)
        model.clear_script()
        await chat.use(profile)
        last = await chat.ask("Still there?")
        assert model.rejections == []
        assert last.output.endswith("Still there?")

    # Shrinking a failure would take minutes, and these histories are short already.
    @settings(max_examples=12, phases=[Phase.generate])
    @given(st.lists(turns, min_size=2, max_size=4))
    def check(conversation):
        asyncio.run_coroutine_threadsafe(converse(conversation), loop).result()

    async with open_conversation(tmp_path, tables) as chat:
        chat.tools = [
            tool("slow"),
            tool("plain"),
            returning("silent", ToolResult("", is_error=True)),
            returning("camera", ToolResult("A picture", images=(PICTURE,))),
            *(tool(name, schema) for name, schema in AWKWARD_SCHEMAS.items()),
        ]
        await asyncio.to_thread(check)


async def test_a_stop_after_a_tool_result_does_not_block_the_thread_on_mistral(model, tmp_path):
    async with open_conversation(tmp_path, {"m": model.profile_table("mistral")}) as chat:
        chat.tools = [tool("clock")]
        model.script(Call("clock"), Reply(gate := Gate()))
        turn = chat.send("What time is it?")
        await gate.reached()
        await chat.stop(turn)
        answer = await chat.ask("Never mind")
    assert model.rejections == []
    assert answer.output == "You said: Never mind"
    assert ("tool", "clock ran") in model.last_request.dialogue


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(finish="refusal"),
        Reply("The first step is", finish="refusal"),
        Fail(400, "The prompt triggered our content management policy."),
    ],
    ids=["at once", "half way", "as an error"],
)
async def test_a_refused_turn_is_left_out_of_later_prompts(model, tmp_path, refusal):
    async with open_conversation(tmp_path, {"m": model.profile_table("anthropic")}) as chat:
        await chat.ask("My name is Ada")
        model.script(refusal)
        await chat.ask("Something forbidden")
        await chat.ask("What is my name?")
    assert model.last_request.dialogue == [
        ("user", "My name is Ada"),
        ("assistant", "You said: My name is Ada"),
        ("user", "What is my name?"),
    ]


async def test_a_message_that_the_server_found_too_long_does_not_fail_the_next(model, tmp_path):
    too_long = Fail(400, "prompt is too long")
    model.default = lambda request: too_long if len(request.text) > 5000 else "Fine"
    async with open_conversation(tmp_path, {"m": model.profile_table("anthropic")}) as chat:
        assert "too long" in (await chat.ask("word " * 2000)).error
        assert (await chat.ask("Hello")).output == "Fine"


@pytest.mark.parametrize("profile", PROFILES)
async def test_awkward_schemas_are_accepted_and_keep_their_meaning(model, tmp_path, profile):
    def call_with_the_required_argument(request):
        return Call("brackets", {request.tools["brackets"]["parameters"]["required"][0]: "new"})

    seen = []
    async with open_conversation(tmp_path, {"m": model.profile_table(profile)}) as chat:
        chat.tools = [tool(name, schema, seen) for name, schema in AWKWARD_SCHEMAS.items()]
        model.script(call_with_the_required_argument)
        await chat.ask("Go")
    assert model.rejections == []
    assert seen == [{"filter[x]": "new"}]
    assert list(model.last_request.tools) == list(AWKWARD_SCHEMAS)
    tree = model.last_request.tools["references"]["parameters"]["properties"]["tree"]
    assert tree["properties"]["label"]["enum"] == ["leaf"]


@pytest.mark.parametrize(
    ("message", "refusals"),
    [
        ("Invalid schema for function 'bad': no.", 2),
        ("tools.2.custom.input_schema: JSON schema is invalid.", 2),
        ("Unknown name at 'tools[0].function_declarations[2].parameters'", 2),
        ("JSON schema conversion failed", 6),
        pytest.param("Oh dear. " * 40 + "Invalid schema for function 'bad'.", 2, id="long"),
    ],
)
async def test_a_tool_that_is_still_refused_is_left_out(model, tmp_path, message, refusals):
    model.default = lambda request: Fail(400, message) if "bad" in request.tools else "Fine"
    async with open_conversation(tmp_path, {"m": model.profile_table("openai")}) as chat:
        schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
        chat.tools = [tool(name, schema) for name in ("a", "b", "bad", "c")]
        assert [(await chat.ask(text)).output for text in ("One", "Two")] == ["Fine", "Fine"]
    assert list(model.last_request.tools) == ["a", "b", "c"]
    assert model.last_request.tools["a"]["parameters"] == schema
    assert sum("bad" in request.tools for request in model.requests) == refusals


async def test_a_tool_that_would_fill_the_context_is_left_out(model, tmp_path):
    huge = {"type": "object", "description": "word " * 6000}
    async with open_conversation(tmp_path, {"m": model.table(context_tokens=8192)}) as chat:
        chat.tools = [tool("huge", huge), tool("small")]
        assert (await chat.ask("Hello")).output == "You said: Hello"
        assert await chat.db.read(lambda tx: model_refusals.dropped_tools(tx, chat.key)) == ["huge"]
    assert list(model.last_request.tools) == ["small"]


async def test_a_schema_error_that_no_tool_caused_is_shown_and_costs_no_tool(model, tmp_path):
    async with open_conversation(tmp_path, {"m": model.profile_table("openai")}) as chat:
        chat.tools = [tool("a")]
        model.script(*[Fail(400, "Invalid schema for response_format")] * 2)
        assert "response_format" in (await chat.ask("One")).error
        await chat.ask("Two")
    assert list(model.last_request.tools) == ["a"]


KEYWORDS = [
    *("type", "items", "prefixItems", "enum", "const", "required", "description", "$ref"),
    *("anyOf", "oneOf", "allOf", "not", "additionalProperties", "properties", "format"),
    *("pattern", "minimum", "exclusiveMinimum", "minItems", "multipleOf", "default", "x-extra"),
]
WORDS = ["string", "array", "object", "null", "int", "#", "#/properties/a", "(", "", "a", "a[b]"]
scalars = st.sampled_from([*WORDS, True, False, None, 0, -1, 1.5])
any_schema = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4)
        | st.fixed_dictionaries({"properties": st.dictionaries(st.sampled_from(WORDS), inner)})
    ),
    max_leaves=12,
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(KEYWORDS), any_schema, max_size=3), any_schema)
def test_any_schema_is_rewritten_into_one_that_every_service_accepts(top, argument):
    from cornbot.providers.tool_schemas import minimal_schema, portable_tool

    standard = portable_tool(tool("t", {"properties": {"a": argument}} | top)).parameters
    for name, profile in PROFILES.items():
        schema = minimal_schema(standard) if name == "gemini" else standard
        request = Request(profile.protocol, {"messages": [{"role": "user"}]}, {})
        request.tools["t"] = {"parameters": schema}
        profile.check(request)
        assert schema["type"] == "object"


@pytest.mark.parametrize(
    ("profile", "schema"),
    [
        ("ollama", "anything"),
        ("openai", "bare_array"),
        ("anthropic", "brackets"),
        ("openrouter", "brackets"),
        ("gemini", "references"),
        ("mistral", "draft_four"),
    ],
)
def test_each_profile_refuses_a_schema_that_was_not_rewritten(profile, schema):
    request = Request(PROFILES[profile].protocol, {"messages": [{"role": "user"}]}, {})
    request.tools["t"] = {"parameters": AWKWARD_SCHEMAS[schema]}
    with pytest.raises(Rejected):
        PROFILES[profile].check(request)


def test_references_that_multiply_are_inlined_only_up_to_a_limit():
    from cornbot.providers.tool_schemas import standard_schema

    def level(number):
        return {"properties": {name: {"$ref": f"#/$defs/{number + 1}"} for name in "abcdefgh"}}

    schema = level(0) | {"$defs": {str(number): level(number) for number in range(1, 30)}}
    assert 1000 < len(str(standard_schema(schema))) < 40_000
