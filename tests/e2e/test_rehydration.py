from cornbot.features.archive.paths import room_folder
from tests.support.lifecycle import FOLD, archive_excerpts
from tests.support.state_files import files_holding
from tests.support.waiting import eventually


def write(bot, path, text, encoding="utf-8"):
    (bot.vault / path).parent.mkdir(parents=True, exist_ok=True)
    (bot.vault / path).write_text(text, encoding=encoding, newline="\r\n")
    return path


async def indexed(room, content):
    thread = await room.thread()
    await room.set_state(FOLD, content, thread.root)
    return thread


def entry(path):
    return {"segment": "!old:localhost", "vault": path}


async def test_an_indexed_thread_gets_the_tail_after_one_state_read(proxy, alice, new_bot, model):
    bot = await new_bot({"fold": {"excerpt_chars": 300}}, start=False)
    lines = "".join(f"### user\nline {n} café\n" for n in range(500))
    path = write(bot, "other-tool/trip.md", f"---\ntags: x\n---\n{lines}", "utf-16")
    room = await alice.room()
    backfilled = await indexed(room, entry(path))
    await backfilled.say("Said before the bot came")
    await bot.start()
    await room.invite(bot)
    await eventually(lambda: files_holding(bot, "Said before the bot came"))
    fresh, plain = await indexed(room, entry(path)), await room.thread()

    for thread in (fresh, backfilled, plain, fresh, backfilled, plain):
        await thread.ask("Where were we?")
        request = model.last_request
        assert len(proxy.seen(lambda r, t=thread: f"/state/{FOLD}/{t.root}" in r.path)) == 1
        assert ("before the bot" in request.text) == (thread is backfilled)
        if thread is plain:
            assert not archive_excerpts(request)
            continue
        [excerpt] = archive_excerpts(request)
        assert request.dialogue[0] == ("user", excerpt) and request.dialogue[1][0] == "assistant"
        assert "left out …]\n" in excerpt and "line 499 café\n" in excerpt
        assert "line 400" not in excerpt

    await room.set_state(FOLD, entry(path), plain.root)
    await plain.ask("And now?")
    assert len(archive_excerpts(model.last_request)) == 1
    await fresh.ask("/clear")
    await room.set_state(FOLD, {**entry(path), "again": True}, fresh.root)
    await fresh.ask("And now?")
    assert not archive_excerpts(model.last_request)
    await fresh.ask("/undo")
    await fresh.ask("/undo")
    await fresh.ask("And now?")
    assert len(archive_excerpts(model.last_request)) == 1


async def test_every_failure_and_forgery_is_answered_unseeded(proxy, room, bot, bob, alice, model):
    own = await bob.room(bot)
    private = write(bot, f"{room_folder(room.id)}/private.md", "SECRET")
    unfiled = write(bot, "unfiled.md", "SECRET")
    (outside := bot.folder / "outside.md").write_text("SECRET")
    (bot.vault / "out.md").symlink_to(outside)
    (bot.vault / room_folder(own.id)).mkdir()
    (bot.vault / (linked := f"{room_folder(own.id)}/link.md")).symlink_to(bot.vault / private)
    shared = await alice.room(bot, bob)

    async def unseeded(thread, warns=True):
        before = bot.log.count("Not seeded")
        answer = await thread.ask("Hello", mention=bot)
        assert answer.msgtype == "m.text" and "SECRET" not in model.last_request.text
        assert (bot.log.count("Not seeded") > before) == warns

    for path in (7, "missing.md", str(outside), "../../outside.md", "out.md", room_folder(room.id)):
        await unseeded(await indexed(room, entry(path)))
    await unseeded(await indexed(room, {"rubbish": []}))
    await unseeded(await indexed(room, {"segment": "!old:localhost"}), warns=False)
    withdrawn = await indexed(room, entry(private))
    [event] = [e for e in await room.request("GET", "state") if e["state_key"] == withdrawn.root]
    await room.request("PUT", "redact", event["event_id"], "withdraw", body={})
    await unseeded(withdrawn, warns=False)
    for path in (private, unfiled, linked):
        await unseeded(await indexed(own, entry(path)))
    await unseeded(await indexed(shared, entry(private)))

    for trouble in ({"status": 500}, {"status": 404, "body": {"from": "a proxy"}}, {"stall": True}):
        thread = await indexed(room, entry(private))
        fault = proxy.inject(f"GET .*/state/{FOLD}/", times=None, **trouble)
        await unseeded(thread)
        await unseeded(thread, warns=False)
        assert fault.hits == 1
        fault.lift()

    mine = write(bot, f"{room_folder(own.id)}/mine.md", "Bob's own words")
    await (await indexed(own, entry(mine))).ask("Hello")
    assert "Bob's own words" in archive_excerpts(model.last_request)[0]

    bot.reload({"fold": {"trusted_writers": [bob.user_id]}})
    await bot.logged("Reloaded")
    await (await indexed(own, entry(unfiled))).ask("Hello")
    assert "SECRET" in archive_excerpts(model.last_request)[0]
