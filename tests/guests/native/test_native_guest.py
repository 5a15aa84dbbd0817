"""One guest with real packages linked in. Two processes prepare it at once, and all else runs with no index."""

import bz2
import os
import random
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from fake_packages import World, c_module, setup_py
from support import ROOT, environment

import wasm_sandbox
from python_wasm.native import SUFFIX
from wasm_sandbox import Limits, LoadError, ProcessExecutor, Sandbox
from wasm_sandbox.guests.native.compiler import compiling
from wasm_sandbox.guests.native.recipes import Recipe
from wasm_sandbox.guests.parts import zipped

pytestmark = [pytest.mark.native, pytest.mark.timeout(1800)]

# The linker can see the libraries' folders on the host, the first as /1. No guest has that folder.
CONSTRUCTOR = """#include <unistd.h>
static int starts;
__attribute__((constructor)) static void start(void) { if (!access("/1", F_OK)) __builtin_trap(); starts++; }"""
MODEL = """import datetime, pydantic, regex
class Order(pydantic.BaseModel):
    id: int = pydantic.Field(gt=0)
    day: datetime.date
    tags: list[str] = []
"""
OBJECTS = (
    MODEL
    + "order = Order(id=2**40, day='2024-03-03')\nwords = regex.finditer(r'\\p{Han}+', '北京 a 上海')\nnext(words)"
)
GOING_ON = "[order.id, next(words)[0], Order(id='7', day=order.day).model_dump_json()]"
GONE_ON = [2**40, "上海", '{"id":7,"day":"2024-03-03","tags":[]}']


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A link takes minutes, so all the tests share this list. Its last is a wheel such as a user would build."""
    with compiling({"core.c": c_module(answer="7").encode()}) as compiler:
        library = compiler.library("core", Recipe(name="core", sources=["core.c"]))
    files = {
        "prebuilt/__init__.py": b"from .core import answer",
        f"prebuilt/core{SUFFIX}": library,
        "prebuilt-1.0.dist-info/METADATA": b"Name: prebuilt\nVersion: 1.0",
    }
    wheel = tmp_path_factory.mktemp("dist") / "prebuilt-1.0-cp314-cp314-wasi_0_0_0_wasm32.whl"
    wheel.write_bytes(zipped(files))
    return ["pydantic", "regex", "bz2", "compression.zstd", "homemade[native]", str(wheel)]


@pytest.fixture(scope="module")
def prepared(packages, tmp_path_factory):
    """What the two processes said."""
    world = World(tmp_path_factory.mktemp("world"))
    files = {
        "setup.py": setup_py("homemade"),
        "core.c": c_module(CONSTRUCTOR, '(printf("a\\nb"), printf("%d", starts), starts)').replace(
            ", PyObject *unused", ""
        ),
    }
    world.publish("homemade", files, init="try: from .core import answer\nexcept ImportError: pass")
    variables = environment({"PIP_FIND_LINKS": str(world.index / "homemade")})
    variables["PYTHONPATH"] += f"{os.pathsep}{world.site}"

    def start():
        command = [sys.executable, "-m", "wasm_sandbox", "prepare", "--packages", *packages]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=variables, text=True, start_new_session=True, **pipes)

    # This one is killed in the middle of its first step, while it holds that step's lock.
    with start() as killed:
        killed.stdout.read(len("wasm-sandbox: getting"))
        os.killpg(killed.pid, signal.SIGKILL)
    with ExitStack() as stack:
        processes = [stack.enter_context(start()) for _ in range(2)]
        said = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], said
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(world.site)
        patch.setenv("PIP_NO_INDEX", "1")
        yield said


@pytest.fixture
def sandbox(prepared, packages):
    with Sandbox(packages=packages) as sandbox:
        yield sandbox


def test_two_processes_link_once_between_them(prepared):
    assert all("Ready." in said for said in prepared)
    assert "".join(prepared).count("linking ") <= 1


def test_the_examples_of_the_docs(prepared, packages, monkeypatch, capsys):
    def on_the_shared_guest(**options):
        assert set(options.pop("packages")) <= set(packages)
        return Sandbox(packages=packages, **options)

    monkeypatch.setattr(wasm_sandbox, "Sandbox", on_the_shared_guest)
    page = (ROOT / "docs" / "compiled.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert examples
    for source in examples:
        exec(source, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"^\s*# > ?(.*)$", source, re.MULTILINE)


def test_a_listed_webassembly_wheel_is_linked(value):
    assert value("import prebuilt\nprebuilt.answer()") == 7


def test_pydantic_validates(value):
    code = MODEL + """Order.model_validate_json('{"id": "5", "day": "2024-03-03", "tags": ["é"]}').model_dump()"""
    assert value(code) == {"id": 5, "day": "2024-03-03", "tags": ["é"]}


def test_pydantic_reports_errors(value, sandbox):
    code = (
        MODEL
        + "try: Order(id=0, day='soon')\nexcept pydantic.ValidationError as error: return [(item['loc'], item['type']) for item in error.errors()]"
    )
    assert value(code) == [[["id"], "greater_than"], [["day"], "date_from_datetime_parsing"]]
    assert "Field required" in sandbox.run(MODEL + "Order(id=1)").error


def test_pydantic_gives_the_schema_that_it_gives_on_the_host(value):
    exec(MODEL, namespace := {})
    assert value(MODEL + "Order.model_json_schema()") == namespace["Order"].model_json_schema()


def test_regex(value):
    code = r"""import regex
