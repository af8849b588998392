"""Memory through a running bot. tests/features/memory/ has the variations."""

import tarfile

from tests.conftest import BOTS
from tests.support.cluster import Worker
from tests.support.model import Call, Reply
from tests.support.state_files import files_holding
from tests.support.waiting import eventually

ON = {"memory": {"default": "on"}}


async def given(room, model, question, **how):
    """Ask in a new thread, and return the old messages that the model got."""
    await (await room.thread()).ask(question, **how)
    return model.last_request.context


async def test_a_new_thread_knows_what_its_people_could_read_and_no_more(
    new_bot, alice, bob, new_person, model, tmp_path
):
    carol = await new_person("carol")
    access = {"users": [bob.user_id, carol.user_id]}
    bot = await new_bot({**ON, "access": access, "chat": {"greeting": True}})
    family = await alice.room(bot, bob)
    await family.set_state("m.room.history_visibility", {"history_visibility": "joined"})
    alices, bobs, carols = [await person.room(bot) for person in (alice, bob, carol)]
    await alices.wait_for(lambda message: "I remember" in message.text)

    said = await family.say("Mia is allergic to cashews")
    model.script("Yes.")
    await family.ask("Noted?", mention=bot)
    await alices.ask("Mia's birthday present is a telescope")
    thread = await bobs.thread()
    await thread.ask("What is Mia allergic to?")
    assert "Mia is allergic to cashews" in model.last_request.context
    assert "telescope" not in model.last_request.text
    why = await thread.ask("!why")
    assert "cashews" in why.text and "matrix.to" in why.text
    await thread.ask("Thanks!")
    assert "cashews" not in model.last_request.text
    assert "telescope" not in await given(family, model, "Mia's present?", mention=bot)
    assert "cashews" in (await alices.ask("!recall allergies of Mia")).text

    # The room hides its history, so a newcomer is given only what is said after they came.
    await family.invite(carol)
    await family.ask("Mia loves mangoes", mention=bot)
    context = await given(carols, model, "What does Mia love, and what is she allergic to?")
    assert "mangoes" in context and "cashews" not in context
    assert "moderator" in (await family.seen_by(bob).ask("!memory off")).text
    assert "moderator" in (await family.seen_by(bob).ask("!forget this")).text

    await family.edit(said, "Mia is allergic to qzxjwvk")
    await family.ask("!status")
    context = await given(alices, model, "What is Mia allergic to?")
    assert "qzxjwvk" in context and "cashews" not in context
    assert "search.db" in [path.name for path in files_holding(bot, "zxjwvk")]
    await family.redact(said)
    await eventually(lambda: not files_holding(bot, "zxjwvk"))

    await alices.ask("!forget this")
    assert "telescope" not in await given(alices, model, "What is the birthday present?")
    await bobs.ask("!memory read")
    await bobs.ask("My locker code is nutmeg")
    await bobs.ask("!clear")
    await bobs.ask("!memory on")
    (bot.state / "search.db").write_bytes(b"rubbish" * 1000)
    result = await bot.cli("reindex")
    assert result.returncode == 0 and "complete" in result.stdout, result.stderr
    context = await given(bobs, model, "What is my locker code? What does Mia love?")
    assert "mangoes" in context and "nutmeg" not in context

    assert (await bot.cli("backup", tmp_path / "backup")).returncode == 0
    with tarfile.open(tmp_path / "backup") as backup:
        assert not [name for name in backup.getnames() if "search.db" in name]


async def test_a_worker_is_given_the_gateways_memory(new_bot, alice, model, database_url, request):
    gateway = await new_bot({**ON, "storage": {"database_url": database_url}})
    worker = Worker(gateway, "one")
    request.node.stash[BOTS].append(worker)
    await worker.start()
    room = await alice.room(gateway)
    await room.thread("Mia is allergic to cashews")
    model.script(Reply(Call("recall", {"query": "cashew"})), "Cashews.")
    thread = await room.thread("What is Mia allergic to?")
    assert "Mia is allergic to cashews" in model.last_request.context
    assert "Mia is allergic to cashews" in model.last_request.results[0].text
    assert "cashews" in (await thread.ask("!why")).text


async def test_a_sync_that_repeats_the_join_of_someone_who_left_gives_them_nothing(
    new_bot, alice, bob, model, proxy
):
    bot = await new_bot({**ON, "access": {"users": [bob.user_id]}})
    family, bobs = await alice.room(bot, bob), await bob.room(bot)
    [join] = [e for e in await family.request("GET", "state") if e["state_key"] == bob.user_id]
    await family.ask("Mia is allergic to cashews", mention=bot)
    assert "cashews" in await given(bobs, model, "What is Mia allergic to?")
    await bob.sees(family).leave()
    await family.ask("Bob's present is a telescope", mention=bot)

    # Synapse sends this after a message that was sent at the same moment as the leave.
    outdated = {"rooms": {"join": {family.id: {"state": {"events": [join]}}}}}

    def is_sync(request):
        outdated["next_batch"] = request.query.get("since")
        return request.path.endswith("/sync")

    fault = proxy.inject(is_sync, status=200, body=outdated)
    await family.ask("Are you there?", mention=bot)
    await eventually(lambda: fault.hits)
    await family.ask("And now?", mention=bot)
    assert "telescope" not in await given(bobs, model, "What is Bob's present?")
