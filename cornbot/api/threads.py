"""The routes that create and read HTTP threads, and refresh their workspace context."""

from collections.abc import Collection
from functools import partial

from cornbot.api import schemas
from cornbot.api.handler_dependencies import Backend
from cornbot.core.ids import SessionKey, new_id
from cornbot.core.session_types import Session
from cornbot.db import sessions, transcript
from cornbot.db.interface import Tx
from cornbot.route_types import ApiError, ApiRequest, Route


def routes(backend: Backend) -> list[Route]:
    return [
        Route(
            "POST",
            "/threads",
            partial(_create, backend),
            "Start a conversation",
            body=schemas.NewThread,
            answer=schemas.Thread,
        ),
        Route(
            "GET",
            "/threads/{id}",
            partial(_show, backend),
            "Read a conversation",
            answer=schemas.Thread,
        ),
        Route(
            "POST",
            "/threads/{id}/context/refresh",
            partial(_refresh, backend),
            "Pin the workspace's newest context",
            answer=schemas.Context,
        ),
    ]


def find(tx: Tx, thread_id: str) -> Session:
    # The API does not serve room sessions, because the room's members would not see the messages
    # that it added.
    session = sessions.find(tx, SessionKey(thread_id))
    if session is None or session.room_id is not None:
        message = f"There is no thread {thread_id[:80]!r}. POST /api/v2/threads makes one."
        raise ApiError(404, "thread_not_found", message)
    return session


async def _create(backend: Backend, call: ApiRequest) -> schemas.Thread:
    wanted, settings = await call.body(schemas.NewThread), backend.settings.current
    _check_name("model", wanted.model, settings.models)
    _check_name("workspace", wanted.workspace, settings.workspaces)
    key = SessionKey(new_id("thread"))

    def create(tx: Tx) -> None:
        sessions.ensure(tx, key)
        sessions.set_model(tx, key, wanted.model)
        sessions.set_workspace(tx, key, wanted.workspace)

    await backend.db.write(create)
    return await _thread(backend, key)


def _check_name(kind: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        message = f"There is no {kind} {name[:80]!r}. Configured: {', '.join(known) or 'none'}."
        raise ApiError(400, f"unknown_{kind}", message)


async def _show(backend: Backend, call: ApiRequest) -> schemas.Thread:
    return await _thread(backend, SessionKey(call.param("id")))


async def _thread(backend: Backend, key: SessionKey) -> schemas.Thread:
    session, entries = await backend.db.read(
        lambda tx: (find(tx, key), transcript.all_messages(tx, key))
    )
    return schemas.Thread(
        id=key,
        model=session.model,
        workspace=session.workspace,
        active_run=session.active_run,
        context=await _context(backend, session),
        messages=[schemas.Message(id=e.id, role=e.role, text=e.text) for e in entries],
    )


async def _refresh(backend: Backend, call: ApiRequest) -> schemas.Context:
    session = await backend.db.read(lambda tx: find(tx, call.param("id")))
    name = session.workspace
    workspace = await backend.features.resolve_workspace(session)
    if workspace is None or name not in backend.settings.current.workspaces:
        message = 'This thread has no workspace. Give "workspace" when you create a thread.'
        raise ApiError(409, "no_workspace", message)
    await workspace.refresh(session)
    return await _context(backend, session)


async def _context(backend: Backend, session: Session) -> schemas.Context:
    workspace = await backend.features.resolve_workspace(session)
    if workspace is None:
        return schemas.Context(
            state="none", workspace=None, generation=None, hash=None, dirty=False
        )
    name = workspace.name
    return schemas.Context(
        state=workspace.state if name in backend.settings.current.workspaces else "failed",
        workspace=name,
        generation=workspace.generation,
        hash=workspace.pinned,
        dirty=workspace.dirty,
    )
