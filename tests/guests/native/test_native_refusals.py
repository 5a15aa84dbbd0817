"""All that is decided before anything is compiled. The only index is one of the test's own."""

import importlib
import json
import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fake_packages import World, archive, c_module, setup_py

from wasm_sandbox import Limits, Sandbox, SetupError, UsageError
from wasm_sandbox.engine.threads import on_guest_thread
from wasm_sandbox.guests import cpython, native
from wasm_sandbox.guests.native import index, workbench
from wasm_sandbox.guests.native.recipes import read_source
from wasm_sandbox.guests.native.refusal import Unlinkable
from wasm_sandbox.guests.parts import zipped

FALLS_BACK = "try: from .core import answer\nexcept ImportError: answer = lambda: 'pure'"


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.syspath_prepend(world.site)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", world.index.as_uri())
    return world


@contextmanager
def serving(folder, status=None):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            return super().do_GET() if status is None else self.send_error(status)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def recipes_of(files, links=()):
    return on_guest_thread(lambda: read_source(cpython.DRIVER.load(), archive(files, links), ["p/core"]))


@pytest.mark.parametrize(
    ("name", "init", "more"),
    [
        ("eager", FALLS_BACK, {}),
        ("lazy", "def answer():\n    from . import fast\n    return fast.answer()", {"lazy/fast.py": FALLS_BACK}),
        ("twin", "from .core import answer", {"twin/core.py": "answer = lambda: 'pure'"}),
    ],
)
def test_a_package_that_works_without_its_extension_needs_no_index(world, name, init, more):
    world.install(name, init=init, more=more)
    assert Sandbox(packages=[name]).run(f"import {name}\n{name}.answer()").value == "pure"


def test_without_the_extra_the_import_says_how_to_link(world, monkeypatch):
    world.install("plain")
    monkeypatch.setattr(native, "find_spec", lambda name: None)
    assert 'the extra native, and packages=["NAME[native]"]' in Sandbox(packages=["plain"]).run("import plain").error
    for wanted in ("plain[native]", "bz2"):
        with pytest.raises(SetupError, match="Install the extra native"):
            Sandbox(packages=[wanted])


def test_what_is_never_linked_is_refused_at_once(world):
    world.install("other")
    with pytest.raises(UsageError, match="scientific guest links no compiled packages"):
        Sandbox(packages=["other[native]"], guest="science")
    with pytest.raises(UsageError, match=r'lzma cannot be linked.*guest="science"'):
        Sandbox(packages=["lzma"])


@pytest.mark.parametrize(
    ("name", "files", "binary", "reason"),
    [
        ("rusty", {}, "/rustc/abc PyInit_core", "written in Rust"),
        ("foreign", {}, "no module", "through ctypes or cffi"),
        ("plus", {"setup.py": setup_py("plus", ["a.cpp"]), "a.cpp": ""}, "PyInit_core", r"written in C\+\+"),
        ("old", {"meson.build": "", "a.f90": ""}, "PyInit_core", "written in Fortran"),
        ("cy", {"setup.py": setup_py("cy", ["a.pyx"]), "a.pyx": ""}, "PyInit_core", "lacks the C that Cython makes"),
        ("picky", {"setup.py": "raise SystemExit('only Linux')"}, "PyInit_core", "setup.py failed.*only Linux"),
    ],
)
def test_a_package_that_cannot_work_is_refused_with_the_reason(world, name, files, binary, reason):
    world.publish(name, files, binary=binary)
    with pytest.raises(SetupError, match=f"{name} 1.* cannot run in the sandbox: .*{reason}.*Give the code a tool"):
        Sandbox(packages=[name]).run("1")


def test_rust_is_known_by_its_build_tool_too(world):
    world.publish("stripped", {}, generator="maturin (1.15.0)")
    with pytest.raises(SetupError, match="written in Rust"):
        Sandbox(packages=["stripped"]).run("1")


def test_a_dependency_that_cannot_work_matters_only_where_it_is_imported(world):
    world.publish("deep", {}, binary="/rustc/ PyInit_core")
    world.install("seldom", init="def go(): import deep", binary=None, requires=["deep"])
    world.install("always", init="import deep", binary=None, requires=["deep"])
    result = Sandbox(packages=["seldom"]).run("import seldom\nprint('imported')\nseldom.go()")
    assert result.stdout == "imported\n" and "written in Rust" in result.error
    with pytest.raises(SetupError, match=r"always needs a package that cannot be linked\. deep .*Rust"):
        Sandbox(packages=["always"]).run("1")


def test_a_refusal_that_stopped_a_start_is_not_kept(world):
    world.publish("late", {}, binary="/rustc/ PyInit_core")
    world.install("user", init="import late", binary=None, requires=["late"])
    with pytest.raises(SetupError, match="publishes no WebAssembly wheel"):
        Sandbox(packages=["user"]).run("1")
    (source,) = (world.index / "late").glob("*.tar.gz")
    (wheel := source.with_name(source.name.replace(".tar.gz", "-cp314-cp314-wasi_0_0_0_wasm32.whl"))).touch()
    with (source.parent / "index.html").open("a") as page:
        page.write(f'<a href="{wheel.name}">{wheel.name}</a>')
    with pytest.raises(SetupError, match="its wheel cannot be unpacked"):
        Sandbox(packages=["user"]).run("1")


