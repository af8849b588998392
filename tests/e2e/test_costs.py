"""What keeps a bot's bill and its data within bounds."""

import json

from tests.support.model import Fail, Gate, Reply
from tests.support.timeline import MARK
from tests.support.waiting import eventually


async def is_answering(room):
    return "Now: answering" in (await room.ask("/status")).text


async def test_usage_is_counted_and_daily_budgets_hold(alice, bob, new_bot, model):
    capped = await alice.room(name="Capped")
    bot = await new_bot(
        {
            "limits": {"daily_tokens_per_user": 5000},
            "rooms": {capped.id: {"daily_tokens": 1000}},
            "models": {"dear": model.table("openai", daily_tokens=500)},
        }
    )
    await capped.invite(bot)
    await bob.set_name("Bob")
    alices, bobs = await alice.room(bot), await bob.room(bot)
    await alices.ask("/model dear")
    for room, tokens, setting in [
        (bobs, 5000, "limits.daily_tokens_per_user"),
        (capped, 1000, "This room has used its 1,000"),
        (alices, 500, "models.dear.daily_tokens"),
    ]:
        model.script(Reply("Fine.", usage=(tokens - 100, 100)))
        assert (await room.ask("One")).text == "Fine."
        refusal = await room.ask("Two")
        assert refusal.msgtype == "m.notice" and setting in refusal.text
    assert len(model.requests) == 3

    own = (await capped.ask("/usage")).text
    assert "You today: 1,500 of 5,000 tokens (1,300 in, 200 out), 2 turns" in own
    assert "This room today: 1,000 of 1,000" in own and "You on dear, 30 days: 500" in own
    everyone = (await alices.ask("/usage all")).text
    for line in ("Bob: 5,000", "Chat with Bob: 5,000", "Capped: 1,000", "default: 6,000"):
        assert line in everyone
    assert "Only an operator" in (await bobs.ask("/usage all")).text


async def test_a_monthly_budget_warns_the_operator_and_then_refuses(alice, bob, new_bot, model):
    priced = model.table("anthropic", input_price=3.0, output_price=15.0)
    bot = await new_bot(
        {"models": {"default": priced}, "users": {bob.user_id: {"monthly_cost": 1.0}}}
    )
    await bob.set_name("Bob")
    alices, bobs = await alice.room(bot), await bob.room(bot)
    await alices.ask("!usage")
    model.script(Reply("One.", usage=(100_000, 40_000)), Reply("Two.", usage=(50_000, 10_000)))
    await bobs.ask("First")
    warning = await alices.wait_for(lambda message: "monthly budget" in message.text)
    assert "of Bob is at 90%: $0.90 of $1.00" in warning.text and warning.msgtype == "m.text"
    assert (await bobs.ask("Second")).text == "Two."
    assert "your monthly_cost" in (await bobs.ask("Third")).text and len(model.requests) == 2
    assert "cost $1.20 of $1.00" in (await bobs.ask("!usage")).text

    report = json.loads((await bot.cli("usage", "--json")).stdout)
    assert [(row["name"], row["cost"]) for row in report["by_user"]] == [("Bob", 1.2)]
    for room, count in ((alices, 1), (bobs, 0)):
        assert sum("monthly budget" in each.text for each in await room.messages()) == count


async def test_a_room_kept_local_never_reaches_the_cloud(alice, bob, new_bot, model):
    work = await alice.room(bob)
    cloud = model.table("anthropic", users=[alice.user_id], rooms=[work.id])
    bot = await new_bot(
        {"models": {"cloud": cloud, "default": {"fallback": "cloud", "retries": 0}}, "web": {}}
    )
    await work.invite(bot)
    home = await alice.room(bot)
    assert "can't use a model of that name" in (await home.ask("/model cloud")).text
    model.script(Fail(500))
    assert (await home.ask("My diary")).msgtype == "m.notice"
    await work.ask("/model cloud")
    assert "not open to you" in (await bob.sees(work).ask("Me too", mention=bot)).text
    assert [request.provider for request in model.requests] == ["ollama"]

    await work.ask("First", mention=bot)
    await work.ask("Second", mention=bot)
    first, second = model.requests[-2:]
    assert first.provider == "anthropic" and "cache_control" in str(second.body)
    assert (first.system, first.tools) == (second.system, second.tools) and first.tools
    assert second.dialogue[: len(first.dialogue)] == first.dialogue


async def test_rate_limits_a_fair_queue_and_the_loop_guard(alice, bob, new_bot, model):
    limits = {"turns_per_minute": 2, "waiting_messages": 2}
    bot = await new_bot({"limits": limits, "models": {"default": {"max_concurrent": 1}}})
    alices, bobs = await alice.room(bot), await bob.room(bot)

    model.script(gate := Gate())
    await alices.say("Alice 0")
    await gate.reached()
    threads = [await alices.thread() for _ in range(3)]
    asked = [await thread.say(f"Alice {n}") for n, thread in enumerate(threads, 1)]
    await bobs.say("Bob")
    await eventually(lambda: is_answering(bobs))
    waiting = [await alices.say(f"More {n}") for n in range(3)]
    assert "limits.waiting_messages" in (await alices.answer_to(waiting[2])).text
    gate.open()
    for event in (*asked, waiting[1]):
        await alices.answer_to(event)
    assert [request.question for request in model.requests].index("Bob") <= 2
    assert model.most_in_flight == 1

    answers = [await bobs.ask(f"Again {n}") for n in range(2)]
    assert "limits.turns_per_minute" in answers[-1].text

    echo = {MARK: {"kind": "answer", "inputs": [], "final": True}}
    answers = [await threads[0].ask(f"Beep {n}", **echo) for n in range(6)]
    assert [answer.msgtype for answer in answers] == ["m.text"] * 5 + ["m.notice"]
    assert "two bots" in answers[-1].text and "Beep 5" not in model.last_request.text
    unanswered = await threads[0].say("Beep " * 1000, **echo)
    assert (await threads[0].ask("A person again")).msgtype == "m.text"
    assert not await threads[0].answers_to(unanswered)
