"""Types that validate settings, such as user ids and URLs, and normalise their spelling."""

import ipaddress
import json
import re
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator

from cornbot.core.ids import UserId

OPENAI_URL = "https://api.openai.com/v1"
_SERVER = r"(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_LOCAL_SUFFIXES = (".local", ".lan", ".internal", ".home.arpa")
_ENDPOINTS = {
    "anthropic": r"/v1(/messages)?$",
    "ollama": r"/(api(/chat|/generate)?|v1)$",
    "openai": r"/(chat/completions|audio/transcriptions)$",
}


def user_id(text: str) -> UserId:
    if "*" in (found := user_pattern(text)):
        raise ValueError('must name one account, such as "@cornbot:example.org".')
    return UserId(found)


def user_pattern(text: str) -> str:
    text = _id_from_link(text)
    found = re.fullmatch(rf"@?([!-9;-?A-~]+):({_SERVER})", text)
    if not found or text[0] in "!#" or ("*" in found[1] and found[1] != "*"):
        raise ValueError(
            f'has "{text}", which is not a Matrix user id. '
            'Write "@name:example.org", or "@*:example.org" for everyone on that server.'
        )
    return f"@{found[1]}:{found[2]}"


def split_ids(text: str) -> list[str]:
    """Split a string that lists several ids. No id contains a comma or a space."""
    return re.findall(r"[^\s,;]+", text)


def room(text: str) -> str:
    text = _id_from_link(text)
    if not re.fullmatch(rf"![^\s,]+|#[^\s:]+:{_SERVER}", text):
        raise ValueError(
            f'has "{text}", which is not a room. Write its id ("!abc:example.org", shown in the '
            'room\'s advanced settings) or an alias ("#family:example.org").'
        )
    return text


def homeserver_url(text: str) -> str:
    # The password is sent to this address, so assume HTTPS unless the host or port implies plain
    # HTTP.
    host, port = _host_and_port(text)
    url = _url(text, "http" if is_loopback(host) or port in (80, 8008) else "https")
    return re.sub(r"/_matrix(/.*)?$", "", url)


def model_url(text: str, provider: str) -> str:
    """Normalise a model server's address, and drop the part of the path that the SDK adds."""
    host, port = _host_and_port(text)
    url = _url(
        text, "http" if port != 443 and (is_on_local_network(host) or port == 11434) else "https"
    )
    return re.sub(rf"(?<!/){_ENDPOINTS[provider]}", "", url) if provider in _ENDPOINTS else url


def is_openai_itself(base_url: str | None) -> bool:
    """Whether the provider `openai` means OpenAI at this address, and not a compatible server."""
    try:
        return _host_and_port(base_url or OPENAI_URL)[0] == urlsplit(OPENAI_URL).hostname
    except ValueError:
        return False


def listen_address(value: object) -> str:
    """Normalise to `host:port`. A bare port listens on loopback."""
    text = str(value).strip().removeprefix("http://").rstrip("/")
    found = re.fullmatch(r"(?:([A-Za-z0-9.-]*|\[[0-9A-Fa-f:.]+\]):)?([0-9]{1,5})", text)
    if not found or int(found[2]) > 65535:
        raise ValueError(f'is "{value}", but must be a host and a port: "127.0.0.1:8765".')
    return f"{found[1] or '127.0.0.1'}:{int(found[2])}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def host_or_network(text: str) -> str:
    """Return a host name in lower case, or a network such as `10.0.0.0/8`.

    A single IP address becomes a network of one. A web address stands for its host.
    """
    try:
        return str(ipaddress.ip_network(text.strip().strip("[]"), strict=False))
    except ValueError:
        pass
    try:
        host = _host_and_port(text)[0].rstrip(".")
        if not re.fullmatch(r"[\d.]*|.*:.*", host):
            return host
        if "://" in text or "/" not in text:
            return str(ipaddress.ip_network(host))
    except ValueError:
        pass
    raise ValueError('must list hosts or networks, such as "wiki.lan" or "192.168.1.0/24".')


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def time_zone(text: str) -> str:
    if (text := text.strip()).upper() == "UTC":
        return "UTC"
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(text).key
    except (KeyError, ValueError, OSError):
        known = {name.lower(): name for name in zoneinfo.available_timezones()}
    if (folded := text.lower().replace(" ", "_")) not in known:
        raise ValueError(f'is "{text}", which is not a time zone. Write one like "Europe/Berlin".')
    return known[folded]


