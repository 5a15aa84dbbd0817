"""A guest calls every import, of both previews, with any pointers, lengths, handles and order.

Oracle: the host does not fail or hang; quotas hold and add up; no canary is read or changed; no host descriptor stays
open; no tool off the whitelist runs; the state that is left can be saved and loaded.
"""

import inspect
import struct

from hypothesis import given
from hypothesis import strategies as st
from puppet import HANDLERS, HEAP, SIGNATURES, SIZE, puppet

PATHS = [
    b"work/a",
    b"work/b",
    b"work",
    b"a",
    b"b",
    b".",
    b"..",
    b"/",
    b"",
    b"work/a/b",
    b"data/a",
    b"data/b",
    b"data/a/b",
]
PATHS += [
    b"data/link/b",
    b"data/a/link",
    b"data/../canary",
    b"file",
    b"python/a/b",
    b"\xff",
    b"a\0",
    b"x" * 256,
    b"work/a/",
]
EDGES = [0, 1, 7, 999, 2999, 3001, SIZE - 1, SIZE, 2**20 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
SCRATCH, VECTORS, TEXTS = 64, 512, 1024
IMPLEMENTED = [key for key in SIGNATURES if key in HANDLERS]
OPENERS = [key for key in IMPLEMENTED if key[1].endswith(("open-at", "via-stream", "path_open"))]


def sensible(draw, name, guest, texts):
    """What a sound guest might pass, going by the parameter's name."""
    if name.endswith("address"):
        texts.append(draw(st.sampled_from(PATHS)))
        guest.memory.write(TEXTS * len(texts), texts[-1])
        return TEXTS * len(texts)
    if name.endswith("size") and texts:
        return len(texts[-1])
    if name == "vectors":
        pairs = draw(
            st.lists(
                st.tuples(st.sampled_from([TEXTS, SIZE - 2]), st.sampled_from([1, 0, 5, 2999])), min_size=2, max_size=2
            )
        )
        guest.memory.write(VECTORS, b"".join(struct.pack("<II", *pair) for pair in pairs))
        return VECTORS
    if name in ("count", "rights"):
        return draw(st.sampled_from([1, 2] if name == "count" else [66, 2, 64]))
    if name in ("handle", "old", "new"):
        return draw(st.sampled_from([1, 3]) | st.sampled_from([*guest.system.handles.resources, 0, 2, 4]))
    return SCRATCH if "out" in name else draw(st.integers(0, 15))


@given(st.data())
def test_imports(data):
    draw = data.draw
    with puppet(draw(st.sampled_from(["overlay", "rw", "ro"]))) as guest:
        for _ in range(draw(st.integers(1, 25))):
            key = draw(st.sampled_from(OPENERS) | st.sampled_from(IMPLEMENTED) | st.sampled_from(list(SIGNATURES)))
            kinds, texts = SIGNATURES[key][0], []
            names = list(inspect.signature(HANDLERS.get(key, lambda host: None)).parameters)[1:]
            names = [*names, *["flag"] * (len(kinds) - 1 - len(names)), "out"]
            arguments = [sensible(draw, name, guest, texts) for name in names[: len(kinds)]]
            for index in draw(st.lists(st.integers(0, len(kinds)), max_size=2)):
                if index == len(kinds):
                    guest.memory.write(0, (draw(st.sampled_from([HEAP, *EDGES])) % 2**32).to_bytes(4, "little"))
                else:
                    arguments[index] = draw(st.sampled_from(EDGES)) % 2 ** int(kinds[index][1:])
            guest.call(key, *arguments)
