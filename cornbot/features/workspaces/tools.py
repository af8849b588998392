"""Build and run the workspace tools that a model is offered in one run.

The session's pinned snapshot decides which tools are offered. The tools themselves act on the
workspace's current files and servers.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import WorkspaceSettings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.db import pending_uploads
from cornbot.db.interface import Database
from cornbot.feature import TurnContext
from cornbot.features.approvals.tool_approval import ToolApproval
from cornbot.features.workspaces import file_tools, protected_paths, tool_definitions
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.mcp.server_supervisor import Server
from cornbot.features.workspaces.running_instance import Generation
from cornbot.features.workspaces.snapshots import ServerTool, Snapshot, abbreviate_list
from cornbot.features.workspaces.subprocess_runner import ClippedOutput
from cornbot.features.workspaces.tool_definitions import BuiltinTool
from cornbot.features.workspaces.workspace_supervisor import HostedWorkspace

Run = Callable[[ToolCall], Awaitable[ToolResult]]

# Bytes reserved for the note that says where output was cut. Without this reserve, the runtime's
# own limit on tool output would cut the note off.
_MARK_BYTES = 300


class WorkspaceTools:
    """The tools of one run. Those with side effects go through `ToolApproval`."""

    def __init__(
        self,
        name: str,
        turn: TurnContext,
        hosted: HostedWorkspace,
        db: Database,
        clock: Clock,
        live: LiveSettings,
    ) -> None:
        self._name, self._turn, self._hosted = name, turn, hosted
        self._db, self._clock, self._live = db, clock, live
        self._approval = ToolApproval(name, turn, db, clock)

    def tools(self, snapshot: Snapshot) -> list[Tool]:
        def read(folder: WorkspaceFolder, **arguments: Any) -> str:
            return file_tools.read_file(folder, self._output_bytes, **arguments)

        offered: list[tuple[BuiltinTool, Run]] = [
            (tool_definitions.READ, partial(self._read_only_tool, read)),
            (tool_definitions.LIST, partial(self._read_only_tool, file_tools.list_files)),
            (tool_definitions.SEARCH, partial(self._read_only_tool, file_tools.search_files)),
            (tool_definitions.WRITE, partial(self._writing_tool, file_tools.write_file)),
            (tool_definitions.EDIT, partial(self._writing_tool, file_tools.edit_file)),
        ]
        if snapshot.working("shell"):
            offered.append((tool_definitions.SHELL, self._shell))
        if snapshot.working("skill"):
            offered.append((tool_definitions.SKILL, partial(self._skill, snapshot)))
        if self._turn.session.room_id:
            offered.append((tool_definitions.POST, self._post))
        tools = [
            Tool(
                b.name,
                b.description,
                b.parameters,
                partial(_catching_errors, partial(_with_checked_arguments, b, run)),
            )
            for b, run in offered
        ]
        for server in snapshot.working("server"):
            for tool in server.tools:
                remote = partial(_catching_errors, partial(self._mcp_tool, server.name, tool))
                tools.append(Tool(tool.name, tool.description, tool.parameters, remote))
        return tools

    @property
    def _settings(self) -> WorkspaceSettings:
        if self._name not in self._live.current.workspaces:
            raise WorkspaceError(f"The workspace {self._name} is no longer configured.")
        return self._live.current.workspaces[self._name]

    @property
    def _output_bytes(self) -> int:
        limit = self._live.current.limits.tool_output_bytes
        return max(limit - _MARK_BYTES, limit // 2)

    def _started(self) -> Generation:
        if self._hosted.generation is None or self._hosted.generation.scan is None:
            raise WorkspaceError(
                f"The workspace {self._name} is stopped or still starting, so it can only be read. "
                "An operator can start it with !workspace start."
            )
        return self._hosted.generation

    async def _readable(self) -> WorkspaceFolder:
        _ = self._settings
        return await asyncio.to_thread(
            protected_paths.readable_folder, self._live.current, self._name
        )

    async def _writable(self) -> WorkspaceFolder:
        _, scan = self._settings, self._started().scan
        assert scan
        settings = self._live.current
        folder = await asyncio.to_thread(
            protected_paths.writable_folder, settings, self._name, scan
        )
        if folder.locked:
            raise WorkspaceError(folder.locked)
        return folder

    async def _read_only_tool(self, function: Callable[..., str], call: ToolCall) -> ToolResult:
        folder = await self._readable()
        return ToolResult(await asyncio.to_thread(function, folder, **call.arguments))

    async def _skill(self, snapshot: Snapshot, call: ToolCall) -> ToolResult:
        paths = {skill.name: skill.path for skill in snapshot.working("skill")}
        if (path := paths.get(call.arguments["name"])) is None:
            raise WorkspaceError(
                f"There is no such skill. The skills are {abbreviate_list([*paths], 50)}."
            )
        folder = await self._readable()
        return ToolResult(await asyncio.to_thread(file_tools.load_skill, folder, path))

    async def _writing_tool(self, function: Callable[..., str], call: ToolCall) -> ToolResult:
        async def check() -> str | None:
            folder = await self._writable()
            await asyncio.to_thread(folder.locate_writable, call.arguments["path"])
            return await asyncio.to_thread(file_tools.preview, folder, **call.arguments)

        async def act() -> ToolResult:
            async with self._hosted.writing:
                folder = await self._writable()
                return ToolResult(await asyncio.to_thread(function, folder, **call.arguments))

        return await self._run_once(call, check, act)

    async def _shell(self, call: ToolCall) -> ToolResult:
        async def check() -> None:
            await self._writable()

        async def act() -> ToolResult:
            # Wait for the lock, so that the command sees files that the same step wrote.
            async with self._hosted.writing:
                settings, folder = self._settings, await self._writable()
            outcome = await self._hosted.sandbox.run(
                call.arguments["command"],
                folder,
                protected_paths.private_paths(self._live.current),
                network=settings.network,
                timeout=settings.tool_timeout_s,
                output_bytes=self._output_bytes,
            )
            if outcome.status == 0:
                return ToolResult(outcome.output or "(no output)")
            ending = f"exit status {outcome.status}"
            if outcome.status is None:
                ending = f"timed out after {settings.tool_timeout_s:g} s: {self._timeout_setting}"
            return ToolResult(f"{outcome.output}\n[{ending}]".lstrip(), is_error=True)

        return await self._run_once(call, check, act)

    async def _mcp_tool(self, server_name: str, tool: ServerTool, call: ToolCall) -> ToolResult:
        def server() -> Server:
            if server_name not in self._started().servers:
                raise WorkspaceError(f"The server {server_name} is no longer in .mcp.json.")
            return self._started().servers[server_name]

        async def check() -> None:
            # Only check that the required arguments are given. The server validates them.
            required = map(str, tool.parameters.get("required", ()))
            if missing := [key for key in required if key not in call.arguments]:
                raise WorkspaceError(
                    f"Bad arguments for {tool.name}: missing {abbreviate_list(missing)}."
                )
            await server().connected()

        async def act() -> ToolResult:
            timeout, setting = self._settings.tool_timeout_s, self._timeout_setting
            return await server().call(tool.remote_name, call.arguments, timeout, setting)

        return await self._run_once(call, check, act)

    @property
    def _timeout_setting(self) -> str:
        return f"workspaces.{self._name}.tool_timeout_s"

    async def _run_once(
        self,
        call: ToolCall,
        check: Callable[[], Awaitable[str | None]],
        act: Callable[[], Coroutine[Any, Any, ToolResult]],
    ) -> ToolResult:
        async def stoppable() -> ToolResult:
            # In a task of its own, so that stopping the workspace ends the call but not the turn.
            task = asyncio.create_task(act())
            self._hosted.calls.add(task)
            task.add_done_callback(self._hosted.calls.discard)
            try:
                await asyncio.wait([task])
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
            if task.cancelled():
                text = "The workspace was stopped during the call, so its outcome is unknown."
                return ToolResult(text, is_error=True)
            try:
                result = task.result()
            except WorkspaceError as error:
                return ToolResult(str(error), is_error=True)
            data = result.text.encode(errors="replace")
            if len(data) <= self._output_bytes + _MARK_BYTES:
                return result
            clipping = ClippedOutput(self._output_bytes)
            clipping.add(data)
            return replace(result, text=clipping.text())

        return await self._approval.run_once(call, self._settings, check, stoppable)

    async def _post(self, call: ToolCall) -> ToolResult:
        path, session = call.arguments["path"], self._turn.session
        assert session.room_id
        limit = self._live.current.limits.attachment_bytes
        data, size = await asyncio.to_thread((await self._readable()).read, path, limit)
        if size > limit:
            raise WorkspaceError(
                f"{path} has {size:,} bytes, over the limit of {limit:,} (limits.attachment_bytes)."
            )
        upload_id, name = self._approval.describe(call).id, PurePosixPath(path).name
        await self._turn.attach(upload_id, name, data)
        try:
            async with asyncio.timeout(self._settings.tool_timeout_s):
                error = await pending_uploads.wait_for_failure(self._db, self._clock, upload_id)
        except TimeoutError:
            return ToolResult(f"{name} is still being uploaded, and will appear when it is.")
        if not await self._db.read(lambda tx: pending_uploads.exists(tx, upload_id)):
            error = f"{name} was not posted, because its message was deleted meanwhile."
        return ToolResult(error or f"Posted {name} in the chat.", bool(error))


async def _with_checked_arguments(builtin: BuiltinTool, run: Run, call: ToolCall) -> ToolResult:
    return await run(ToolCall(call.id, call.name, builtin.check(call.arguments)))


async def _catching_errors(run: Run, call: ToolCall) -> ToolResult:
    try:
        return await run(call)
    except WorkspaceError as error:
        return ToolResult(str(error), is_error=True)
