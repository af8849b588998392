"""One row of the route table. Importing this does not load the web server."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pydantic import BaseModel

from cornbot.core.ids import Json

if TYPE_CHECKING:
    from aiohttp import web

    from cornbot.api.call import ApiRequest

VERSIONS = (1, 2)
EVENT_STREAM = "text/event-stream"


@dataclass(frozen=True, slots=True)
class Route:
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
    """Served without the token."""

    def mounts(self) -> list[tuple[str, int]]:
        """Each full path, with the version that it is served as."""
        if not self.versioned:
            return [(self.path, VERSIONS[-1])]
        return [(f"/api/v{version}{self.path}", version) for version in VERSIONS]