def ollama_duration(value: object) -> object:
    """Normalise a duration for Ollama, which refuses every request that has a malformed one."""
    if not isinstance(_reject_bool(value), str):
        return value
    if re.fullmatch(r"-?\d{1,12}(\.\d+)?", text := str(value).replace(" ", "").lower()):
        return float(text)
    if not re.fullmatch(r"-?(\d+(\.\d+)?(ms|s|m|h))+", text):
        raise ValueError('must be a duration such as "30m" or "24h", or a number of seconds.')
    return text


def json_options(options: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("holds a date, a time, inf or nan. Put that value in quotes.") from None
    return options


def provider_name(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A plugin executor's name keeps its case, because entry point names are case-sensitive.
    folded = value.strip().lower()
    return folded if folded in (*_ENDPOINTS, "local") else value.strip()


def _id_from_link(text: str) -> str:
    """Return the id inside a matrix.to link, or else the text itself."""
    link = re.fullmatch(r"https://matrix\.to/#/([^/?]+).*", text := text.strip())
    return unquote(link[1]) if link else text


def _host_and_port(text: str) -> tuple[str, int | None]:
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host = parts.hostname or ""
        is_valid = re.fullmatch(r"[\w.:-]+", host) and not re.search(r"\s|^https?:?/(?!/)", text)
        if (
            is_valid
            and parts.scheme in ("", "http", "https")
            and not (parts.query or parts.fragment)
        ):
            return host, parts.port
    except ValueError:
        pass
    # The value is not repeated: an address may hold a password.
    raise ValueError('is not a web address. Write one like "https://example.org".')


def _url(text: str, assumed_scheme: str) -> str:
    scheme, _, rest = text.strip().rpartition("://")
    return f"{scheme.lower() or assumed_scheme}://{rest.rstrip('/')}"


def is_on_local_network(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)


def non_empty(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty. Give it a value.")
    return text.strip()


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}.")
    return value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _ids(value: object) -> object:
    return split_ids(value) if isinstance(value, str) else value


def _room_or_all(text: str) -> str:
    return "*" if text.strip() == "*" else room(text)


Count = Annotated[int, BeforeValidator(_reject_bool)]
Amount = Annotated[float, BeforeValidator(_reject_bool)]
Name = Annotated[str, AfterValidator(non_empty)]
Strings = Annotated[tuple[Name, ...], BeforeValidator(_one_or_more)]
Account = Annotated[UserId, AfterValidator(user_id)]
Users = Annotated[tuple[Annotated[str, AfterValidator(user_pattern)], ...], BeforeValidator(_ids)]
Accounts = Annotated[tuple[Annotated[str, AfterValidator(user_id)], ...], BeforeValidator(_ids)]
Room = Annotated[str, AfterValidator(room)]
Rooms = Annotated[tuple[Room, ...], BeforeValidator(_ids)]
RoomsOrAll = Annotated[
    tuple[Annotated[str, AfterValidator(_room_or_all)], ...], BeforeValidator(_ids)
]
Hosts = Annotated[
    tuple[Annotated[str, AfterValidator(host_or_network)], ...], BeforeValidator(_ids)
]
Homeserver = Annotated[str, AfterValidator(homeserver_url)]
Listen = Annotated[str, BeforeValidator(listen_address)]
TimeZone = Annotated[str, AfterValidator(time_zone)]
