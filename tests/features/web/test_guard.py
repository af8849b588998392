"""Which addresses may be connected to. These are pure functions, and no socket is opened."""

from ipaddress import IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.features.web.ssrf_guard import AddressGuard, is_public

PUBLIC = "93.184.215.14"
PRIVATE_NETWORKS = [
    *["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"],
    *["172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"],
    *["::/96", "::ffff:0:0/96", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"],
    *["2001::/32", "2002::/16", "64:ff9b:1::/48"],
]


@pytest.mark.parametrize("text", [PUBLIC, "2606:2800:21f::1", f"64:ff9b::{PUBLIC}"])
def test_an_address_on_the_internet_is_public(text):
    assert is_public(ip_address(text))


@given(st.integers(0, 2**128 - 1))
def test_no_address_of_a_private_network_is_public_even_inside_an_ipv6_address(number):
    for network in map(ip_network, PRIVATE_NETWORKS):
        address = network[number % network.num_addresses]
        assert not is_public(address), address
        if address.version == 4:
            assert not is_public(IPv6Address(f"64:ff9b::{address}")), address


@pytest.mark.parametrize(
    ("listed", "typed", "host", "allowed"),
    [
        (["wiki.lan"], "wiki.lan", "wiki.lan", True),
        (["10.0.0.0/8"], "nas.lan", "nas.lan", True),
        (["wiki.lan"], None, "wiki.lan", False),
        (["10.0.0.0/8"], None, "nas.lan", False),
        (["10.0.0.0/8"], "wiki.lan", "nas.lan", False),
        (["wiki.lan"], "other.wiki.lan", "other.wiki.lan", False),
        (["192.168.0.0/16", "fc00::/7"], "wiki.lan", "wiki.lan", False),
        ([], "wiki.lan", "wiki.lan", False),
    ],
)
def test_a_private_address_must_be_both_listed_and_typed(listed, typed, host, allowed):
    assert AddressGuard(listed, typed).allows(host, "10.1.2.3") is allowed


def test_a_name_that_turns_private_after_a_redirect_is_refused():
    guard = AddressGuard(["10.0.0.0/8"], "two-faced.test")
    assert guard.allows("two-faced.test", PUBLIC)
    guard.on_redirect()
    assert not guard.allows("two-faced.test", "10.1.2.3")
