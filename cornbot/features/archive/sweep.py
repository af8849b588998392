"""The sweep, which finds the segments that are due and folds each of them."""

import asyncio
import logging
from dataclasses import asdict
from functools import partial

from cornbot.core.errors import CornbotError, MatrixError, where_raised
from cornbot.core.ids import Json, RoomId
from cornbot.core.iso_times import DAY, parse_time
from cornbot.db import key_value, room_successors
from cornbot.db.daemon_requests import OnProgress
from cornbot.db.interface import Tx
from cornbot.features.archive import room_state_queries, segment_job_queries
from cornbot.features.archive.fold_policy import CannotFold, FoldCandidate, segments_to_fold
from cornbot.features.archive.segment_job_queries import FoldPlan
from cornbot.features.archive.segment_room_creation import SegmentRoomCreator
from cornbot.features.archive.segment_to_thread import FoldRunner, ReadTranscript
from cornbot.features.archive.state_events import LIFECYCLE, is_trusted_writer
from cornbot.features.archive.sweep_report_types import Outcome, Report, SweepProgress
from cornbot.features.archive.topic_rooms import SegmentOrigin, TopicRooms
from cornbot.features.archive.vault import Vault
from cornbot.matrix.room_admin import RoomAdmin
from cornbot.matrix.room_state import RoomState
from cornbot.runtime.run_dependencies import Environment

log = logging.getLogger(__name__)

_LAST_SWEEP = "fold.last_sweep"
# A sleeping laptop's monotonic clock stands still, so the date is checked this often.
_CHECK_EVERY_S = 3600


class Sweeper:
    """Runs one sweep at a time. Only the holder of the state lock may use it.

    A sweep reads room state from the homeserver, so it does not depend on the sync.
    """

    def __init__(
        self, env: Environment, vault: Vault, room_admin: RoomAdmin, read_transcript: ReadTranscript
    ) -> None:
        self.segment_creator = SegmentRoomCreator(env, vault, room_admin)
        self._env = env
        self._vault = vault
        self._room_admin = room_admin
        self._read_transcript = read_transcript
        self._sweeping = asyncio.Lock()

    async def run_daily(self) -> None:
        """Sweep once a day, and at once if a sweep was missed. Start it after the first sync."""
        db, clock = self._env.db, self._env.clock
        interrupted = bool(await db.read(segment_job_queries.plans_in_progress))
        while True:
            last = await db.read(lambda tx: key_value.get(tx, _LAST_SWEEP))
            if interrupted or last is None or not 0 <= clock.now() - last < DAY:
                try:
                    if await db.read(
                        lambda tx: room_state_queries.possibly_containing(
                            tx, LIFECYCLE, ["segment"]
                        )
                    ):
                        await self.sweep(lambda _: None)
                    await db.write(lambda tx: key_value.put(tx, _LAST_SWEEP, tx.now))
                except CornbotError as error:
                    log.warning("The sweep failed, and is tried again in an hour: %s", error)
            interrupted = False
            await clock.sleep(_CHECK_EVERY_S)

    async def on_request(self, arguments: Json, on_progress: OnProgress) -> None:
        """Sweep for `cornbot fold`."""
        await self.sweep(lambda step: on_progress(asdict(step)), arguments["dry_run"])

    async def sweep(self, report: Report, dry_run: bool = False) -> None:
        async with self._sweeping:
            if not dry_run:
                await self.segment_creator.create_all()
            await _Sweep(
                self._env, self._vault, self._room_admin, self._read_transcript, report
            ).run(dry_run)


