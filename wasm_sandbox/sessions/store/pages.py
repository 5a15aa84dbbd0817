"""A session's memory as objects: a tree over its pages, in which a turn replaces only the paths to those it changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...engine.checkpoint import GRAIN_BYTES, UNCHANGED, Checkpoint
from ..checks import require
from .objects import Batch, Digest, Object, Reader

# Four levels of 32 reach every page of 4 GiB.
_WIDTH, _LEVELS = 32, 4
_MASK_BYTES = _WIDTH // 8
# None stands for a stretch that is all as in the guest's image.
Slots = tuple[Digest | None, ...]
_EMPTY: Slots = (None,) * _WIDTH


class StoredMemory(NamedTuple):
    """A checkpoint, with the digests that it is stored under."""

    checkpoint: Checkpoint
    root: Digest | None
    # By level, from 0 just above the pages, and by place in that level.
    nodes: dict[tuple[int, int], Slots]

    def written(self, checkpoint: Checkpoint, batch: Batch) -> StoredMemory:
        """For a later checkpoint. This one must still be in the store when the batch is written."""
        pages = checkpoint.changes_since(self.checkpoint)
        changed = {number: batch.add(page) if page else None for number, page in sorted(pages.items())}
        nodes = self.nodes.copy()
        for level in range(_LEVELS):
            parents: dict[int, list[Digest | None]] = {}
            for place, digest in changed.items():
                above, slot = divmod(place, _WIDTH)
                if above not in parents:
                    parents[above] = list(nodes.get((level, above), _EMPTY))
                parents[above][slot] = digest
            nodes |= {(level, place): tuple(slots) for place, slots in parents.items()}
            changed = {place: _add_node(slots, batch) for place, slots in parents.items()}
        return StoredMemory(checkpoint, changed.get(0, self.root), nodes)

    def read(self, root: Digest | None, size: int, globals_: dict[str, int], reader: Reader) -> StoredMemory:
        """Another state of the memory. Only what differs from this one is fetched."""
        if (root, size, globals_) == (self.root, self.checkpoint.size, self.checkpoint.globals):
            return self
        nodes = self.nodes.copy()
        changed: Mapping[int, Digest | None] = {} if root == self.root else {0: root}
        for level in reversed(range(_LEVELS)):
            found = reader.get(filter(None, changed.values()), _MASK_BYTES, _WIDTH)
            below: dict[int, Digest | None] = {}
            for place, digest in changed.items():
                old, new = nodes.get((level, place), _EMPTY), _slots(found[digest]) if digest else _EMPTY
                below |= {place * _WIDTH + slot: new[slot] for slot in range(_WIDTH) if new[slot] != old[slot]}
                nodes[level, place] = new
            require(all(place * _WIDTH**level * GRAIN_BYTES < size for place, digest in below.items() if digest))
            changed = below
        found = reader.get(filter(None, changed.values()), GRAIN_BYTES)
        require(all(len(page.data) == GRAIN_BYTES for page in found.values()))
        pages = ((number, found[digest].data if digest else None) for number, digest in changed.items())
        checkpoint = self.checkpoint.changed(size, globals_, pages)
        require(checkpoint.end <= size)
        return StoredMemory(checkpoint, root, nodes)


NO_MEMORY = StoredMemory(UNCHANGED, None, {})


def _add_node(slots: list[Digest | None], batch: Batch) -> Digest | None:
    mask = sum(1 << slot for slot, digest in enumerate(slots) if digest)
    return batch.add(mask.to_bytes(_MASK_BYTES, "little"), list(filter(None, slots))) if mask else None


def _slots(node: Object) -> Slots:
    mask, children = int.from_bytes(node.data, "little"), iter(node.children)
    require(mask.bit_count() == len(node.children))
    return tuple(next(children) if mask >> slot & 1 else None for slot in range(_WIDTH))
