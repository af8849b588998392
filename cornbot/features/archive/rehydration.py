"""Start a folded thread, or a segment room, with the end of its archived conversation.

At a session's first message, the room's state is checked for an archive that belongs to the
session. For a thread that state is the fold index, and for a segment room it is the lifecycle
state. Anyone with a high enough power level can write that state, so its sender must be trusted.
Everyone in the room must also be allowed to read the archive. That is checked again at every turn,
because a room's members change.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cornbot.config.access import room_listed
from cornbot.core.errors import MatrixError, ModelError
from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.core.session_types import RehydrationState, Session, session_key
from cornbot.core.token_estimates import text_tokens
from cornbot.db import erased_events, room_successors, sessions
from cornbot.db.interface import Tx
from cornbot.db.sessions import main_session
from cornbot.features.archive import archive_format, rehydration_queries, room_state_queries
from cornbot.features.archive.read_access import may_read
from cornbot.features.archive.state_events import FOLD, LIFECYCLE, is_trusted_writer
from cornbot.features.archive.vault import StoredArchive, Unreadable, Vault, VaultUnavailable
from cornbot.runtime.run_dependencies import Environment
from cornbot.sessions.model_privacy import may_send_to_model
from cornbot.sessions.preferences import model_label

log = logging.getLogger(__name__)

ReadState = Callable[[RoomId, str, str, float], Awaitable[Json | None]]
_LOOKUP_S = 3
_RETRY_S = 600
_READERS = 4


def on_state_changed(tx: Tx, room: RoomId, kind: str, key: str) -> None:
    """If a fold index arrives after a lookup found none, have the session look again."""
    if kind == FOLD and key:
        rehydration_queries.look_up_again(tx, session_key(room, EventId(key)))
    elif kind == LIFECYCLE:
        rehydration_queries.look_up_again(tx, session_key(room))


class Rehydrator:
    """Gives a session its archive's tail before a turn. On failure, the turn runs without it."""

    def __init__(self, env: Environment, vault: Vault, read_state: ReadState) -> None:
        self._env = env
        self._vault = vault
        self._read_state = read_state
        # Reads from a disk that hangs must not use up the threads that every room needs.
        self._threads = ThreadPoolExecutor(_READERS, "vault")

    async def prepare(self, session: Session) -> None:
        room, db = session.room_id, self._env.db
        if room is None:
            return
        try:
            if session.rehydration is RehydrationState.SEEDED:
                await self._recheck_access(session, room)
            elif (
                session.rehydration is RehydrationState.OPEN
                and session.seed_after <= self._env.clock.now()
            ):
                await self._look_up(session, room)
        except MatrixError as error:
            log.warning("Not seeded, because the fold index could not be read: %s", error)
            if error.is_retryable:
                await db.write(lambda tx: rehydration_queries.postpone(tx, session.key, _RETRY_S))
            else:
                await db.write(lambda tx: rehydration_queries.mark_unseeded(tx, session.key))
        except VaultUnavailable as error:
            log.warning("Not seeded yet, and the next message will try again: %s", error)
        except Unreadable as error:
            log.warning("Not seeded: %s", error)
            await db.write(lambda tx: rehydration_queries.mark_unseeded(tx, session.key))

    async def _look_up(self, session: Session, room: RoomId) -> None:
        db, root = self._env.db, session.thread_root
        kind, key = (FOLD, root) if root else (LIFECYCLE, "")
        entry = await self._read_state(room, FOLD, root, _LOOKUP_S) if root else None

        def find_index(tx: Tx) -> Json:
            # The server may have reported no fold index just before one arrived through sync.
            stored = room_state_queries.find(tx, room, kind, key) if entry is None else None
            content = stored.content if stored else entry or {}
            if _is_index(kind, content):
                return content
            rehydration_queries.mark_unseeded(tx, session.key)
            return {}

        if not (index := await db.write(find_index)):
            return
        path = index.get("vault")
        if not isinstance(path, str) or (root and not isinstance(index.get("segment"), str)):
            raise Unreadable("The fold index is malformed.")
        archive = await self._read_tail(path)

        def untrusted_writer(tx: Tx) -> UserId | None:
            # Take the sender from the synced state, and not from the server's reply. If a server
            # ignores `format=event`, content that imitates an event could claim any sender.
            stored = room_state_queries.find(tx, room, kind, key)
            writer = stored.sender if stored and stored.content == index else UserId("")
            own = archive.room and room in room_successors.versions(tx, archive.room)
            if own or is_trusted_writer(self._env.settings.current, writer):
                return None
            # Do this in the same transaction, so that it cannot undo a later `on_state_changed`.
            rehydration_queries.mark_unseeded(tx, session.key)
            return writer

        if (writer := await db.write(untrusted_writer)) is not None:
            log.warning(
                "Not seeded: the fold index was written by %r, who is neither an operator nor in "
                "fold.trusted_writers.",
                writer,
            )
            return
        await self._seed(session, room, archive)

    async def _recheck_access(self, session: Session, room: RoomId) -> None:
        """Hide the archive from the model while the room may not see it, and restore it after."""

        def read(tx: Tx) -> tuple[str | None, str | None]:
            if seed := rehydration_queries.find(tx, session.key):
                return seed.path, self._reason_to_withhold(tx, session, room, seed.archive_room)
            return None, None

        path, refusal = await self._env.db.read(read)
        if refusal and session.archive_excerpt:
            log.warning("The archive is now withheld: %s", refusal)
            await self._env.db.write(lambda tx: rehydration_queries.withhold(tx, session.key))
        elif path and not refusal and not session.archive_excerpt:
            await self._seed(session, room, await self._read_tail(path))

    async def _read_tail(self, path: str) -> StoredArchive:
        chars = self._env.settings.current.fold.excerpt_chars
        try:
            async with asyncio.timeout(_LOOKUP_S):
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, self._vault.tail, path, chars)
        except TimeoutError:
            raise VaultUnavailable(f"The vault gave no answer in {_LOOKUP_S} s.") from None

    async def _seed(self, session: Session, room: RoomId, archive: StoredArchive) -> None:
        label = await self._env.db.write(
            lambda tx: self._inherit_model(tx, session, room, archive.room)
        )
        text = archive.text
        with suppress(ModelError):
            model = await self._env.models.ready(label)
            # The excerpt is never trimmed later, so it must leave room for the conversation.
            max_tokens = (model.context_tokens - model.output_tokens) // 2
            while (
                len(shown := archive_format.visible(text)) > 100 and text_tokens(shown) > max_tokens
            ):
                text = archive_format.tail(text, len(shown) * 3 // 4, whole=True)

        def store_seed(tx: Tx) -> str | None:
            redacted = erased_events.filter_erased_or_queued(tx, archive_format.ids_in(text))
            kept = archive_format.without(text, redacted)
            refusal = self._reason_to_withhold(
                tx, sessions.get(tx, session.key), room, archive.room
            )
            excerpt = None if refusal else archive_format.visible(kept) or None
            rehydration_queries.store_seed(
                tx, session.key, archive.path, archive.room, excerpt, archive_format.ids_in(kept)
            )
            return refusal or (None if excerpt else "it is empty.")

        if reason := await self._env.db.write(store_seed):
            log.warning("Not seeded from %r: %s", archive.path, reason)

    def _inherit_model(self, tx: Tx, session: Session, room: RoomId, filed: RoomId | None) -> str:
        """Give the session the model that the archive's room had chosen. Returns its label."""
        settings = self._env.settings.current
        label = model_label(tx, settings, session, None)
        if session.model or not filed or not may_read(tx, settings.matrix.user_id, room, filed):
            return label
        source = main_session(tx, room_successors.versions(tx, filed)[-1])
        configured = settings.rooms.get(filed)
        chosen = source.model or (configured.model if configured else None)
        if chosen in settings.models and chosen and chosen != label:
            rooms = settings.models[chosen].rooms
            if rooms is None or room_listed(room, rooms):
                sessions.set_model(tx, session.key, chosen)
                return chosen
        return label

    def _reason_to_withhold(
        self, tx: Tx, session: Session, room: RoomId, filed: RoomId | None
    ) -> str | None:
        settings = self._env.settings.current
        if filed is None or filed == room:
            return None
        if not may_read(tx, settings.matrix.user_id, room, filed):
            return "not everyone here belongs to the room that it is filed under."
        askers: set[UserId] = room_state_queries.members(tx, room, "join") - {
            settings.matrix.user_id
        }
        for label in {model_label(tx, settings, session, user) for user in askers}:
            if not may_send_to_model(settings, label, filed, room):
                return f'the model "{label}" is not open to the room that it is filed under.'
        return None


def _is_index(kind: str, content: Json) -> bool:
    """Whether the state claims an archive. A malformed index counts, so that it is reported."""
    if kind == LIFECYCLE:
        return content.get("state") in ("segment", "folded") and "vault" in content
    return bool(content) and ("vault" in content or not isinstance(content.get("segment"), str))
