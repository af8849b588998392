"""A bot with one of every flaw, to show that the checker finds them."""

import asyncio
import sys

from bench.chaos import script
from bench.floor import Floor, relation_of


class Broken(Floor):
    """Each flaw strikes one session's first question. The other sessions are answered well."""

    held = None

    async def heard(self, room, event):
        if event.sender != self.matrix.user_id:
            await self.answer(room.room_id, event)

    async def think(self, question, earlier):
        history = [
            {"role": role, "content": content}
            for text in earlier
            for role, content in [("user", text), ("assistant", "Yes.")]
        ]
        return await super().think(question, history)

    async def answer(self, room_id, event):
        [(session, number)] = script.tags_in(event.body)
        earlier = [script.question(session, n) for n in range(1, number)]
        text, relation = await self.think(event.body, earlier), relation_of(event)
        match session if number == 1 else None:
            case 1:
                return
            case 2:
                await self.send(room_id, text, relation)
            case 3:
                relation = None
            case 4:
                self.held = room_id, text, relation
                return
            case 5:
                await self.send(room_id, "Nobody asked.", relation)
            case 6:
                text = text.removesuffix(" The end.")
            case 7:
                await self.think(event.body, [script.question(8, 1)])
            case 8:
                await self.think(event.body, [event.body])
        await self.send(room_id, text, relation)
        if (session, number) == (4, 2):
            await self.send(*self.held)


if __name__ == "__main__":
    asyncio.run(Broken(*sys.argv[1:]).run())
