"""Someone with a Matrix client."""

import asyncio
import contextlib
import json
import time
from urllib.parse import quote

import aiohttp

from tests.support.room import Room
from tests.support.waiting import DEADLINE

SYNC_FILTER = json.dumps(
    {
        "room": {"timeline": {"limit": 100}, "ephemeral": {"not_types": ["*"]}},
        "presence": {"not_types": ["*"]},
    }
)


class Refusal(AssertionError):
    def __init__(self, request, status, body):
        # Passing on every argument lets it be pickled, as when a chaos run's process fails.
        super().__init__(request, status, body)
        self.status, self.body = status, body

    def __str__(self):
        return f"{self.args[0]}: {self.status} {self.body}"


class Person:
    def __init__(self, url, account):
        self.url, self.account, self.user_id = url, account, account.user_id
        self.encryption = None
        self.timelines = {}
        # By event id, on the monotonic clock.
        self.sent_at, self.arrived_at = {}, {}
        self.http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {account.access_token}"},
            connector=aiohttp.TCPConnector(limit=0),
        )
        self._since = None
        self._syncing = None
        self._news = asyncio.Event()

    async def request(
        self, method, *path, body=None, query=None, api="client/v3", data=None, headers=None
    ):
        """Any client API call, such as `request("GET", "rooms", room_id, "state")`.

        A server that is down or rate-limits is waited for. Other errors raise `Refusal`.
        """
        url = f"{self.url}/_matrix/{api}/" + "/".join(quote(part, safe="") for part in path)
        if body is None and data is None and method != "GET":
            body = {}
        async with asyncio.timeout(DEADLINE * 2):
            while True:
                try:
                    async with self.http.request(
                        method, url, json=body, params=query, data=data, headers=headers
                    ) as response:
                        answer = await response.json(content_type=None)
                except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                    await asyncio.sleep(0.2)
                    continue
                if response.ok:
                    return answer
                if response.status != 429:
                    raise Refusal(f"{method} {'/'.join(path)}", response.status, answer)
                await asyncio.sleep(answer.get("retry_after_ms", 1000) / 1000)

    async def room(self, *guests, encrypted=False, **options):
        """Create a private room and invite each guest (see `Room.invite`).

        `options` go into the createRoom body: name, initial_state, room_alias_name and so on.
        """
        body = {"preset": "private_chat", **options}
        if encrypted:
            await self.enable_encryption()
            content = {"algorithm": "m.megolm.v1.aes-sha2"}
            state = {"type": "m.room.encryption", "state_key": "", "content": content}
            body["initial_state"] = [*body.get("initial_state", []), state]
        room = Room(self, (await self.request("POST", "createRoom", body=body))["room_id"])
        for guest in guests:
            await room.invite(guest)
        return room

    async def join(self, room):
        """Join a `Room` or a room id, and return this person's view of it."""
        room_id = (await self.request("POST", "join", getattr(room, "id", room)))["room_id"]
        joined = Room(self, room_id)
        if await joined.state("m.room.encryption"):
            await self.enable_encryption()
        return joined

    def sees(self, room):
        """This person's view of a room or thread that they are in: `bob.sees(room).say(…)`."""
        return room.seen_by(self)

    async def invitations(self):
        sync = await self.request("GET", "sync", query={"filter": _uncached_filter()})
        return list(sync.get("rooms", {}).get("invite", {}))

    async def set_name(self, name):
        await self.request(
            "PUT", "profile", self.user_id, "displayname", body={"displayname": name}
        )

    async def download(self, content):
        """The bytes of a media message, decrypted where needed."""
        file = content.get("file")
        media = (file or content)["url"].removeprefix("mxc://")
        async with self.http.get(f"{self.url}/_matrix/client/v1/media/download/{media}") as got:
            got.raise_for_status()
            data = await got.read()
        if not file:
            return data
        from nio.crypto import decrypt_attachment

        return decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"])

    async def enable_encryption(self):
        """Publish this device's keys. Creating or joining an encrypted room does it for you."""
        if self.encryption:
            return
        from tests.support.encryption import Encryption

        await self._stop_syncing()
        self.encryption = Encryption(self.url, self.account)
        await self._sync({"full_state": "true"})
        self._syncing = asyncio.create_task(self._sync_for_ever())

    async def until(self, check, timeout=DEADLINE):
        """Wait until `check()` gives something true, trying again after each sync."""
        if not self._syncing and not self.encryption:
            self._syncing = asyncio.create_task(self._sync_for_ever())
        async with asyncio.timeout(timeout):
            while not (result := check()):
                if self._syncing and self._syncing.done():
                    self._syncing.result()
                await self._news.wait()
        return result

    async def close(self):
        try:
            await self._stop_syncing()
        finally:
            await self.http.close()
            if self.encryption:
                await self.encryption.close()

    async def _stop_syncing(self):
        syncing, self._syncing = self._syncing, None
        if syncing:
            syncing.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await syncing

    async def _sync_for_ever(self):
        try:
            while True:
                await self._sync({"timeout": "30000"})
        finally:
            self._announce()

    async def _sync(self, query):
        position = {"since": self._since} if self._since else {}
        chosen = SYNC_FILTER if self._since else _uncached_filter()
        sync = await self.request("GET", "sync", query={"filter": chosen, **position, **query})
        rooms = sync.get("rooms", {})
        for room_id, room in {**rooms.get("leave", {}), **rooms.get("join", {})}.items():
            known = self.timelines.setdefault(room_id, {})
            timeline = room.get("timeline", {})
            gap = await self._gap(room_id, timeline, known) if timeline.get("limited") else []
            for event in gap + timeline.get("events", []):
                known.setdefault(event["event_id"], event)
                self.arrived_at.setdefault(event["event_id"], time.monotonic())
        if self.encryption:
            await self.encryption.receive(sync)
        self._since = sync["next_batch"]
        self._announce()

    async def _gap(self, room_id, timeline, known):
        missed, token = [], timeline.get("prev_batch")
        while token:
            query = {"dir": "b", "from": token, "limit": "500"}
            try:
                page = await self.request("GET", "rooms", room_id, "messages", query=query)
            except Refusal:
                break
            missed += page["chunk"]
            if any(event["event_id"] in known for event in page["chunk"]):
                break
            token = page.get("end")
        return missed[::-1]

    def _announce(self):
        news, self._news = self._news, asyncio.Event()
        news.set()


def _uncached_filter():
    # Synapse answers a repeated first sync from its cache, so each must differ.
    unique = f"unused.{time.monotonic()}"
    return json.dumps({**json.loads(SYNC_FILTER), "account_data": {"not_types": [unique]}})
