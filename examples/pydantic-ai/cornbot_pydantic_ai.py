"""A Pydantic AI agent as a cornbot executor, speaking the envelope (V2)."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import pydantic_ai as ai
from openai import AsyncOpenAI
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from cornbot import Message, ModelError, RuntimeMessage, Tool, ToolCall, Turn


async def answer(turn: Turn) -> AsyncIterator[RuntimeMessage]:
    # The history is cornbot's, so there is no session here that a cancel could damage.
    yield RuntimeMessage("agent.started", {}, session_committed=True)
    history = list(turn.history)
    if history[-1].role == "assistant":
        cut = history.pop()
        if any(record.event_type == "agent.answer" for record in cut.records):
            return
        # Asked again, the model would give its calls new ids, and they would run a second time.
        if any(record.event_type == "tool.call" for record in cut.records):
            raise ModelError("The agent was interrupted after it had used a tool. Ask again.")
    model = turn.model
    agent = ai.Agent(
        await asyncio.to_thread(_chat_model, model.name, model.base_url, model.api_key),
        instructions=turn.system_prompt,
        tools=[_bridged(tool) for tool in turn.tools],
    )
    run = agent.run_stream_events(
        _content(history[-1]),
        message_history=[_translated(message) for message in history[:-1]],
        usage_limits=ai.UsageLimits(request_limit=None, tool_calls_limit=turn.max_tool_calls),
    )
    used_tool = False  # after which neither a retry nor a fallback is safe
    try:
        async with run as events:
            async for event in events:
                if message := _envelope(event):
                    used_tool = used_tool or message.event_type == "tool.call"
                    yield message
    except ai.UsageLimitExceeded as error:
        raise ModelError("The agent used all of its tool calls (limits.tool_calls).") from error
    except ModelHTTPError as error:
        status = error.status_code
        raise ModelError(
            f"The agent's model answered with HTTP {status}. Check [models.{model.label}].",
            retryable=not used_tool and (status == 429 or status >= 500),
        ) from error
    except ModelAPIError as error:
        raise ModelError(
            "The agent's model could not be reached.", retryable=not used_tool
        ) from error


@cache
def _chat_model(name: str, base_url: str | None, api_key: str | None) -> OpenAIChatModel:
    """Slow to build, so it is built once and off the event loop."""
    # cornbot does the retrying, and falls back to another model when that fails.
    client = AsyncOpenAI(base_url=base_url, api_key=api_key or "none", max_retries=0)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def _envelope(event: object) -> RuntimeMessage | None:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ):
            return RuntimeMessage("text.delta", {"text": text}, text=text)
        case ai.PartStartEvent(part=ai.ThinkingPart()):
            return RuntimeMessage("thinking", {})
        case ai.FunctionToolCallEvent(part=call):
            payload = {"id": call.tool_call_id, "name": call.tool_name}
            return RuntimeMessage(
                "tool.call", payload | {"arguments": call.args_as_dict()}, "durable"
            )
        case ai.FunctionToolResultEvent(part=done):
            payload = {"id": done.tool_call_id, "name": done.tool_name, "text": str(done.content)}
            failed = isinstance(done, ai.RetryPromptPart)
            return RuntimeMessage("tool.result", payload | {"is_error": failed}, "durable")
        case ai.AgentRunResultEvent(result=result):
            usage = result.usage
            return RuntimeMessage(
                "agent.answer",
                {"output": result.output},
                persistence="durable",
                usage={
                    "prompt_tokens": usage.input_tokens,
                    "completion_tokens": usage.output_tokens,
                },
                conversational=True,
                text=result.output,
            )
    return None


def _bridged(tool: Tool) -> ai.Tool[None]:
    """One of cornbot's tools, which keeps its approvals and its sandbox."""

    async def run(context: ai.RunContext[None], /, **arguments: Any) -> str:
        result = await tool.run(ToolCall(context.tool_call_id or "", tool.name, arguments))
        return f"Error: {result.text}" if result.is_error else result.text

    return ai.Tool.from_schema(run, tool.name, tool.description, tool.parameters, takes_ctx=True)


def _content(message: Message) -> list[str | ai.BinaryContent]:
    images = (ai.BinaryContent(image.data, media_type=image.media_type) for image in message.images)
    return [message.text, *images]


def _translated(message: Message) -> ai.ModelMessage:
    if message.role == "assistant":
        return ai.ModelResponse([ai.TextPart(message.text)])
    return ai.ModelRequest([ai.UserPromptPart(_content(message))])
