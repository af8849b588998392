"""Who is given which message, compared with a plain replay of the rooms' histories."""

import asyncio
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cornbot.core.iso_times import iso
from cornbot.core.session_types import Entry, session_key
from cornbot.db import queue, room_successors, rooms, sessions, transcript
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.state_events import FOLD
from cornbot.sessions.model_privacy import may_embed
from tests.features.memory.harness import ANN, BEN, BOT, HOME, edit_of, open_harness, settings_for

ROOMS, PEOPLE = ["!a:x", "!b:x", "!c:x"], [ANN, BEN, "@cy:x"]
FAMILY = "!family:x"


@dataclass
class RoomModel:
    members: dict = field(default_factory=dict)
    history: str = "shared"
    join_rule: str = "invite"
    encrypted: bool = False
    bridged: bool = False
    has_bot: bool = True
    modes: dict = field(default_factory=dict)
    was_ever_hidden: bool = False

    def having(self, *memberships):
        return {user for user, membership in self.members.items() if membership in memberships}

    def mode(self, thread):
        return self.modes.get(thread, self.modes.get(None, "on"))


@dataclass
class Said:
    room: str
    thread: str | None
    present: set
    was_hidden: bool
    was_read_only: bool


def may_offer(world, said, room, limits, *, unasked):
    here, there = world[room], world[said.room]
    audience = here.having("join", "invite")
    if said.was_read_only or (unasked and there.mode(said.thread) == "off"):
        return False
    if any(allowed is not None and said.room not in allowed for allowed in limits):
        return False
    if said.was_hidden and not audience <= said.present:
        return False
    is_open = here.join_rule != "invite" or here.history == "world_readable" or here.bridged
    return said.room == room or (not is_open and there.has_bot and audience <= there.having("join"))


rooms_, people, threads = (
    st.sampled_from(ROOMS),
    st.sampled_from(PEOPLE),
    st.sampled_from([None, "$t"]),
)
says = st.tuples(st.just("say"), rooms_, threads)
memberships = st.sampled_from(["join", "join", "invite", "leave", "ban"])
histories = st.sampled_from(["shared", "joined", "invited", "world_readable", "nonsense"])
steps = st.one_of(
    says,
    st.tuples(st.just("member"), rooms_, people, memberships),
    st.tuples(st.just("history"), rooms_, histories),
    st.tuples(st.just("join_rule"), rooms_, st.sampled_from(["invite", "public", "knock"])),
    st.tuples(st.sampled_from(["encrypt", "encrypt", "bridge", "bot_leaves"]), rooms_),
    st.tuples(st.just("mode"), rooms_, threads, st.sampled_from(["on", "read", "off"])),
    st.tuples(st.just("clear"), rooms_, threads),
)
limits = st.none() | st.lists(rooms_, min_size=1, unique=True)


async def play(harness, world, said, step):
    action, room, *details = step
    model = world[room]
    match action:
        case "say":
            hidden = model.encrypted or model.history not in ("shared", "world_readable")
            mode = model.mode(details[0])
            said.append(Said(room, details[0], model.having("join"), hidden, mode == "read"))
            await harness.say(f"secret n{len(said) - 1}n", room=room, thread=details[0])
        case "member":
            model.members[details[0]] = details[1]
            await harness.set_member(room, *details)
        case "history":
            model.history, model.was_ever_hidden = details[0], True
            await harness.set_state(
                room, "m.room.history_visibility", {"history_visibility": details[0]}
            )
        case "join_rule":
            model.join_rule = details[0]
            await harness.set_state(room, "m.room.join_rules", {"join_rule": details[0]})
        case "encrypt":
            model.encrypted = model.was_ever_hidden = True
            await harness.set_state(
                room, "m.room.encryption", {"algorithm": "m.megolm.v1.aes-sha2"}
            )
        case "bridge":
            model.bridged = True
            await harness.set_state(room, "m.bridge", {"protocol": {"id": "irc"}}, "irc")
        case "bot_leaves":
            model.has_bot = False
            await harness.write(lambda tx: rooms.set_membership(tx, room, "leave"))
        case "mode":
            model.modes[details[0]] = details[1]
            await harness.set_mode(details[1], room, details[0])
        case "clear":
            await harness.clear(room, details[0])


