"""Which prompt, model and persona apply, and where a lock holds."""

from pathlib import Path

import pytest

from cornbot.config.consistency import inconsistencies
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.session_types import session_key
from cornbot.db import room_successors, rooms, sessions
from cornbot.db.sqlite import SqliteDatabase
from cornbot.sessions import preferences

BOT, PARENT, KIM, ROOM = "@bot:home", "@parent:home", "@kim:home", "!kid:home"
LOCK = {"persona": "tutor", "locked": True}
TUTOR, DEFAULT = ("Give hints.", "small"), ("Be brief.", "default")


def configure(**tables):
    model = {"provider": "ollama", "name": "llama"}
    return Settings.model_validate(
        {
            "matrix": {"user_id": BOT},
            "access": {"operators": [PARENT]},
            "models": {"default": model, "small": model, "large": model},
            "chat": {"system_prompt": "Be brief."},
            "storage": {"dir": Path("state"), "vault": Path("vault")},
            "personas": {
                "tutor": {"system_prompt": "Give hints.", "model": "small", "voice": "nova"},
                "pirate": {"system_prompt": "Arr."},
            },
            **tables,
        }
    )


@pytest.fixture
async def db(tmp_path):
    db = await SqliteDatabase.open(tmp_path, Clock())
    yield db
    await db.close()


def session(tx, room=ROOM, thread=None):
    sessions.ensure(tx, session_key(room, thread), room, thread)
    return sessions.get(tx, session_key(room, thread))


def applied(tx, settings, room=ROOM, thread=None, asker=None):
    found = session(tx, room, thread)
    return (
        preferences.system_prompt(tx, settings, found, asker),
        preferences.model_label(tx, settings, found, asker),
    )


def choose_everything(tx, user, thread=None):
    key = session(tx, ROOM, thread).key
    sessions.set_system_prompt(tx, key, "Do my homework.", user)
    sessions.set_model(tx, key, "large", user)
    sessions.set_persona(tx, key, "pirate", user)


def set_membership(tx, user, membership):
    rooms.put_state(tx, ROOM, "m.room.member", user, user, {"membership": membership})


async def test_a_threads_persona_replaces_the_rooms_whole(db):
    def check(tx):
        settings, thread = configure(rooms={ROOM: {"persona": "tutor"}}), session(tx, ROOM, "$t")
        assert applied(tx, settings, thread="$t") == TUTOR
        assert preferences.persona_voice(tx, settings, thread, KIM) == "nova"
        sessions.set_system_prompt(tx, session(tx).key, "Rhyme.", KIM)
        assert applied(tx, settings, thread="$t") == ("Rhyme.", "small")
        sessions.set_persona(tx, thread.key, "pirate", KIM)
        assert applied(tx, settings, thread="$t") == ("Arr.", "default")
        sessions.set_persona(tx, thread.key, "no longer configured", KIM)
        assert applied(tx, settings, thread="$t") == ("Rhyme.", "small")

    await db.write(check)


@pytest.mark.parametrize("thread", [None, "$t"])
async def test_only_an_operators_choices_outlast_a_lock(db, thread):
    def check(tx):
        locked, chosen = configure(rooms={ROOM: LOCK}), ("Do my homework.", "large")
        for user, expected in ((PARENT, chosen), (KIM, TUTOR), (None, TUTOR)):
            choose_everything(tx, user, thread)
            assert applied(tx, locked, thread="$t") == expected
            assert applied(tx, configure(), thread="$t") == chosen

    await db.write(check)


async def test_a_users_lock_holds_until_an_operator_has_joined(db):
    def check(tx):
        settings = configure(users={KIM: LOCK})

        def state(asker=None):
            return preferences.is_locked(tx, settings, ROOM, asker), applied(
                tx, settings, asker=asker
            )

        assert state() == (False, DEFAULT)
        assert state(asker=KIM) == (True, TUTOR)
        set_membership(tx, KIM, "join")
        set_membership(tx, PARENT, "invite")
        assert state(asker="@friend:home") == (True, TUTOR)
        set_membership(tx, PARENT, "join")
        assert state(asker=KIM) == (False, DEFAULT)

    await db.write(check)


async def test_segments_topics_and_upgrades_follow_a_locked_room(db):
    def check(tx):
        settings = configure(rooms={ROOM: LOCK, "!freed:home": {"locked": False}})
        room_successors.add(tx, "!new:home", ROOM, is_upgrade=True)
        room_successors.add(tx, "!topic:home", "!adults:home")
        for room in ("!segment:home", "!topic:home", "!freed:home"):
            room_successors.add(tx, room, ROOM)
        for room in ("!new:home", "!segment:home", "!topic:home"):
            assert preferences.is_locked(tx, settings, room)
            assert applied(tx, settings, room, "$t") == TUTOR
        assert not preferences.is_locked(tx, settings, "!freed:home")
        assert not preferences.is_locked(tx, settings, "!adults:home")
        sessions.set_persona(tx, session(tx).key, "pirate", PARENT)
        assert applied(tx, settings, "!segment:home") == ("Arr.", "default")

    await db.write(check)


async def test_an_erased_users_id_leaves_the_sessions(db):
    def check(tx):
        choose_everything(tx, KIM)
        assert KIM in repr(session(tx))
        sessions.remove_setter(tx, KIM)
        assert KIM not in repr(session(tx))

    await db.write(check)


@pytest.mark.parametrize(
    ("tables", "text"),
    [
        ({"rooms": {ROOM: {"persona": "tuter"}}}, 'Did you mean "tutor"?'),
        ({"users": {KIM: {"persona": "coach"}}}, "there is no [personas.coach]"),
        ({"users": {PARENT: {"locked": True}}}, "is an operator"),
        ({"personas": {"poet": {"model": "larg"}}}, 'Did you mean "large"?'),
        ({"personas": {"Reset": {}}}, "needs a name"),
    ],
)
def test_a_persona_or_lock_that_could_not_work_is_refused(tables, text):
    [problem] = inconsistencies(configure(**tables))
    assert text in str(problem)
