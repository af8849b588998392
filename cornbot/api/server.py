"""The HTTP server: it checks each request's token, calls its route, and formats errors."""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from cornbot.api import auth, health_probes, openapi, operator_events, runs, threads
from cornbot.api.handler_dependencies import Backend
from cornbot.config.http_token_users import all_tokens
from cornbot.core.errors import ConfigError, CornbotError, StorageError, where_raised
from cornbot.core.ids import Json
from cornbot.route_types import ApiError, ApiRequest, Caller, Route

log = logging.getLogger(__name__)
_LAST_WRITES_S = 1.0


def all_routes(backend: Backend, extra: Sequence[Route] = ()) -> list[Route]:
    async def describe(call: ApiRequest) -> Json:
        return openapi.document(routes)

    routes = [
        *threads.routes(backend),
        *runs.routes(backend),
        *health_probes.routes(backend),
        operator_events.route(backend),
        Route("GET", "/openapi.json", describe, "This document", versioned=False),
        *extra,
    ]
    return routes


@asynccontextmanager
async def listening(backend: Backend, extra: Sequence[Route] = ()) -> AsyncIterator[int]:
    """Serve the HTTP API until the `async with` block ends. Yields the port that it listens on."""
    http = backend.settings.current.http
    tokens = all_tokens(backend.settings.current).values()
    if http is None or not any(each.token.get_secret_value().strip() for each in tokens):
        raise ConfigError("http.token is missing, and the HTTP API never starts without one.")
    runner = web.AppRunner(
        _Server(backend, all_routes(backend, extra)).app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=_LAST_WRITES_S,
    )
    await runner.setup()
    try:
        host, _, port = http.listen.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port), backlog=1024).start()
        except OSError as error:
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else error.strerror
            raise CornbotError(
                f"The HTTP API cannot listen on {http.listen}: {cause}. Set another http.listen."
            ) from None
        log.info("The HTTP API is listening on %s:%d", host, runner.addresses[0][1])
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


class _Server:
    def __init__(self, backend: Backend, routes: Sequence[Route]) -> None:
        self._settings = backend.settings
        self._rate_limiter = auth.RateLimiter(backend.clock)
        self._public: set[web.AbstractRoute] = set()
        self.app = web.Application(middlewares=[self._guard])
        self.app.on_response_prepare.append(_add_headers)
        for route in routes:
            for path, version in route.mounts():
                handler = partial(self._handle, route, version)
                added = self.app.router.add_route(route.method, path, handler)
                if route.public:
                    self._public |= {added, self.app.router.add_route("HEAD", path, handler)}

    async def _handle(self, route: Route, version: int, request: web.Request) -> web.StreamResponse:
        settings, caller = self._settings.current, self._caller(request)
        if caller and not route.public:
            auth.require_scope(caller, route)
        if caller and route.rate_limited:
            self._rate_limiter.count(settings, caller)
        answer = await route.handler(ApiRequest(request, version, settings.limits, caller))
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.json_response(answer.model_dump() if isinstance(answer, BaseModel) else answer)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        headers: dict[str, str] = {}
        try:
            if request.match_info.route not in self._public and not self._caller(request):
                headers["WWW-Authenticate"] = "Bearer"
                message = 'Send the header "Authorization: Bearer TOKEN" with a token from [http].'
                raise ApiError(401, "unauthorized", message)
            return await handler(request)
        except ApiError as error:
            problem = error
        except web.HTTPMethodNotAllowed as error:
            headers["Allow"] = error.headers["Allow"]
            problem = ApiError(405, "method_not_allowed", f"This route takes {headers['Allow']}.")
        except web.HTTPNotFound:
            problem = ApiError(
                404, "not_found", "There is no such route. /openapi.json lists them."
            )
        except StorageError as error:
            problem = ApiError(503, "storage_failed", str(error))
        except ConnectionError:
            problem = ApiError(400, "connection_lost", "The connection was lost.")
        except Exception as error:
            log.error("An HTTP request raised %s", where_raised(error))
            problem = ApiError(
                500, "internal", "cornbot had an unexpected error. Its log says where."
            )
        if request.writer.output_size and request.transport:
            # Part of a streamed response has been sent. Aborting the connection makes the client
            # resume the stream, whereas a normal end would look like success.
            request.transport.abort()
        body = problem.as_openai_json() if request.path.startswith("/v1/") else problem.as_json()
        return web.json_response(
            body, status=problem.status, headers={**headers, **problem.headers}
        )

    def _caller(self, request: web.Request) -> Caller | None:
        return auth.identify(self._settings.current, request.headers.get("Authorization", ""))


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Server"] = "cornbot"
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