async def check_history(folder, founders, history, model_rooms):
    models = {
        label: {"provider": "ollama", "name": label, "rooms": allowed}
        for label, allowed in zip(("default", "spare"), model_rooms, strict=True)
    }
    async with open_harness(folder, models=models) as harness:
        world, said = {}, []
        for room, members in zip(ROOMS, founders, strict=True):
            world[room] = RoomModel(dict.fromkeys(members, "join"))
            await harness.add_room(room, *sorted(members))
        for number, (step, say) in enumerate(history):
            await play(harness, world, said, step)
            await play(harness, world, said, say)
            if number == len(history) // 2:
                await harness.memory.indexer.update()
        for room in (room for room in ROOMS if world[room].having("join")):
            for ask, unasked in ((harness.given, True), (harness.recalled, False)):
                text = await ask("secret", room=room, labels=("default", "spare"))
                offered = set(map(int, re.findall(r"secret n(\d+)n", text)))
                allowed = {
                    number
                    for number, each in enumerate(said)
                    if may_offer(world, each, room, model_rooms, unasked=unasked)
                }
                assert offered <= allowed
                # Where no time is in doubt, a search that offered nothing would be wrong too.
                if unasked and world[room].mode("$new") != "off":
                    assert {
                        n for n in allowed if not world[said[n].room].was_ever_hidden
                    } <= offered


# Shrinking would open thousands of databases.
@settings(max_examples=40, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    st.lists(st.sets(people, min_size=1), min_size=3, max_size=3),
    st.lists(st.tuples(steps, says), min_size=6, max_size=16),
    st.tuples(limits, limits),
)
def test_no_message_is_offered_to_someone_who_could_not_read_it(founders, history, model_rooms):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check_history(Path(folder), founders, history, model_rooms))


async def encrypted_family(harness):
    await harness.add_room(FAMILY, BEN)
    await harness.set_state(FAMILY, "m.room.encryption", {"algorithm": "m.megolm.v1.aes-sha2"})


async def test_whoever_comes_back_is_given_nothing_from_while_they_were_away(harness):
    await encrypted_family(harness)
    for membership in ("join", "leave", "join"):
        await harness.set_member(FAMILY, ANN, membership)
        await harness.say(f"The code after the {membership} is {harness.new_id()}", room=FAMILY)
    await harness.set_state(
        FAMILY, "m.room.member", {"membership": "join", "displayname": "A"}, ANN
    )
    record = await harness.given("the code")
    assert record.count("after the join") == 2 and "leave" not in record


@pytest.mark.parametrize("was_away", [False, True])
@pytest.mark.parametrize("change", ["edit", "edit while memory is off", "end of an answer"])
async def test_text_that_a_message_gains_later_is_only_for_those_who_were_there(
    harness, change, was_away
):
    await encrypted_family(harness)
    await harness.set_member(FAMILY, ANN)
    sender = BOT if change == "end of an answer" else BEN
    event = await harness.say("The code is not known yet", room=FAMILY, sender=sender)
    assert "not known yet" in await harness.given("the code")

    def gain_text(tx):
        if sender == BOT:
            harness.memory.on_run_end(tx, SimpleNamespace(session=FAMILY, message_id=event))
        else:
            harness.deliver(tx, FAMILY, BEN, "m.room.message", edit_of(event, "The code is 4711"))
        transcript.set_text(tx, FAMILY, event, "The code is 4711")
        sessions.touch(tx, FAMILY)

    if was_away:
        await harness.set_member(FAMILY, ANN, "leave")
    harness.configure(memory={"default": "off" if "off" in change else "on"})
    await harness.write(gain_text)
    harness.configure()
    if was_away:
        await harness.set_member(FAMILY, ANN)
    for _ in ("live", "archived"):
        assert ("4711" in await harness.given("the code")) is not was_away
        await harness.clear(FAMILY)


async def test_an_edit_of_an_archived_message_is_not_for_someone_who_was_away(harness):
    await encrypted_family(harness)
    await harness.set_member(FAMILY, ANN)
    event = await harness.say("The code is 1", room=FAMILY, sender=BEN)
    await harness.clear(FAMILY)
    assert "is 1" in await harness.given("the code")
    await harness.set_member(FAMILY, ANN, "leave")
    edit = edit_of(event, "The code is 4711")
    await harness.write(lambda tx: harness.deliver(tx, FAMILY, BEN, "m.room.message", edit))
    await harness.set_member(FAMILY, ANN)
    assert "4711" not in await harness.given("the code")


@pytest.mark.parametrize("delay", ["queued", "undecryptable"])
async def test_a_message_counts_as_said_before_a_join_although_it_is_stored_after(harness, delay):
    await encrypted_family(harness)
    await harness.say("The first code is 1", room=FAMILY)
    if delay == "queued":
        item = queue.QueuedMessage(FAMILY, "$early", queue.ItemKind.QUESTION, BEN, "code 4711")
        await harness.write(lambda tx: queue.add(tx, item))
    await harness.set_member(FAMILY, ANN)
    if delay == "queued":
        entry = Entry("$early", "user", item.text, BEN, event_id="$early")
        await harness.write(lambda tx: transcript.append(tx, FAMILY, [entry]))
    else:
        await harness.say("code 4711", room=FAMILY, late_s=60)
    await harness.say("The new code is 9", room=FAMILY)
    for _ in ("live", "archived"):
        record = await harness.given("the code")
        assert "is 9" in record and "4711" not in record
        await harness.clear(FAMILY)


