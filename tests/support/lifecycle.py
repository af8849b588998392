"""Home rooms, segments and folds, as the people in them see them."""

import json
from dataclasses import dataclass

from tests.support.room import Room
from tests.support.waiting import eventually

LIFECYCLE, FOLD = "ai.cornball.lifecycle", "ai.cornball.fold"


def is_topic_question(request):
    return "You file finished conversations" in request.system


def answer_topics(model, topic="Travel", summary="Plans for a trip."):
    said = json.dumps({"topic": topic, "confidence": 0.9, "summary": summary})
    model.default = lambda request: said if is_topic_question(request) else "Noted."


async def make_homes(bot, *rooms, **fold):
    bot.reload({"fold": {"segment_rooms": [room.id for room in rooms], "after_days": 0, **fold}})
    await bot.logged("Reloaded")


@dataclass
class Rooms:
    segments: list[Room]
    topics: list[Room]
    spaces: list[Room]


async def accept_all(person):
    """Accept every invitation, and sort the person's rooms by what they are."""
    for room_id in await person.invitations():
        await person.join(room_id)
    found = Rooms([], [], [])
    for room_id in (await person.request("GET", "joined_rooms"))["joined_rooms"]:
        room = Room(person, room_id)
        if lifecycle := await room.state(LIFECYCLE):
            (found.topics if lifecycle["state"] == "topic" else found.segments).append(room)
        elif (await room.state("m.room.create")).get("type") == "m.space":
            found.spaces.append(room)
    return found


async def file_segment(home, words):
    """Say something, /clear, and return the new segment room once its notice is there."""
    known = {room.id for room in (await accept_all(home.person)).segments}
    await home.ask(words)
    await home.ask("/clear")

    async def filed():
        return [room for room in (await accept_all(home.person)).segments if room.id not in known]

    [segment] = await eventually(filed)
    await segment.wait_for(lambda message: "archived as" in message.text)
    return segment


async def entries(room):
    """The fold index, by root."""
    state = await room.request("GET", "state")
    return {event["state_key"]: event["content"] for event in state if event["type"] == FOLD}


async def folded_thread(segment):
    into = (await segment.state(LIFECYCLE))["folded_into"]
    return (await segment.person.join(into["room"])).thread_from(into["thread"])


def archive_excerpts(request):
    return [text for role, text in request.dialogue if role == "user" and "<record>" in text]
