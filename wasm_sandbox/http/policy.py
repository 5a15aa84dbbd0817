"""Where the HTTP tool may connect."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

import httpx

from ..errors import UsageError

Address = IPv4Address | IPv6Address
_DEFAULT_PORTS = {"http": 80, "https": 443}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_LOOPBACK = ("127.0.0.1", "::1")


def host_of(url: httpx.URL) -> str:
    return url.raw_host.decode("ascii").lower().removesuffix(".")


def port_of(url: httpx.URL) -> int:
    return _DEFAULT_PORTS[url.scheme] if url.port is None else url.port


@dataclass(frozen=True)
class HostPattern:
    host: str
    subdomains: bool
    port: int | None

    @classmethod
    def parse(cls, text: str) -> HostPattern:
        written = text.strip() if isinstance(text, str) else ""
        if written == "*":
            return cls("", True, None)
        with suppress(httpx.InvalidURL, UnicodeError):
            # A scheme that has no default port keeps the port that is written.
            url = httpx.URL("pattern://" + written.removeprefix("*."))
            if url.raw_host and not any(char in written.removeprefix("*.") for char in "/?#@* "):
                return cls(host_of(url), written.startswith("*."), url.port)
        raise UsageError(f"{text!r} is not a host such as api.example.com, *.example.com or localhost:8000")

    def matches(self, url: httpx.URL) -> bool:
        return self._names(host_of(url)) and port_of(url) == (self.port or _DEFAULT_PORTS[url.scheme])

    def overlaps(self, other: HostPattern) -> bool:
        """Whether some URL matches both."""
        named = self._names("*." * other.subdomains + other.host) or other._names("*." * self.subdomains + self.host)
        return named and any((self.port or port) == (other.port or port) for port in _DEFAULT_PORTS.values())

    def _names(self, host: str) -> bool:
        return (not self.host or host.endswith(f".{self.host}")) if self.subdomains else host == self.host


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        embedded = (
            address.ipv4_mapped
            or address.sixtofour
            or (IPv4Address(int(address) % 2**32) if address in _NAT64 else None)
        )
        return is_public(embedded) if embedded else address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


class Policy:
    def __init__(self, hosts: Iterable[str], private_networks: Iterable[str]) -> None:
        if isinstance(hosts, str) or isinstance(private_networks, str):
            raise UsageError("hosts and private_networks are lists, not single names")
        self._patterns = [HostPattern.parse(host) for host in hosts]
        try:
            self._networks = [ipaddress.ip_network(network) for network in private_networks]
        except ValueError as error:
            raise UsageError(f"Bad private network: {error}") from error

    def allows_some(self, hosts: HostPattern) -> bool:
        return any(pattern.overlaps(hosts) for pattern in self._patterns)

    def allows_url(self, url: httpx.URL) -> bool:
        plain = url.scheme in _DEFAULT_PORTS and bool(url.raw_host) and not url.userinfo
        return plain and any(pattern.matches(url) for pattern in self._patterns)

    def allows_address(self, url: httpx.URL, address: Address) -> bool:
        """A private address must be listed itself: a name that leads to one is not enough."""
        spelled_out = any(pattern.matches(url) and not pattern.subdomains for pattern in self._patterns) and (
            host_of(url) == str(address) or (host_of(url) == "localhost" and str(address) in _LOOPBACK)
        )
        return is_public(address) or spelled_out or any(address in network for network in self._networks)