def test_a_dependency_that_was_left_out_needs_no_index_later(world, monkeypatch):
    world.publish("spare", {}, binary="/rustc/ PyInit_core")
    world.install("thrifty", init="", binary=None, requires=["spare"])
    assert Sandbox(packages=["thrifty"]).run("import thrifty").is_success
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (world.site / "thrifty" / "__init__.py").write_text("# installed again")
    assert "written in Rust" in Sandbox(packages=["thrifty>=1"]).run("import spare").error


def test_a_package_that_needs_a_missing_module_is_refused_before_the_link(tmp_path):
    files = {
        "mapper/__init__.py": b"import mmap\nfrom . import core",
        "mapper/core.abi3.so": b"",
        "mapper-1.0.dist-info/METADATA": b"Name: mapper\nVersion: 1.0",
    }
    (wheel := tmp_path / "mapper-1.0-cp314-abi3-wasi_0_0_0_wasm32.whl").write_bytes(zipped(files))
    with pytest.raises(SetupError, match=r"sandbox: importing mapper fails.*No module named 'mmap'"):
        Sandbox(packages=[wheel]).run("1")


def test_a_file_with_another_hash_than_the_index_gives_is_not_used(world, monkeypatch):
    world.publish("swapped", {"core.c": c_module()}, digest="0" * 64)
    with serving(world.index) as address, pytest.raises(SetupError, match="sha256 hash of swapped-"):
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{address}")
        Sandbox(packages=["swapped"]).run("1")


def test_an_index_that_fails_is_named_without_its_password(world, monkeypatch):
    with serving(world.index, 403) as address, pytest.raises(SetupError, match=r"could not be read.*403") as caught:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@{address}")
        index.find_release("anything", "1.0")
    assert address in str(caught.value) and "hunter2" not in str(caught.value)


def test_only_the_installed_version_is_taken(world):
    world.publish("moved", {})
    with pytest.raises(SetupError, match=r"moved 2\.0 must be downloaded.*does not have it"):
        index.find_release("moved", "2.0")


def test_setup_py_runs_only_in_the_sandbox_and_the_archive_stays_there(tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    script = f"import os\nopen('saw', 'w').write(str(os.path.exists({str(secret)!r})))\n{setup_py('p')}"
    escapes = {"../../../../../../../.." + str(tmp_path / "a"): "", str(tmp_path / "b"): ""}
    files, _ = recipes_of({"setup.py": script, "core.c": "", **escapes}, {"link.h": secret})
    assert files == {"setup.py": script.encode(), "core.c": b"", "saw": b"False"}
    assert list(tmp_path.iterdir()) == [secret]


def test_an_archive_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(workbench, "BUDGET", Limits(file_bytes=1 << 20))
    with pytest.raises(Unlinkable, match="cannot be unpacked"):
        recipes_of({"core.c": "0" * (2 << 20)})


def test_only_harmless_compiler_flags_are_kept():
    risky = [
        "-fplugin=x.so",
        "-Xclang",
        "-load",
        "@file",
        "-o/tmp/x",
        "-include",
        "/etc/x",
        "-Wp,-MD,/tmp/x",
        "-DA\n-B",
    ]
    script = setup_py("p", extra_compile_args=[*risky, "-std=c99", "-D", "B=2", "-Iinc"], define_macros=[("A", None)])
    (recipe,) = recipes_of({"setup.py": script, "core.c": ""})[1].values()
    assert (recipe.flags, recipe.include_folders) == (["-DA", "-std=c99", "-DB=2"], ["inc"])


@pytest.mark.parametrize("source", ["/etc/x.c", "../x.c", "@x", "core.o"])
def test_a_source_outside_the_archive_is_refused(source):
    with pytest.raises(Unlinkable, match="no C file in its source archive"):
        recipes_of({"setup.py": setup_py("p", [source]), "core.o": ""})


OWN_COMMAND = """import some_version_tool
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
class Build(build_ext):
    def build_extensions(self):
        open("more.c", "w").close()
        self.extensions[0].sources.append("more.c")
setup(version=some_version_tool.get(), ext_modules=[Extension("p.core", ["core.c"])], cmdclass={"build_ext": Build})"""


@pytest.mark.parametrize(
    ("files", "sources"),
    [
        ({"setup.py": OWN_COMMAND}, ["core.c", "more.c"]),
        ({"setup.py": setup_py("p", ["core.pyx"]), "core.pyx": ""}, ["core.c"]),
        ({"pyproject.toml": "[tool.setuptools]\next-modules = [{name='p.core', sources=['b.c']}]", "b.c": ""}, ["b.c"]),
        ({"meson.build": "", "help.c": "", "tool.c": "int main() {}"}, ["core.c", "help.c"]),
    ],
)
def test_the_ways_to_list_an_extension(files, sources):
    assert recipes_of({"core.c": c_module(), **files})[1]["p/core"].sources == sources


def test_a_package_from_elsewhere_than_an_index_is_never_looked_up_there(world, tmp_path):
    (source := tmp_path / "local-1.0.tar.gz").write_bytes(archive({"a.f90": ""}))
    for name, origin, reason in (
        ("local", {"url": source.as_uri(), "archive_info": {}}, "written in Fortran"),
        ("altered", {"url": source.as_uri(), "archive_info": {"hashes": {"sha256": "0"}}}, "has changed since"),
        ("folder", {"url": tmp_path.as_uri(), "dir_info": {}}, "installed from a folder"),
    ):
        world.install(name, more={f"{name}-1.0.dist-info/direct_url.json": json.dumps(origin)})
        importlib.invalidate_caches()
        with pytest.raises(SetupError, match=reason):
            Sandbox(packages=[name]).run("1")
