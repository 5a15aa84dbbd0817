"""An instance's state between two calls, as its difference from the image that it started from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .image import Image
from .instance import Instance
from .pages import Spans, written_spans

# The grain of a checkpoint. Stored sessions depend on it.
GRAIN_BYTES = 4096
_GROUP_PAGES = 32
_ZEROS = bytes(GRAIN_BYTES)

# None stands for a page that is as in the image.
Page = bytes | None
_NO_PAGES: tuple[Page, ...] = (None,) * _GROUP_PAGES


class Checkpoint(NamedTuple):
    """It never changes. So forks share it, and a later one shares the pages and groups that are still the same."""

    size: int
    globals: dict[str, int]
    groups: dict[int, tuple[Page, ...]]

    def pages(self) -> Iterator[tuple[int, bytes]]:
        """Each page that differs from the image, after its number, in order."""
        for index, group in sorted(self.groups.items()):
            yield from ((number, page) for number, page in enumerate(group, index * _GROUP_PAGES) if page)

    @property
    def end(self) -> int:
        """The address past its last page."""
        if not self.groups:
            return 0
        last = max(self.groups)
        return GRAIN_BYTES * (1 + max(n for n, page in enumerate(self.groups[last], last * _GROUP_PAGES) if page))

    @property
    def most_bytes(self) -> int:
        """A quick upper bound on what its pages take."""
        return len(self.groups) * _GROUP_PAGES * GRAIN_BYTES

    def changes_since(self, before: Checkpoint) -> dict[int, Page]:
        changes: dict[int, Page] = {}
        for index in self.groups.keys() | before.groups.keys():
            new, old = self.groups.get(index, _NO_PAGES), before.groups.get(index, _NO_PAGES)
            if new is not old:
                pairs = enumerate(zip(new, old, strict=True), index * _GROUP_PAGES)
                changes |= {number: page for number, (page, old_page) in pairs if page != old_page}
        return changes

    def changed(self, size: int, globals_: dict[str, int], changes: Iterable[tuple[int, Page]]) -> Checkpoint:
        touched: dict[int, list[Page]] = {}
        for number, page in changes:
            index, slot = divmod(number, _GROUP_PAGES)
            if index not in touched:
                touched[index] = list(self.groups.get(index, _NO_PAGES))
            touched[index][slot] = page
        groups = self.groups.copy()
        for index, group in touched.items():
            if any(group):
                groups[index] = tuple(group)
            else:
                groups.pop(index, None)
        return Checkpoint(size, globals_, groups)

    def restore(self, instance: Instance) -> None:
        """The instance must be in the state of the image."""
        instance.grow_to(self.size)
        for number, page in self.pages():
            instance.memory.write(number * GRAIN_BYTES, page)
        instance.set_globals(self.globals)


UNCHANGED = Checkpoint(0, {}, {})


def take_checkpoint(instance: Instance, image: Image, before: Checkpoint) -> Checkpoint:
    """`before` is the last one that was taken of the instance, or restored into it."""
    memory = instance.memory.borrow(0, instance.memory.size)
    spans = written_spans(instance.memory.base, len(memory))
    changes = _changes(memory, [(0, len(memory))] if spans is None else spans, image, before)
    return before.changed(len(memory), instance.get_globals(), changes)


def _changes(memory: memoryview, spans: Spans, image: Image, before: Checkpoint) -> Iterator[tuple[int, Page]]:
    """The kernel tells which pages were ever written. Only comparing tells which were since `before`."""
    group_at = before.groups.get
    for start, end in spans:
        for number, at in enumerate(range(start, end, GRAIN_BYTES), start // GRAIN_BYTES):
            old, now = group_at(number // _GROUP_PAGES, _NO_PAGES)[number % _GROUP_PAGES], memory[at : at + GRAIN_BYTES]
            # Unlike ==, startswith compares with a view at the speed of memcmp.
            if old is not None:
                if not old.startswith(now):
                    yield number, now.tobytes()
            elif not (image.memory[at : at + GRAIN_BYTES].tobytes() or _ZEROS).startswith(now):
                yield number, now.tobytes()