[regex.match(r'\((?:[^()]|(?R))*\)', '(a(b))c')[0], regex.search('(?:colour){e<=1}', 'a color').fuzzy_counts]"""
    assert value(code) == ["(a(b))", [0, 0, 1]]


def test_a_constructor_runs_once_and_only_in_the_sandbox(value):
    assert value("import homemade\nhomemade.answer()") == 1


def test_what_c_prints_is_not_lost(sandbox):
    assert sandbox.run("import homemade\nhomemade.answer()").stdout == "a\nb1"


def test_a_function_that_lacks_its_unused_parameter_can_be_called(value):
    assert value("import homemade\nsum(homemade.answer() for _ in range(5000))") == 5000


def test_bz2_agrees_with_the_hosts(sandbox):
    data = bytes(random.Random(1).choices(b"abc\n", k=400_000))
    code = """import bz2
with bz2.open('in.bz2') as file: data = file.readline() + file.read(1000) + file.read()
open('out.bz2', 'wb').write(bz2.compress(data, 1))
stream = bz2.BZ2Decompressor()
parts = [stream.decompress(bz2.compress(b'abcdef') + b'rest', 4), stream.needs_input, stream.decompress(b''), stream.unused_data]
print(parts)
bz2.decompress(b'not that')"""
    result = sandbox.run(code, files={"in.bz2": bz2.compress(data[:9]) + bz2.compress(data[9:])})
    assert result.files["out.bz2"] == bz2.compress(data, 1)
    assert result.stdout == "[b'abcd', False, b'ef', b'rest']\n"
    assert result.error.endswith("OSError: Invalid data stream")


def test_archives_use_the_compressors(value):
    code = """import os, shutil, zipfile
from compression import zstd
os.mkdir('a'); open('a/x', 'w').write('x' * 9999)
for kind in ('bztar', 'zstdtar'): shutil.unpack_archive(shutil.make_archive(kind, kind, 'a'), kind)
with zipfile.ZipFile('z.zip', 'w', zipfile.ZIP_ZSTANDARD) as archive: archive.write('a/x')
[len(open('bztar/x').read()), len(open('zstdtar/x').read()), len(zipfile.ZipFile('z.zip').read('a/x')),
 zstd.decompress(bytes.fromhex('28b52ffd200211000068 69')).decode(), len(zstd.compress(b'x' * 9999, level=9)) < 50]"""
    assert value(code) == [9999, 9999, 9999, "hi", True]


def test_the_limits_hold_inside_compiled_code(sandbox):
    forever = (
        "import regex\nregex.match(r'(a|aa)+(?=b)\\1c', 'a' * 90 + 'b')\nwhile True: regex.findall('a', 'a' * 999)"
    )
    assert sandbox.run(forever, limits=Limits(timeout=0.5)).status == "timeout"
    assert sandbox.run(forever, limits=Limits(fuel=10**9)).status == "out_of_fuel"
    hungry = "import bz2\n[bz2.BZ2Compressor() for _ in range(99)]"
    assert sandbox.run(hungry, limits=Limits(memory_bytes=64 << 20)).status == "out_of_memory"


def test_a_session_with_their_objects_is_saved_and_reopened(sandbox, packages):
    session = sandbox.session()
    assert session.run(OBJECTS).is_success
    whole, compact = session.save(), session.save(compact=True)
    assert session.fork().run(GOING_ON).value == GONE_ON
    assert Sandbox(packages=packages).load(compact).run(GOING_ON).value == GONE_ON
    with pytest.raises(LoadError, match="other packages"):
        Sandbox().load(compact)
    # A whole blob brings its guest, so it opens where the packages are not even listed.
    assert Sandbox().load(whole, trusted=True).run(GOING_ON).value == GONE_ON


def test_a_stored_session_goes_on_in_a_worker(prepared, packages, tmp_path):
    with Sandbox(packages=packages, store=tmp_path / "chats.db") as sandbox:
        assert sandbox.session(id="chat").run(OBJECTS).is_success
    with ProcessExecutor(workers=1, packages=packages, store=tmp_path / "chats.db") as executor:
        assert executor.run("import regex\nregex.sub(r'\\d', '#', 'a1')").value == "a#"
        assert executor.session(id="chat").run(GOING_ON).value == GONE_ON
