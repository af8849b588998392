"""`Crypto`, through which the rest of cornbot encrypts and decrypts.

The sync loop passes each answer's to-device events and key counts to `receive`. That only writes to
the store and sets flags, so a slow homeserver cannot hold up the next message. The requests that
follow from it are made by five background jobs in `run`. Each starts when its flag is set, or else
on a timer:

    _check          publish this device, and join the account's identity and key backup
    _top_up         upload one-time keys
    _send_pending   replace broken Olm sessions, send and request keys
    _back_up        upload new room keys to the key backup
    _decline        cancel verification requests
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from cornbot.config.settings import MatrixSettings
from cornbot.core.async_tasks import cleanup_timeout
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import list_at, section, text_at
from cornbot.core.retry import retrying
from cornbot.db.encryption import keystore, olm_sessions, room_keys
from cornbot.db.encryption.olm_sessions import Peer
from cornbot.db.interface import Tx
from cornbot.matrix.client import Client, is_transient
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.decline_verification import OnDeclined, VerificationRequests
from cornbot.matrix.crypto.decryption import RoomDecryptor
from cornbot.matrix.crypto.device_setup import DeviceSetup
from cornbot.matrix.crypto.devices import DeviceLists
from cornbot.matrix.crypto.encryption import RoomEncryptor
from cornbot.matrix.crypto.identity_and_backup_setup import Identity
from cornbot.matrix.crypto.key_backup import KeyBackup
from cornbot.matrix.crypto.olm_transport import OlmTransport
from cornbot.matrix.crypto.one_time_keys import OneTimeKeys
from cornbot.matrix.crypto.request_missing_keys import KeyRequests
from cornbot.matrix.crypto.room_key_conversion import parse_room_key
from cornbot.matrix.crypto.types import OLM, KeyRecipients

log = logging.getLogger(__name__)

_HOUR_S = 3600
_RESEND_EVERY_S = 60
_PRUNE_AFTER_S = 7 * 24 * _HOUR_S
# Background jobs wait this long, so that they do not compete with the answer being written.
_PAUSE_S = 0.25
_RETRY_DECRYPTING_S = 2
_LAST_BACKUP_S = 2


class Crypto:
    """Encrypts and decrypts room events. Create it with `open`, and keep `run` running.

    `keys_arrived` is set whenever an event that could not be decrypted is worth trying again.
    """

    def __init__(
        self,
        client: Client,
        account: Account,
        settings: MatrixSettings,
        folder: Path,
        bridges: Callable[[], Collection[str]],
        on_verification: OnDeclined | None,
    ) -> None:
        self.keys_arrived = asyncio.Event()
        self._client = client
        self._clock = client.clock
        self._account = account
        self._strict = strict = settings.signed_devices_only
        self._check_due = client.renewed
        self._top_up_due = asyncio.Event()
        self._sending_due = asyncio.Event()
        self._outage = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._devices = devices = DeviceLists(client, account.db)
        self._olm = olm = OlmTransport(client, account, devices)
        self._backup = backup = KeyBackup(client, account)
        self._key_requests = KeyRequests(account, olm, bridges, self._sending_due.set)
        self._verifications = VerificationRequests(client, on_verification)
        self._one_time_keys = OneTimeKeys(client, account)
        identity = Identity(client, account, settings, folder)
        self._setup = DeviceSetup(client, account, self._one_time_keys, identity, folder)
        self._decryptor = RoomDecryptor(
            account,
            devices,
            backup,
            self._key_requests,
            bridges=bridges,
            strict=strict,
            on_outage=self._outage.set,
        )
        self._encryptor = RoomEncryptor(
            client,
            account,
            devices,
            olm,
            strict=strict,
            on_new_key=backup.due.set,
            on_pending_shares=self._sending_due.set,
        )

    @classmethod
    async def open(
        cls,
        client: Client,
        settings: MatrixSettings,
        folder: Path,
        clock: Clock,
        *,
        bridges: Callable[[], Collection[str]] = tuple,
        on_verification: OnDeclined | None = None,
    ) -> Self:
        """Open the encryption store in the state `folder`.

        This makes no request unless the device is new or its store was restored from a backup.
        `bridges` returns the current value of access.bridges. `on_verification` is called after a
        to-device verification request has been cancelled.
        """
        db = await keystore.open_keystore(folder, clock)
        try:
            account = Account(client, db, await db.read(keystore.facts))
            self = cls(client, account, settings, folder, bridges, on_verification)
            if self._setup.must_run_before_sync:
                await self._retry_through_outages(self._setup.check)
            else:
                self._check_due.set()
        except BaseException:
            await db.close()
            raise
        return self

    async def run(self) -> None:
        """Run the background jobs until cancelled. Raises StorageError if the store fails."""
        self._sending_due.set()
        self._backup.due.set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._account.db.failure())
            tasks.create_task(self._preload_machine())
            tasks.create_task(self._repeat(self._check, self._check_due, 24 * _HOUR_S))
            tasks.create_task(self._repeat(self._top_up, self._top_up_due, _HOUR_S))
            tasks.create_task(self._repeat(self._send_pending, self._sending_due, _RESEND_EVERY_S))
            tasks.create_task(self._repeat(self._decline, self._verifications.due, _HOUR_S))
            # No pause: until a key is in the backup, this folder holds its only copy.
            tasks.create_task(self._repeat(self._back_up, self._backup.due, _HOUR_S, pause=0))
            tasks.create_task(self._retry_after_outages())

    async def receive(self, part: Json) -> None:
        """Process a sync's to-device events, device list changes and key counts.

        It makes no request, and is safe to repeat with the same data.
        """
        users = list_at(part, "device_lists", "changed") + list_at(part, "device_lists", "left")
        for user_id in users:
            if isinstance(user_id, str):
                self._devices.invalidate(user_id)
        if self._client.user_id in users:
            self._check_due.set()
        if users and self._strict:
            self.keys_arrived.set()
        for event in list_at(part, "to_device", "events"):
            await self._receive_event(section(event))
        if self._one_time_keys.runs_low(part):
            self._top_up_due.set()

    async def decrypt(self, room_id: str, event: Json, *, hurry: bool = False) -> Json:
        """Return the event with its decrypted type and content. Raises Undecryptable.

        With `hurry`, a lookup on the homeserver gets about a second. It then continues in the
        background, and `keys_arrived` is set when the caller should try again.
        """
        return await self._decryptor.decrypt(room_id, event, hurry)

    async def encrypt(
        self, room_id: str, kind: str, content: Json, recipients: KeyRecipients
    ) -> Json:
        """Return the content of an m.room.encrypted event, sharing the room key first.

        Raises MatrixError if the homeserver does not accept the key messages.
        """
        return await self._encryptor.encrypt(room_id, kind, content, recipients)

    async def prepare(self, room_id: str, recipients: KeyRecipients) -> None:
        """Share the room key ahead of time. Errors are ignored, since `encrypt` tries again."""
        with suppress(MatrixError):
            await self._encryptor.prepare(room_id, recipients)

    def membership_changed(self, room_id: str, content: Json) -> None:
        """Call this with the content of every m.room.member event."""
        self._encryptor.membership_changed(room_id, content)

    async def close(self) -> None:
        """Try briefly to back up the last keys, then close the store."""
        try:
            await self._decryptor.close()
            with suppress(CornbotError, TimeoutError):
                async with cleanup_timeout(_LAST_BACKUP_S):
                    await self._backup.upload()
        finally:
            await self._account.db.close()

    async def _receive_event(self, event: Json) -> None:
        kind, sender, content = event.get("type"), text_at(event, "sender"), event.get("content")
        db = self._account.db
        if kind == "m.room.encrypted" and text_at(content, "algorithm") == OLM:
            if payload := await self._olm.receive(event, _store_payload):
                self._verifications.receive(sender, payload)
            self.keys_arrived.set()
            self._backup.due.set()
        elif kind == "m.room_key_request" and text_at(content, "action") == "request":
            device_id = text_at(content, "requesting_device_id")
            session_id = text_at(content, "body", "session_id")
            await db.write(lambda tx: room_keys.requeue_share(tx, sender, device_id, session_id))
        elif kind == "m.room_key.withheld" and text_at(content, "code") == "m.no_olm":
            peer = Peer(sender, text_at(content, "sender_key"))
            await db.write(lambda tx: olm_sessions.mark_broken(tx, peer))
        elif kind == "m.room_key.withheld":
            self._key_requests.note_withheld(sender, section(content))
        else:
            self._verifications.receive(sender, event)
        self._sending_due.set()

    async def _preload_machine(self) -> None:
        # Loading the Olm machine is slow, and a bot without Olm sessions may never need it.
        if await self._account.db.read(olm_sessions.any_exist):
            await self._account.machine()

    async def _check(self) -> None:
        before = self._account.facts.get("backup")
        async with self._publishing:
            await self._setup.check()
        await self._account.db.write(lambda tx: keystore.prune(tx, tx.now - _PRUNE_AFTER_S))
        if self._account.facts.get("backup") != before:
            self._backup.due.set()
            self.keys_arrived.set()

    async def _top_up(self) -> None:
        async with self._publishing:
            await self._one_time_keys.top_up()

    async def _send_pending(self) -> None:
        self._key_requests.request_again(await self._olm.repair())
        await self._encryptor.send_pending_shares()
        await self._key_requests.send_pending()

    async def _decline(self) -> None:
        await self._verifications.cancel_pending()

    async def _back_up(self) -> None:
        if not await self._backup.upload():
            self._check_due.set()

    async def _retry_after_outages(self) -> None:
        while await self._outage.wait():
            await self._clock.sleep(_RETRY_DECRYPTING_S)
            self._outage.clear()
            self.keys_arrived.set()

    async def _repeat(
        self,
        job: Callable[[], Awaitable[None]],
        due: asyncio.Event,
        every: float,
        pause: float = _PAUSE_S,
    ) -> None:
        """Run `job` each time `due` is set, and at least once in `every` seconds."""
        while True:
            await self._clock.wait(due, every)
            await self._clock.sleep(pause)
            due.clear()
            try:
                await self._retry_through_outages(job)
            except MatrixError as error:
                log.error("The homeserver refused a step in keeping encryption going: %s", error)
                await self._clock.sleep(_RESEND_EVERY_S)
                if error.is_retryable:
                    due.set()

    async def _retry_through_outages(self, job: Callable[[], Awaitable[None]]) -> None:
        def log_retry(error: BaseException) -> None:
            log.warning("%s Encryption keys will be dealt with when it answers.", error)

        async for attempt in retrying(self._clock, when=is_transient, on_retry=log_retry):
            with attempt:
                await job()


def _store_payload(tx: Tx, sender: Peer, payload: Json) -> None:
    """Act on a decrypted to-device event, in the transaction that saves its Olm session."""
    if key := parse_room_key(payload, sender):
        room_keys.add(tx, key)
    elif payload.get("type") == "m.dummy":
        # The device has replaced a broken session. Send it the room keys again, because it may have
        # missed those sent over the old session.
        room_keys.requeue_shares(tx, sender)
