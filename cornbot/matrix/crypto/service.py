"""The one object through which the rest of cornbot encrypts and decrypts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.ids import Json
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.backup import Backup
from cornbot.matrix.crypto.channels import Channels
from cornbot.matrix.crypto.devices import Devices
from cornbot.matrix.crypto.enrolment import Enrolment
from cornbot.matrix.crypto.identity import Identity
from cornbot.matrix.crypto.inbound import Inbound
from cornbot.matrix.crypto.megolm import key_in
from cornbot.matrix.crypto.missing import Missing
from cornbot.matrix.crypto.outbound import Outbound
from cornbot.matrix.crypto.prekeys import Prekeys
from cornbot.matrix.crypto.values import OLM, Audience
from cornbot.matrix.crypto.verification import OnDeclined, VerificationRequests
from cornbot.matrix.shapes import list_at, section, text_at
from cornbot.store import keystore, olm_sessions, room_keys
from cornbot.store.database import Tx
from cornbot.store.olm_sessions import Peer

log = logging.getLogger(__name__)

_HOUR_S = 3600
_MEND_EVERY_S = 60
_REMEMBER_S = 7 * 24 * _HOUR_S
# Background work keeps out of the way of the answer that gave rise to it.
_PAUSE_S = 0.25
_RETRY_DECRYPTING_S = 2
_LAST_BACKUP_S = 2


class Crypto:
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
        self._stock_due = asyncio.Event()
        self._mending_due = asyncio.Event()
        self._outage = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._devices = devices = Devices(client, account.db)
        self._channels = channels = Channels(client, account, devices)
        self._backup = backup = Backup(client, account)
        self._missing = Missing(account, channels, bridges, self._mending_due.set)
        self._verifications = VerificationRequests(client, on_verification)
        self._prekeys = Prekeys(client, account)
        identity = Identity(client, account, settings, folder)
        self._enrolment = Enrolment(client, account, self._prekeys, identity, folder)
        self._inbound = Inbound(
            account,
            devices,
            backup,
            self._missing,
            bridges=bridges,
            strict=strict,
            on_outage=self._outage.set,
        )
        self._outbound = Outbound(
            client,
            account,
            devices,
            channels,
            strict=strict,
            on_new_key=backup.due.set,
            on_owed=self._mending_due.set,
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
        """Asks the server nothing, unless the device is new or its store was restored."""
        db = await keystore.open_keystore(folder, clock)
        try:
            self = cls(
                client,
                Account(client, db, await db.read(keystore.facts)),
                settings,
                folder,
                bridges,
                on_verification,
            )
            if self._enrolment.is_urgent:
                await self._until_done(self._enrolment.check)
            else:
                self._check_due.set()
        except BaseException:
            await db.close()
            raise
        return self

    async def run(self) -> None:
        self._mending_due.set()
        self._backup.due.set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._account.db.failure())
            tasks.create_task(self._warm_up())
            tasks.create_task(self._repeat(self._check, self._check_due, 24 * _HOUR_S))
            tasks.create_task(self._repeat(self._top_up, self._stock_due, _HOUR_S))
            tasks.create_task(self._repeat(self._mend, self._mending_due, _MEND_EVERY_S))
            # No pause: until a key is in the backup, this folder holds its only copy.
            tasks.create_task(self._repeat(self._back_up, self._backup.due, _HOUR_S, pause=0))
            tasks.create_task(self._retry_after_outages())

    async def receive(self, part: Json) -> None:
        """Take in a sync's news for this device. It needs no network, and may be repeated."""
        users = list_at(part, "device_lists", "changed") + list_at(part, "device_lists", "left")
        for user_id in users:
            if isinstance(user_id, str):
                self._devices.changed(user_id)
        if self._client.user_id in users:
            self._check_due.set()
        if users and self._strict:
            self.keys_arrived.set()
        for event in list_at(part, "to_device", "events"):
            await self._receive_event(section(event))
        if self._prekeys.runs_low(part):
            self._stock_due.set()

    async def decrypt(self, room_id: str, event: Json, *, hurry: bool = False) -> Json:
        """The clear event. Raises Undecryptable; in a `hurry`, also if the server is slow."""
        return await self._inbound.decrypt(room_id, event, hurry)

    async def encrypt(self, room_id: str, kind: str, content: Json, audience: Audience) -> Json:
        """The content of an m.room.encrypted event. Raises MatrixError if keys cannot go out."""
        return await self._outbound.encrypt(room_id, kind, content, audience)

    async def prepare(self, room_id: str, audience: Audience) -> None:
        """Share keys ahead of a send, which tries again whatever fails here."""
        with suppress(MatrixError):
            await self._outbound.prepare(room_id, audience)

    def membership_changed(self, room_id: str, content: Json) -> None:
        """Call this with the content of every m.room.member event."""
        self._outbound.membership_changed(room_id, content)

    async def close(self) -> None:
        try:
            await self._inbound.close()
            with suppress(CornbotError, TimeoutError):
                async with asyncio.timeout(_LAST_BACKUP_S):
                    await self._backup.upload()
        finally:
            await self._account.db.close()

    async def _receive_event(self, event: Json) -> None:
        kind, sender, content = event.get("type"), text_at(event, "sender"), event.get("content")
        db = self._account.db
        if kind == "m.room.encrypted" and text_at(content, "algorithm") == OLM:
            if payload := await self._channels.receive(event, _keep):
                self._verifications.receive(sender, payload)
            self.keys_arrived.set()
            self._backup.due.set()
        elif kind == "m.room_key_request" and text_at(content, "action") == "request":
            device_id = text_at(content, "requesting_device_id")
            session_id = text_at(content, "body", "session_id")
            await db.write(lambda tx: room_keys.owe_again(tx, sender, device_id, session_id))
        elif kind == "m.room_key.withheld" and text_at(content, "code") == "m.no_olm":
            peer = Peer(sender, text_at(content, "sender_key"))
            await db.write(lambda tx: olm_sessions.mark_broken(tx, peer))
        elif kind == "m.room_key.withheld":
            self._missing.withheld(sender, section(content))
        else:
            self._verifications.receive(sender, event)
        self._mending_due.set()

    async def _warm_up(self) -> None:
        # A bot that is in no encrypted room has no use for the machine until it is.
        if await self._account.db.read(olm_sessions.any_exist):
            await self._account.machine()

    async def _check(self) -> None:
        before = self._account.facts.get("backup")
        async with self._publishing:
            await self._enrolment.check()
        await self._account.db.write(lambda tx: keystore.prune(tx, tx.now - _REMEMBER_S))
        if self._account.facts.get("backup") != before:
            self._backup.due.set()
            self.keys_arrived.set()

    async def _top_up(self) -> None:
        async with self._publishing:
            await self._prekeys.top_up()

    async def _mend(self) -> None:
        await self._verifications.cancel_pending()
        self._missing.ask_again(await self._channels.repair())
        await self._outbound.send_owed()
        await self._missing.ask()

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
        while True:
            await self._clock.wait(due, every)
            await self._clock.sleep(pause)
            due.clear()
            try:
                await self._until_done(job)
            except MatrixError as error:
                log.error("The homeserver refused a step in keeping encryption going: %s", error)
                await self._clock.sleep(_MEND_EVERY_S)
                if error.passing:
                    due.set()

    async def _until_done(self, job: Callable[[], Awaitable[None]]) -> None:
        delays = backoff()
        while True:
            try:
                return await job()
            except MatrixError as error:
                if not error.transient:
                    raise
                log.warning("%s Encryption keys will be dealt with when it answers.", error)
                await self._clock.sleep(error.retry_after or next(delays))


def _keep(tx: Tx, sender: Peer, payload: Json) -> None:
    if key := key_in(payload, sender):
        room_keys.add(tx, key)
    elif payload.get("type") == "m.dummy":
        # The device has replaced a broken session, over which it may have missed keys.
        room_keys.owe_all_again(tx, sender)
