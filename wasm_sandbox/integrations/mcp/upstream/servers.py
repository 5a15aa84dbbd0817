"""All the servers of a configuration file, as one set of tools that changes as they come and go."""

from __future__ import annotations

import asyncio
import logging
import time
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from mcp import types

from wasm_sandbox import Tool, UsageError
from wasm_sandbox._support import shorten

from .answers import CONTENT_KEY
from .config import Config
from .connection import Connection
from .loosening import loosened
from .rules import Names

# The first start of a server through npx or uvx downloads it.
_CONNECT_SECONDS = 120
_PATIENCE_SECONDS = 5
_MAX_LISTED_CHARACTERS, _LEAST_FOR_A_REASON = 200, 25
_STARTING = "still starting"
_ABOUT_ANSWERS = (
    "A tool that returns Any mostly gives text: parse any JSON in it yourself. "
    f"An image or file is a dict with base64, alone or under the key {CONTENT_KEY}."
)
_log = logging.getLogger("wasm_sandbox")


class Servers:
    """`with` starts them all, and waits for none. `taken` are names that other tools have."""

    def __init__(self, config: Config, taken: Iterable[str] = ()) -> None:
        self._config = config
        self._taken = set(map(_identifier, taken))
        # A name stays with its tool, so that code which was written for one never calls another.
        self._names: dict[tuple[str, str], str] = {}
        self._tools_of: dict[str, list[Tool]] = {name: [] for name in config.servers}
        self._connections = {
            name: Connection(
                entry.target,
                on_listing=partial(self._take_listing, name),
                on_state=partial(self._take_state, name),
                connect_timeout=_CONNECT_SECONDS,
                label=f"The MCP server {name!r}",
                secrets=config.secrets,
                reads_linked_files=True,
            )
            for name, entry in config.servers.items()
        }
        # Other threads read these two, so each is replaced and never changed.
        self.tools: tuple[Tool, ...] = ()
        self.unavailable: dict[str, str] = dict.fromkeys(config.servers, _STARTING) | config.unusable
        self.on_change: Callable[[], None] = lambda: None
        self._named_as_slow: set[str] = set()
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS

    def __enter__(self) -> Servers:
        for name, reason in self._config.unusable.items():
            _log.warning("The MCP server %r is left out: %s", name, reason)
        for connection in self._connections.values():
            connection.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for closing in [connection.close() for connection in self._connections.values()]:
            closing.result()

    async def wait_for_first_tries(self) -> None:
        """Many clients list tools only once, so servers that are nearly up are worth a short wait."""
        while _STARTING in self.unavailable.values() and time.monotonic() < self._patient_until:
            await asyncio.sleep(0.05)
        starting = {name for name, reason in self.unavailable.items() if reason == _STARTING}
        for name in sorted(starting - self._named_as_slow):
            _log.warning("The MCP server %r is still starting. Its tools will be added when it is up", name)
        self._named_as_slow |= starting

    def notice(self) -> str:
        """What the model should know of the servers."""
        return "\n".join(filter(None, [self.missing(), _ABOUT_ANSWERS if self.tools else ""]))

    def missing(self) -> str:
        """A sentence on the servers that are not connected, with as much of the reasons as fits."""
        if not (unavailable := self.unavailable):
            return ""
        share = _MAX_LISTED_CHARACTERS // len(unavailable) - len(", ")
        listed = ", ".join(_with_reason(name, reason, share) for name, reason in unavailable.items())
        return f"MCP servers that are not connected now: {shorten(listed, _MAX_LISTED_CHARACTERS)}."

    def _take_state(self, server: str, problem: BaseException | None) -> None:
        before = self.unavailable.get(server)
        others = {name: reason for name, reason in self.unavailable.items() if name != server}
        if problem is None:
            self.unavailable = others
            if before != _STARTING or server in self._named_as_slow:
                _log.warning("The MCP server %r is connected now", server)
        else:
            reason = self._connections[server].explain(problem)
            self.unavailable = others | {server: reason}
            if reason != before:
                _log.warning("The MCP server %r is not connected, and will be tried again: %s", server, reason)
        if before != self.unavailable.get(server):
            self.on_change()

    def _take_listing(self, server: str, listing: list[types.Tool]) -> None:
        rules, tools = self._config.servers[server].rules, []
        own_names: list[str] = []
        functions: list[str] = []
        # Of get-item and get_item, the second has the better claim to the name in the code.
        for item in sorted(listing, key=lambda item: not item.name.isidentifier()):
            name = self._name(server, item.name)
            names = Names([item.name, _identifier(item.name)], [_identifier(f"{server}_{item.name}"), name])
            own_names += names.own
            functions += names.functions
            if not rules.offers(names):
                continue
            options = {"name": name, "group": _identifier(server), "needs_approval": rules.needs_approval(names)}
            try:
                tools.append(self._tool(server, item, options))
            except UsageError as error:
                reason = self._connections[server].explain(error)
                _log.warning("The tool %r of the MCP server %r is left out: %s", item.name, server, reason)
        for key, entry in rules.unmatched(Names(own_names, functions)):
            _log.warning("The %s list of the MCP server %r has %r, which matches none of its tools", key, server, entry)
        self._tools_of[server] = tools
        self.tools = tuple(tool for tools in self._tools_of.values() for tool in tools)
        self.on_change()

    def _tool(self, server: str, offered: types.Tool, options: dict[str, Any]) -> Tool:
        connection = self._connections[server]
        try:
            return connection.tool(offered, **options)
        except UsageError as error:
            # If its name is at fault and not its schema, this fails too.
            tool = connection.tool(loosened(offered), **options)
            reason = connection.explain(error)
            _log.warning("The MCP server %r is left to check the arguments of %r: %s", server, offered.name, reason)
            return tool

    def _name(self, server: str, tool: str) -> str:
        if (server, tool) not in self._names:
            name = wanted = _identifier(f"{server}_{tool}")
            number = 1
            while name in self._taken:
                number += 1
                name = f"{wanted}_{number}"
            if name != wanted:
                _log.warning("The tool %r of the MCP server %r is %s(), since %s is taken", tool, server, name, wanted)
            self._taken.add(name)
            self._names[server, tool] = name
        return self._names[server, tool]


def _with_reason(server: str, reason: str, room: int) -> str:
    room -= len(f"{server} ()")
    if len(reason) <= room:
        return f"{server} ({reason})"
    return f"{server} ({reason[: room - 3]}...)" if room >= _LEAST_FOR_A_REASON else server


def _identifier(name: str) -> str:
    legal = "".join(char if f"_{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", name))
    return legal if legal.isidentifier() else f"_{legal}"
