"""Wires workspaces in: the half that hosts them, and the half that shows them in rooms."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from cornbot.chat import tool_progress
from cornbot.chat.file_uploader import FileUploader
from cornbot.chat.hooks import Follower, Forgotten
from cornbot.config.settings import Settings, WorkspaceSettings
from cornbot.context import ChatParts, Parts
from cornbot.core.run import Run
from cornbot.core.session import Session
from cornbot.db import sessions
from cornbot.db.database import Tx
from cornbot.db.replies import Reply
from cornbot.features.approvals import call_queries, prompt, tool_approval
from cornbot.features.approvals.decisions import DecisionListener
from cornbot.features.approvals.service import ApprovalService
from cornbot.features.workspaces import change_notice
from cornbot.features.workspaces import commands as commands
from cornbot.runtime.environment import Ending
from cornbot.sessions.preferences import workspace_of

if TYPE_CHECKING:
    from cornbot.features.workspaces.host import Host


async def install_turns(parts: Parts) -> None:
    alone = parts.settings.current.storage.database_url is None

    def hosted(workspace: WorkspaceSettings) -> bool:
        return alone or (parts.worker is not None and workspace.worker == parts.worker)

    hosting = _Hosting(parts, hosted)
    await hosting.reconcile()
    parts.services.append(hosting.run)
    parts.reloaders.append(hosting.reconcile)

    def in_workspaces(ending: Ending, tx: Tx, run: Run) -> None:
        settings = parts.settings.current
        if settings.workspaces and workspace_of(settings, sessions.get(tx, run.session)):
            ending(tx, run)

    parts.env.endings.insert(0, partial(in_workspaces, tool_progress.close_unshown))
    for ending in tool_progress.close, tool_progress.close_wait, tool_approval.withdraw:
        parts.env.endings.append(partial(in_workspaces, ending))


class _Hosting:
    """Loads nothing until a workspace is configured, which a reload may do."""

    def __init__(self, parts: Parts, hosted: Callable[[WorkspaceSettings], bool]) -> None:
        self._parts, self._hosted = parts, hosted
        self._host: Host | None = None
        self._needed = asyncio.Event()

    async def reconcile(self, _old: Settings | None = None) -> None:
        parts, live = self._parts, self._parts.settings
        # A thread of the API may name a workspace that has since been removed.
        if self._host is None and (live.current.workspaces or live.current.http):
            from cornbot.features.workspaces.gate import Gates
            from cornbot.features.workspaces.host import Host

            self._host = Host(parts.db, parts.clock, live, self._hosted)
            parts.env.workspaces = Gates(parts.db, parts.clock, live, parts.event_bus, self._host)
        if self._host:
            await self._host.reconcile()
            self._needed.set()

    async def run(self) -> None:
        await self._needed.wait()
        assert self._host
        await self._host.run()


def install_gateway(parts: Parts) -> None:
    if parts.settings.current.http:
        from cornbot.features.approvals import routes

        parts.routes += routes.routes(parts.db)


def install_chat(parts: Parts, chat: ChatParts) -> None:
    live, db, clock, hooks = parts.settings, parts.db, parts.clock, chat.hooks

    def follow(session: Session, reply: Reply) -> Follower | None:
        belongs = workspace_of(live.current, session)
        return tool_progress.ToolProgress(live, db, clock, session, reply.id) if belongs else None

    for command in commands.commands(clock, parts.event_bus):
        hooks.commands.append(command)
    hooks.observers.append(DecisionListener(live, chat.bot))
    hooks.followers.append(follow)
    hooks.forgetters.append(_forget)
    hooks.status_lines.append(lambda tx, session: commands.status_line(tx, live.current, session))
    chat.services.append(ApprovalService(live, db, clock, chat.client, chat.outbox.budget).run)
    chat.services.append(FileUploader(db, clock, chat.client).run)
    chat.services.append(partial(change_notice.announce_changes, db, clock))


def _forget(tx: Tx, gone: Forgotten) -> None:
    for key, message in gone.answers:
        for call in (*call_queries.awaiting_approval(tx), *call_queries.settled_unseen(tx)):
            if (call.session_key, call.message_id) == (key, message):
                prompt.close(tx, call)
        call_queries.forget(tx, key, [message])
