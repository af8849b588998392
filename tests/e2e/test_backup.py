"""What happens to conversations when the disk fails, and when a backup takes its place."""

import asyncio
import itertools
import resource
import shutil

from tests.support.model import Gate


async def test_a_backup_taken_under_load_carries_on_and_repeats_nothing(
    bot, alice, model, tmp_path
):
    room = await alice.room(bot, encrypted=True)
    trip = await room.thread("We leave on Friday")
    busy = [await room.thread() for _ in range(3)]
    asked, enough = [], asyncio.Event()

    async def ask(thread, text):
        question = await thread.say(text)
        asked.append((thread, question))
        await thread.answer_to(question)

    async def chatter(number, thread):
        for count in itertools.count():
            await ask(thread, f"Question {number}.{count}")
            if enough.is_set():
                return

    model.script(gate := Gate())
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(ask(trip, "This one is with the model during the backup"))
        await gate.reached()
        for number, thread in enumerate(busy):
            tasks.create_task(chatter(number, thread))
        done = await bot.cli("backup", tmp_path / "backup")
        enough.set()
        gate.open()
    assert done.returncode == 0, done.stderr
    await ask(trip, "We go by train")
    # The backup has none of this room's keys.
    busy.append(await (await alice.room(bot, encrypted=True)).thread())
    await ask(busy[-1], "In a room that is newer than the backup")
    assert await bot.stop() == 0

    shutil.rmtree(bot.state)
    done = await bot.cli("restore", tmp_path / "backup")
    assert done.returncode == 0, done.stderr
    missed = await trip.say("Sent while it was down")
    before = len(model.requests)
    await bot.start()

    await trip.answer_to(missed)
    assert (await trip.ask("When and how do we go?")).encrypted
    history = model.last_request.text.split("\n")
    for said in ("We leave on Friday", "We go by train", "You said: We go by train"):
        assert history.count(said) == 1
    # A session works in order, so once these are answered nothing older is still to come.
    for thread in busy:
        await ask(thread, "The last question")
    for thread, question in [*asked, (trip, missed)]:
        assert len(await thread.answers_to(question)) == 1
    assert len(model.requests) - before == 2 + len(busy)
    assert not [
        m.text
        for t in (trip, *busy)
        for m in await t.messages(bot.user_id)
        if m.msgtype != "m.text"
    ]


async def test_a_failing_disk_stops_the_bot_and_loses_nothing(bot, room, model):
    await room.ask("We leave on Friday")
    # No file can grow past this, which is how a full disk looks, though the log still has room.
    size = min((bot.state / "cornbot.db-wal").stat().st_size, 2**16)
    resource.prlimit(bot.process.pid, resource.RLIMIT_FSIZE, (size, size))
    question = await room.say("When do we leave?")
    assert await bot.exited() == 1
    assert "space" in bot.log.splitlines()[-1]

    await bot.start()
    await room.answer_to(question)
    assert await bot.stop() == 0

    for content in (b"corrupt " * 1000, b""):
        (bot.state / "cornbot.db").write_bytes(content)
        await bot.start(wait=False)
        assert await bot.exited() == 1
        assert "cornbot restore" in bot.log.splitlines()[-1]
        assert "Traceback" not in bot.log

    for damaged in bot.state.glob("cornbot.db*"):
        damaged.unlink()
    await bot.start()
    await room.ask("When was that?")
    assert "Friday" in model.last_request.text
    assert len(await room.answers_to(question)) == 1
