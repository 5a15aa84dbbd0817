"""Saved sessions, paused agent runs and audit records, changed at will and given a valid checksum.

Oracle: opening one works or raises LoadError or UsageError; what opens runs without a failure of the host; no canary is
read or changed; a call that is refused, or off the whitelist, is never made.
"""

import json
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness import SECRET, beside_canaries, host_stays_sound, mutated
from hypothesis import given
from hypothesis import strategies as st

from runtimes import Agent, ModelError, ModelToolCall, ScriptedModel, paused
from wasm_sandbox import AuditLog, Limits, LoadError, Mount, Sandbox, Tool, UsageError
from wasm_sandbox._util import envelope
from wasm_sandbox.guests.environment import Environment
from wasm_sandbox.limits import DEFAULTS, inherit
from wasm_sandbox.sessions import blob
from wasm_sandbox.sessions.replay import first_difference, read_record, replay

LIMITS = Limits(timeout=2, fuel=300_000_000, memory_bytes=40 << 20)
STATE = """import os, time
os.mkdir('d'); held = [open('d/a', 'w+'), open('/data/b', 'r+'), open('/file'), os.scandir('/data')]
os.remove('d/a'); os.rename('/data/a/b', '/data/c'); open('/data/new', 'w').write('x'); 1 / 0"""
USE = """for file in held[:3]:
    try: print(file.read()); file.write('x'); file.flush()
    except OSError: pass
for top in ('/data', '/work'):
    for folder, _, names in os.walk(top): print([open(f'{folder}/{name}').read() for name in names])
print(open('/file').read())"""
paid = []
TOOLS = [Tool(lambda: 1, name="look"), Tool(lambda n: paid.append(n), name="pay", needs_approval=True)]


def mounts(top):
    return [Mount(top / "data", "/data", "rw"), Mount(top / "file", "/file", "rw")]


def damaged(draw, content):
    at = draw(st.integers(0, len(content)))
    return content[:at] + draw(st.binary(max_size=4)) + content[at + draw(st.sampled_from([0, 1, 4, len(content)])) :]


def session(draw):
    with beside_canaries() as top, Sandbox(tools=TOOLS, limits=LIMITS, mounts=mounts(top)) as sandbox:
        with sandbox.session() as first:
            first.run(STATE)
            if draw(st.booleans()):
                first.run("time.time(); look(); open('/data/b').read(); pay(1)", files={"e/f": "x"})
            label, *parts = map(bytes, envelope.unseal(first.save(compact=True), blob.MAGIC, blob.FORMAT, None, ""))
        for index in draw(st.lists(st.sampled_from([0, 0, 0, 0, 1, 2, 3, 4]), min_size=1, max_size=2)):
            if index == 4:
                label = json.dumps(mutated(draw, json.loads(label))).encode()
            else:
                content = zlib.decompress(parts[index])
                changed = damaged(draw, content) if index else json.dumps(mutated(draw, json.loads(content))).encode()
                parts[index] = zlib.compress(changed, 0)
        with (
            suppress(LoadError, UsageError),
            sandbox.load(envelope.seal(blob.MAGIC, blob.FORMAT, [label, *parts], None)) as loaded,
        ):
            results = [loaded.resume(False)] if loaded.pending else []
            assert SECRET.decode() not in repr([*results, loaded.run(USE), loaded.run("")])


def agent(draw):
    made = Agent(ScriptedModel([ModelToolCall("pay", '{"n": 1}'), "done"]), tools=TOOLS)
    header, rest = map(
        bytes, envelope.unseal(made.run("q", files={"a": "x"}).state, paused.MAGIC, paused.FORMAT, None, "")
    )
    header = json.dumps(mutated(draw, json.loads(header))).encode()
    with suppress(LoadError, UsageError, ModelError):
        made.resume(envelope.seal(paused.MAGIC, paused.FORMAT, [header, rest], None), False)


@cache
def _record():
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(tools=TOOLS, audit=AuditLog(f"{folder}/log", full=True)) as sandbox,
    ):
        sandbox.session().run(
            "import time; print(time.time(), look(), input())", stdin="a", files={"a": "x"}, inputs={"n": 1}
        )
        return json.loads(Path(folder, "log").read_bytes())


def record(draw):
    with suppress(LoadError, UsageError):
        if isinstance(changed := mutated(draw, _record()), dict):
            recorded = read_record(changed)
            first_difference(recorded, replay(recorded, Environment((), ()), {}, inherit(LIMITS, DEFAULTS)))


@given(st.data())
def test_saved(data):
    paid.clear()
    with host_stays_sound():
        data.draw(st.sampled_from([session, session, agent, record]))(data.draw)
    assert not paid