class _Sweep:
    """One sweep. A segment that fails is reported, and does not stop the others."""

    def __init__(
        self,
        env: Environment,
        vault: Vault,
        room_admin: RoomAdmin,
        read_transcript: ReadTranscript,
        report: Report,
    ) -> None:
        self._env = env
        self._room_admin = room_admin
        self._report = report
        self._topics = TopicRooms(env.settings.current, room_admin)
        self._folder = FoldRunner(env, vault, room_admin, read_transcript, self._topics)
        self._segments: dict[RoomId, RoomState] = {}
        self._candidates: list[FoldCandidate] = []
        self._joined: list[RoomId] = []
        self._unreadable: set[RoomId] = set()
        self._total = 0

    async def run(self, dry_run: bool) -> None:
        self._joined = await self._room_admin.joined_rooms()
        for room in self._joined:
            try:
                await self._discover(room)
            except MatrixError as error:
                await self._skip_unreadable_room(room, error)
        for segment in self._segments.values():
            try:
                await self._add_candidate(segment)
            except CornbotError as error:
                self._report_outcome("failed", segment, str(error), uncounted=True)
        plans = await self._env.db.read(segment_job_queries.plans_in_progress)
        for room in () if dry_run else plans.keys() - self._segments.keys() - self._unreadable:
            await self._env.db.write(partial(segment_job_queries.end_fold, segment=room))
        rooms = segments_to_fold(self._candidates, self._env.settings.current.fold)
        others = [segment for segment in self._segments.values() if segment.id not in rooms]
        rooms[:0] = [s.id for s in others if await self._has_root(s, plans.get(s.id))]
        self._total += len(rooms)
        for room in rooms:
            segment = self._segments[room]
            if dry_run:
                self._report_outcome("due", segment, "")
                continue
            try:
                topic = await self._folder.fold(
                    segment, await self._origin(segment), plans.get(room)
                )
            except CornbotError as error:
                self._report_outcome("failed", segment, str(error))
            except Exception as error:
                self._report_outcome(
                    "failed", segment, f"cornbot has met a bug: {where_raised(error)}"
                )
            else:
                self._report_outcome("folded", segment, topic)

    async def _discover(self, room: RoomId) -> None:
        content = await self._room_admin.get_state(room, LIFECYCLE)
        if content.get("state") == "folded" and isinstance(content.get("segment_of"), str):
            self._topics.homes[room] = content["segment_of"]
        if content.get("state") not in ("segment", "topic"):
            return
        found = await self._room_admin.get_room_state(room)
        lifecycle = found.get(LIFECYCLE)
        if not is_trusted_writer(self._env.settings.current, lifecycle.sender):
            reason = f"{lifecycle.sender!r} wrote its state, and is not in fold.trusted_writers."
            self._report_outcome("skipped", found, reason, uncounted=True)
        elif lifecycle.text("state") == "topic":
            self._topics.rooms[room] = found
        elif lifecycle.text("segment_of"):
            self._topics.homes[room] = RoomId(lifecycle.text("segment_of"))
            self._segments[room] = found
        else:
            self._report_outcome("skipped", found, "Its state names no home room.", uncounted=True)

    async def _skip_unreadable_room(self, room: RoomId, error: MatrixError) -> None:
        def may_be_a_topic(tx: Tx) -> bool:
            if known := room_state_queries.find(tx, room, LIFECYCLE):
                return known.content.get("state") == "topic"
            # A topic room that the bot has just created may not have arrived through sync yet.
            made = room_state_queries.find(tx, room, "m.room.create")
            return not made or made.sender == self._room_admin.user_id

        # Stop the sweep, because skipping a topic room could lead to a duplicate being created.
        if error.is_retryable and await self._env.db.read(may_be_a_topic):
            raise error
        self._unreadable.add(room)
        self._report_outcome("failed", RoomState(room, {}), str(error), uncounted=True)

    async def _add_candidate(self, segment: RoomState) -> None:
        if segment.successor and not self._has_fold_tombstone(segment):
            return  # It has been upgraded, and its successor is the segment now.
        idle = await self._room_admin.idle_seconds(segment.id)
        since = parse_time(segment.get(LIFECYCLE).content.get("since"))
        if idle is None and since is not None:
            idle = self._env.clock.now() - since
        if idle is None:
            self._report_outcome("skipped", segment, "It cannot be dated.", uncounted=True)
        self._candidates.append(FoldCandidate(segment.id, self._topics.homes[segment.id], idle))

    async def _has_root(self, segment: RoomState, plan: FoldPlan | None) -> bool:
        """Whether a fold has posted its root, and so must be finished even if it is not due."""
        if not plan or self._has_fold_tombstone(segment):
            return self._has_fold_tombstone(segment)
        try:
            _, root = await self._folder.find_root(segment, await self._origin(segment), plan)
        except CornbotError as error:
            self._report_outcome("failed", segment, str(error), uncounted=True)
            return False
        return root is not None

    def _has_fold_tombstone(self, segment: RoomState) -> bool:
        return segment.successor in self._topics.rooms

    async def _origin(self, segment: RoomState) -> SegmentOrigin:
        versions = [self._topics.homes[segment.id]]
        versions += await self._env.db.read(
            lambda tx: room_successors.versions(tx, versions[0])[1:]
        )
        current = next((room for room in reversed(versions) if room in self._joined), None)
        if current is None:
            raise CannotFold(f"The bot is no longer in its home room, {versions[0]}.")
        home = await self._room_admin.get_room_state(current)
        return SegmentOrigin(home, frozenset(versions), home.encrypted or segment.encrypted)

    def _report_outcome(
        self,
        outcome: Outcome,
        room: RoomState,
        detail: str,
        *,
        uncounted: bool = False,
    ) -> None:
        """Report the outcome for one room.

        Set `uncounted` if the room is not a due segment. It is then added to the expected total.
        """
        self._total += uncounted
        if outcome == "folded":
            log.info("Folded %s", room.id)
        elif outcome != "due":
            log.warning("%s is not folded in this sweep: %s", room.id, detail)
        self._report(SweepProgress(outcome, room.id, room.name, detail, self._total))