async def test_an_import_counts_as_said_when_it_was_imported(harness):
    await encrypted_family(harness)

    def file(name):
        block = Block((f"import-{name}",), "Ben", 1_500_000_000, f"The {name} code", BEN)
        fields = {"imported": iso(harness.clock.time + 1)}
        harness.vault.write(archive_path(FAMILY, name, 0), fields, [block])
        harness.clock.time += 2

    file("earlier")
    await harness.set_member(FAMILY, ANN)
    file("later")
    record = await harness.given("the code")
    assert "# 2017-07-14\n[Ben] The later code" in record and "earlier code" not in record


async def test_on_request_membership_is_enough_for_an_archive_from_before_memory(harness):
    await encrypted_family(harness)
    await harness.set_member(FAMILY, ANN)
    path = harness.vault.folder / archive_path(FAMILY, "old", 0)
    path.parent.mkdir(parents=True)
    path.write_text(
        "<!-- cornbot:begin -->\n### Ben · 2025-01-01 10:00 UTC\n\nSaffron cake\n\n"
        "<!-- cornbot:end $old -->\n"
    )
    assert await harness.given("saffron") == ""
    assert "[Ben] Saffron cake" in await harness.recalled("saffron")
    await harness.set_member(HOME, "@eve:x", "invite")
    assert "Saffron" not in await harness.recalled("saffron")


async def test_an_archive_of_no_room_is_found_only_through_a_trusted_pointer(harness):
    harness.vault.folder.mkdir()
    (harness.vault.folder / "other-tool.md").write_text("Sourdough starter")
    for writer, is_found in (("@eve:x", False), (ANN, True)):
        pointer = (HOME, FOLD, "$root", writer, {"vault": "other-tool.md"})
        await harness.write(lambda tx, pointer=pointer: rooms.put_state(tx, *pointer))
        assert ("[a note] Sourdough" in await harness.recalled("starter")) == is_found
    assert await harness.given("starter") == ""


async def test_an_upgrade_opens_no_old_message_to_the_new_rooms_newcomers(harness):
    new = "!new:x"
    await harness.add_room(FAMILY, ANN)
    await harness.say("The archived code is 1", room=FAMILY)
    await harness.clear(FAMILY)
    await harness.say("The moved code is 2", room=FAMILY)
    await harness.add_room(new, ANN, BEN)
    await harness.add_room("!bens:x", BEN)

    def upgrade(tx):
        sessions.ensure(tx, new, new)
        room_successors.add(tx, new, FAMILY, is_upgrade=True)
        harness.memory.on_session_moved(tx, sessions.get(tx, FAMILY), sessions.get(tx, new))
        transcript.append(tx, session_key(new), transcript.all_messages(tx, FAMILY))
        transcript.reset(tx, FAMILY)

    await harness.write(upgrade)
    await harness.set_member(FAMILY, ANN, "leave")
    await harness.say("The new code is 3", room=new)
    assert re.findall(r"code is (\d)", await harness.given("code")) == ["1", "2", "3"]
    assert re.findall(r"code is (\d)", await harness.given("code", room="!bens:x")) == ["3"]


@pytest.mark.parametrize(
    ("embedder", "rooms_embedded"),
    [
        ({"provider": "openai"}, [FAMILY]),
        ({"provider": "openai", "rooms": ["*"]}, [FAMILY]),
        ({"provider": "openai", "rooms": [HOME]}, []),
        ({"provider": "openai", "base_url": "http://127.0.0.1:9/v1"}, [FAMILY]),
        ({"provider": "openai", "base_url": "http://127.0.0.1:9/v1", "rooms": [HOME]}, [HOME]),
        ({"provider": "ollama", "base_url": "https://ollama.example.org"}, [FAMILY]),
        ({"provider": "ollama"}, [HOME, FAMILY]),
        ({"provider": "local", "rooms": [HOME]}, [HOME]),
    ],
)
def test_a_room_kept_to_a_local_model_goes_to_no_hosted_embedder(
    tmp_path, embedder, rooms_embedded
):
    models = {
        "default": {"provider": "anthropic", "name": "hosted", "rooms": [FAMILY]},
        "local": {"provider": "ollama", "name": "small"},
    }
    memory = {"embeddings": {"name": "e", **embedder}}
    configured = settings_for(tmp_path, models=models, memory=memory)
    assert [room for room in (HOME, FAMILY) if may_embed(configured, room)] == rooms_embedded
