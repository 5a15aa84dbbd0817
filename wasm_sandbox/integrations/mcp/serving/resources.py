"""The files that runs wrote, as MCP resources."""

from __future__ import annotations

import base64
import secrets
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from mcp import MCPError, types

from wasm_sandbox._support import Lock

from ...code import Answer, File
from .identity import Caller

MAX_BYTES, MAX_LINKS = 256 << 20, 50
# So that empty files are bounded too.
_BYTES_FOR_AN_ENTRY = 8 << 10
_FIRST_VERSION_WITH_LINKS = "2025-06-18"
_lock = Lock()


class _Kept(NamedTuple):
    file: File
    owner: Caller
    conversation: str


class Resources:
    """Keeps the latest files. An address cannot be guessed, and serves only the `owner` that it was made for."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._files: OrderedDict[str, _Kept] = OrderedDict()

    def blocks(
        self, answer: Answer, owner: Caller, conversation: str, protocol_version: str
    ) -> list[types.ContentBlock]:
        """What follows an answer's text: the images, and a link to each file."""
        blocks: list[types.ContentBlock] = [
            types.ImageContent(data=_base64(image.content), mime_type=image.media_type) for image in answer.images
        ]
        room, linked = self._max_bytes, 0
        for file in answer.files:
            if linked == MAX_LINKS or _cost(file) > room:
                continue
            room, linked = room - _cost(file), linked + 1
            uri = self._keep(_Kept(file, owner, conversation))
            if protocol_version < _FIRST_VERSION_WITH_LINKS:
                blocks.append(types.TextContent(text=f"Resource: {uri}"))
            else:
                size = len(file.content)
                blocks.append(types.ResourceLink(name=file.name, uri=uri, mime_type=file.media_type, size=size))
        if left_out := len(answer.files) - linked:
            limit = f"{MAX_LINKS} files and {self._max_bytes >> 20} MiB"
            note = f"{left_out} of the files cannot reach the user: a run hands over at most {limit}. Zip them."
            blocks.append(types.TextContent(text=note))
        return blocks

    def size(self, uri: str) -> int:
        kept = self._files.get(uri)
        return len(kept.file.content) if kept else 0

    def read(self, uri: str, owner: Caller) -> types.ReadResourceResult:
        kept = self._files.get(uri)
        if kept is None or kept.owner != owner:
            raise MCPError(types.INVALID_PARAMS, "There is no such file, or it is no longer kept", {"uri": uri})
        file = kept.file
        if file.media_type.startswith("text/") or file.media_type == "application/json":
            with suppress(UnicodeDecodeError):
                text = types.TextResourceContents(uri=uri, mime_type=file.media_type, text=file.content.decode())
                return types.ReadResourceResult(contents=[text])
        blob = types.BlobResourceContents(uri=uri, mime_type=file.media_type, blob=_base64(file.content))
        return types.ReadResourceResult(contents=[blob])

    def forget(self, user: str | None, conversation: str) -> None:
        with _lock:
            for uri, kept in list(self._files.items()):
                if (kept.owner.user, kept.conversation) == (user, conversation):
                    self._bytes -= _cost(self._files.pop(uri).file)

    def _keep(self, kept: _Kept) -> str:
        # A client may resolve dots in an address, so the whole name is one step of the path.
        uri = f"sandbox://{secrets.token_hex(16)}/{quote(kept.file.name, safe='', errors='replace')}"
        with _lock:
            self._files[uri] = kept
            self._bytes += _cost(kept.file)
            while self._bytes > self._max_bytes:
                _, oldest = self._files.popitem(last=False)
                self._bytes -= _cost(oldest.file)
        return uri


def _cost(file: File) -> int:
    return len(file.content) + _BYTES_FOR_AN_ENTRY


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
