"""`cornbot export`, `cornbot forget` and `storage.keep_days`.

Every word that must be erased starts with "bobs", and every word that must stay with "alices".
"""

import json
import re

import pytest

from tests.conftest import BOTS
from tests.support.cluster import Worker, start_all
from tests.support.feature_steps import feature_steps
from tests.support.model import Call, Reply
from tests.support.state_files import stored_text
from tests.support.waiting import eventually


def repeat_newest_marker(request):
    found = re.findall(r"(?:bobs|alices)[a-z]+", request.question)
    return f"{found[-1]}answered" if found else "Noted."


def markers(owner, text):
    return set(re.findall(rf"{owner}[a-z]+", text))


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_forgotten_persons_words_are_nowhere_and_everyone_elses_remain(
    request, database, new_bot, alice, bob, model, tmp_path
):
    url = request.getfixturevalue("database_url") if database == "postgres" else None
    (tmp_path / "notes").mkdir()
    workspace = {"path": tmp_path / "notes", "rooms": ["*"], "worker": url and "w"}
    settings = {"storage": {"database_url": url}, "workspaces": {"notes": workspace}}
    bot = await new_bot({**settings, "memory": {"default": "on"}}, start=False)
    workers = [Worker(bot, "w")] if url else []
    request.node.stash[BOTS].extend(workers)
    await start_all(bot, *workers)
    model.default = repeat_newest_marker

    def stored():
        return stored_text(bot.folder, url) + "".join(worker.log for worker in workers)

    # In a shared room, his words end up in two archives, a quotation, a thread and a tool result.
    shared = await alice.room(bot, bob, encrypted=True)
    archived = await bob.sees(shared).say("bobsarchived", mention=bot)
    await shared.answer_to(archived)
    await shared.ask("alicesarchived", mention=bot)
    await shared.ask("!clear")
    await bob.sees(shared).ask("bobscleared", mention=bot)
    await shared.ask("!clear")
    live = await bob.sees(shared).say("bobslive", mention=bot)
    answer = await shared.answer_to(live)
    await bob.sees(shared).say("bobsremark")
    await shared.ask("alicesreply", mention=bot, reply_to=archived)
    await shared.thread_from(answer).ask("alicesthread", mention=bot)
    assert "bobslive" in model.last_request.text
    model.script(Reply(Call("recall", {"query": "alicesarchived"})), "Found it.")
    await shared.ask("What did we say?", mention=bot)
    await shared.ask("!remember alicesnote")

    # Alone with the bot, he uses each feature. His last turn still waits for an approval.
    direct = await bob.room(bot)
    for command in "!remember bobsnote", "!system bobsprompt":
        await direct.ask(command)
    listing = await direct.ask("!remember")
    assert "bobsnote" in listing.text
    long_file = b"A line of no interest.\n" * 10_000 + b"bobsdocument"
    await direct.answer_to(await direct.upload(long_file, "long.txt", "text/plain"))
    await direct.ask("!note bobsroomnote")
    await direct.answer_to(await direct.upload(b"bobsfile", "bobsname.txt", "text/plain"))
    planted = set()
    for step in feature_steps("store_personal_data"):
        planted |= await step(direct, model)
    chat = {
        "uuid": "m",
        "sender": "human",
        "text": "bobsimport",
        "created_at": "2024-05-01T10:00:00Z",
    }
    conversations = [{"uuid": "c", "name": "bobstitle", "chat_messages": [chat]}]
    (tmp_path / "conversations.json").write_text(json.dumps(conversations))
    imported = await bot.cli("import", "--room", direct.id, "../conversations.json")
    assert imported.returncode == 0, imported.stderr
    model.script(Reply(Call("write_file", {"path": "list.md", "content": "bobscall"})))
    await direct.say("bobspending")
    await direct.wait_for(lambda message: "to approve write_file" in message.text)

    exported = await bot.cli("export", bob.user_id, "../bob.json")
    assert exported.returncode == 0, exported.stderr
    export = (tmp_path / "bob.json").read_text()
    for check in feature_steps("check_export"):
        check(json.loads(export))
    kinds = "archived archivedanswered cleared live liveanswered remark note prompt file"
    planted |= {
        f"bobs{kind}"
        for kind in [*kinds.split(), "document", "roomnote", "import", "pending", "call"]
    }
    assert planted - markers("bobs", export) == set()
    assert markers("alices", export) == set()
    assert (tmp_path / "bob.json").stat().st_mode & 0o777 == 0o600

    if not url:
        declined = await bot.cli("forget", bob.user_id, input="n\n")
        assert declined.returncode == 1 and "notes: 1" in declined.stdout
        for check in feature_steps("check_erasure_preview"):
            check(declined.stdout)
    assert "generation 2" not in bot.log, "Reading must not restart the daemon's workspace"
    assert all(marker in stored() for marker in planted)
    (bot.state / "cornbot.before-0009.db").touch()
    erased = await bot.cli("forget", "--yes", bob.user_id)
    assert erased.returncode == 0, erased.stderr
    assert "homeserver" in erased.stdout and "cornbot.before-0009.db" in erased.stdout
    text = stored()
    assert markers("bobs", text) == set()
    for kept in "archived", "archivedanswered", "reply", "replyanswered", "thread", "note":
        assert f"alices{kept}" in text

    # The homeserver still has his words. Neither a reply nor a new thread brings them back.
    model.requests.clear()
    await shared.ask("And this?", mention=bot, reply_to=live)
    await shared.ask("And that?", mention=bot, reply_to=answer)
    await shared.thread_from(archived).ask("Why?", mention=bot)
    await direct.ask("I am back", reply_to=listing)
    assert "I am back" in model.last_request.text
    assert markers("bobs", "".join(each.text for each in model.requests) + stored()) == set()
    if url:
        return

    assert await bot.stop() == 0
    erased = await bot.cli("forget", shared.id, input="y\n")
    assert erased.returncode == 0, erased.stderr
    assert "alicesarchived" not in stored() and "alicesthread" not in stored()
    assert "I am back" in stored()
    await bot.restart({"storage": {"keep_days": 1e-5}})
    await shared.ask("What now?", mention=bot)
    assert "alicesreply" not in model.last_request.text + stored()
    await eventually(lambda: "I am back" not in stored() and "What now?" not in stored())
