"""The executors' pure parts, on any input."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.executor_types import ToolResult
from cornbot.providers import prompt_normalization, prompt_size, tool_call_runner, truncation
from cornbot.providers.conversation_format import Call, Question, Step, turn_start
from cornbot.providers.interface import RawCall
from cornbot.providers.strip_reasoning import ReasoningStripper

any_text = st.text(st.characters() | st.sampled_from("\0\ud800\udfff \n"), max_size=12)
results = st.builds(ToolResult, st.builds(str.__mul__, any_text, st.integers(0, 300)))
call = st.builds(Call, st.sampled_from(["a", "b", "é" * 50]), any_text, st.just({}), result=results)
questions = st.builds(Question, any_text)
steps = st.builds(Step, any_text, st.lists(call, max_size=3).map(tuple))
dialogues = st.lists(questions | steps, max_size=12)


def streamed(text, cuts):
    answer, edges = ReasoningStripper(), [0, *sorted(cuts), None]
    shown = "".join(answer.feed(text[a:b]) for a, b in pairwise(edges)) + answer.end()
    return shown, answer.whole()


@given(st.text("<>/think ab\n").filter(lambda t: "</think>" not in t), st.sets(st.integers(0, 80)))
def test_opening_reasoning_is_removed_however_it_is_split(thought, cuts):
    answer = "A <think> tag is closed by\n</think>\nlike so."
    assert streamed(f" <think>{thought}</think>\n{answer}", cuts) == (answer, answer)


@given(
    st.sampled_from(["\n <thin", "<thin", "  <b>x</b>", "<", "a \ud83c\udf3d"]),
    st.sets(st.integers(0, 9)),
)
def test_an_answer_without_reasoning_is_unchanged(text, cuts):
    whole = text.replace("\ud83c\udf3d", "🌽")
    assert streamed(text, cuts) == (whole, whole)


def test_reasoning_whose_opening_tag_was_in_the_prompt_is_left_out_of_the_stored_answer():
    assert streamed("Let me see.\n</think>\n\nYes.", ())[1] == "Yes."


@given(dialogues)
def test_any_dialogue_is_shaped_into_one_that_providers_take(dialogue):
    shaped = prompt_normalization.alternating(dialogue)
    assert isinstance(shaped[0], Question)
    for first, second in pairwise(shaped):
        assert type(first) is not type(second) or first.calls
    ids = [call.id for entry in shaped if isinstance(entry, Step) for call in entry.calls]
    assert len(set(ids)) == sum(len(getattr(entry, "calls", ())) for entry in dialogue)
    assert all(map(prompt_normalization.CALL_ID.fullmatch, ids))
    assert all(entry.text.strip() or entry.calls for entry in shaped)
    said = "".join(entry.text for entry in shaped)
    assert all(entry.text in said for entry in dialogue if entry.text.strip())
    assert b"\0" not in prompt_normalization.sendable(said).encode()


@given(dialogues, questions, st.lists(steps, max_size=3), st.integers(0, 4000))
def test_fitting_keeps_the_present_turn_and_fits_if_anything_can(past, question, present, room):
    dialogue = [*past, question, *present]
    fitted = truncation.fit(dialogue, room)
    start = turn_start(fitted)
    assert fitted[start - 1] == question
    assert [len(step.calls) for step in fitted[start:]] == [len(step.calls) for step in present]
    assert prompt_size.size(fitted) <= max(room, prompt_size.size(truncation.fit(dialogue, 0)))
    if prompt_size.size(dialogue) <= room:
        assert fitted == dialogue


@given(st.lists(st.builds(RawCall, any_text, any_text, st.text('{}[]":a1e9,'))))
def test_whatever_a_model_writes_for_a_call_can_be_stored(raw):
    hostile = ['{"a": 1e999}', '{"a":' * 5000, '{"a":' * 40 + "1" + "}" * 40]
    parsed = list(
        tool_call_runner.parse([*raw, *(RawCall("a", "f", text) for text in hostile)], ["a"])
    )
    assert len({"a", *(call.id for call in parsed)}) == len(parsed) + 1
    assert all(call.malformed for call in parsed[-3:])
    assert json.dumps([call.arguments for call in parsed], allow_nan=False)


@given(st.dictionaries(any_text, st.lists(any_text | st.just("\\u0000"), max_size=3)))
def test_a_request_body_is_valid_utf8_without_nul_whatever_its_text(body):
    sent = prompt_normalization.sendable_json(body)
    assert json.loads(sent.decode()) == prompt_normalization.sendable(body)
