"""Turn whatever a tool returns or raises into a result that the model can be given."""

import logging
from dataclasses import replace

from cornbot.core.errors import CornbotError, TurnError, where_raised
from cornbot.core.executor_types import Tool, ToolCall, ToolResult

log = logging.getLogger(__name__)


async def run_catching_errors(tool: Tool, call: ToolCall) -> ToolResult:
    try:
        return await tool.run(call)
    except TurnError as error:
        return ToolResult(str(error), is_error=True)
    except CornbotError:
        raise
    except Exception as error:
        log.error("The tool %s raised %s", tool.name, where_raised(error))
        return ToolResult(f"The tool failed with {type(error).__name__}.", is_error=True)


def truncated(result: ToolResult, limit: int) -> ToolResult:
    """Cut a result to `limit` bytes, and say so at its end."""
    data = result.text.encode(errors="replace")
    if len(data) <= limit:
        return result
    cut = f"[cut: the first {limit:,} of {len(data):,} bytes (limits.tool_output_bytes)]"
    return replace(result, text=f"{data[:limit].decode(errors='ignore')}\n{cut}")
