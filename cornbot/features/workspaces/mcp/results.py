"""Convert the result of an MCP call into the text and pictures that a model is given."""

import base64
import json
from functools import partial
from typing import Any

from mcp import types

from cornbot.core.executor_types import Image, ToolResult
from cornbot.features.workspaces.mcp.config import ServerHome
from cornbot.media.decoding import read_image
from cornbot.media.errors import UnreadableError

_MAX_IMAGES = 4


async def tool_result(result: types.CallToolResult, home: ServerHome) -> ToolResult:
    """Convert an MCP result.

    The text has a placeholder for every picture, for models without vision and for later turns.
    """
    parts: list[str] = []
    images: list[Image] = []
    decoded = 0
    for block in result.content:
        if (encoded := _picture_data(block)) is None:
            parts.append(_block_text(block))
        elif decoded == _MAX_IMAGES:
            parts.append(f"[a picture, left out: the limit is {_MAX_IMAGES} in one result]")
        else:
            decoded += 1
            try:
                # A provider would refuse the whole request over a damaged or oversized picture.
                read = partial(read_image, base64.b64decode(encoded))
                images.append(await home.decoders.run(home.workspace, read))
                parts.append("[a picture]")
            except (UnreadableError, ValueError):
                parts.append("[a picture, left out: it is too large or cannot be decoded]")
    data = result.structured_content
    if data is not None and not _repeats(data, parts):
        parts.append(json.dumps(data, ensure_ascii=False))
    return ToolResult("\n".join(parts) or "(no output)", bool(result.is_error), tuple(images))


def _picture_data(block: types.ContentBlock) -> str | None:
    match block:
        case types.ImageContent():
            return block.data
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            return file.blob if (file.mime_type or "").startswith("image/") else None
    return None


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.name} at {block.uri}]"
    if isinstance(block, types.EmbeddedResource):
        file = block.resource
        return file.text if isinstance(file, types.TextResourceContents) else f"[file: {file.uri}]"
    return f"[{block.mime_type} content, which cannot be shown as text]"


def _repeats(data: Any, texts: list[str]) -> bool:
    """Whether the texts already hold the structured content, as the protocol recommends."""
    values = [*map(_json_or_text, texts)]
    # The Python SDK wraps any value that is not an object, and writes one text for each list item.
    forms = [*values, *texts, *([values, texts] if texts else [])]
    return any(data in (form, {"result": form}) for form in forms)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
