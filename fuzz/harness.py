"""What the targets share."""

import copy
import logging
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import strategies as st

SECRET = b"canary-5d41402abc"
# How many inputs reached an oracle.
executions = [0]

ODD_TEXT = st.text(st.sampled_from('ab_/.\\"{}%\0\n é\ud800\u2028'), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.sampled_from([2**31, 2**63, 2**70, -(2**63), 0.5]) | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ODD_TEXT, inner, max_size=3),
    max_leaves=6,
)


def _places(value, path=()):
    yield path
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    # A long list is all of one kind.
    for key in keys if len(keys) < 40 else keys[:2]:
        yield from _places(value[key], (*path, key))


def mutated(draw, value):
    """The JSON data with one place, at any depth, replaced or removed."""
    holder = parent = [copy.deepcopy(value)]
    *above, last = 0, *draw(st.sampled_from(list(_places(value))))
    for key in above:
        parent = parent[key]
    telling = ["..", "../canary", "canary", "/data", "/file", "rw", ["/file", ["canary"]], -1, 99, 2**64]
    if above and draw(st.integers(0, 9)) == 9:
        del parent[last]
    else:
        parent[last] = draw(st.sampled_from(telling) | JSON)
    return holder[0]


@contextmanager
def host_stays_sound():
    """The host logs its own failures."""
    executions[0] += 1
    failures, handler = [], logging.Handler(logging.ERROR)
    handler.emit = lambda record: failures.append(record.exc_info and record.exc_info[1])
    logger = logging.getLogger("wasm_sandbox")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    for failure in failures:
        raise AssertionError("the host failed") from failure


@contextmanager
def beside_canaries():
    """A folder `data` and a file `file` to mount, with links that lead out, and files beside them that must not change."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for folder in ("data/a", "outside"):
            (top / folder).mkdir(parents=True)
        for file in ("data/b", "data/a/b", "file"):
            (top / file).write_bytes(b"shown")
        for file in ("canary", "outside/b"):
            (top / file).write_bytes(SECRET)
        (top / "data/link").symlink_to(top / "outside")
        (top / "data/a/link").symlink_to("../../canary")
        os.mkfifo(top / "data/pipe")
        yield top
        assert sorted(os.listdir(top)) == ["canary", "data", "file", "outside"]
        assert os.listdir(top / "outside") == ["b"]
        assert (top / "canary").read_bytes() == (top / "outside/b").read_bytes() == SECRET
        assert not [path for path in os.listdir("/proc/self/fd") if name in os.path.realpath(f"/proc/self/fd/{path}")]
