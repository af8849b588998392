"""Read the body of a chat completion request into a system prompt and transcript entries."""

import base64
import binascii
import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cornbot.core.executor_types import Image
from cornbot.core.ids import MessageId, new_id
from cornbot.core.session_types import Entry
from cornbot.media.decoding import DecodingBudget, read_image
from cornbot.media.errors import UnreadableError
from cornbot.route_types import ApiError

_MOST_MESSAGES = 5000
_MOST_IMAGES = 8
_DATA_URL = re.compile(r"data:[^,]*;base64,(.*)", re.DOTALL)


class _Lenient(BaseModel):
    # Clients send many optional fields, such as `temperature`, whatever the server is.
    model_config = ConfigDict(extra="ignore")


class ImageUrl(_Lenient):
    url: str = Field(description="A `data:` URL. Other addresses are not opened.")


class ContentPart(_Lenient):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: ImageUrl | None = None


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class ChatMessage(_Lenient):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[ContentPart],
        BeforeValidator(_as_parts, json_schema_input_type=str | list[ContentPart] | None),
    ] = []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.type == "text")


class StreamOptions(_Lenient):
    include_usage: bool | None = None


class ChatRequest(_Lenient):
    model: str = Field(description="The name of a model or a persona.")
    messages: list[ChatMessage] = Field(min_length=1, max_length=_MOST_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(default=None, description="Not supported.")
    functions: list[Any] | None = Field(default=None, description="Not supported.")
    response_format: dict[str, Any] | None = Field(default=None, description="Only plain text.")


@dataclass(frozen=True, slots=True)
class Conversation:
    """What a request asks. The last of `entries` is the question."""

    instructions: str
    entries: list[Entry]


async def read_conversation(
    request: ChatRequest, decoders: DecodingBudget, caller: str
) -> Conversation:
    """Convert the request. Raises ApiError, which names the field, for anything unsupported."""
    _refuse_unsupported(request)
    instructions: list[str] = []
    entries: list[Entry] = []
    images_left = _MOST_IMAGES
    # Newest first, because a conversation keeps only its newest pictures.
    for index, message in reversed(list(enumerate(request.messages))):
        if message.role == "system" or message.role == "developer":
            instructions.append(message.text)
            continue
        parts = [part for part in message.content if part.type == "image_url"]
        if not entries and len(parts) > _MOST_IMAGES:
            raise _invalid(f"messages.{index}", f"Send at most {_MOST_IMAGES} pictures at once.")
        kept = parts[:images_left] if message.role == "user" else []
        images_left -= len(kept)
        field = f"messages.{index}.content"
        images = tuple([await _read_image(part, field, decoders, caller) for part in kept])
        text = message.text if message.text.strip() else "(a picture)" if parts else ""
        if not entries and (message.role != "user" or not text):
            break
        if text:
            entries.append(Entry(MessageId(new_id("msg")), message.role, text, images=images))
    if not entries:
        raise _invalid("messages", "The last message must be from the user, and not be blank.")
    return Conversation("\n\n".join(filter(None, reversed(instructions))), entries[::-1])


def _refuse_unsupported(request: ChatRequest) -> None:
    for name, value in (("tools", request.tools), ("functions", request.functions)):
        if value:
            raise _invalid(name, "cornbot cannot call a client's tools. Leave this field out.")
    if request.response_format and request.response_format.get("type") != "text":
        raise _invalid("response_format", "cornbot answers only in text. Leave this field out.")


async def _read_image(
    part: ContentPart, field: str, decoders: DecodingBudget, caller: str
) -> Image:
    found = _DATA_URL.fullmatch(part.image_url.url) if part.image_url else None
    if not found:
        raise _invalid(field, "Send each picture as a base64 `data:` URL.")
    try:
        return await decoders.run(caller, partial(read_image, base64.b64decode(found[1])))
    except (binascii.Error, ValueError):
        raise _invalid(field, "A picture is not valid base64.") from None
    except UnreadableError as error:
        raise _invalid(field, f"A picture could not be read. {error}") from None


def _invalid(field: str, problem: str) -> ApiError:
    return ApiError(400, "invalid_request", f"{field}: {problem}", field=field)
