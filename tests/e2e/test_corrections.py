"""Edits, redactions and replies do what a person expects of them."""

import pytest

from tests.support.model import Call, Gate, Reply
from tests.support.state_files import files_holding
from tests.support.waiting import eventually


@pytest.mark.parametrize("encrypted", [False, True])
async def test_edits_and_replies(alice, bob, bot, model, encrypted):
    room = await alice.room(bot, encrypted=encrypted)
    thread = await room.thread()
    older = await thread.say("I live in Pairs")
    first = await thread.answer_to(older)
    last = await thread.say("What is 2 + 3?")
    answer = await thread.answer_to(last)

    again = await thread.answer_to(await thread.edit(last, "What is 2 + 4?"))
    assert (again.event_id, again.text) == (answer.event_id, "You said: What is 2 + 4?")
    assert "2 + 3" not in model.last_request.text

    await thread.edit(older, "I live in Paris")
    await thread.ask("Say that again", reply_to=first)
    assert model.last_request.dialogue[0] == ("user", "I live in Paris")
    assert "> You said: I live in Pairs\n\nSay that again" in model.last_request.question
    assert len(model.requests) == 4

    model.script(Reply("Wrong start. ", Gate()))
    running = await thread.say("Tell me about Mras")
    draft = await thread.wait_for(lambda m: m.text == "Wrong start.")
    behind = await thread.say("And its moons?")
    await thread.edit(running, "Tell me about Mars")
    fixed = await thread.answer_to(running)
    await thread.answer_to(behind)
    assert (fixed.event_id, fixed.text) == (draft.event_id, "You said: Tell me about Mars")
    assert "Wrong start" not in model.last_request.text

    await room.invite(bob)
    await bob.sees(thread).edit(older, "I live in a forgery")
    await thread.ask("Where do I live?", mention=bot)
    assert "forgery" not in model.last_request.text


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_redacted_message_is_in_no_file(alice, bot, model, encrypted):
    room = await alice.room(bot, encrypted=encrypted)
    await room.ask("An innocent remark")
    archived = await room.say("My old password is marzipan")
    await room.answer_to(archived)
    await room.ask("/clear")
    assert "innocent" in (await room.ask("/recall innocent")).text
    live = await room.say("My new password is swordfish")
    answer = await room.answer_to(live)
    await room.thread_from(answer).ask("Noted?")
    model.script("Something else.", "I will not repeat it.")
    await room.ask("Change of subject")
    await room.ask("About this", reply_to=live)
    assert files_holding(bot, "marzipan") and files_holding(bot, "swordfish")

    await room.redact(archived)
    await room.redact(live)
    await eventually(lambda: not files_holding(bot, "marzipan") + files_holding(bot, "swordfish"))
    assert files_holding(bot, "innocent")
    await room.ask("What is it?")
    assert "swordfish" not in model.last_request.text
    assert "About this" in model.last_request.text

    model.script(Reply(gate := Gate(), "Too late."))
    running = await room.say("My pin is quokka")
    await gate.reached()
    await room.redact(running)
    await model.until(lambda: model.last_request.disconnected)
    await room.ask("Anything?")
    assert not await room.answers_to(running)
    await eventually(lambda: not files_holding(bot, "quokka"))


async def test_redacting_an_edit_brings_back_the_text_before_it(room, bot, model):
    question = await room.say("Hello")
    await room.answer_to(question)
    edit = await room.edit(question, "Hello, my pin is quokka")
    await room.answer_to(edit)
    await room.redact(edit)
    await room.ask("What did I say?")
    assert model.last_request.dialogue[0][1].startswith("Hello")
    assert "quokka" not in model.last_request.text
    await eventually(lambda: not files_holding(bot, "quokka"))

    model.script(Reply(first := Gate(), "Late."), Reply(second := Gate(), "Late."))
    running = await room.say("What day is it?")
    await first.reached()
    edit = await room.edit(running, "What year is it?")
    await second.reached()
    await room.redact(edit)
    assert (await room.answer_to(running)).text == "You said: What day is it?"
    await room.ask("/clear")
    # Erasures are dealt with in order, so any of that answer would have come first.
    await room.redact(question)
    [archive] = bot.vault.rglob("*.md")
    await eventually(lambda: "Hello" not in archive.read_text().partition("What did")[0])
    assert "You said: What day is it?" in archive.read_text()


async def test_corrections_after_undo_and_after_tool_work(room, model):
    first = await room.say("one")
    await room.answer_to(first)
    await room.ask("two")
    await room.ask("/undo")
    assert (await room.ask("/retry")).text == "You said: one"
    await room.ask("three")
    await room.ask("/undo")
    assert (await room.answer_to(await room.edit(first, "uno"))).text == "You said: uno"
    assert model.last_request.dialogue == [("user", "uno")]

    model.script(Reply("Let me look. ", gate := Gate(), Call("current_time")), "Noon.")
    asked = await room.say("What time is it?")
    sealed = await room.wait_for(lambda m: m.text == "Let me look.")
    gate.open()
    assert (await room.answer_to(asked)).event_id != sealed.event_id
    model.script("At the clock.")
    thread = room.thread_from(sealed)
    await thread.ask("Where?")
    assert [text for _, text in model.last_request.dialogue] == [
        "What time is it?",
        "Let me look.",
        "Where?",
    ]
    await room.redact(asked)
    await room.ask("/system")
    await thread.ask("And now?")
    assert "Let me look" not in model.last_request.text


async def test_redacting_one_of_two_questions_leaves_the_other_answered(room, bot, model):
    model.script(Reply(gate := Gate(), "First."), Reply("About quokkas. ", Gate()))
    await room.say("one")
    await gate.reached()
    regret, kept = await room.say("My pin is quokka"), await room.say("What day is it?")
    assert "2 more waiting" in (await room.ask("/status")).text
    gate.open()
    draft = await room.wait_for(lambda m: m.text == "About quokkas.")
    await room.redact(regret)
    answer = await room.answer_to(kept)
    assert (answer.event_id, answer.text) == (draft.event_id, "You said: What day is it?")
    assert "quokka" not in model.last_request.text

    model.script(Reply("About wombats. ", Gate()))
    await room.say("/retry")
    draft = await room.wait_for(lambda m: m.text == "About wombats.")
    await room.redact(kept)
    await room.wait_for(lambda m: (m.event_id, m.text) == (draft.event_id, "Stopped."))

    model.script(Reply("About numbats. ", Gate()))
    alone = await room.say("And numbats?")
    draft = await room.wait_for(lambda m: m.text == "About numbats.")
    await room.redact(alone)
    await room.wait_for(lambda m: (m.event_id, m.text) == (draft.event_id, "Stopped."))
    await eventually(lambda: not any(files_holding(bot, w) for w in ("quokka", "wombat", "numbat")))


async def test_a_message_refused_for_its_size_is_answered_once_shortened(alice, new_bot):
    room = await alice.room(await new_bot({"models": {"default": {"context_tokens": 2048}}}))
    question = await room.say("word " * 5000)
    assert "room for only" in (await room.answer_to(question)).text
    assert (await room.answer_to(await room.edit(question, "word"))).text == "You said: word"
