"""The Claude Agent SDK as a cornbot executor, passing on the SDK's own messages (V1)."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

from cornbot import Message, ModelError, Turn

# The SDK's classes stand for the `type` field of the messages that it has parsed.
_TYPES = {
    sdk.SystemMessage: "system",
    sdk.UserMessage: "user",
    sdk.AssistantMessage: "assistant",
    sdk.ResultMessage: "result",
    sdk.StreamEvent: "stream_event",
    sdk.TextBlock: "text",
    sdk.ThinkingBlock: "thinking",
    sdk.ToolUseBlock: "tool_use",
    sdk.ToolResultBlock: "tool_result",
}


async def answer(turn: Turn) -> AsyncIterator[dict[str, Any]]:
    history = list(turn.history)
    if history[-1].role == "assistant":
        cut = history.pop()
        if any(r.event_type == "result" and not r.payload["is_error"] for r in cut.records):
            return
    model = turn.model
    folder = str(model.options.get("cwd") or Path.cwd())
    resume, unseen = await asyncio.to_thread(_resume_point, history, folder)
    access = {"ANTHROPIC_BASE_URL": model.base_url, "ANTHROPIC_API_KEY": model.api_key}
    settings: dict[str, Any] = {
        "model": model.name,
        "system_prompt": turn.system_prompt,
        "include_partial_messages": True,
        # Whoever may chat must not get this machine's files, by tool, plug-in or "@path".
        "tools": [],
        "setting_sources": [],
        "strict_mcp_config": True,
        "verbatim_prompts": True,
        "env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        | {name: value for name, value in access.items() if value},
    }
    options = sdk.ClaudeAgentOptions(**{**settings, **model.options, **resume})
    try:
        messages = sdk.query(prompt=_prompt(history[unseen:]), options=options)
        async with aclosing(messages):
            async for message in messages:
                yield _plain(message)
    except sdk.ClaudeSDKError as error:
        raise ModelError(
            f"Claude Code failed ({type(error).__name__}). Check [models.{model.label}]."
        ) from error


def _plain(message: Any) -> dict[str, Any]:
    kind = next((name for known, name in _TYPES.items() if isinstance(message, known)), "system")
    fields = asdict(message)
    if kind in ("user", "assistant") and isinstance(message.content, list):
        fields["content"] = [_plain(block) for block in message.content]
    return {**fields, "type": kind}


def _resume_point(history: Sequence[Message], folder: str) -> tuple[dict[str, str], int]:
    """The options that resume the SDK's session, and how much of the history it holds."""
    for index, message in reversed(list(enumerate(history))):
        for record in reversed(message.records):
            if record.protocol is None and record.event_type == "assistant":
                session, last = record.payload.get("session_id"), record.payload.get("uuid")
                if not (session and last and sdk.get_session_info(session, folder)):
                    return {}, 0
                # Resuming at this message leaves out whatever /undo or /retry took back.
                return {"resume": session, "resume_session_at": last}, index + 1
    return {}, 0


def _prompt(unseen: Sequence[Message]) -> str:
    # The messages after the last answer are this turn's: its context, and then the question.
    start = max((i + 1 for i, each in enumerate(unseen) if each.role == "assistant"), default=0)
    question = "\n\n".join(message.text for message in unseen[start:])
    if not start:
        return question
    earlier = "\n\n".join(f"{message.role}: {message.text}" for message in unseen[:start])
    return f"Earlier in this conversation:\n<record>\n{earlier}\n</record>\n\n{question}"
