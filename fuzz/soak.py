"""Mixed good and hostile runs on many threads: `python fuzz/soak.py [RUNS]`. It needs Linux.

Oracle: each run ends as its kind should and sees only its own data, and memory, descriptors and threads stay level.
"""

import logging
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wasm_sandbox import Limits, Sandbox, Tool, ToolCall

THREADS, ROUNDS = 8, 10
CHECK = "import builtins, os\nassert not os.listdir() and not hasattr(builtins, 'mark'); builtins.mark = me\n"
# The weight, the code, the statuses that it may end with, and its request's options.
KINDS = [
    (400, "me", {"ok"}, {}),
    (200, "who()", {"ok"}, {}),
    (100, "open('a', 'w').write(me); open('a').read()", {"ok"}, {}),
    (50, "import asyncio; (await asyncio.gather(who(), later()))[1]", {"ok"}, {}),
    (50, "try: fail()\nexcept ToolError: return me", {"ok"}, {}),
    (30, "nested()", {"ok"}, {}),
    (30, "raise ValueError(me)", {"error"}, {}),
    (30, "import wit_world; wit_world.call(os.urandom(20))", {"crashed", "ok", "error"}, {}),
    (20, "os.abort()", {"crashed"}, {}),
    (20, "while True: pass", {"out_of_fuel"}, {"limits": Limits(fuel=20_000_000)}),
    (10, "while True: print(me)", {"timeout"}, {"timeout_ms": 10}),
    (10, "hang()", {"timeout"}, {"timeout_ms": 20}),
    (5, "x = []\nwhile True: x.append(bytes(10**6))", {"out_of_memory"}, {"limits": Limits(memory_bytes=32 << 20)}),
    (5, "x = [open(str(n), 'w') for n in range(99)]", {"error"}, {"limits": Limits(open_files=20)}),
]


def who(call: ToolCall):
    return call.user


async def later(call: ToolCall):
    return call.user


def nested(call: ToolCall):
    return sandbox.run("me", inputs={"me": call.user}).value


sandbox = Sandbox(
    tools=[who, later, nested, Tool(lambda: 1 / 0, name="fail"), Tool(lambda: time.sleep(0.2), name="hang")]
)


def one(number):
    me, chooser = f"user{number}", random.Random(number)
    ((_, code, statuses, options),) = chooser.choices(KINDS, [kind[0] for kind in KINDS])
    if chooser.random() < 0.02:
        with sandbox.session(user=me) as session:
            session.run("kept = me", inputs={"me": me})
            result = session.run(CHECK + code, **options)
            assert session.fork().run("kept").value == me
    else:
        result = sandbox.run(CHECK + code, inputs={"me": me}, user=me, **options)
    assert result.status in statuses, (number, code, result.error)
    assert statuses != {"ok"} or result.value == me, (number, code, result.value)
    assert {record.call.user for record in result.tool_calls} <= {me}
    assert "urandom" in code or all(me.startswith(line) for line in result.stdout.split()[:50])


def levels():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
    # `threading` does not know all of the library's threads, and can remember some that have ended.
    threads = max(len(os.listdir("/proc/self/task")), threading.active_count())
    return resident, len(os.listdir("/proc/self/fd")), threads


def soak(runs):
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, runs, runs // ROUNDS):
            list(pool.map(one, range(start, start + runs // ROUNDS)))
            time.sleep(0.3)
            yield levels()


if __name__ == "__main__":
    logging.getLogger("wasm_sandbox").addFilter(lambda record: "fail" not in str(record.args))
    seen = []
    for level in soak(int(sys.argv[1]) if sys.argv[1:] else 100_000):
        print("{} MiB, {} descriptors, {} threads".format(*level), flush=True)
        seen.append(level)
    early, late = ([max(column) for column in zip(*part, strict=True)] for part in (seen[1:5], seen[5:]))
    assert all(now <= before + slack for before, now, slack in zip(early, late, (32, 2, 16), strict=True)), "it grows"
