from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import ToolError, UsageError
from ..limits import MIB, check_duration
from ..tools.tool import Tool

_Param = str | int | float | bool | None


def http_tool(
    hosts: Iterable[str],
    *,
    methods: Iterable[str] = ("GET", "HEAD"),
    secret_headers: Mapping[str, Mapping[str, str]] | None = None,
    private_networks: Iterable[str] = (),
    max_bytes: int = 2 * MIB,
    timeout: float = 10.0,
    name: str = "http",
    user: str | None = None,
    needs_approval: bool = False,
) -> Tool:
    """A tool that makes HTTP requests to `hosts` and nowhere else. `secret_headers` are by host."""
    from typing_extensions import TypedDict

    from .client import Client, is_sound_header
    from .policy import HostPattern, Policy
    from .text import Redactor

    check_duration("timeout", timeout or 0)
    if isinstance(methods, str) or not isinstance(max_bytes, int) or max_bytes < 1:
        raise UsageError("methods must be a list, and max_bytes a positive number")
    listed, allowed = hosts if isinstance(hosts, str) else list(hosts), [method.upper() for method in methods]
    policy, secrets = Policy(listed, private_networks), {}
    for host, given in (secret_headers or {}).items():
        if not isinstance(given, Mapping) or not all(
            isinstance(value, str) and is_sound_header(key, value.strip()) for key, value in given.items()
        ):
            raise UsageError("secret_headers maps each host to its headers, whose values are ASCII text on one line")
        if not (pattern := HostPattern.parse(host)).host:
            raise UsageError("secret_headers for * would send them to any host that the code names")
        if not policy.allows_some(pattern):
            raise UsageError(f"secret_headers names {host!r}, which hosts does not allow. The port must match too")
        secrets[pattern] = {key: value.strip() for key, value in given.items()}
    redactor = Redactor(value for given in secrets.values() for value in given.values())
    client = Client(policy, secrets, redactor, allowed, max_bytes, timeout)

    async def request(
        url: str,
        method: str = "GET",
        params: dict[str, _Param | list[_Param]] | None = None,
        headers: dict[str, str] | None = None,
        body: str | None = None,
        json: Any = None,
    ) -> Any:
        if method.upper() not in allowed:
            raise ToolError(f"The method must be one of {', '.join(allowed)}")
        if body is not None and json is not None:
            raise ToolError("Give body or json, not both")
        return await client.fetch(method.upper(), url, params or {}, headers or {}, content=body, json=json)

    HttpResponse = TypedDict("HttpResponse", {"status": int, "url": str, "headers": dict[str, str], "text": str})  # noqa: UP013
    request.__annotations__["return"] = HttpResponse
    description = f"Makes an HTTP request. Hosts: {', '.join(listed)}. Methods: {', '.join(allowed)}."
    return Tool(request, name=name, description=description, user=user, needs_approval=needs_approval)
