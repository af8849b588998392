"""Identify the token that a request carries, check its scope, and enforce its rate limit."""

import hashlib
import hmac
import math

from cornbot.config.http_token_users import all_tokens
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.per_minute_limit import PerMinuteLimit
from cornbot.route_types import ApiError, Caller, Route


def identify(settings: Settings, authorization: str) -> Caller | None:
    """Return the holder of the bearer token in an Authorization header, if it is a known one."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() != "bearer" or not given.strip():
        return None
    digest, found = _digest(given), None
    for name, token in all_tokens(settings).items():
        if hmac.compare_digest(digest, _digest(token.token.get_secret_value())):
            found = Caller(name, token)
    return found


def require_scope(caller: Caller, route: Route) -> None:
    """Raise a 403 unless the route is open to the caller."""
    if not caller.is_operator and route.scope not in caller.token.scopes:
        needed = f'a token with the scope "{route.scope}"' if route.scope else "http.token"
        raise ApiError(403, "forbidden", f"This token may not use this route. It needs {needed}.")


class RateLimiter:
    """Counts each scoped token's requests over the last minute."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._requests = PerMinuteLimit()

    def count(self, settings: Settings, caller: Caller) -> None:
        """Count one request, or raise a 429 if the token is at its limit."""
        if caller.is_operator:
            return
        limit = caller.token.turns_per_minute or settings.limits.turns_per_minute
        if wait_s := math.ceil(self._requests.admit(caller.name, limit, self._clock.monotonic())):
            message = (
                f"This token has made {limit} requests in the last minute "
                f"(http.tokens.{caller.name}.turns_per_minute). Try again in {wait_s} seconds."
            )
            raise ApiError(429, "rate_limited", message, headers={"Retry-After": str(wait_s)})


def _digest(token: str) -> bytes:
    # Tokens are compared by their hashes, so that the time taken does not reveal their length.
    return hashlib.sha256(token.strip().encode(errors="surrogatepass")).digest()
