"""A Synapse module that makes a message and a remote join overlap, as they sometimes do.

In a room with `RACING_TOPIC`, the first join from another server is built and then waits, and the
file `joining` appears. The next message is built, lets the join go on, and waits until the join
is stored. So neither event knows of the other.
"""

from pathlib import Path

RACING_TOPIC = "A message overlaps the join"


class JoinRace:
    def __init__(self, config, api):
        self._api, self._folder = api, Path(config["folder"])
        self._joining, self._written, self._joined = set(), set(), set()
        api.register_third_party_rules_callbacks(
            check_event_allowed=self._built, on_new_event=self._stored
        )

    async def _built(self, event, state):
        topic, room = state.get(("m.room.topic", "")), event.room_id
        if topic and topic.content.get("topic") == RACING_TOPIC and room not in self._joined:
            if self._is_remote_join(event):
                # A join can overtake its invitation. It is then refused, and tried again later.
                if ("m.room.member", event.sender) not in state:
                    return True, None
                self._joining.add(room)
                (self._folder / "joining").touch()
                await self._until(room, self._written)
            elif event.type == "m.room.message" and room in self._joining:
                self._written.add(room)
                await self._until(room, self._joined)
        return True, None

    async def _stored(self, event, state):
        if self._is_remote_join(event):
            self._joined.add(event.room_id)

    def _is_remote_join(self, event):
        return event.content.get("membership") == "join" and not self._api.is_mine(event.sender)

    async def _until(self, room, rooms):
        while room not in rooms:
            await self._api.sleep(0.005)
