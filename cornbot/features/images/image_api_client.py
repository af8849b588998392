"""Ask an OpenAI-compatible server to draw or edit a picture."""

import base64
from dataclasses import dataclass, field

from openai import omit
from pydantic import BaseModel, Field

from cornbot.config.settings import ImageSettings
from cornbot.config.value_types import is_openai_itself
from cornbot.core.executor_types import Image
from cornbot.core.ids import Json
from cornbot.media.openai_media_client import Service, ServiceError, openai_client, read_body

# What a picture counts as when the server reports no tokens.
_DEFAULT_TOKENS = 1500
_EXTENSIONS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpg", b"RIFF": "webp", b"GIF8": "gif"}
# No retries: a request that timed out may still have been drawn and charged for.
_SERVICE = Service(
    "picture server",
    table="images",
    seconds=300,
    retries=0,
    if_refused="It may not allow that subject or size. Try another description.",
)


@dataclass(frozen=True, slots=True)
class Picture:
    """A finished picture, and the tokens that it counts as."""

    data: bytes = field(repr=False)
    extension: str
    usage: Json


class _Item(BaseModel):
    b64_json: str


class _Usage(BaseModel):
    input_tokens: int = Field(default=0, ge=0)
    output_tokens: int = Field(default=0, ge=0)


class _Response(BaseModel):
    data: list[_Item] = Field(min_length=1)
    usage: _Usage | None = None


async def request_picture(
    settings: ImageSettings, prompt: str, original: Image | None, max_bytes: int
) -> Picture:
    """Draw a picture, or edit `original`. Raises ServiceError."""
    # OpenAI's models always return Base64, and reject `response_format`. Other servers return a URL
    # unless they are asked for Base64.
    always_base64 = is_openai_itself(settings.base_url) or "gpt-image" in settings.name
    async with openai_client(settings, _SERVICE) as client:
        images = client.images.with_streaming_response
        if original:
            name = f"picture.{original.media_type.partition('/')[2]}"
            request = images.edit(
                image=(name, original.data, original.media_type),
                model=settings.name,
                prompt=prompt,
                size=settings.size or omit,
                response_format=omit if always_base64 else "b64_json",
            )
        else:
            request = images.generate(
                model=settings.name,
                prompt=prompt,
                size=settings.size or omit,
                response_format=omit if always_base64 else "b64_json",
            )
        async with request as response:
            body = await read_body(response.iter_bytes(), max_bytes * 4 // 3, _SERVICE)
    return _parse(body)


def _parse(body: bytes) -> Picture:
    try:
        response = _Response.model_validate_json(body)
        data = base64.b64decode(response.data[0].b64_json)
        (extension,) = (name for start, name in _EXTENSIONS.items() if data.startswith(start))
    except ValueError:
        raise ServiceError(
            "The picture server sent no picture that I can post. "
            "An operator should check images.base_url and images.name."
        ) from None
    used = response.usage or _Usage()
    output_tokens = used.output_tokens or _DEFAULT_TOKENS
    usage = {"prompt_tokens": used.input_tokens, "completion_tokens": output_tokens}
    return Picture(data, extension, usage)
