"""The wheel carries a notice for all that it bundles."""

import email
import io
import re
import subprocess
import sys
import zipfile
import zlib

import pytest
from support import ROOT

from python_wasm.build import LIBRARY, MODULE
from python_wasm.build.pipeline import PINS

# Its name in NOTICE, bytes that show it to be in the guest, and words of its notice.
BUNDLED = [
    ("CPython", b"Py_GetCopyright", "PYTHON SOFTWARE FOUNDATION LICENSE VERSION 2"),
    ("code that it incorporates", b"genrand_uint32", "Makoto Matsumoto"),
    ("code that it incorporates", b"_Py_dg_strtod", "Lucent Technologies"),
    ("code that it incorporates", b"_Py_qsbr_poll", "Jeffrey Roberson"),
    ("code that it incorporates", b"_Py_KeyedHash", "Marek Majkowski"),
    ("code that it incorporates", b"asyncio/sslproto.py", "MagicStack"),
    ("Expat", b"expat_2.", "Thai Open Source Software Center"),
    ("libmpdec", b"mpd_qadd", "Stefan Krah"),
    ("HACL*", b"Hacl_", "HACL* Contributors"),
    ("mimalloc", b"mi_process_init", "Daan Leijen"),
    ("zlib", b"inflate_table", "Jean-loup Gailly"),
    ("Unicode Character Database", b"PyInit_unicodedata", "UNICODE LICENSE V3"),
    ("wasi-libc", b"__wasilibc_", "wasi-libc as a whole"),
    ("musl", b"printf_core", "Rich Felker"),
    ("cloudlibc", b"__wasilibc_nocwd_", "Nuxi"),
    ("LLVM's compiler-rt", b"__multf3", "LLVM Exceptions"),
    ("componentize-py's runtime", b"componentize_py_runtime", "LLVM Exceptions"),
    ("Rust libraries", b"/rustc/", "Apache License"),
    ("tzdata", b"tzdata/zoneinfo/UTC", "Paul Ganssle"),
]
# Each of CPython's other modules that wraps a library would need a notice too.
NOT_BUNDLED = "_bz2 _ctypes _curses _dbm _gdbm _hashlib _lzma _ssl _tkinter _uuid _zstd readline"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        return {re.sub(r"^[^/]+\.dist-info", "info", name): archive.read(name) for name in archive.namelist()}


def text(wheel, name):
    return wheel[f"info/licenses/{name}"].decode()


def built(wheel, name):
    return zlib.decompress(wheel[f"python_wasm/_built/{name}"])


def check_the_metadata(wheel):
    metadata = email.message_from_bytes(wheel["info/METADATA"])
    assert metadata["License-Expression"] == "Apache-2.0"
    assert {"LICENSE", "NOTICE", "licences/musl.txt"} <= set(metadata.get_all("License-File"))
    for name in [*metadata.get_all("License-File"), *re.findall(r"licences/\S+", text(wheel, "NOTICE"))]:
        assert len(text(wheel, name)) > 500, name


def check_each_notice(wheel):
    guest, notice = built(wheel, MODULE) + built(wheel, LIBRARY), text(wheel, "NOTICE")
    for name, trace, words in BUNDLED:
        assert guest.count(trace), f"{name} may no longer be bundled"
        file = re.search(rf"(?m)^ *{re.escape(name)} .*  (licences/\S+|LICENSE)", notice)[1]
        assert words in text(wheel, file), name


def check_that_nothing_else_is_bundled(wheel):
    module, notice = built(wheel, MODULE), text(wheel, "NOTICE")
    assert [name for name in NOT_BUNDLED.split() if f"PyInit_{name}".encode() in module] == []
    crates = set(re.findall(rb"(?:index\.crates\.io-\w+|/rust/deps)/([\w-]+?)-\d+\.", module))
    assert b"pyo3" in crates
    assert [crate for crate in crates if crate.decode() not in re.findall(r"[\w-]+", notice)] == []
    for package, version in PINS.items():
        assert f"{package} {version}" in notice, "see what this version bundles, and bring NOTICE up to date"
    # Our own source is text, so any other file that is not came from elsewhere.
    binaries = {name for name, content in wheel.items() if b"\0" in content}
    assert binaries == {f"python_wasm/_built/{MODULE}", f"python_wasm/_built/{LIBRARY}"}


def check_the_summary_of_changes(wheel):
    exporter = wheel["python_wasm/build/apps/export_library.py"].decode()
    left_out = re.findall(r'"(.+?)"', " ".join(re.findall(r"(?m)^NEEDS_A_\w+ = (.*)", exporter)))
    assert "tkinter" in left_out
    assert [name for name in left_out if name not in text(wheel, "licences/cpython-changes.txt")] == []
    with zipfile.ZipFile(io.BytesIO(built(wheel, LIBRARY))) as library:
        assert library.read("LICENSE.txt").decode() == text(wheel, "licences/cpython.txt")


def test_the_wheel_has_the_notices_of_all_that_it_bundles(wheel):
    """One test, since each of pytest's workers would build a wheel for its own."""
    check_the_metadata(wheel)
    check_each_notice(wheel)
    check_that_nothing_else_is_bundled(wheel)
    check_the_summary_of_changes(wheel)
