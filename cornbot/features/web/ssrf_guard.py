"""Decide which IP addresses may be connected to. There is no I/O here.

The check is on the address of the socket, after DNS. A check on the host's name would miss a name
that points at a private address, or that points elsewhere the second time it is resolved.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

IpAddress = IPv4Address | IPv6Address

_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` is true for parts of these in some versions of Python.
_NOT_PUBLIC = (
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("168.63.129.16/32"),  # Azure's platform services, on every virtual machine
    ip_network("2001::/23"),  # protocol assignments, Teredo among them
    ip_network("2002::/16"),  # 6to4, which can wrap any IPv4 address
    ip_network("3fff::/20"),  # documentation
)


def is_public(address: IpAddress) -> bool:
    """Whether the address is on the public internet."""
    if address in _NAT64:
        # A host that has only IPv6 reaches the IPv4 address in the last 32 bits this way.
        return is_public(IPv4Address(int(address) & 0xFFFF_FFFF))
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return False
    is_excluded = any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not address.is_multicast and not is_excluded


def is_listed(host: str, address: IpAddress, allow_private: Sequence[str]) -> bool:
    """Whether `web.allow_private` names the host, or a network that holds its address."""
    return any(
        address in ip_network(entry) if "/" in entry else entry == host.rstrip(".")
        for entry in allow_private
    )


class AddressGuard:
    """Checks each connection of one download, through all of its redirects.

    `typed_host` is the host of the address if a person typed it, and otherwise None.
    """

    def __init__(self, allow_private: Sequence[str], typed_host: str | None) -> None:
        self._allow_private = allow_private
        self._typed_host = typed_host
        self._has_been_public = False

    def allows(self, host: str, ip: str) -> bool:
        """Whether to connect to `ip`, which `host` resolved to."""
        address = ip_address(ip)
        if is_public(address):
            self._has_been_public = True
            return True
        return host == self._typed_host and is_listed(host, address, self._allow_private)

    def on_redirect(self) -> None:
        """Allow no more private addresses once a public server has redirected.

        This also covers a redirect to the same host name, which may now resolve to a private
        address.
        """
        if self._has_been_public:
            self._typed_host = None
