"""Find the address of the homeserver, before any credentials are sent.

The address is `matrix.homeserver` if that is set. Otherwise it is the one that the domain's
`.well-known` names, or, when that lookup fails, the one that was saved at the last login. Whichever
it is, it must answer `/versions` before it is sent a token or a password: the domain of a user id
is often an ordinary website, run by someone else.
"""

import logging
import re
from contextlib import suppress

from yarl import URL

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, MatrixError
from cornbot.core.ids import Json, server_of
from cornbot.core.json_access import list_at, text_at
from cornbot.core.retry import retrying
from cornbot.matrix.client import Client, decode

log = logging.getLogger(__name__)

_LOOKUP_TIMEOUT_S = 10


async def discover(user_id: str, clock: Clock) -> str:
    """Return the address that `.well-known` names, or else the user id's own server name.

    The address has not been checked. Do not send it credentials before it passes `/versions`.
    """
    return await _read_well_known(user_id, clock) or f"https://{server_of(user_id)}"


async def _read_well_known(user_id: str, clock: Clock) -> str | None:
    """Return None if the domain has no such file. Raises MatrixError if it is out of reach."""
    # A port in the server name is for federation. The file is always on the default port.
    website = "https://" + re.sub(r":\d+$", "", server_of(user_id))
    try:
        answer = await _get_public(website, "", "client", clock)
    except MatrixError as error:
        if not error.transient:
            return None
        raise MatrixError(
            f"{error} That is where the homeserver of {user_id} is looked up; "
            "set matrix.homeserver to skip this.",
            status=error.status,
        ) from None
    url = text_at(answer, "m.homeserver", "base_url")
    with suppress(ValueError):
        if url.startswith(("https://", "http://")) and URL(url).host:
            return url.rstrip("/")
    found = "is not JSON, so it names" if answer is None else "names"
    raise ConfigError(
        f"{website}/.well-known/matrix/client {found} no homeserver. Set matrix.homeserver."
    )


async def _get_public(url: str, api: str, name: str, clock: Clock) -> Json | None:
    """Make a GET request without credentials. Return None if the answer is not a JSON object."""
    client = Client(url, clock)
    try:
        async with client.exchange("GET", name, api=api, timeout=_LOOKUP_TIMEOUT_S) as response:
            return decode(await response.read())
    finally:
        await client.close()


async def _check_versions(url: str, clock: Clock, known_good: str | None) -> str:
    """Return `url` if a homeserver answers there.

    Raises MatrixError if waiting may help, and ConfigError if the address is wrong. At the
    `known_good` address, a web page is taken to come from a proxy whose homeserver is restarting.
    """
    try:
        if list_at(await _get_public(url, "client", "versions", clock), "versions"):
            return url
        problem, may_be_proxy = f"{url} does not answer as a Matrix homeserver does.", True
    except MatrixError as error:
        if error.transient:
            raise
        problem, may_be_proxy = str(error), error.is_retryable
    if may_be_proxy and url.rstrip("/") == known_good:
        raise MatrixError(f"{problem} That is not the homeserver's answer.")
    raise ConfigError(
        f"{problem} No credentials were sent. Set matrix.homeserver to the address that serves "
        "/_matrix."
    )


async def find_homeserver(
    settings: MatrixSettings, last_used: str | None, clock: Clock, known_good: str | None
) -> str:
    """Return an address that has just passed `/versions`."""
    if settings.homeserver or not last_used:
        url = settings.homeserver or await discover(settings.user_id, clock)
        return await _check_versions(url, clock, known_good)
    try:
        named = await _read_well_known(settings.user_id, clock)
        if named and named != last_used:
            return await _check_versions(named, clock, known_good)
    except (MatrixError, ConfigError) as error:
        log.warning("%s Using %s, as at the last start.", error, last_used)
    return await _check_versions(last_used, clock, known_good)


async def wait_for_homeserver(
    settings: MatrixSettings, last_used: str | None, clock: Clock, known_good: str | None
) -> str:
    retry = retrying(
        clock,
        when=lambda error: isinstance(error, MatrixError),
        longest_s=15,
        on_retry=lambda error: log.warning("%s Trying again.", error),
    )
    return await retry(find_homeserver, settings, last_used, clock, known_good)
