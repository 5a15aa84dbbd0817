"""The guest of another build, from the parts that a trusted blob carries."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping
from functools import partial
from weakref import WeakValueDictionary

from ..engine import cache
from ..engine.image import Image
from ..errors import LoadError
from ..system.layers import Archive, Layer
from .guest import Guest
from .parts import IMAGE, MODULE, Part

_in_use: WeakValueDictionary[str, Guest] = WeakValueDictionary()


def foreign_guest(own: Guest, ids: Mapping[str, str], carried: Mapping[str, memoryview]) -> Guest:
    """Call it on a guest thread. A part that is not carried must be one of `own`."""
    served = {name: (part.id, *part.stands_in_for) for name, part in own.parts.items()}
    if missing := [
        name for name in {MODULE, IMAGE, *ids} - carried.keys() if ids.get(name) not in served.get(name, ())
    ]:
        raise LoadError(f"The session needs files that it only names, and this guest has others: {sorted(missing)}")
    # Cached by what they hold, not by what the blob calls them.
    hashes = {name: hashlib.sha256(packed).hexdigest() for name, packed in carried.items()}
    key = f"{own.kind} {sorted(ids.items())} {sorted(hashes.items())}"
    if (guest := _in_use.get(key)) is not None:
        return guest
    unpack = {name: partial(zlib.decompress, packed) for name, packed in carried.items()}
    program = own.driver.program(unpack[MODULE], hashes[MODULE]) if MODULE in carried else own.program
    entries = {name: cache.fetch("foreign", hashes[name], unpack[name]) for name in carried if name != MODULE}
    layers: dict[str, Layer] = {
        name: Archive(cache.mapped(entries[name]).toreadonly) if name in entries else own.layers[name]
        for name in ids
        if name not in (MODULE, IMAGE)
    }
    parts = {
        name: Part(ids[name], partial(bytes, bytes(carried[name])) if name in carried else own.parts[name].packed)
        for name in ids
    }
    image = Image(entries[IMAGE]) if IMAGE in entries else own.image
    guest = _in_use[key] = Guest(own.driver, program, image, layers, parts)
    return guest
