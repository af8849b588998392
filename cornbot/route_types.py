"""The types that HTTP routes use (route, request, caller, error), and request body parsing.

Importing this module does not load the web server.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

from cornbot.config.http_token_users import OPERATOR_TOKEN, token_user
from cornbot.config.settings import LimitSettings, Scope, TokenSettings
from cornbot.core.errors import CornbotError
from cornbot.core.ids import Json, UserId

if TYPE_CHECKING:
    from aiohttp import web

Body = TypeVar("Body", bound=BaseModel)
VERSIONS = (1, 2)
EVENT_STREAM = "text/event-stream"
_BODY_DEADLINE_S = 60


class ApiError(CornbotError):
    """Raise it in a handler to answer with this status, error code and message."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.field = field
        self.headers = headers or {}

    def as_json(self) -> Json:
        return {"error": {"code": self.code, "message": str(self)}}

    def as_openai_json(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {**self.as_json()["error"], "type": kind, "param": self.field}}


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a known token."""

    name: str
    token: TokenSettings

    @property
    def user(self) -> UserId:
        return token_user(self.name)

    @property
    def is_operator(self) -> bool:
        return self.name == OPERATOR_TOKEN


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """One request, as a handler sees it."""

    request: "web.Request"
    version: int
    limits: LimitSettings
    caller: Caller | None
    """None only on a public route."""

    @property
    def authorized(self) -> bool:
        """Whether the request has the operator's token. Only public routes need to check this."""
        return self.caller is not None and self.caller.is_operator

    def param(self, name: str) -> str:
        return self.request.match_info[name]

    async def body(self, model: type[Body]) -> Body:
        """Parse the body as JSON. Content-Type is ignored, since `curl -d` sends a wrong one."""
        return parse_body(await self._read(), model, self.limits.json_depth)

    async def _read(self) -> bytes:
        from aiohttp.http import HttpProcessingError
        from aiohttp.web import RequestPayloadError

        request, limit = self.request, self.limits.http_body_bytes
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise ApiError(415, "unsupported_encoding", "Send the body uncompressed.")
        too_large = ApiError(
            413, "body_too_large", f"The body is over {limit:,} bytes (limits.http_body_bytes)."
        )
        if (request.content_length or 0) > limit:
            raise too_large
        data = bytearray()
        try:
            async with asyncio.timeout(_BODY_DEADLINE_S):
                async for piece in request.content.iter_any():
                    data += piece
                    if len(data) > limit:
                        raise too_large
        except TimeoutError:
            message = f"The body did not arrive within {_BODY_DEADLINE_S} seconds."
            raise ApiError(408, "timeout", message) from None
        except (RequestPayloadError, HttpProcessingError):
            raise ApiError(400, "invalid_request", "The body is not valid HTTP.") from None
        return bytes(data)


def parse_body(raw: bytes, model: type[Body], deepest: int) -> Body:
    """Parse a JSON body into `model`. Raises ApiError, naming the field, if it does not fit."""
    data = parse_json(raw, deepest)
    if not isinstance(data, dict):
        raise ApiError(400, "invalid_request", "The body must be a JSON object.")
    known = ", ".join(model.model_fields)
    unknown = [key for key in data if key not in model.model_fields]
    if unknown and model.model_config.get("extra") != "ignore":
        message = f"{unknown[0][:60]!r} is not a field of this request. Its fields are: {known}."
        raise ApiError(400, "invalid_request", message)
    try:
        return model.model_validate(data, strict=True)
    except ValidationError as error:
        problems = {".".join(map(str, e["loc"])): e["msg"] for e in error.errors()[:10]}
        message = " ".join(f"{field}: {problem}." for field, problem in problems.items())
        raise ApiError(400, "invalid_request", message, field=next(iter(problems))) from None


def parse_json(raw: bytes, deepest: int) -> object:
    """Parse JSON that is nested at most `deepest` levels. An empty body gives an empty object."""
    too_deep = ApiError(
        400, "too_deep", f"The JSON is nested more than {deepest} deep (limits.json_depth)."
    )
    try:
        value: object = json.loads(raw.strip() or b"{}", parse_constant=_not_a_number)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise ApiError(400, "invalid_json", f"The body is not JSON: {where}.") from None
    except ValueError:
        message = "The body is not JSON: it is not UTF-8, or holds a number that JSON cannot."
        raise ApiError(400, "invalid_json", message) from None
    level = [value]
    for _ in range(deepest):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    if any(isinstance(node, dict | list) for node in level):
        raise too_deep
    return value


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(name)


@dataclass(frozen=True, slots=True)
class Route:
    """A method and a path with their handler. The OpenAPI document is made from these."""

    method: str
    path: str
    handler: Callable[["ApiRequest"], Awaitable["BaseModel | Json | web.StreamResponse"]]
    summary: str
    body: type[BaseModel] | None = None
    answer: type[BaseModel] | str = "application/json"
    """The model of a JSON answer, or else a media type."""
    query: Mapping[str, str] = field(default_factory=dict)
    """Each parameter's description."""
    versioned: bool = True
    """Served under /api/v1 and /api/v2, rather than at the root."""
    public: bool = False
    """Served without a token."""
    scope: Scope | None = None
    """The scope that a scoped token needs for this route. The operator's token needs none."""
    rate_limited: bool = False
    """Whether it counts towards a scoped token's `turns_per_minute`."""

    def mounts(self) -> list[tuple[str, int]]:
        """Each full path, with the version that it is served as."""
        if not self.versioned:
            return [(self.path, VERSIONS[-1])]
        return [(f"/api/v{version}{self.path}", version) for version in VERSIONS]
