"""Sessions under other guests than the process's own."""

import pytest
from stores import numbers, ok

from wasm_sandbox import Limits, LoadError, Sandbox, Tool, UsageError

OTHER = {"preload": ["colorsys"]}
PAY = [Tool(lambda: 5, name="pay", needs_approval=True)]


@pytest.mark.parametrize("trust", [{"trusted": True}, {"key": "secret"}], ids=["trusted", "key"])
def test_the_guest_of_another_build_is_used_only_if_the_store_is_trusted(place, trust):
    theirs = place.sandbox(tools=PAY, **OTHER, **trust).session(id="chat")
    ok(theirs, "n = 1")
    theirs.run("n += pay()")
    if "key" not in trust:
        untrusting = place.sandbox(tools=PAY).session(id="chat")
        with pytest.raises(LoadError, match=r"another build.*trusted=True"):
            untrusting.resume(True)
        assert (numbers(untrusting), len(untrusting.pending)) == ([0, 1], 1)
    ours = place.sandbox(tools=PAY, **trust)
    assert ours.session(id="chat").resume(True).status == "ok"
    assert ok(theirs, "n") == 6
    ours.session(id="chat").fork(id="copy")
    ok(ours.session(id="new"), "1")
    theirs.delete()
    place.store(**trust).prune()
    assert ok(place.sandbox(**trust).session(id="copy"), "import sys; [n, 'colorsys' in sys.modules]") == [6, True]
    assert place.sql("SELECT count(DISTINCT guest) FROM sandbox_guests") == [(2,)]
    place.sql("UPDATE sandbox_guest_parts SET data = substr(data, 1, 99)")
    with pytest.raises(LoadError, match="a part of its guest is missing or changed"):
        place.sandbox(**trust).session(id="copy").run("n")


def test_a_blob_of_another_build_goes_into_a_store(place):
    with Sandbox(**OTHER) as other:
        ok(session := other.session(user="al"), "n = 1; open('f', 'w').write('x')")
        blob = session.save()
    place.sandbox().load(blob, trusted=True, user="al").fork(id="chat")
    chat = place.sandbox(trusted=True).session(id="chat", user="al")
    assert ok(chat, "n += 1; [n, open('f').read()]") == [2, "x"]
    assert ok(place.sandbox().load(chat.save(), trusted=True, user="al"), "n") == 2
    place.check_books()


def test_javascript(place):
    chat = place.sandbox().session(id="chat", language="javascript")
    ok(chat, "let n = 1")
    ok(chat, "n += 1")
    again = place.sandbox().session(id="chat")
    assert ok(again.fork(id="copy", turn=1), "n") == 1
    assert ok(again, "n") == 2
    with pytest.raises(UsageError, match="one of javascript"):
        place.sandbox().session(id="chat", language="python")
    place.check_books()


def test_a_session_over_the_readers_limits_is_refused_and_can_go_back(place):
    chat = place.sandbox().session(id="chat")
    ok(chat, "n = 1")
    ok(chat, "big = bytes(70_000_000)")
    small = place.sandbox().session(id="chat", limits=Limits(memory_bytes=64 << 20))
    with pytest.raises(LoadError, match="over the limit of 64 MiB"):
        small.run("n")
    small.rewind(1)
    assert ok(small, "n") == 1


@pytest.mark.parametrize(
    ("code", "limits", "refusal"),
    [
        ("big = bytes(70_000_000)", Limits(memory_bytes=64 << 20), "over the limit of 64 MiB"),
        ("open('f', 'wb').write(bytes(2000))", Limits(file_bytes=1000), "files is over 1,000 bytes"),
    ],
)
def test_the_process_that_remembers_a_session_refuses_it_as_any_other_would(place, code, limits, refusal):
    sandbox = place.sandbox()
    ok(chat := sandbox.session(id="chat"), f"n = 1; {code}")
    for each in (sandbox, place.sandbox()):
        with pytest.raises(LoadError, match=refusal):
            each.session(id="chat", limits=limits).run("n = 2")
    assert ok(chat, "n") == 1


def test_unusual_state_is_read_back_by_another_process(place):
    code = (
        r"""
import os
os.makedirs('a/b'); open('a/b/é\x1b', 'w').write('x' * 70_000); os.link('a/b/é\x1b', 'twin'); os.symlink('twin', 'link')
open('empty', 'w').close()
held = open('removed', 'w+'); held.write('still here'); held.flush(); os.remove('removed')
for n in range(200): open(f'many-{n}', 'w').write(str(n % 7))
#"""
        + "😀" * 20_000
    )
    ok(place.sandbox().session(id="chat"), code)
    chat = place.sandbox().session(id="chat")
    assert ok(chat, "held.seek(0); [held.read(), len(open('link').read()), open('many-199').read()]") == [
        "still here",
        70_000,
        "3",
    ]
    assert len(chat.files.list()) == 203
    place.check_books()
