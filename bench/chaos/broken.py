"""A bot with one of every flaw, to show that the checker finds them."""

import asyncio
import os
import signal
import sys
from collections import defaultdict

from bench.chaos import script
from bench.floor import Floor, relation_of


class Broken(Floor):
    """Each flaw strikes one question of one session. The others are answered well."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.histories, self.held = defaultdict(list), None

    async def heard(self, room, event):
        if event.sender != self.matrix.user_id:
            await self.answer(room.room_id, event)

    async def answer(self, room_id, event):
        [session] = script.sessions_in(event.body)
        history, said = self.histories[session], {"role": "user", "content": event.body}
        if not (tags := script.tags_in(event.body)):
            history.append(said)
            return
        [tag] = tags
        if spoiled := spoil(history, tag):
            await self.think(event.body, spoiled)
        text = await self.think(event.body, history)
        history += [said, {"role": "assistant", "content": text}]
        await self.reply(room_id, text, relation_of(event), tag)

    async def reply(self, room_id, text, relation, tag):
        match tag:
            case 1, 1:
                return
            case 2, 1:
                await self.send(room_id, text, relation)
            case 3, 1:
                relation = None
            case 4, 1:
                self.held = room_id, text, relation
                return
            case 5, 1:
                await self.send(room_id, "Nobody asked.", relation)
            case 6, 1:
                text = text.removesuffix(" The end.")
            case 7, 1:
                await self.post(room_id, "Something went wrong.", msgtype="m.notice")
            case 8, 1:
                draft = await self.post(room_id, "About s9m1.", relation)
                edit = {"m.new_content": {"msgtype": "m.text", "body": text}}
                await self.post(room_id, text, {"rel_type": "m.replace", "event_id": draft}, **edit)
                return
            case 9, 1:
                await self.matrix.room_redact(room_id, await self.post(room_id, "About s8m1."))
        await self.send(room_id, text, relation)
        if tag == (4, 2):
            await self.send(*self.held)

    async def post(self, room_id, text, relation=None, **more):
        content = {"msgtype": "m.text", "body": text, **more}
        if relation:
            content["m.relates_to"] = relation
        sent = await self.matrix.room_send(
            room_id, "m.room.message", content, ignore_unverified_devices=True
        )
        return sent.event_id


def spoil(history, tag):
    """In these sessions, a history starts with an aside, a question and its answer."""
    match tag:
        case 10, 2:
            return [{"role": "user", "content": script.question(8, 1)}, *history]
        case 11, 2:  # A question twice.
            return history[:2] + history[1:]
        case 12, 2:  # An aside lost.
            return history[1:]
        case 13, 2:  # An aside twice.
            return history[:1] + history
        case 14, 2:  # An answer lost.
            return history[:2] + history[3:]
        case 15, 2:  # An answer twice.
            return history[:3] + history[2:]
        case 16, 2:  # Half an answer.
            return [*history[:2], {"role": "assistant", "content": "About s16m1."}, *history[3:]]
    return None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(3))
    asyncio.run(Broken(*sys.argv[1:]).run())
