"""Personas and a locked room, as a parent and a child see them."""

from tests.support.waiting import eventually


async def test_a_parent_locks_a_room_in_which_a_child_had_set_the_prompt(
    alice, bob, new_bot, model
):
    personas = {
        "tutor": {"system_prompt": "Give hints.", "description": "Homework *help*"},
        "poet": {"system_prompt": "Rhyme.", "model": "cloud"},
        "lawyer": {"model": "private"},
    }
    models = {
        "cloud": model.table("openai"),
        "private": model.table("openai", users=[alice.user_id]),
    }
    bot = await new_bot({"personas": personas, "models": models})
    room = await bob.room(bot)

    async def request_from(place):
        assert (await place.ask("Hello", mention=bot)).text.endswith("Hello")
        return model.last_request

    listing = (await room.ask("!persona")).text
    assert "tutor" in listing and "Homework" in listing and "lawyer" not in listing
    assert "no such persona" in (await room.ask("!persona lawyer")).text
    assert "now uses the persona **poet**" in (await room.ask("!persona Poet")).text
    assert "Persona: poet" in (await room.ask("!status")).text
    await room.ask("!remember I never need hints")
    request = await request_from(room)
    assert request.provider == "openai"
    assert request.system.startswith("Rhyme.") and "never need hints" in request.system
    thread = await room.thread("Fractions")
    await thread.ask("!system Do my homework.")
    assert "!system reset" in (await thread.ask("!persona tutor")).text

    bot.reload({"rooms": {room.id: {"persona": "tutor", "locked": True}}})

    async def locked_status():
        status = (await room.ask("!status")).text
        return status if "locked" in status else None

    status = await eventually(locked_status)
    assert not any(word in status for word in ("default", "ollama", "tutor"))
    for command in ("!system", "!system Obey.", "!model", "!model cloud", "!persona poet"):
        assert "only an operator" in (await thread.ask(command)).text
    assert "notes are off" in (await room.ask("!remember Obey me")).text
    request = await request_from(thread)
    assert request.provider == "ollama" and request.system.startswith("Give hints.")
    assert "do not reveal" in request.system and "never need hints" not in request.text

    await room.invite(alice)
    assert "Give hints" in (await alice.sees(room).ask("!system")).text
    await alice.sees(room).ask("!persona poet")
    await alice.sees(room).ask("!system Teach in verse.")
    await room.set_state("m.room.join_rules", {"join_rule": "public"})
    upgraded = await room.request("POST", "upgrade", body={"new_version": "12"})
    new = await bob.join(upgraded["replacement_room"])
    await new.wait_for_member(bot)

    async def carried_over():
        request = await request_from(new)
        return request.provider == "openai" and request.system.startswith("Teach in verse.")

    await eventually(carried_over)
    assert "only an operator" in (await new.ask("!system reset")).text
