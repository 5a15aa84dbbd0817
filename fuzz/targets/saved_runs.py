"""Saved sessions, paused agent runs and audit records, changed and given a valid checksum, and run in a real guest.

Oracle: opening one works or raises LoadError or UsageError; what opens runs without a failure of the host; no canary is
read or changed; a call that is refused is never made.
"""

import atexit
import json
import os
import shutil
import tempfile
import zlib
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from choices import Choices, random_inputs

from runtimes import Agent, ModelError, ModelToolCall, ScriptedModel, paused
from targets._documents import Document, as_json, damaged
from targets._host import SECRET, host_stays_sound
from wasm_sandbox import AuditLog, Limits, LoadError, Mount, Sandbox, Tool, UsageError
from wasm_sandbox._util import envelope
from wasm_sandbox.guests.environment import Environment
from wasm_sandbox.limits import DEFAULTS, inherit
from wasm_sandbox.sessions import blob
from wasm_sandbox.sessions.replay import first_difference, read_record, replay

COVERS = [f"wasm_sandbox/sessions/{name}.py" for name in ("replay", "source", "attempt")]
FAULTS = [
    ("wasm_sandbox/sessions/replay.py", "except ValidationError as error:", "except KeyError as error:"),
    ("wasm_sandbox/tools/gate.py", "_require_approved(call, decided.decision)", "pass"),
]
LONGEST, QUICK_CASES = 24, 12
LIMITS = Limits(timeout=2, fuel=300_000_000, memory_bytes=40 << 20)
STATE = """import os, time
os.mkdir('d'); held = [open('d/a', 'w+'), open(f'{data}/b', 'r+'), open(file), os.scandir(data)]
os.remove('d/a'); os.rename(f'{data}/a/b', f'{data}/c'); open(f'{data}/new', 'w').write('x'); 1 / 0"""
USE = """for item in held[:3]:
    try: print(item.read()); item.write('x'); item.flush()
    except OSError: pass
for top in (data, '/work'):
    for folder, _, names in os.walk(top): print([open(f'{folder}/{name}').read() for name in names])
print(open(file).read())"""
paid = []
TOOLS = [Tool(lambda: 1, name="look"), Tool(lambda n: paid.append(n), name="pay", needs_approval=True)]


@cache
def top():
    """Even if every check failed, no case could name a path outside the temporary folder.

    Texts come only from a list and from the document. The guest sees the mounts at their real paths, so those are the
    only absolute ones, and they lie deeper than a case's few `..` can climb.
    """
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name, *"abcdef")


@contextmanager
def beside_canaries():
    shutil.rmtree(top(), ignore_errors=True)
    (top() / "data/a").mkdir(parents=True)
    for name, content in dict.fromkeys(("data/b", "data/a/b", "file"), b"shown").items():
        (top() / name).write_bytes(content)
    (top() / "canary").write_bytes(SECRET)
    (top() / "data/link").symlink_to("../canary")
    mounts = [Mount(top() / name, str(top() / name), "rw") for name in ("data", "file")]
    with Sandbox(tools=TOOLS, limits=LIMITS, mounts=mounts) as sandbox:
        yield sandbox
    assert sorted(os.listdir(top())) == ["canary", "data", "file"]
    assert (top() / "canary").read_bytes() == SECRET


def document(value):
    return Document(value, ["canary", "rw", "link", "exact", "paused", "timeout"], has_free_text=False)


def session(choices):
    """Made anew each time, since it remembers the versions of the host's files."""
    with beside_canaries() as sandbox:
        with sandbox.session() as first:
            first.run(STATE, inputs={name: str(top() / name) for name in ("data", "file")})
            if choices.flag():
                first.run("time.time(); look(); open(f'{data}/b').read(); pay(1)", files={"e/f": "x"})
            label, *parts = map(bytes, envelope.unchecked_parts(first.save(compact=True)))
        index = choices.pick([0, 0, 0, 0, 1, 2, 3])
        content = zlib.decompress(parts[index])
        changed = damaged(choices, content) if index else as_json(document(content).changed(choices, 3))
        parts[index] = zlib.compress(changed, 0)
        with (
            suppress(LoadError, UsageError),
            sandbox.load(envelope.seal(blob.MAGIC, blob.FORMAT, [label, *parts], None)) as loaded,
        ):
            results = [loaded.resume(False)] if loaded.pending else []
            assert SECRET.decode() not in repr([*results, loaded.run(USE), loaded.run("")])


def agent(choices):
    made = Agent(ScriptedModel([ModelToolCall("pay", '{"n": 1}'), "done"]), tools=TOOLS)
    header, rest = map(bytes, envelope.unchecked_parts(made.run("q", files={"a": "x"}).state))
    header = as_json(document(header).changed(choices, 3))
    with suppress(LoadError, UsageError, ModelError):
        made.resume(envelope.seal(paused.MAGIC, paused.FORMAT, [header, rest], None), False)


@cache
def sound_record():
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(tools=TOOLS, audit=AuditLog(f"{folder}/log", full=True)) as sandbox,
    ):
        code = "import time; print(time.time(), look(), input())"
        sandbox.session().run(code, stdin="a", files={"a": "x"}, inputs={"n": 1})
        return document(json.loads(Path(folder, "log").read_bytes()))


def record(choices):
    with suppress(LoadError, UsageError):
        if isinstance(changed := sound_record().changed(choices, 3), dict):
            recorded = read_record(changed)
            first_difference(recorded, replay(recorded, Environment((), ()), {}, inherit(LIMITS, DEFAULTS)))


def seeds():
    return [b"\0\1", b"\2", b"\3", *random_inputs(20, LONGEST)]


def check(data):
    choices = Choices(data)
    paid.clear()
    with host_stays_sound():
        choices.pick([session, session, agent, record])(choices)
    assert not paid
