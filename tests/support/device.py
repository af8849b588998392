"""cornbot's login and encryption without the rest of the daemon, under a test's control."""

import asyncio
import contextlib
import dataclasses
import json
import secrets

import pytest

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock
from cornbot.matrix import login
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Crypto, KeyRecipients, Undecryptable
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually


class Device:
    """It syncs only when told to."""

    def __init__(self, url, account, folder, settings):
        self.account, self.user_id, self.folder = account, account.user_id, folder
        self.config = {"homeserver": url, "user_id": account.user_id, "password": account.password}
        self.config |= settings
        self.clock = SkippingClock()
        self._running = contextlib.AsyncExitStack()
        self._since = None

    @property
    def settings(self):
        return MatrixSettings(**self.config)

    @property
    def recovery_key(self):
        return (self.folder / "recovery-key.txt").read_text().strip()

    async def start(self, **changes):
        await self.stop()
        self.config |= changes
        self.client = await login.connect(self.settings, self.folder, self.clock)
        self._running.push_async_callback(self.client.close)
        self.device_id = self.client.device_id
        self.crypto = await Crypto.open(self.client, self.settings, self.folder, self.clock)
        self._running.push_async_callback(self.crypto.close)
        self._running.push_async_callback(_cancel, asyncio.create_task(self.crypto.run()))
        return self

    async def stop(self):
        await self._running.aclose()

    async def poll(self):
        """The next sync, which the device has not been given yet."""
        uncached = json.dumps({"account_data": {"types": [secrets.token_hex(4)]}})
        query = {"since": self._since, "timeout": 0, "filter": uncached}
        sync = await self.client.request("GET", "sync", query=query)
        self._since = sync["next_batch"]
        return sync

    async def sync(self):
        await self.crypto.receive(sync := await self.poll())
        return sync

    async def room(self, *guests):
        """The id of a new encrypted room, which the guests have joined."""
        state = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        body = {"initial_state": [state], "invite": [guest.user_id for guest in guests]}
        room_id = (await self.client.request("POST", "createRoom", body=body))["room_id"]
        for guest in guests:
            await guest.client.request("POST", "join", room_id)
        for device in (self, *guests):
            await device.sync()
        return room_id

    async def key_recipients(self, room_id, **settings):
        members = await self.client.request("GET", "rooms", room_id, "joined_members")
        return KeyRecipients(frozenset(members["joined"]), settings)

    async def say(self, room_id, text, **settings):
        """Returns the event as the server holds it."""
        content = {"msgtype": "m.text", "body": text}
        audience = await self.key_recipients(room_id, **settings)
        return await self.post(
            room_id, await self.crypto.encrypt(room_id, "m.room.message", content, audience)
        )

    async def post(self, room_id, encrypted):
        path = "rooms", room_id, "send", "m.room.encrypted", secrets.token_hex(8)
        sent = await self.client.request("PUT", *path, body=encrypted)
        return await self.fetch(room_id, sent["event_id"])

    async def fetch(self, room_id, event_id):
        return await self.client.request("GET", "rooms", room_id, "event", event_id)

    async def read(self, event, *also):
        """The event's text, syncing this device and `also` until it can be decrypted."""

        async def attempt():
            for device in (*also, self):
                await device.sync()
            try:
                return (await self.crypto.decrypt(event["room_id"], event))["content"]["body"]
            except Undecryptable as error:
                raise AssertionError(error.reason) from None

        return await eventually(attempt)

    async def refusal(self, event):
        await self.sync()
        with pytest.raises(Undecryptable) as caught:
            await self.crypto.decrypt(event["room_id"], event)
        return caught.value

    async def listed(self):
        """The server's record of this account's keys."""
        body = {"device_keys": {self.user_id: []}}
        return await self.client.request("POST", "keys", "query", body=body)


async def another_login(url, account):
    """The same account on a device of its own."""
    identifier = {"type": "m.id.user", "user": account.user_id}
    body = {"type": "m.login.password", "identifier": identifier, "password": account.password}
    client = Client(url, Clock())
    try:
        made = await client.request("POST", "login", body=body)
    finally:
        await client.close()
    return dataclasses.replace(
        account, access_token=made["access_token"], device_id=made["device_id"]
    )


async def _cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.fixture
def new_device(register, homeserver_url, tmp_path, cleanup):
    """`await new_device()` has an account of its own, unless it is given one."""

    async def make(account=None, *, start=True, **settings):
        folder = tmp_path / secrets.token_hex(4)
        device = Device(homeserver_url, account or await register("device"), folder, settings)
        cleanup.push_async_callback(device.stop)
        return await device.start() if start else device

    return make
