"""What must hold of a loaded snapshot, so that it can do no more than a guest could have done."""

from __future__ import annotations

import re
from collections.abc import Iterable

from python_wasm.runner.protocol import MAX_CALLS_IN_FLIGHT

from ..engine.checkpoint import GRAIN_BYTES
from ..engine.memory import PAGE_BYTES
from ..engine.pages import Spans
from ..errors import LoadError
from ..guests.guest import Guest
from ..limits import Limits, size_text
from ..system.bounds import MAX_DEPTH, MAX_NAME_BYTES, MAX_PATH_BYTES
from ..system.frozen import NO_PARENT, FrozenNode, Layout
from ..system.handles import FIRST_FREE, max_handles
from ..system.quota import Quota
from ..system.system import Times

_LATEST_NS = 2**62


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def check_memory(size: int, globals_: dict[str, int], guest: Guest, limits: Limits) -> None:
    if size > limits.memory_bytes:
        limit = size_text(limits.memory_bytes)
        raise LoadError(f"The session's memory, {size_text(size)}, is over the limit of {limit}")
    require(len(guest.image.memory) <= size <= guest.program.engine.max_memory_bytes and not size % PAGE_BYTES)
    require(globals_.keys() == guest.image.globals.keys() and all(-(2**31) <= n < 2**31 for n in globals_.values()))


def check_spans(spans: Spans, size: int) -> None:
    edges = [0, *(edge for span in spans for edge in span), size]
    require(edges == sorted(edges) and not any(edge % GRAIN_BYTES for edge in edges))


def check_times(times: Times | None) -> None:
    require(all(0 <= reading <= _LATEST_NS for reading in times or ()))


def check_layout(layout: Layout, limits: Limits) -> None:
    nodes = layout.nodes
    require(nodes and nodes[0].is_directory and 0 <= layout.last_inode < 2**62 and 0 <= layout.umask <= 0o777)
    depths: list[int] = []
    for index, node in enumerate(nodes):
        _check_node(node)
        require(node.parent == NO_PARENT or (0 <= node.parent < index and nodes[node.parent].is_directory))
        _check_path([] if node.parent == NO_PARENT else [node.name])
        if node.same_as is not None:
            require(0 <= node.same_as < index and not node.size)
            require(_is_in_memory(node) and _is_in_memory(nodes[node.same_as]) and nodes[node.same_as].same_as is None)
            require(node.counted and nodes[node.same_as].counted)
        if node.former_parent is not None:
            require(node.parent == NO_PARENT and 0 <= node.former_parent < index)
        depths.append(0 if node.parent == NO_PARENT else depths[node.parent] + 1)
    places = [(node.parent, node.name) for node in nodes if node.parent != NO_PARENT]
    require(max(depths) <= 2 * MAX_DEPTH and len(set(places)) == len(places))
    for source, _ in layout.found:
        require(source.path)
        _check_path(source.path)
    handles = [*layout.descriptors, *layout.cursors, *layout.timers]
    require(FIRST_FREE <= layout.last_handle < 2**31 and len(set(handles)) == len(handles))
    require(all(0 <= handle <= layout.last_handle for handle in handles))
    require(all(0 <= instant < 2**65 for instant in layout.timers.values()))
    originals = set()
    for handle, descriptor in layout.descriptors.items():
        if descriptor.same_as is None:
            originals.add(handle)
        else:
            require(descriptor.same_as in originals)
        require(0 <= descriptor.node < len(nodes) and 0 <= descriptor.position < 2**65)
        _check_path(descriptor.listing or (), any_length=True)
    if len(originals) > limits.open_files or len(handles) > max_handles(limits.open_files):
        raise LoadError(f"The session has more open files than the limit of {limits.open_files}")
    if sum(node.counted and node.parent != NO_PARENT for node in nodes) > Quota(limits.file_bytes, 0).entries:
        raise LoadError("The session has more files than the file_bytes limit allows")
    other_names = sum(nodes[node.same_as].size for node in nodes if node.same_as is not None)
    if other_names > limits.file_bytes:
        raise LoadError("The session's hard links hold more than the file_bytes limit allows")


def _is_in_memory(node: FrozenNode) -> bool:
    return not (node.is_directory or node.source or node.origin or node.mount or node.pinned)


def _check_node(node: FrozenNode) -> None:
    require(0 <= node.inode < 2**63 and abs(node.modified_ns) < 2**64 and 0 <= node.size < 2**63)
    require(0 <= (node.accessed_ns or 0) < 2**64)
    require(not (node.is_directory and node.size) and 0 <= (node.mode or 0) <= 0o7777)
    require(node.kind == "file" or _is_in_memory(node))
    require(node.kind in ("file", "pipe") or node.size <= (MAX_PATH_BYTES if node.kind == "link" else 0))
    for source in filter(None, (node.source, node.origin)):
        _check_path(source.path)


def _check_path(names: Iterable[str], *, any_length: bool = False) -> None:
    for count, name in enumerate(names, 1):
        require(name not in ("", ".", "..") and "/" not in name and "\0" not in name)
        require(len(name.encode()) <= MAX_NAME_BYTES and (any_length or count <= MAX_DEPTH))


def check_pause(run_id: str, call_ids: list[str], files: list[str]) -> None:
    require(re.fullmatch("[0-9a-f]{24}", run_id) and 0 < len(set(call_ids)) == len(call_ids) <= MAX_CALLS_IN_FLIGHT)
    require(all(re.fullmatch(rf"{run_id}-\d{{1,10}}", call_id) for call_id in call_ids))
    for path in files:
        _check_path(path.split("/"))
