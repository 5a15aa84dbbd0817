"""One call can make the host work for long. It does so in steps, between which other runs go on and this one can stop."""

import threading

import pytest

from wasm_sandbox import Limits, Mount
from wasm_sandbox._util import pacing

SIZE = 8 << 20


@pytest.fixture
def steps(monkeypatch):
    """Gives the list of the times that the host gave way, which it now does at each step."""
    taken = []
    monkeypatch.setattr(pacing, "_TURN_SECONDS", -1)
    monkeypatch.setattr(pacing, "give_way", lambda: taken.append(None))
    return taken


@pytest.mark.parametrize(
    ("code", "content"),
    [
        ("f.truncate(size)", lambda: b"old".ljust(SIZE, b"\0")),
        ("f.seek(size); f.write(b'!')", lambda: b"old".ljust(SIZE, b"\0") + b"!"),
        ("f.seek(1); f.write(b'abc' * (size // 2))", lambda: b"o" + b"abc" * (SIZE // 2)),
        ("f.truncate(size + 1); f.truncate(2); f.truncate(4)", lambda: b"ol\0\0"),
    ],
)
def test_a_large_change_is_made_in_steps_and_is_right(sandbox, steps, code, content):
    result = sandbox.run(f"f = open('a', 'r+b', 0); {code}", files={"a": "old"}, inputs={"size": SIZE})
    assert result.files == {"a": content()}
    assert len(steps) >= SIZE // pacing.PIECE_BYTES


@pytest.mark.parametrize("code", ["f.truncate(1 << 30)", "f.seek(1 << 30); f.write(b'!')"])
def test_a_run_is_stopped_inside_a_large_call_which_then_changes_nothing(sandbox, steps, monkeypatch, code):
    cancel = threading.Event()
    monkeypatch.setattr(pacing, "give_way", lambda: (len(steps) < 20 and steps.append(None) is None) or cancel.set())
    code = f"f = open('a', 'wb', 0); f.write(b'old'); {code}"
    result = sandbox.run(code, cancel=cancel, limits=Limits(file_bytes=2 << 30))
    assert (result.status, result.files) == ("cancelled", {"a": b"old"})


def test_the_first_change_to_a_mounted_file_copies_it_in_steps(value, steps, tmp_path):
    (tmp_path / "a").write_bytes(content := bytes(range(251)) * (SIZE // 251))
    value("open('/m/a', 'ab', 0).write(b'!')", mounts=[Mount(tmp_path, "/m", "rw")])
    assert (tmp_path / "a").read_bytes() == content + b"!"
    assert len(steps) >= SIZE // pacing.PIECE_BYTES
