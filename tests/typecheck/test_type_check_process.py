"""The checker's bounds. A script stands in for ty only where ty has to misbehave, or to say what it was given."""

import asyncio
import json
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from shop import TOOLS, get_weather
from support import cli, eventually, python

from wasm_sandbox import ProcessExecutor, Sandbox, SetupError, Tool
from wasm_sandbox.typecheck import process

RIGHT, WRONG = "get_weather('a')['city']", "get_weather('a')['low']"
HANGS = "open(f'{here}/pid{os.getpid()}', 'w').close(); time.sleep(100)"


@pytest.fixture(autouse=True)
def _leaves_no_files(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    eventually(lambda: not list(folder.glob("wasm-sandbox-*")))


@pytest.fixture
def in_place_of_ty(tmp_path, monkeypatch):
    def install(script):
        (path := tmp_path / "ty").write_text(
            f"#!{sys.executable} -S\nimport os, time\nhere = {str(tmp_path)!r}\n{script}"
        )
        path.chmod(0o700)
        monkeypatch.setattr("ty.find_ty_bin", lambda: str(path))

    return install


def running(folder):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return [path for path in folder.glob("pid*") if is_running(path.name[3:])]


@pytest.mark.parametrize(
    ("script", "logged"),
    [
        ("os.abort()", "ty ended with status -6"),
        ("bytearray(1 << 30)", "ty ended with status 1"),
        ("while True: print('x' * 100_000)", "ty ended with status"),
    ],
)
def test_a_run_outlives_a_checker_that_fails(in_place_of_ty, caplog, script, logged):
    in_place_of_ty(script)
    sandbox = Sandbox(tools=TOOLS, type_check=True)
    assert sandbox.run(RIGHT).value == "a"
    assert logged in caplog.text
    assert sandbox.run(f"{RIGHT}; get_weather()").status == "rejected"


def test_a_checker_that_hangs_is_ended(in_place_of_ty, monkeypatch, caplog, tmp_path):
    in_place_of_ty(HANGS)
    monkeypatch.setattr(process, "SECONDS", 1)
    assert Sandbox(tools=TOOLS, type_check=True).run(RIGHT).value == "a"
    assert "took more than 1 s" in caplog.text
    eventually(lambda: not running(tmp_path))


@pytest.mark.parametrize("kind", [Sandbox, ProcessExecutor])
@pytest.mark.parametrize("by", ["cancel", "close"])
def test_a_stop_ends_the_checker(in_place_of_ty, monkeypatch, tmp_path, kind, by):
    in_place_of_ty(HANGS)
    monkeypatch.setattr(process, "SECONDS", 100)
    cancel = threading.Event()
    with kind(tools=TOOLS, type_check=True) as executor, ThreadPoolExecutor() as pool:
        run = pool.submit(executor.run, RIGHT, cancel=cancel)
        eventually(lambda: running(tmp_path))
        cancel.set() if by == "cancel" else executor.close()
        assert (run.result().status, run.result().tool_calls) == ("cancelled", ())
        eventually(lambda: not running(tmp_path))


def test_checks_take_turns_and_leave_the_loop_free(in_place_of_ty, monkeypatch, tmp_path):
    in_place_of_ty(HANGS)
    monkeypatch.setattr(process, "SECONDS", 100)
    monkeypatch.setattr(process, "AT_ONCE", 1)
    monkeypatch.setattr(process, "_places", process._Places())

    async def main():
        async with Sandbox(tools=TOOLS, type_check=True) as sandbox:
            runs = [asyncio.create_task(sandbox.arun(RIGHT)) for _ in range(3)]
            while not running(tmp_path):
                await asyncio.sleep(0.01)
            assert len(list((tmp_path / "temporary").iterdir())) == 1
        return {result.status for result in await asyncio.gather(*runs)}

    assert asyncio.run(main()) == {"cancelled"}


def test_what_ty_is_given(in_place_of_ty, monkeypatch, tmp_path):
    in_place_of_ty("import json\njson.dump([dict(os.environ), open('main.py').read()], open(f'{here}/given', 'w'))")
    monkeypatch.setenv("A_SECRET", "1")
    tools = [get_weather, *(Tool(get_weather, name=f"other{n}") for n in range(1000))]
    sandbox = Sandbox(tools=tools, type_check=True)
    for code in ("print(1)", "get_weather('a', days=2)"):
        assert sandbox.run(code).status == "ok"
    assert not (tmp_path / "given").exists()
    sandbox.run(f"# /// script\n# [tool.ty.environment]\n# ///\n{RIGHT}\nimport pydantic.main\nfrom ...up import x")
    environment, source = json.loads((tmp_path / "given").read_bytes())
    assert environment.keys() - {"LC_CTYPE"} == {"HOME", "TY_MAX_PARALLELISM"}
    assert "_tool_get_weather" in source
    assert [text for text in ("other", "#", "import pydantic", "...up") if text in source] == []


def test_settings_around_the_temporary_folder_are_not_read(tmp_path):
    for name in ("ty.toml", "pyproject.toml", "typing.py"):
        (tmp_path / "temporary" / name).write_text("not valid [")
    assert Sandbox(tools=TOOLS, type_check=True).run(WRONG).status == "rejected"


@pytest.mark.parametrize(
    ("code", "logged"),
    [(f"x = 1{' + 1' * 900}\n{RIGHT}", "RecursionError"), (f"#{'x' * 100_000}\n{RIGHT}", "longer than 100,000 bytes")],
    ids=["deep", "long"],
)
def test_code_that_is_too_much_for_the_check_still_runs(caplog, code, logged):
    assert Sandbox(tools=TOOLS, type_check=True).run(code).value == "a"
    assert logged in caplog.text


def test_a_missing_extra_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "ty", None)
    with pytest.raises(SetupError, match="Install the extra typecheck"):
        Sandbox(type_check=True)


def test_nothing_is_imported_while_it_is_off():
    script = """
        import sys
        from wasm_sandbox import Sandbox
        Sandbox().session().run("1")
        print([name for name in sys.modules if name == "ty" or "typecheck" in name])
    """
    assert python(script).stdout == "[]\n"


def test_under_gevent():
    script = """
        from gevent import monkey; monkey.patch_all()
        from wasm_sandbox import Sandbox
        def echo(text: str) -> str: return text
        session = Sandbox(tools=[echo], type_check=True).session()
        print([session.run(code).status for code in ("x = 1", "x", "y", "echo(len('a'))")])
    """
    assert python(script).stdout == "['ok', 'ok', 'rejected', 'rejected']\n"


def test_the_flag(tmp_path):
    (tmp_path / "tools.py").write_text("def double(n: int): return 2 * n")
    done = cli("run", "--type-check", "--tools", tmp_path / "tools.py", "-c", "print('ran'); double(m=1)")
    assert (done.stdout, done.returncode != 0) == ("", True)
    assert "double() has no parameter 'm'" in done.stderr
