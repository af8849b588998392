"""Connect drawing to the core, as the command `!image` and the tool `generate_image`."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cornbot.app_context import AppContext
from cornbot.command_types import Command, Invocation
from cornbot.config.access import may_use
from cornbot.core.executor_types import Tool
from cornbot.db import pending_uploads
from cornbot.db.interface import Tx
from cornbot.feature import (
    EraseMessages,
    EraseRoom,
    Erasure,
    Feature,
    MessageRef,
    PromptPart,
    TurnContext,
)

if TYPE_CHECKING:
    from cornbot.features.images.drawing import Drawing


class Images(Feature):
    """Has an OpenAI-compatible server draw or edit a picture, and posts it.

    It stores nothing of its own: a picture waits in `pending_uploads` until it is posted.
    """

    # The picture to edit is downloaded from the room.
    needs_gateway = True

    def __init__(self, app: AppContext) -> None:
        self._app = app

    @cached_property
    def _drawing(self) -> "Drawing":
        from cornbot.features.images.drawing import Drawing

        app = self._app
        return Drawing(
            app.settings, app.db, app.clock, app.matrix.client, app.matrix.reader, app.decoders
        )

    def commands(self) -> Sequence[Command]:
        image = Command(
            ("image",),
            "Draws a picture, or edits the one that you reply to",
            self._run_command,
            usage="DESCRIPTION",
            stoppable=True,
            is_available=lambda settings: settings.images is not None,
            common=True,
            ability="draw and edit pictures",
            help_text="For example, `!image a fox in the snow`. Reply to the picture with "
            "`!image give it a scarf` to change it.",
        )
        return [image]

    async def prompt(self, turn: TurnContext) -> Sequence[PromptPart]:
        # A model without tools would otherwise tell people that pictures are impossible.
        hint = "People can have a picture drawn or edited by typing !image and a description."
        return [PromptPart(hint)] if self._is_allowed(turn) else ()

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        return [self._drawing.tool(turn, turn.user)] if turn.user and self._is_allowed(turn) else ()

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if isinstance(what, EraseMessages):
            pending_uploads.remove_for_messages(tx, what.ids)
        elif isinstance(what, EraseRoom):
            pending_uploads.remove_in_room(tx, what.room_id)
        return ()

    def _is_allowed(self, turn: TurnContext) -> bool:
        images, user, room = self._app.settings.current.images, turn.user, turn.session.room_id
        return bool(images and user and room and may_use(images, user, room))

    async def _run_command(self, call: Invocation) -> None:
        await self._drawing.run_command(call)
