"""Find or create the topic room that a segment folds into."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from cornbot.config.settings import Settings
from cornbot.core.errors import MatrixError
from cornbot.core.ids import RoomId, UserId, derived_id, server_of
from cornbot.features.archive.fold_policy import CannotFold
from cornbot.features.archive.segment_job_queries import FoldPlan
from cornbot.features.archive.state_events import (
    FOLD,
    HOME,
    INVITE_RETRY_S,
    LIFECYCLE,
    invitees,
    link,
)
from cornbot.features.archive.topic_prompt import same_topic
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_admin import OPERATION, RoomAdmin
from cornbot.matrix.room_state import RoomState

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SegmentOrigin:
    """The home room that a segment was cleared from."""

    home: RoomState
    """The state of the home room, or of its newest upgrade."""
    versions: frozenset[RoomId]
    """The home room and each of its upgrades."""
    encrypted: bool
    """Whether the home room or the segment is encrypted."""


def topic_label(topic: RoomState) -> str:
    return topic.name or topic.get(LIFECYCLE).text("topic")


def may_fold_into(
    settings: Settings, topic: RoomState, origin: SegmentOrigin, homes: Mapping[str, RoomId]
) -> bool:
    """Whether folding into `topic` shows nobody anything that they could not already read.

    `homes` maps each segment to its home room.
    """
    audience = topic.members("join", "invite") - {settings.matrix.user_id}
    if topic.successor or topic.is_open or (origin.encrypted and not topic.encrypted):
        return False
    if not audience <= origin.home.members("join"):
        return False
    if audience >= invitees(settings, origin.home).keys():
        return True
    # Folding here means inviting new people, who could read the topic room's history. So the room
    # must contain no conversation from any other home room.
    made_for = topic.get("m.room.create").text(HOME)
    sources = {homes.get(entry.text("segment")) for _, entry in topic.entries(FOLD)}
    return sources <= origin.versions and (
        made_for in origin.versions or not (made_for or audience)
    )


@dataclass(slots=True)
class TopicRooms:
    """The topic rooms that one sweep has found or created."""

    settings: Settings
    room_admin: RoomAdmin
    rooms: dict[RoomId, RoomState] = field(default_factory=dict)
    homes: dict[str, RoomId] = field(default_factory=dict)

    def available_to(self, origin: SegmentOrigin) -> list[RoomState]:
        found = (room for _, room in sorted(self.rooms.items()))
        return [room for room in found if may_fold_into(self.settings, room, origin, self.homes)]

    async def refresh(self, room: RoomId) -> RoomState:
        self.rooms[room] = await self.room_admin.get_room_state(room)
        return self.rooms[room]

    def _created_for(self, plan: FoldPlan) -> RoomState | None:
        creations = ((room, room.get("m.room.create")) for room in self.rooms.values())
        return next(
            (room for room, created in creations if created.text(OPERATION) == plan.operation), None
        )

    async def find_or_create(self, plan: FoldPlan, origin: SegmentOrigin, now: float) -> RoomState:
        """Return the topic room for a plan, after inviting the home room's members to it.

        Raises CannotFold while someone's server is down, for up to `INVITE_RETRY_S`. If they were
        invited after the root is posted, they could not see it.
        """
        created = self._created_for(plan)
        named = [
            room for room in self.available_to(origin) if same_topic(topic_label(room), plan.topic)
        ]
        invited = invitees(self.settings, origin.home)
        for candidate in [created, *named] if created else named:
            # Read the state again, because someone may have joined while the model was answering.
            topic = await self.refresh(candidate.id)
            if may_fold_into(self.settings, topic, origin, self.homes):
                break
        else:
            room = await self.room_admin.create(
                plan.operation,
                plan.topic,
                invited,
                state={LIFECYCLE: {"state": "topic", "topic": plan.topic}},
                creation={HOME: origin.home.id},
                encrypted=origin.encrypted,
            )
            topic = await self.refresh(room)
        result = await self.room_admin.invite(topic, invited)
        topic = self.rooms[topic.id] = result.room
        if result.unreachable and now < plan.begun_at + INVITE_RETRY_S:
            raise CannotFold(
                f"Cannot invite {', '.join(result.unreachable)} to the topic room, because their "
                "server does not answer. The next sweep tries again."
            )
        try:
            if topic.get("m.room.create").text(OPERATION) == plan.operation:
                await self._announce(topic, origin.home)
            await self._add_to_space(topic, origin, invited)
        except MatrixError as error:
            log.warning("%s is not yet announced, or not yet in its Space: %s", topic.id, error)
        return topic

    async def _announce(self, topic: RoomState, home: RoomState) -> None:
        bot, operation = self.room_admin.user_id, derived_id("announce", topic.id)
        if operation not in await self.room_admin.find_notices(home.id, [bot], 3):
            where = link(topic.id, server_of(bot))
            await self.room_admin.send_notice(
                home, operation, f"New topic: [{escape_markdown(topic_label(topic))}]({where})"
            )

    async def _add_to_space(
        self, topic: RoomState, origin: SegmentOrigin, invited: Mapping[UserId, int]
    ) -> None:
        """Add the topic room to a Matrix Space, and create the Space if it is missing.

        Each set of people has its own Space, so that nobody learns of other people's topics.
        """
        room_admin, bot = self.room_admin, self.room_admin.user_id
        if any(self._spaces(topic)):
            space_id = next(iter(self._spaces(topic)))
            space = await room_admin.get_room_state(space_id)
            await room_admin.invite(space, invited.keys() - space.members("leave"))
            return
        operation = derived_id("space", *sorted(invited))
        siblings = (space for room in self.available_to(origin) for space in self._spaces(room))
        joined = await room_admin.joined_rooms()
        space_id = (
            next((space for space in siblings if space in joined), None)
            or await room_admin.find_created_room(operation)
            or await room_admin.create(
                operation, "cornbot topics", invited, state={}, creation={"type": "m.space"}
            )
        )
        space = await room_admin.get_room_state(space_id)
        await room_admin.invite(space, invited.keys() - space.members("leave"))
        via = {"via": [server_of(bot)]}
        if not space.get("m.space.child", topic.id).content:
            await room_admin.put_state(space_id, "m.space.child", via, topic.id)
        await room_admin.put_state(topic.id, "m.space.parent", {**via, "canonical": True}, space_id)
        await self.refresh(topic.id)

    def _spaces(self, topic: RoomState) -> list[RoomId]:
        parents = topic.entries("m.space.parent")
        return [RoomId(space) for space, s in parents if s.sender == self.room_admin.user_id]
