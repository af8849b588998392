"""/context and /workspace."""

from cornbot.commands import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import Refused
from cornbot.core.event_bus import EventBus
from cornbot.core.session import Session
from cornbot.db.database import Tx
from cornbot.features.approvals import call_queries
from cornbot.features.workspaces import binding_status, change_notice, queries
from cornbot.features.workspaces.binding_status import BindingStatus
from cornbot.features.workspaces.queries import WorkspaceState
from cornbot.features.workspaces.snapshot import Resource, some
from cornbot.matrix.render import escape_markdown
from cornbot.sessions import history
from cornbot.sessions.preferences import workspace_of

_MOST_LISTED = 60


def commands(clock: Clock, event_bus: EventBus) -> list[Command]:
    async def context(call: Invocation) -> None:
        await _context(call, clock, event_bus)

    # Both must work while a turn waits at the gate.
    return [
        Command(
            ("context",),
            "Shows the pinned workspace context, or pins the newest",
            context,
            usage="[refresh]",
            at_once=True,
        ),
        Command(
            ("workspace",),
            "Shows, starts or stops the room's workspace (operators only)",
            _workspace,
            usage="[start|stop|restart]",
            at_once=True,
        ),
    ]


def status_line(tx: Tx, settings: Settings, session: Session) -> str | None:
    name = workspace_of(settings, session)
    if name is None:
        return None
    found = binding_status.binding_status(tx, session.key, name)
    parts = [f"Workspace: {_summary(found)}", f"context {found.state}"]
    if found.dirty:
        parts.append("dirty: /context says what changed")
    if any(call.session_key == session.key for call in call_queries.awaiting_approval(tx)):
        parts.append("a call needs approval")
    return "; ".join(parts)


def _summary(found: BindingStatus) -> str:
    state = found.status.state
    words = {
        WorkspaceState.REQUESTED: "not yet taken up by its host",
        WorkspaceState.STARTED: "running",
    }
    connecting = state == WorkspaceState.STARTED and not found.status.snapshot
    doing = "connecting its servers" if connecting else words.get(state, state)
    return f"{escape_markdown(found.name)}, generation {found.status.generation}, {doing}"


def _name(call: Invocation) -> str:
    name = workspace_of(call.settings, call.session)
    if name is None:
        raise Refused(
            "This room has no workspace. An operator can give it one by listing "
            f"{call.room_id} under rooms in a [workspaces.NAME] table."
        )
    return name


async def _context(call: Invocation, clock: Clock, event_bus: EventBus) -> None:
    name, key, word = _name(call), call.session.key, call.argument.strip().casefold()
    if word not in ("", "refresh"):
        raise Refused("Use /context to see the context, or /context refresh to pin the newest.")
    if word:
        await binding_status.refresh(call.db, clock, event_bus, key, name)

    def describe(tx: Tx) -> str:
        found = binding_status.binding_status(tx, key, name)
        if found.snapshot is None:
            waiting = f"Context waiting: {_summary(found)}. It has not reported yet."
            return escape_markdown(found.obstacle) if found.obstacle else waiting
        how = (
            "Pinned the newest" if word else "Pinned" if found.pinned else "The next turn will pin"
        )
        resources = binding_status.load(tx, found.snapshot).resources
        # Failures first, so that a long list never hides one.
        lines = [_line(r) for r in sorted(resources, key=lambda r: not (r.error or r.note))]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"- and {len(lines) - _MOST_LISTED} more"]
        parts = [f"Context ready: {_summary(found)}. {how} snapshot `{found.snapshot[:12]}`."]
        parts.append("\n".join(lines))
        if dropped := history.dropped_tools(tx, key):
            names = escape_markdown(some(dropped, 40))
            parts.append(f"Left out for this model: {names}. It refused them, or has no room.")
        if granted := call_queries.granted(tx, key, name):
            parts.append(f"Always allowed here: {escape_markdown(', '.join(granted))}.")
        if found.dirty:
            parts += ["This snapshot is dirty. /context refresh takes these changes:"]
            parts += [change_notice.what_changed(tx, found)]
        return "\n\n".join(parts)

    await call.finish(describe)


def _line(resource: Resource) -> str:
    detail = {
        "instructions": f"{len(resource.text):,} characters",
        "skill": resource.text[:100] + "…" * (len(resource.text) > 100),
        "server": f"connected, with {some([t.name for t in resource.tools], 40) or 'no tools'}",
        "shell": "on, in a sandbox",
        "config": "read",
    }.get(resource.kind)
    said = "; ".join(filter(None, (detail, resource.note)))
    text = (
        f"{resource.label} failed: {resource.error}"
        if resource.error
        else f"{resource.label}: {said}"
    )
    return f"- {escape_markdown(' '.join(text.split()))}"


async def _workspace(call: Invocation) -> None:
    if not is_operator(call.settings.access, call.sender):
        raise Refused("Only an operator may use /workspace. /context shows this room's context.")
    name, word = _name(call), call.argument.strip().casefold()
    if word not in ("", "start", "stop", "restart"):
        raise Refused("Use /workspace alone, or with start, stop or restart.")

    def act(tx: Tx) -> str:
        found, it = (
            binding_status.binding_status(tx, call.session.key, name),
            f"The workspace {escape_markdown(name)}",
        )
        down = found.status.state in (WorkspaceState.STOPPED, WorkspaceState.FAILED)
        if word == "stop":
            queries.request_stop(tx, name)
            return f"{it} is stopped, until /workspace start. Conversations keep their context."
        if word == "restart" or (word == "start" and down):
            return f"{it} is starting, as generation {queries.request_start(tx, name)}."
        hint = " It is already started; /workspace restart starts it afresh." if word else ""
        return (
            f"Workspace: {_summary(found)}.{hint} {escape_markdown(found.obstacle or '')}".rstrip()
        )

    await call.finish(act)
