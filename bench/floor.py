"""The smallest possible bot: sync, call the model, send. It keeps no history and no queue.

python -m bench.floor HOMESERVER USER DEVICE TOKEN OLLAMA MODEL
"""

import asyncio
import sys

# httpx would load its command line, with click and rich, which the floor alone would not have.
sys.modules["httpx._main"] = None

import nio  # noqa: E402
import ollama  # noqa: E402

FILTER = {"room": {"timeline": {"limit": 1000}, "ephemeral": {"not_types": ["*"]}}}


class Floor:
    def __init__(self, homeserver, user_id, device_id, token, ollama_url, model):
        config = nio.AsyncClientConfig(encryption_enabled=True)
        self.matrix = nio.AsyncClient(homeserver, user_id, device_id, ".", config)
        self.matrix.restore_login(user_id, device_id, token)
        self.ollama, self.model = ollama.AsyncClient(ollama_url), model

    async def run(self):
        async with asyncio.TaskGroup() as self.tasks:
            first = await self.matrix.sync(timeout=0, sync_filter=FILTER)
            # Of the past, only a question that is still the last word in its room is answered.
            for room_id, room in first.rooms.join.items():
                for event in room.timeline.events[-1:]:
                    if isinstance(event, nio.RoomMessageText):
                        await self.heard(self.matrix.rooms[room_id], event)
            self.matrix.add_event_callback(self.heard, nio.RoomMessageText)
            self.matrix.add_event_callback(self.invited, nio.InviteMemberEvent)
            if self.matrix.should_upload_keys:
                await self.matrix.keys_upload()
            print("cornbot is ready, or rather its floor is", flush=True)
            await self.matrix.sync_forever(timeout=30_000, sync_filter=FILTER)

    async def invited(self, room, event):
        if event.state_key == self.matrix.user_id:
            await self.matrix.join(room.room_id)

    async def heard(self, room, event):
        if event.sender != self.matrix.user_id:
            self.tasks.create_task(self.answer(room.room_id, event))

    async def answer(self, room_id, event):
        await self.send(room_id, await self.think(event.body), relation_of(event))

    async def think(self, question, history=()):
        messages = [*history, {"role": "user", "content": question}]
        stream = await self.ollama.chat(self.model, messages, stream=True)
        return "".join([part.message.content async for part in stream])

    async def send(self, room_id, text, relation):
        content = {"msgtype": "m.text", "body": text}
        if relation:
            content["m.relates_to"] = relation
        await self.matrix.room_send(
            room_id, "m.room.message", content, ignore_unverified_devices=True
        )


def relation_of(event):
    return event.source["content"].get("m.relates_to")


if __name__ == "__main__":
    asyncio.run(Floor(*sys.argv[1:]).run())
