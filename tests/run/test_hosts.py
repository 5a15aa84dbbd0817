"""Host processes that are out of the ordinary: patched by gevent, forked, or short of address space."""

import sys

import pytest
from support import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork() and RLIMIT_AS")

UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import asyncio, gevent, gevent.event, threading, time
from wasm_sandbox import Sandbox, Tool, Toolbox
def slow(n: int) -> int:
    time.sleep(0.05)
    return n
async def awaited(n: int) -> int:
    await asyncio.sleep(0.01)
    return n
sandbox = Sandbox(tools=[slow, awaited, Tool(slow, name="timed", timeout=30)])
"""


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("print(sandbox.run('while 1: pass', timeout_ms=100).status)", "timeout"),
        ("print(sandbox.run('import json; json.loads(\"[\" * 10**6)').exception.type)", "RecursionError"),
        (
            "runs = [gevent.spawn(sandbox.run, f'slow({n}) + timed(1) + awaited(1)') for n in range(3)]\n"
            "print([run.get().value for run in runs])",
            "[2, 3, 4]",
        ),
        (
            "cancel = threading.Event(); gevent.spawn_later(0.05, cancel.set)\n"
            "print(sandbox.run('while 1: pass', cancel=cancel).status)",
            "cancelled",
        ),
        (
            "session = sandbox.session(); session.run('n = slow(1)')\n"
            "print(sandbox.load(session.save(compact=True)).run('n').value, Toolbox([slow]).call('slow', {'n': 2}))",
            "1 2",
        ),
        (
            "from wasm_sandbox import ProcessExecutor\nwith ProcessExecutor(tools=[slow]) as workers:\n"
            "    print(workers.run('slow(2)').value, workers.run('while 1: pass', timeout_ms=100).status)",
            "2 timeout",
        ),
        ("print([result.value for result in sandbox.run_many(['slow(1)', 'slow(2)'])]); sandbox.close()", "[1, 2]"),
        (
            "import os, tempfile\nfrom wasm_sandbox import Mount\n"
            "def descriptors() -> int: return len(os.listdir('/dev/fd'))\n"
            "code = 'import os; slow(1); n = descriptors(); [os.mkdir(f\"/m/{i}\") for i in range(50)]; descriptors() - n'\n"
            "with tempfile.TemporaryDirectory() as folder:\n"
            "    result = sandbox.run(code, tools=[descriptors], mounts=[Mount(folder, '/m', 'rw')])\n"
            "    print(result.value < 10, len(os.listdir(folder)))",
            "True 50",
        ),
    ],
    ids=[
        "timeout",
        "deep nesting",
        "tools that sleep",
        "other greenlets run",
        "sessions",
        "workers",
        "batches",
        "mounts",
    ],
)
def test_under_gevent(script, expected):
    finished = python(UNDER_GEVENT + script)
    assert (finished.stdout.strip(), finished.stderr, finished.returncode) == (expected, "", 0)


def test_under_gevent_the_first_runs_may_come_together(tmp_path):
    """Their threads import the same modules at once, and greenlets must still wait for each other's imports."""
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.05)\nis_whole = True")
    script = """
from wasm_sandbox import Mount
sandbox = Sandbox(mounts=[Mount(".", "/m", "rw")], audit="audit.jsonl")
runs = [gevent.spawn(lambda n: sandbox.run(f"import os; os.mkdir('/m/{n}')").is_success, n) for n in range(32)]
runs += [gevent.spawn(lambda: __import__("slow").is_whole) for _ in range(2)]
print({run.get(timeout=60) for run in runs})
"""
    finished = python(UNDER_GEVENT + script, cwd=tmp_path)
    assert (finished.stdout, finished.stderr) == ("{True}\n", "")


def test_a_forked_child_sees_a_sessions_last_run():
    finished = python(
        """
        import os, signal, warnings
        from wasm_sandbox import Sandbox
        warnings.simplefilter("ignore")
        session = Sandbox().session()
        for n in range(25):
            session.run(f"x = {n}; ballast = b'x' * 5_000_000")
            if not (pid := os.fork()):
                signal.alarm(60)
                os._exit(session.run("x").value != n or session.fork().run("len(ballast)").value != 5_000_000)
            print(os.waitpid(pid, 0)[1], end="")
        """
    )
    assert finished.stdout == "0" * 25, finished.stderr


SHORT_OF_ROOM = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
from concurrent.futures import ThreadPoolExecutor
from wasm_sandbox import CodeExecutionRequest, Sandbox
sandbox = Sandbox()
"""


@pytest.mark.parametrize(
    "script",
    [
        "sessions = [sandbox.session() for _ in range(30)]\n"
        "assert all(each.run(f'n = {n}').status == 'ok' for n, each in enumerate(sessions))\n"
        "assert sandbox.run('1').value == 1\n"
        "print([each.run('n').value for each in sessions] == list(range(30)))",
        "results = sandbox.run_many(f'import time; time.sleep(0.05); {n}' for n in range(64))\n"
        "print([result.value for result in results] == list(range(64)))",
        "import asyncio\n"
        "async def main(): return await asyncio.gather(*(Sandbox().arun('import time; time.sleep(0.05)') for _ in range(40)))\n"
        "print({result.status for result in asyncio.run(main())} == {'ok'})",
        "def inner() -> int: return sandbox.run('1').value\n"
        "print([each.value for each in sandbox.run_many([CodeExecutionRequest('inner()', tools=[inner])] * 20, concurrency=20)] == [1] * 20)",
        "sessions = [sandbox.session() for _ in range(10)]\n"
        "assert all(each.run('held = bytearray(b\"x\") * (150 << 20)').status == 'ok' for each in sessions)\n"
        "print([each.run('len(held) >> 20').value for each in sessions] == [150] * 10)",
        "import time\ndef nap(): time.sleep(0.05)\n"
        "request = CodeExecutionRequest('import asyncio; len(await asyncio.gather(*[nap() for _ in range(30)]))', tools=[nap])\n"
        "print([each.value for each in sandbox.run_many([request] * 20)] == [30] * 20)",
    ],
    ids=[
        "idle sessions give way",
        "runs queue",
        "many sandboxes",
        "runs inside tools",
        "large sessions",
        "parallel tools",
    ],
)
@pytest.mark.slow
def test_with_little_address_space(script):
    finished = python(SHORT_OF_ROOM + script)
    assert finished.stdout == "True\n", finished.stderr
