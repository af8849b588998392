"""What is done outside the chat: cornbot's commands, its webhook, and a look at the segments."""

import asyncio
import subprocess
from urllib.parse import quote

import aiohttp

from tests.support.api import TOKEN
from tests.support.lifecycle import LIFECYCLE


class Administration:
    def __init__(self, bot, api, bot_account):
        self._bot, self._api, self._bot_account = bot, api, bot_account
        self._one_command = asyncio.Lock()
        self._lifecycles = {}

    async def run(self, *command):
        """Run `cornbot COMMAND` again until it succeeds, as the manual says to."""
        async with self._one_command:
            while True:
                try:
                    ended = await self._bot.cli(*command)
                except subprocess.TimeoutExpired:
                    continue
                with (self._bot.folder / "commands.log").open("a") as log:
                    print(*command, ended.returncode, ended.stdout, ended.stderr, file=log)
                if ended.returncode == 0:
                    return
                await asyncio.sleep(2)

    async def call_webhook(self, room_id, key, body):
        """Repeat the request, under one idempotency key, until it has been accepted."""
        path, headers = f"rooms/{quote(room_id, safe='')}/messages", {"Idempotency-Key": key}
        while True:
            try:
                status, _ = await self._api.call("POST", path, json=body, headers=headers)
            except aiohttp.ClientError:
                status = None
            if status == 200:
                return
            await asyncio.sleep(0.5)

    @staticmethod
    def http_settings(api):
        token = {"token": TOKEN, "scopes": ["post"], "rooms": ["*"]}
        return {"listen": api.table["listen"], "tokens": {"builds": token}}

    async def segments(self):
        """The documented state of each segment room, as the bot's homeserver has it."""
        account = self._bot_account
        for room_id in (await account.request("GET", "joined_rooms"))["joined_rooms"]:
            # A room that is still being created may not have its state yet.
            if self._lifecycles.get(room_id, {}).get("state") in (None, "segment"):
                state = await account.request("GET", "rooms", room_id, "state")
                found = (event["content"] for event in state if event["type"] == LIFECYCLE)
                self._lifecycles[room_id] = next(found, {})
        return {room: state for room, state in self._lifecycles.items() if "segment_of" in state}
