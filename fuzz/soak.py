"""Good and hostile runs, fresh and in sessions, on many threads: `python fuzz/soak.py [RUNS]`. It needs Linux.

Oracle: each run ends as its kind should and sees only its own data, each session holds exactly the turns that it kept,
and the process's memory, descriptors and threads stay level, as does the size of the store.
"""

import logging
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from wasm_sandbox import Limits, Sandbox, SessionStore, Tool, ToolCall

THREADS, ROUNDS = 8, 10
# More than a sandbox keeps open, so that some are read back from the store.
STORED_SESSIONS = 24
CHECK = "import builtins, os\nassert not os.listdir() and not hasattr(builtins, 'mark'); builtins.mark = me\n"


class Kind(NamedTuple):
    weight: int
    code: str
    statuses: set
    options: dict


KINDS = [
    Kind(400, "me", {"ok"}, {}),
    Kind(200, "who()", {"ok"}, {}),
    Kind(100, "open('a', 'w').write(me); open('a').read()", {"ok"}, {}),
    Kind(50, "import asyncio; (await asyncio.gather(who(), later()))[1]", {"ok"}, {}),
    Kind(50, "try: fail()\nexcept ToolError: return me", {"ok"}, {}),
    Kind(30, "nested()", {"ok"}, {}),
    Kind(30, "raise ValueError(me)", {"error"}, {}),
    Kind(30, "import wit_world; wit_world.call(os.urandom(20))", {"crashed", "ok", "error"}, {}),
    Kind(20, "os.abort()", {"crashed"}, {}),
    Kind(20, "while True: pass", {"out_of_fuel"}, {"limits": Limits(fuel=20_000_000)}),
    Kind(10, "while True: print(me)", {"timeout"}, {"timeout_ms": 10}),
    Kind(10, "hang()", {"timeout"}, {"timeout_ms": 20}),
    Kind(5, "x = []\nwhile True: x.append(bytes(10**6))", {"out_of_memory"}, {"limits": Limits(memory_bytes=32 << 20)}),
    Kind(5, "x = [open(str(n), 'w') for n in range(99)]", {"error"}, {"limits": Limits(open_files=20)}),
]


class Level(NamedTuple):
    memory_mib: int
    descriptors: int
    threads: int
    store_mib: int


# How far the highest level of the last five rounds may be above that of the four before.
SLACK = Level(memory_mib=32, descriptors=4, threads=16, store_mib=8)


def who(call: ToolCall):
    return call.user


async def later(call: ToolCall):
    return call.user


class Soak:
    """Each scenario makes some runs, checks them, and gives their number."""

    def __init__(self, folder):
        self.database = Path(folder, "soak.db")
        self.store = SessionStore(self.database, history=5)
        failing, hanging = Tool(lambda: 1 / 0, name="fail"), Tool(lambda: time.sleep(0.2), name="hang")
        approved = Tool(who, name="pay", needs_approval=True)
        self.sandbox = Sandbox(tools=[who, later, self.nested, failing, hanging, approved], store=self.store)
        self.locks = [threading.Lock() for _ in range(STORED_SESSIONS)]
        self.counts = [0] * STORED_SESSIONS
        self.runs = Counter()

    def nested(self, call: ToolCall):
        return self.sandbox.run("me", inputs={"me": call.user}).value

    def fresh(self, me, chooser):
        run_any_kind(self.sandbox, me, chooser, inputs={"me": me}, user=me)
        return 1

    def in_memory(self, me, chooser):
        with self.sandbox.session(user=me) as session:
            session.run("kept = me", inputs={"me": me})
            run_any_kind(session, me, chooser)
            assert session.fork().run("kept").value == me
        return 3

    def paused_and_saved(self, me, chooser):
        with self.sandbox.session(user=me) as session:
            assert session.run("pay()").status == "paused"
            blob = session.save(compact=True)
        with self.sandbox.load(blob, user=me) as session:
            assert session.resume(True).value == me
        return 2

    def stored(self, _, chooser):
        """One of the long conversations goes on. Its counter must agree with ours, whatever is taken back."""
        number = chooser.randrange(STORED_SESSIONS)
        me = f"tenant{number}"
        with self.locks[number]:
            session = self.sandbox.session(id="chat", user=me)
            self.counts[number] += 1
            code = "count = globals().get('count', 0) + 1; open('count', 'w').write(str(count)); [count, who()]"
            assert session.run(code).value == [self.counts[number], me]
            step = chooser.choices(["nothing", "crash", "rewind", "fork", "delete"], [60, 15, 15, 9, 1])[0]
            if step == "crash":
                assert session.run("count = -1; import os; os.abort()").rolled_back
            elif step == "rewind":
                session.run("count = -1")
                session.rewind(session.history()[-2].turn)
            elif step == "fork":
                fork = session.fork(id="fork")
                assert fork.run("count *= -1; count").value == -self.counts[number]
                fork.delete()
            assert int(session.files.read("count")) == self.counts[number]
            if step == "delete":
                session.delete()
                self.counts[number] = 0
        return 1 + (step in ("crash", "rewind", "fork"))

    def one(self, number):
        chooser = random.Random(number)
        scenarios = [self.fresh, self.in_memory, self.paused_and_saved, self.stored]
        (scenario,) = chooser.choices(scenarios, [960, 15, 3, 22])
        return scenario.__name__, scenario(f"user{number}", chooser)

    def level(self):
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
        # `threading` does not know all of the library's threads, and can remember some that have ended.
        threads = max(len(os.listdir("/proc/self/task")), threading.active_count())
        return Level(resident, len(os.listdir("/proc/self/fd")), threads, self.database.stat().st_size >> 20)

    def rounds(self, runs):
        """Gives the level after each round."""
        started = 0
        with self.sandbox, ThreadPoolExecutor(THREADS) as pool:
            for number in range(1, ROUNDS + 1):
                while (left := runs * number // ROUNDS - self.runs.total()) > 0:
                    # In batches, so that the soak's own futures are not what it measures.
                    batch = range(started, started := started + min(left, 1000))
                    for scenario, made in pool.map(self.one, batch):
                        self.runs[scenario] += made
                time.sleep(0.3)
                yield self.level()
        self.store.close()


def run_any_kind(runner, me, chooser, **request):
    (kind,) = chooser.choices(KINDS, [kind.weight for kind in KINDS])
    result = runner.run(CHECK + kind.code, **request, **kind.options)
    assert result.status in kind.statuses, (me, kind.code, result.error)
    assert kind.statuses != {"ok"} or result.value == me, (me, kind.code, result.value)
    assert {record.call.user for record in result.tool_calls} <= {me}
    assert "urandom" in kind.code or all(me.startswith(line) for line in result.stdout.split()[:50])


def what_grows(levels):
    """The first round is left out, since it fills the pools and caches."""
    early, late = (map(max, zip(*part, strict=True)) for part in (levels[1:5], levels[5:]))
    return [
        name for name, before, now, slack in zip(Level._fields, early, late, SLACK, strict=True) if now > before + slack
    ]


if __name__ == "__main__":
    logging.getLogger("wasm_sandbox").addFilter(lambda record: "fail" not in str(record.args))
    with tempfile.TemporaryDirectory() as folder:
        soak, levels = Soak(folder), []
        for level in soak.rounds(int(sys.argv[1]) if sys.argv[1:] else 1_000_000):
            print(f"{soak.runs.total():>9,} runs: {level}", flush=True)
            levels.append(level)
    print(dict(soak.runs))
    sys.exit(f"These grow: {grown}" if (grown := what_grows(levels)) else 0)
