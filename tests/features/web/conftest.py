import socket
from ipaddress import ip_address

import pytest

from cornbot.features.web import ssrf_guard
from tests.support.website import Website


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only names that resolve, each to a list of loopback addresses."""
    known = {"wiki.test": ["127.0.0.1"], "news.test": ["127.0.0.1"], "127.0.0.1": ["127.0.0.1"]}

    def resolve(host, port, *_, **__):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, port)) for ip in known[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


@pytest.fixture
def public(monkeypatch):
    """The addresses that count as public. It starts with the one that the site listens on."""
    addresses = {ip_address("127.0.0.1")}
    monkeypatch.setattr(ssrf_guard, "is_public", addresses.__contains__)
    return addresses


@pytest.fixture
async def site():
    async with Website() as website:
        yield website
