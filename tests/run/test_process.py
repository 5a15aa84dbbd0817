"""Hazards that need a host process of their own."""

import os
import sys

import pytest
from support import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, fork and /proc")
START = "import os, signal, sys, threading, time\nfrom wasm_sandbox import *\nsandbox = Sandbox(max_concurrency=1)\n"


def output_of(script, **options):
    finished = python(START + script, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


@pytest.mark.parametrize("body", ["pass", "time.time()", "time.sleep(99)"])
def test_ctrl_c_stops_the_guest_and_reaches_the_caller(body):
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
interrupt = lambda *_: threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
try: sandbox.run("import time\\nprint(1)\\nwhile True: {body}", on_output=interrupt, limits=Limits(timeout=999))
except KeyboardInterrupt: print(sandbox.run("2").value)"""
    assert output_of(script) == ["2"]


@pytest.mark.parametrize("first", ["enable", "disable"])
def test_toggling_faulthandler_does_not_make_a_trap_fatal(first):
    script = f"""
import faulthandler
for toggle in ("{first}", "enable", "disable", "enable"):
    getattr(faulthandler, toggle)()
    print(sandbox.run("import os; os.abort()").status)"""
    assert output_of(script) == ["crashed"] * 4


def test_a_small_default_thread_stack_is_no_danger_and_is_left_alone():
    script = """
threading.stack_size(256 * 1024)
print(sandbox.run("a = ()\\nfor _ in range(2_000_000): a = (a,)\\nhash(a)").status, threading.stack_size())"""
    assert output_of(script) == ["crashed", "262144"]


def test_a_forked_child_works():
    script = """
async def tool(): return 1
def use(): return [sandbox.run(code, tools=[tool], timeout_ms=300).status for code in
                   ("import json; assert not hasattr(json, 'x'); json.x = tool()",) * 6 + ("while 1: pass",)]
expected = use()
if not (child := os.fork()):
    from wasm_sandbox.engine import start
    start.self_test(start.engine())
    start.program_from_text(start.engine(), "(module (func) (func))", {})  # it compiles
    os._exit(use() != expected)
print(*sorted(set(expected)), os.waitpid(child, 0)[1], use() == expected)"""
    assert output_of(script) == ["ok", "timeout", "0", "True"]


def test_the_interpreter_exits_cleanly_with_runs_in_flight():
    script = """
sandbox, started = Sandbox(tools=[Tool(lambda: time.sleep(999), name="hang")]), threading.Semaphore(0)
for body in ("pass", "time.time()", "hang()"):
    code, listen = f"import time\\nprint(1)\\nwhile True: {body}", lambda *_: started.release()
    threading.Thread(target=sandbox.run, args=(code,), kwargs={"on_output": listen}, daemon=True).start()
    started.acquire()"""
    finished = python(START + script)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_it_runs_under_an_address_space_limit():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
print(sandbox.run("len(bytearray(10**8))").value, sandbox.run("bytearray(10**9)").status)"""
    assert output_of(script) == ["100000000", "out_of_memory"]


@pytest.mark.slow
def test_processes_that_start_at_once_compile_once_outside_any_timeout(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    script, env = (
        START + "print(sandbox.run('6 * 7', timeout_ms=2000).value)",
        {"WASM_SANDBOX_CACHE": str(tmp_path / "new")},
    )
    with ThreadPoolExecutor() as pool:
        finished = list(pool.map(lambda _: python(script, env=env), range(3)))
    assert [process.stdout for process in finished] == ["42\n"] * 3
    assert sum("compiling the guest" in process.stderr for process in finished) == 1
    assert os.stat(tmp_path / "new").st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_it_falls_back_to_memory_where_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    script = START + "print([sandbox.run('x = 6; x * 7').value for _ in range(3)])"
    finished = python(script, env={"WASM_SANDBOX_CACHE": str(tmp_path / "file" / "cache")})
    assert finished.stdout == "[42, 42, 42]\n"
    assert finished.stderr.count("using memory") == 1


def test_it_runs_on_a_python_without_memfd_create():
    script = """
        import os, tempfile, types, wasm_sandbox
        from wasm_sandbox.engine.image import Image, encode_image
        vars(os).pop("memfd_create", None)
        tempfile._once_lock.acquire()  # as a fork may leave it
        print(bytes(Image(types.SimpleNamespace(content=encode_image(b"memory", {}))).memory))
        session = wasm_sandbox.Sandbox().session()
        session.run("x = 1")
        print(session.fork().run("x + 1").value)"""
    finished = python(script)
    assert (finished.stdout.split(), finished.stderr) == (["b'memory'", "2"], "")


def test_a_small_run_imports_neither_the_file_system_nor_a_heavy_library():
    finished = python("import sys, wasm_sandbox; wasm_sandbox.Sandbox().run('print(1)'); print(*sys.modules)")
    unneeded = [
        "asyncio",
        "logging",
        "pydantic",
        "wasmtime",
        "zipfile",
        "wasm_sandbox.abi.preview2",
        "wasm_sandbox.system.tree",
    ]
    assert "wasm_sandbox.guests.channel" in finished.stdout.split()
    assert [name for name in unneeded if name in finished.stdout.split()] == []
