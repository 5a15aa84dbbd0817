"""Two processes take turns, fork, rewind, pause, delete, expire and prune the sessions of two users, near a quota.

Oracle: each kept turn reads as a plain model says, and a refused change changes nothing. Each stored object is counted
once for each use, so none is lost or left over, and a user's usage is the sum of what they hold, within the quota.
"""

from collections import Counter

from choices import Choices, random_inputs

from targets._store import ADDRESSES, QUOTA_BYTES, Scene
from wasm_sandbox._util import envelope
from wasm_sandbox.sessions.store.objects import split_digests
from wasm_sandbox.sessions.store.records import _record_in, _share

OBJECTS, RECORDS, PAGES, *_ = COVERS = [
    f"wasm_sandbox/sessions/store/{name}.py"
    for name in ("objects", "records", "pages", "contents", "turns", "state", "store", "guests")
]
FAULTS = [
    (OBJECTS, "changes.subtract(children)", "pass"),
    (RECORDS, "if within_quota and growth > 0 and quota is not None and total > quota:", "if False:"),
    (PAGES, "if new[slot] != old[slot]}", "if new[slot] and new[slot] != old[slot]}"),
]
LONGEST, QUICK_CASES = 100, 60
USAGE = "SELECT owner, bytes FROM sandbox_users"


def seeds():
    return random_inputs(40, LONGEST)


def require_counted(raw):
    uses, held = Counter(), Counter()
    for owner, sealed in raw.execute("SELECT owner, record FROM sandbox_sessions"):
        uses.update((record := _record_in(envelope.unchecked_parts(sealed))).uses)
        held[owner] += _share(record)
    counted = {}
    columns = "digest, uses, size, owner, children"
    for digest, count, size, owner, children in raw.execute(
        f"SELECT {columns} FROM sandbox_objects JOIN sandbox_contents USING (id)"
    ):
        counted[digest] = count
        uses.update(split_digests(children))
        held[owner] += size
    assert counted == uses
    assert raw.execute("SELECT count(*) FROM sandbox_contents").fetchone() == (len(counted),)
    assert dict(raw.execute(USAGE)) == held


def check(data):
    choices, scene = Choices(data), Scene()
    while choices:
        before, removals = dict(scene.raw.execute(USAGE)), scene.removals
        scene.step(choices)
        # A user who is at the quota can still remove files, which takes a turn.
        if scene.removals == removals:
            assert all(used <= max(QUOTA_BYTES, before.get(user, 0)) for user, used in scene.raw.execute(USAGE))
        if choices.one_in(4):
            scene.compare(choices.pick(scene.processes), choices.pick(ADDRESSES), choices)
    for address in ADDRESSES:
        scene.compare(scene.processes[0], address, choices)
    assert {(item.user, item.id): (item.turn, item.is_paused) for item in scene.store.list()} == {
        address: (expected.turns[-1].number, expected.is_paused) for address, expected in scene.model.items()
    }
    require_counted(scene.raw)
