"""A person's end-to-end encryption, done by stock matrix-nio."""

import asyncio
import logging

import nio
from nio.store import SqliteMemoryStore

# nio warns of each device that it meets for the first time.
logging.getLogger("nio.crypto.log").setLevel(logging.ERROR)


class Encryption:
    def __init__(self, url, account):
        config = nio.AsyncClientConfig(encryption_enabled=True, store=SqliteMemoryStore)
        self.client = nio.AsyncClient(url, account.user_id, account.device_id, config=config)
        self.client.restore_login(account.user_id, account.device_id, account.access_token)
        self._lock = asyncio.Lock()

    async def receive(self, sync):
        """Take in a sync's keys and room state. Messages are decrypted when they are read."""
        rooms = {
            room_id: {
                "state": {"events": _state_in(room)},
                "timeline": {"events": []},
            }
            for room_id, room in sync.get("rooms", {}).get("join", {}).items()
        }
        response = nio.SyncResponse.from_dict({**sync, "rooms": {"join": rooms}})
        assert isinstance(response, nio.SyncResponse), response
        async with self._lock:
            self.client.next_batch = ""
            await self.client.receive_response(response)
            if self.client.should_upload_keys:
                await self.client.keys_upload()

    async def encrypt(self, room_id, event_type, content):
        client = self.client
        async with self._lock:
            if not client.rooms[room_id].members_synced:
                await client.joined_members(room_id)
            if client.should_query_keys:
                await client.keys_query()
            if client.olm.should_share_group_session(room_id):
                await client.share_group_session(room_id, ignore_unverified_devices=True)
            return client.encrypt(room_id, event_type, content)

    def decrypt(self, room_id, event):
        """The clear event with the original under "wire", or None while the key is missing."""
        parsed = nio.Event.parse_event(event)
        if not isinstance(parsed, nio.MegolmEvent):
            return None
        olm = self.client.olm
        if not olm.inbound_group_store.get(room_id, parsed.sender_key, parsed.session_id):
            return None
        clear = olm.decrypt_megolm_event(parsed, room_id).source
        return {**event, "type": clear["type"], "content": clear["content"], "wire": event}

    async def close(self):
        await self.client.close()


def _state_in(room):
    events = room.get("state", {}).get("events", []) + room.get("timeline", {}).get("events", [])
    # nio changes the dictionaries that it parses.
    return [{**event, "content": {**event["content"]}} for event in events if "state_key" in event]
