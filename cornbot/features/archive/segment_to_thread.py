"""Fold one segment into a thread of a topic room.

A fold adds the segment's messages to its archive, posts a root notice in the topic room, writes the
index entry, tombstones the segment, and marks it as folded. The fold counts as done only after that
last step. Each step first checks whether it has already been done, so a fold can be interrupted
anywhere and run again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from cornbot.core.errors import TurnError
from cornbot.core.ids import EventId, RoomId, derived_id, new_id
from cornbot.core.iso_times import iso, parse_time
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import shorten_middle
from cornbot.db import erased_events, room_successors
from cornbot.db.interface import Tx
from cornbot.db.sessions import main_session
from cornbot.features.archive import archive_format, segment_job_queries, topic_prompt
from cornbot.features.archive.archive_writer import ArchiveWriter
from cornbot.features.archive.fold_policy import CannotFold
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.segment_job_queries import FoldPlan
from cornbot.features.archive.state_events import FOLD, LIFECYCLE, invitees, is_trusted_writer
from cornbot.features.archive.topic_rooms import SegmentOrigin, TopicRooms, topic_label
from cornbot.features.archive.vault import StoredArchive, Unreadable, Vault
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_admin import RoomAdmin
from cornbot.matrix.room_state import RoomState
from cornbot.runtime.one_shot import OneShotPrompt
from cornbot.runtime.run_dependencies import Environment
from cornbot.sessions.model_privacy import model_for_users

log = logging.getLogger(__name__)

ReadTranscript = Callable[[RoomId], Awaitable[Sequence[Entry]]]
"""Returns every message of a room, from all its threads."""
TOMBSTONE = "m.room.tombstone"


def root_text(name: str, summary: str, path: str, segment: str) -> str:
    """Return the root notice. Other tools read its `Archive:` and `Segment:` lines."""
    lines = [
        f"**{escape_markdown(archive_format.one_line(name, 200) or 'Conversation')}**",
        escape_markdown(summary),
    ]
    if path:
        lines.append(f"Archive: {escape_markdown(archive_format.one_line(path, 1000))}")
    lines.append(f"Segment: {escape_markdown(archive_format.one_line(segment, 255))}")
    return "\n".join(filter(None, lines))


def _redacted_ids(tx: Tx, archive: StoredArchive | None) -> set[str]:
    if archive is None:
        return set()
    quoted = [archive.fields.get("opening", ""), *archive_format.ids_in(archive.text)]
    return erased_events.filter_erased_or_queued(tx, quoted)


def _unless_redacted(plan: FoldPlan, archive: StoredArchive | None, redacted: set[str]) -> FoldPlan:
    stale = archive and redacted.intersection(archive_format.ids_in(archive.text))
    return replace(plan, summary="") if stale else plan


@dataclass(frozen=True, slots=True)
class FoldRunner:
    """Performs the folds of one sweep."""

    env: Environment
    vault: Vault
    room_admin: RoomAdmin
    read_transcript: ReadTranscript
    topics: TopicRooms

    async def fold(self, segment: RoomState, origin: SegmentOrigin, plan: FoldPlan | None) -> str:
        """Fold the segment, and return its topic. `plan` is that of an interrupted fold, if any."""
        room_admin = self.room_admin
        self._require_power(segment, LIFECYCLE, *([] if segment.successor else [TOMBSTONE]))
        if not invitees(self.env.settings.current, origin.home):
            raise CannotFold(f"Everyone has left its home room, {origin.home.id}.")
        path = await self._archive_messages(segment, origin)
        topic, root = await self.find_root(segment, origin, plan)
        if topic is None or root is None:
            archive = await self._read_excerpt(path, origin)
            plan = plan or await self._choose_topic(segment, archive, origin)
            topic = await self.topics.find_or_create(plan, origin, self.env.clock.now())
            self._require_power(topic, FOLD)
            # The root notice is never edited later, so leave out anything that was redacted while
            # the model was choosing the topic.
            redacted = await self.env.db.read(lambda tx: _redacted_ids(tx, archive))
            summary = _unless_redacted(plan, archive, redacted).summary
            text = root_text(self._name(segment, archive, redacted), summary, path, segment.id)
            root = await room_admin.send_notice(topic, derived_id("root", segment.id), text)
        await self.env.db.write(lambda tx: room_successors.add(tx, topic.id, origin.home.id))
        archived = {"vault": path} if path else {}
        if topic.get(FOLD, root).content != (entry := {"segment": segment.id, **archived}):
            await room_admin.put_state(topic.id, FOLD, entry, root)
            await self.topics.refresh(topic.id)
        if segment.successor != topic.id:
            tombstone = {
                "body": "This conversation carries on in a thread.",
                "replacement_room": topic.id,
            }
            await room_admin.put_state(segment.id, TOMBSTONE, tombstone)
        folded = {
            "state": "folded",
            "folded_into": {"room": topic.id, "thread": root},
            "folded_at": iso(self.env.clock.now()),
        }
        # Someone may have written while the fold was under way.
        await self._archive_messages(segment, origin)
        await room_admin.put_state(
            segment.id, LIFECYCLE, segment.get(LIFECYCLE).content | archived | folded
        )
        await self.env.db.write(lambda tx: segment_job_queries.end_fold(tx, segment.id))
        return topic_label(topic)

    def _require_power(self, room: RoomState, *kinds: str) -> None:
        for kind in kinds:
            if not room.may_set_state(self.room_admin.user_id, kind):
                raise CannotFold(f"The bot lacks the power to send {kind} in {room.id}. Raise it.")

    async def find_root(
        self, segment: RoomState, origin: SegmentOrigin, plan: FoldPlan | None
    ) -> tuple[RoomState | None, EventId | None]:
        """Return the topic room and the root, if an earlier sweep or another tool posted one."""
        settings, bot = self.env.settings.current, self.room_admin.user_id
        for topic in self.topics.rooms.values():
            for root, entry in topic.entries(FOLD):
                if entry.text("segment") == segment.id and is_trusted_writer(
                    settings, entry.sender
                ):
                    return topic, EventId(root)
        for topic in self.topics.available_to(origin):
            writer = topic.get(LIFECYCLE).sender
            senders = sorted({bot, writer, segment.get(LIFECYCLE).sender})
            # Search fewer notices if no plan is stored. A root can then exist only if the state
            # folder was lost, or if another tool posted the root.
            posted = await self.room_admin.find_notices(topic.id, senders, 100 if plan else 1)
            if found := posted.get(derived_id("root", segment.id)) or posted.get(segment.id):
                return topic, found
        return None, None

    async def _archive_messages(self, segment: RoomState, origin: SegmentOrigin) -> str:
        """Add what was said in the segment room to its archive, and return the archive's path."""
        lifecycle = segment.get(LIFECYCLE)
        path = lifecycle.text("vault")
        if entries := await self.read_transcript(segment.id):
            if not await self._read_excerpt(path, origin):
                since = parse_time(lifecycle.text("since")) or 0
                path = archive_path(origin.home.id, segment.id, since)
            await ArchiveWriter(self.env.db, self.vault).add(path, origin.home.id, entries)
        return path

    async def _read_excerpt(self, path: str, origin: SegmentOrigin) -> StoredArchive | None:
        if not path:
            return None
        chars = self.env.settings.current.fold.excerpt_chars
        try:
            archive = await asyncio.to_thread(self.vault.tail, path, chars)
        except Unreadable as error:
            log.warning("A segment's archive is left out: %s", error)
            return None
        return archive if archive.room is None or archive.room in origin.versions else None

    def _name(self, segment: RoomState, archive: StoredArchive | None, redacted: set[str]) -> str:
        fields = archive.fields if archive else {}
        if fields.get("opening") in redacted:
            return (
                "" if segment.get("m.room.name").sender == self.room_admin.user_id else segment.name
            )
        return (segment.encrypted and fields.get("title")) or segment.name

    async def _choose_topic(
        self, segment: RoomState, archive: StoredArchive | None, origin: SegmentOrigin
    ) -> FoldPlan:
        env, home = self.env, origin.home
        settings, chosen = env.settings.current, topic_prompt.TopicChoice()
        users = invitees(settings, home)
        try:
            model, user = await env.db.write(
                lambda tx: model_for_users(tx, settings, main_session(tx, home.id), users)
            )
            ready = await env.models.ready(model)
            redacted = await env.db.read(lambda tx: _redacted_ids(tx, archive))
            name = self._name(segment, archive, redacted)
            text = archive_format.without(archive.text, redacted) if archive else ""
            excerpt = archive_format.visible(text)
            excerpt = shorten_middle(excerpt, (ready.context_tokens - ready.output_tokens) // 2)
            labels = [topic_label(topic) for topic in self.topics.available_to(origin)]
            prompt = topic_prompt.build_prompt(archive_format.one_line(name, 200), excerpt, labels)
            answer = await OneShotPrompt(env).ask(
                model, topic_prompt.SYSTEM, prompt, user=user, room=home.id
            )
            chosen = topic_prompt.parse_answer(answer, settings.fold.topic_confidence)
        except TurnError as error:
            log.warning("%s is filed as %s: %s", segment.id, topic_prompt.UNSORTED, error)
        plan = FoldPlan(chosen.topic, chosen.summary, new_id("topic"), env.clock.now())

        def begin(tx: Tx) -> None:
            kept = _unless_redacted(plan, archive, _redacted_ids(tx, archive))
            segment_job_queries.begin_fold(tx, segment.id, kept)

        await env.db.write(begin, flush=True)
        return plan
