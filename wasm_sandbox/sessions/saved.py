"""The parts of a snapshot as data, for blobs, stores and workers. Nothing that is read is believed until it is checked.

The order of the named tuples' fields is part of the formats in docs/formats.md.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, cast

from pydantic import TypeAdapter

from python_wasm.runner.values import MODES, for_arguments

from .._util.fail_fast import validate_json
from ..errors import LoadError, UsageError
from ..guests import data as guest_data
from ..guests.foreign import foreign_guest
from ..guests.guest import Guest
from ..guests.job import Job
from ..limits import MIB, Limits, size_text
from ..run.journal import max_journal_bytes
from ..run.start import Paused
from ..system.frozen import Layout
from ..tools.call import ToolCall
from ..tools.names import name_problem, qualify
from . import checks
from .checks import require

T = TypeVar("T")
# A call's id, its name, and its arguments as JSON.
SavedCall = tuple[str, str, str]


class SavedPause(NamedTuple):
    id: str
    seed: str | None
    has_tools: bool
    shown: tuple[int, int]
    limits: dict[str, int | float | None]
    tool_names: tuple[str, ...] | None
    mounts: tuple[str, ...]
    pending: list[SavedCall]
    files: list[str]
    # Of the journal, the code, the inputs, the helpers, stdin, each of `files` and each of `written`.
    sizes: list[int]
    values: Literal["plain", "json", "exact"] = "plain"
    written: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise LoadError("The saved session is damaged") from None


@contextmanager
def reading_for_a_caller() -> Iterator[None]:
    """As `reading`, where the caller's own mistake, which is a ValueError too, can show."""
    mistake: UsageError | None = None
    with reading():
        try:
            yield
        except UsageError as error:
            mistake = error
    if mistake is not None:
        raise mistake


def too_large(what: str, most: int) -> LoadError:
    return LoadError(f"The session is too large for these limits, or damaged: {what} is over {size_text(most)}")


def as_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


_adapter = cache(TypeAdapter)


def adapter(kind: type[T]) -> TypeAdapter[T]:
    return _adapter(cast(type, kind))


def max_json_bytes(limits: Limits) -> int:
    """Of the list of files, with a paused run's calls."""
    return 16 * MIB + limits.file_bytes // 4 + 2 * limits.payload_bytes


def from_json(kind: type[T], text: bytes, limits: Limits) -> T:
    most = max_json_bytes(limits) // 32
    require((values := guest_data.count_values(text, most)) <= most)
    return validate_json(adapter(kind), text, values)


def cut(content: bytes | memoryview, sizes: Sequence[int]) -> list[bytes]:
    require(min(sizes, default=0) >= 0 and len(content) == sum(sizes))
    view, pieces, start = memoryview(content), [], 0
    for size in sizes:
        pieces.append(bytes(view[start : start + size]))
        start += size
    return pieces


def content_sizes(layout: Layout, limits: Limits) -> list[int]:
    """Checks the layout. Gives the size of each node's content, which is 0 where that lies in a mount."""
    checks.check_layout(layout, limits)
    sizes = [0 if node.source else node.size for node in layout.nodes]
    check_file_bytes(sum(sizes), limits)
    return sizes


def check_file_bytes(size: int, limits: Limits) -> None:
    if size > limits.file_bytes:
        raise too_large("the size of its files", limits.file_bytes)


def choose_guest(
    own: Guest,
    kind: str,
    part_ids: Mapping[str, str],
    carried: Callable[[], Mapping[str, memoryview]] | None,
    *,
    trusted: bool,
    advice: str = "To use the guest that it carries, pass its key, or trusted=True",
) -> Guest:
    """The guest that a session was saved under. Call it on a guest thread."""
    if (kind, part_ids) == (own.kind, own.part_ids):
        return own
    other = "The session was saved under another build of the guest, or with other packages or preload"
    if kind != own.kind:
        raise LoadError(f"The session was saved under the guest {kind[:40]!r}. Load it in such a sandbox")
    if carried is None:
        raise LoadError(f"{other}, and is compact. Load it there, and save it without compact=True")
    if not trusted:
        raise LoadError(f"{other}. {advice}")
    return foreign_guest(own, part_ids, carried())


def split_pause(paused: Paused) -> tuple[SavedPause, list[bytes]]:
    job = paused.job
    contents = [paused.journal, job.code, job.inputs, job.helpers, job.stdin]
    contents += [*job.files.values(), *paused.written.values()]
    saved = SavedPause(
        id=paused.id,
        seed=None if paused.seed is None else f"{paused.seed:x}",
        has_tools=job.has_tools,
        shown=paused.shown,
        limits=vars(paused.limits),
        tool_names=paused.tool_names,
        mounts=paused.mounts,
        pending=[save_call(call, job.values) for call in paused.pending],
        files=list(job.files),
        sizes=list(map(len, contents)),
        values=job.values,  # type: ignore[arg-type]
        written=tuple(paused.written),
        removed=paused.removed,
    )
    return saved, contents


def max_pause_bytes(limits: Limits) -> int:
    return max_journal_bytes(limits) + 4 * limits.payload_bytes + 2 * limits.file_bytes


def join_pause(saved: SavedPause, content: bytes | memoryview, user: str | None, limits: Limits) -> Paused:
    checks.check_pause(saved.id, [call_id for call_id, _, _ in saved.pending], [*saved.files, *saved.written])
    named = dict[str, Any](saved.limits)
    require(min(saved.shown) >= 0 and named.keys() <= vars(limits).keys())
    require(not any(map(name_problem, saved.tool_names or ())))
    journal, code, inputs, helpers, stdin, *files = cut(content, saved.sizes)
    given = dict(zip(saved.files, files[: len(saved.files)], strict=True))
    return Paused(
        id=saved.id,
        job=Job("run", code, inputs, helpers, saved.has_tools, True, stdin, given, saved.values),
        seed=None if saved.seed is None else int(saved.seed, 16),
        journal=journal,
        pending=tuple(read_call(call, saved.values, user, limits) for call in saved.pending),
        shown=saved.shown,
        limits=Limits(**named),
        tool_names=saved.tool_names,
        mounts=saved.mounts,
        written=dict(zip(saved.written, files[len(saved.files) :], strict=True)),
        removed=saved.removed,
    )


def save_call(call: ToolCall, values: str) -> SavedCall:
    as_data = guest_data.as_tagged if MODES[values] else guest_data.as_plain
    return call.id, call.name, json.dumps(as_data(call.arguments), ensure_ascii=False)


def read_call(saved: SavedCall, values: str, user: str | None, limits: Limits) -> ToolCall:
    call_id, name, text = saved[0], saved[1], saved[2].encode()
    most = 2 * guest_data.max_argument_values(limits)
    require(guest_data.count_values(text, most) <= most)
    require(isinstance(arguments := guest_data.read(text, for_arguments(MODES[values])), dict))
    return ToolCall(name=name, qualified_name=qualify(user, name), user=user, arguments=arguments, id=call_id)
