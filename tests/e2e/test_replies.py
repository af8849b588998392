"""How an answer, or a failure, appears in the room."""

from tests.support.model import Cut, Fail, Gate, Reply, Think
from tests.support.waiting import eventually


async def test_every_answer_turns_the_old_push_rules_off(alice, room, model):
    await alice.set_name("Ms Liddell")
    await room.ask("I have a new name")
    model.script("Hello.", "Hello, ms liddell.", f"Hello, {alice.user_id[1:].partition(':')[0]}.")
    answers = [await room.ask("Greet me") for _ in range(3)]
    assert [answer.content["m.mentions"] for answer in answers] == [{}, {}, {}]


async def test_a_quick_answer_is_one_event_and_a_slow_one_grows_by_edits(proxy, room, bot, model):
    model.script(Reply(Think("Private reasoning"), "**Hello** @room <script>x</script>"))
    quick = await room.ask("Hi")
    assert quick.edits == []
    assert "<strong>Hello</strong>" in quick.html
    assert "<script>" not in quick.html
    assert "@room" not in quick.text
    assert quick.content["m.mentions"] == {}
    assert "Private reasoning" not in str(await room.events())

    thread = await room.thread()
    model.script(Reply("One. Tw", first := Gate(), "o. ", second := Gate(), "Three."))
    question = await thread.say("Count")
    draft = await thread.wait_for(lambda m: m.sender == bot.user_id)
    assert draft.event["content"]["body"] == "One."
    assert draft.relation["m.in_reply_to"] == {"event_id": question}
    await eventually(lambda: any(r.json["typing"] for r in proxy.seen("PUT .*/typing/")))
    await eventually(lambda: proxy.seen("POST .*/receipt/m.read/"))
    first.open()
    await thread.wait_for(lambda m: m.text.strip() == "One. Two.")
    second.open()
    final = await thread.answer_to(question)
    assert (final.event_id, final.text) == (draft.event_id, "One. Two. Three.")
    await eventually(lambda: not proxy.seen("PUT .*/typing/")[-1].json["typing"])


async def test_a_long_answer_is_split_without_breaking_its_code(alice, bot, model):
    room = await alice.room(bot, encrypted=True)
    lines = [f"print('<line {number} & é>')" for number in range(3000)]
    model.script(
        Reply("Here it is. ", gate := Gate(), "\n\n```python\n" + "\n".join(lines) + "\n```")
    )
    question = await room.say("Write it")
    await room.wait_for(lambda m: m.text == "Here it is.")
    gate.open()
    await room.wait_for(lambda m: lines[-1] in m.text)
    parts = await room.answers_to(question)
    assert len(parts) > 2
    assert all(part.text.count("```") % 2 == 0 for part in parts)
    shown = [line for part in parts for line in part.text.splitlines() if line.startswith("print")]
    assert shown == lines


async def test_drafts_never_spend_what_final_texts_need(proxy, alice, new_bot, model, synapse):
    bot = await new_bot(rate_limited=True)
    room = await alice.room(bot)
    model.default = Reply(*["A sentence. "] * 35, pace=0.1)
    answers = [await room.ask(f"Question {number}") for number in range(3)]
    assert answers[0].edits
    assert {request.status for request in proxy.seen("PUT .*/send/")} == {200}


async def test_a_rate_limit_delays_an_answer_but_loses_none(proxy, room, bot, model):
    threads = [await room.thread() for _ in range(3)]
    limit = proxy.inject("PUT .*/send/", status=429, times=4)
    questions = [await thread.say("Hello") for thread in threads]
    for question in questions:
        await room.answer_to(question)
    assert limit.hits == 4
    assert len(await room.messages(bot)) == 3


async def test_a_long_silence_brings_one_notice_and_the_answer_is_a_new_event(room, bot, model):
    model.script(Reply(Think("Hm"), gate := Gate(), "At last."))
    question = await room.say("A hard one")
    notice = await room.wait_for(lambda m: m.sender == bot.user_id)
    assert (notice.msgtype, "thinking" in notice.text) == ("m.notice", True)
    gate.open()
    await room.answer_to(question)
    assert [m.text for m in await room.messages(bot)] == [notice.text, "At last."]


async def test_a_failing_model_is_retried_then_replaced_then_reported(alice, new_bot, model):
    spare = model.table("ollama", name="spare-one", retries=0, context_tokens=2048)
    bot = await new_bot(
        {"models": {"default": {"retries": 1, "fallback": "spare"}, "spare": spare}}
    )
    thread = await (await alice.room(bot)).thread()

    model.script(Reply("Lost words", Cut()), "Second try.")
    assert (await thread.ask("one")).text == "Second try."

    model.script(Fail(500), Fail(429), "From the spare.")
    text = (await thread.ask("two")).text
    assert text.startswith("From the spare.")
    assert '"spare" answered' in text
    assert model.last_request.model == "spare-one"

    model.script(Fail(500), Fail(500), Fail(503))
    question = await thread.say("three")
    notice = await thread.answer_to(question)
    assert (notice.msgtype, notice.thread) == ("m.notice", thread.root)

    model.script("", Reply("Cut sh", finish="length"))
    assert "empty" in (await thread.ask("four")).text
    assert "limit" in (await thread.ask("five")).text
    assert len(await thread.answers_to(question)) == 1

    await thread.ask("/model spare")
    asked = len(model.requests)
    assert "room for only" in (await thread.ask("word " * 5000)).text
    assert len(model.requests) == asked
    await thread.ask("six")
    assert model.last_request.dialogue[0] == ("user", "one")
    assert model.last_request.body["options"]["num_ctx"] == 2048
