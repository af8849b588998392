"""The `!context` and `!workspace` commands, and the workspace's line in `!status`."""

from cornbot.command_types import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import Refused
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.session_types import Session
from cornbot.db.interface import Tx
from cornbot.features.approvals import tool_call_queries
from cornbot.features.workspaces import (
    outdated_snapshot_notice,
    session_snapshot,
    workspace_state_queries,
)
from cornbot.features.workspaces.session_snapshot import BindingStatus
from cornbot.features.workspaces.snapshots import Resource, abbreviate_list
from cornbot.features.workspaces.workspace_state_queries import WorkspaceState
from cornbot.matrix.render import escape_markdown
from cornbot.sessions import model_refusals
from cornbot.sessions.preferences import workspace_of

_MAX_LISTED = 60
_STATES = {"ready": "is ready", "failed": "failed to start", "waiting": "is starting"}


def commands(clock: Clock, event_bus: EventBus) -> list[Command]:
    async def context(call: Invocation) -> None:
        await _context(call, clock, event_bus)

    # Both run `at_once`, because they must work while a turn is waiting for the workspace to start.
    return [
        Command(
            ("context",),
            "Shows the instructions and tools in use here, or updates them",
            context,
            usage="[refresh]",
            at_once=True,
            is_available=lambda settings: bool(settings.workspaces),
        ),
        Command(
            ("workspace",),
            "Shows, starts or stops the room's workspace (operators only)",
            _workspace,
            usage="[start|stop|restart]",
            at_once=True,
            is_available=lambda settings: bool(settings.workspaces),
        ),
    ]


def status_line(tx: Tx, settings: Settings, session: Session) -> str | None:
    name = workspace_of(settings, session)
    if name is None:
        return None
    found = session_snapshot.binding_status(tx, session.key, name)
    parts = [_summary(found)]
    if found.dirty:
        parts.append("There is a newer version, which `!context` describes.")
    if any(call.session_key == session.key for call in tool_call_queries.awaiting_approval(tx)):
        parts.append("A tool call needs approval.")
    return " ".join(parts)


def _summary(found: BindingStatus) -> str:
    if found.status.state == WorkspaceState.STOPPED:
        state = "is stopped"
    elif found.state == "waiting" and found.status.state == WorkspaceState.REQUESTED:
        state = "is waiting to be started"
    else:
        state = _STATES[found.state]
    return f"Workspace {escape_markdown(found.name)} {state}."


def _name(call: Invocation) -> str:
    name = workspace_of(call.settings, call.session)
    if name is None:
        raise Refused("This room has no workspace. An operator can add one in the configuration.")
    return name


async def _context(call: Invocation, clock: Clock, event_bus: EventBus) -> None:
    name, key, word = _name(call), call.session.key, call.argument.strip().casefold()
    if word not in ("", "refresh"):
        raise Refused("Use !context alone, or !context refresh to take the latest changes.")
    if word:
        await session_snapshot.refresh(call.db, clock, event_bus, key, name)

    def describe(tx: Tx) -> str:
        found = session_snapshot.binding_status(tx, key, name)
        if found.snapshot is None:
            return escape_markdown(found.problem) if found.problem else _summary(found)
        resources = session_snapshot.load_snapshot(tx, found.snapshot).resources
        # Failures first, so that a long list never hides one.
        lines = [
            _describe_resource(r) for r in sorted(resources, key=lambda r: not (r.error or r.note))
        ]
        if len(lines) > _MAX_LISTED:
            lines[_MAX_LISTED:] = [f"- and {len(lines) - _MAX_LISTED} more"]
        parts = [_summary(found) + (" This conversation is up to date." if word else "")]
        parts.append("\n".join(lines))
        if dropped := model_refusals.dropped_tools(tx, key):
            names = escape_markdown(abbreviate_list(dropped, 40))
            parts.append(f"Left out for this model: {names}. It refused them, or has no room.")
        if granted := tool_call_queries.granted(tx, key, name):
            parts.append(f"Always allowed here: {escape_markdown(', '.join(granted))}.")
        if found.dirty:
            parts += ["It has changed since. `!context refresh` takes these changes:"]
            parts += [outdated_snapshot_notice.what_changed(tx, found)]
        return "\n\n".join(parts)

    await call.finish(describe)


def _describe_resource(resource: Resource) -> str:
    tools = abbreviate_list([tool.name for tool in resource.tools], 40) or "no tools"
    detail = {
        "instructions": f"{len(resource.text):,} characters",
        "skill": resource.text[:100] + "…" * (len(resource.text) > 100),
        "server": f"connected, with {tools}",
        "shell": "on, in a sandbox",
        "config": "read",
    }.get(resource.kind)
    output = "; ".join(filter(None, (detail, resource.note)))
    text = (
        f"{resource.label} failed: {resource.error}"
        if resource.error
        else f"{resource.label}: {output}"
    )
    return f"- {escape_markdown(' '.join(text.split()))}"


async def _workspace(call: Invocation) -> None:
    if not is_operator(call.settings.access, call.sender):
        raise Refused("Only an operator may use !workspace. !context shows what it offers.")
    name, word = _name(call), call.argument.strip().casefold()
    if word not in ("", "start", "stop", "restart"):
        raise Refused("Use !workspace alone, or with start, stop or restart.")

    def show_or_change(tx: Tx) -> str:
        found = session_snapshot.binding_status(tx, call.session.key, name)
        subject = f"Workspace {escape_markdown(name)}"
        is_down = found.status.state in (WorkspaceState.STOPPED, WorkspaceState.FAILED)
        if word == "stop":
            workspace_state_queries.request_stop(tx, name)
            return f"{subject} is stopped until `!workspace start`. Its files can still be read."
        if word == "restart" or (word == "start" and is_down):
            workspace_state_queries.request_start(tx, name)
            return f"{subject} is starting."
        if word == "start":
            return f"{subject} is already started. `!workspace restart` starts it again."
        return escape_markdown(found.problem) if found.problem else _summary(found)

    await call.finish(show_or_change)
