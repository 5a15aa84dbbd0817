"""Compiles C for the guest, with the clang and wasm-ld that the package ziglang holds.

The C is hostile. clang sees only a made-up file system, with the sources and the headers in it, so that no `#include`
or `#embed` reaches a file of the host. Inline assembly is refused, since its `.incbin` would go round that.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from python_wasm.build.wasm.binary import name as encoded_name
from python_wasm.build.wasm.binary import sections
from python_wasm.build.wasm.module import HEADER, Section

from ..._util import real
from ..._util.scratch import scratch_folder
from ...errors import SetupError
from .headers import python_headers
from .recipes import Recipe
from .refusal import Unlinkable

if TYPE_CHECKING:
    from subprocess import Popen

_TIMEOUT_SECONDS = 900
_ROOT = "/sandbox"
_SYSTEM_HEADERS = ("include", "libc/include/wasm-wasi-musl", "libc/include/generic-musl")
_FLAGS = """--no-default-config --target=wasm32-wasip1 -nostdinc -fno-gnu-inline-asm -fno-crash-diagnostics
-O2 -g0 -fPIC -fwrapv -fvisibility=default -DNDEBUG -w -ferror-limit=1 -fno-caret-diagnostics -fno-color-diagnostics
-Wno-error=incompatible-pointer-types -Wno-error=incompatible-function-pointer-types -Wno-error=int-conversion
-D_WASI_EMULATED_SIGNAL -D_WASI_EMULATED_MMAN -D_WASI_EMULATED_GETPID -D_WASI_EMULATED_PROCESS_CLOCKS
-U__SIZEOF_INT128__"""
_LINK_FLAGS = (
    "-shared --experimental-pic --unresolved-symbols=import-dynamic --no-export-dynamic -Bsymbolic --threads=1"
)
# A guest never exits, so what C left in its buffer for stdout would be lost.
_UNBUFFERED = """#include <stdio.h>
__attribute__((constructor)) static void unbuffer(void) { setvbuf(stdout, NULL, _IONBF, 0); }
"""
# A few lines of C can ask for any amount of memory, time or output. The limits outlast a host that is killed.
_WITH_LIMITS = f"""
import contextlib, os, resource, sys
for name, most in dict(AS=4 << 30, FSIZE=128 << 20, CPU={_TIMEOUT_SECONDS}, CORE=0).items():
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (most, most))
os.execv(sys.argv[1], sys.argv[1:])
"""


class _Step(NamedTuple):
    subject: str
    arguments: list[str]
    stdin: str = ""


class Compiler:
    def __init__(self, folder: Path, files: Mapping[str, bytes]) -> None:
        spec = find_spec("ziglang")
        assert spec is not None and spec.origin is not None
        self._zig = Path(spec.origin).parent
        self._folder = folder
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS
        self._count = 0
        seen = {f"python/{name}": content for name, content in python_headers().items()}
        self._overlay = self._write_overlay(seen | {f"source/{name}": content for name, content in files.items()})

    def _new_path(self, content: bytes = b"") -> Path:
        """Files go by numbers, so that no name from a package becomes a path on the host."""
        self._count += 1
        (path := self._folder / str(self._count)).write_bytes(content)
        return path

    def _write_overlay(self, files: Mapping[str, bytes]) -> Path:
        places = [("file", name, self._new_path(content)) for name, content in files.items() if name.isprintable()]
        places += [("directory-remap", f"system/{name}", self._zig / "lib" / name) for name in _SYSTEM_HEADERS]
        roots = [{"type": kind, "name": f"{_ROOT}/{name}", "external-contents": str(at)} for kind, name, at in places]
        overlay = {"version": 0, "redirecting-with": "redirect-only", "use-external-names": False, "roots": roots}
        return self._new_path(json.dumps(overlay, ensure_ascii=False).encode())

    def library(self, module: str, recipe: Recipe) -> bytes:
        """The shared library of the extension module with this path."""
        options = [*_FLAGS.split(), "-ivfsoverlay", str(self._overlay), *recipe.flags]
        options += [f"-I{posixpath.normpath(f'{_ROOT}/source/{folder}')}" for folder in recipe.include_folders]
        options += [f"-I{_ROOT}/python", *(f"-isystem{_ROOT}/system/{name}" for name in _SYSTEM_HEADERS)]
        # clang would look for a file on its command line outside the made-up file system.
        texts = {source: f'#include "{_ROOT}/source/{source}"\n' for source in recipe.sources}
        texts["the library's constructor"] = _UNBUFFERED
        objects = {source: str(self._new_path()) for source in texts}
        try:
            self._run(
                _Step(source, ["clang", *options, "-xc", "-c", "-", "-o", objects[source]], text)
                for source, text in texts.items()
            )
        except Unlinkable as error:
            needed = [name for name in recipe.libraries if name not in ("m", "c", "rt", "dl", "pthread")]
            if needed and "file not found" in str(error):
                raise Unlinkable(f"it needs the system's library {', '.join(needed)}: {error}") from None
            raise
        # It exports nothing else, so that two packages can hold the same C library.
        export, output = f"--export=PyInit_{module.rpartition('/')[2]}", self._new_path()
        self._run([_Step(module, ["wasm-ld", *_LINK_FLAGS.split(), export, *objects.values(), "-o", str(output)])])
        if _starts_threads(library := output.read_bytes()):
            raise Unlinkable("it starts threads in C, and the guest has only one")
        return library

    def _run(self, steps: Iterable[_Step]) -> None:
        running: deque[tuple[_Step, Popen[bytes], Path]] = deque()
        try:
            for step in steps:
                if len(running) >= min(os.cpu_count() or 1, 4):
                    self._wait(*running[0])
                    running.popleft()
                running.append((step, self._start(step, log := self._new_path()), log))
            for item in running:
                self._wait(*item)
        finally:
            for _, process, _ in running:
                process.kill()
                process.wait()

    def _start(self, step: _Step, log: Path) -> Popen[bytes]:
        launcher = [] if sys.platform == "win32" else [sys.executable, "-I", "-S", "-c", _WITH_LIMITS]
        command = [*launcher, str(self._zig / "zig"), *step.arguments]
        with self._new_path(step.stdin.encode()).open("rb") as stdin, log.open("wb") as output:
            # With a fixed __DATE__, and none of the variables from which clang takes more options.
            process: Popen[bytes] = real.subprocess().Popen(
                command, stdin=stdin, stdout=output, stderr=output, cwd=self._folder, env=_environment()
            )
        return process

    def _wait(self, step: _Step, process: Popen[bytes], log: Path) -> None:
        try:
            status = process.wait(max(self._deadline - time.monotonic(), 0))
        except real.subprocess().TimeoutExpired:
            raise SetupError(f"Compiling {step.subject} took more than {_TIMEOUT_SECONDS} s") from None
        with log.open(encoding="utf-8", errors="replace") as file:
            said = file.read(1 << 14).replace(f"{_ROOT}/source/", "").replace(f"{self._folder}{os.sep}", "")
        if status == 1 and (error := re.search(r"^.*error: .*", said, re.MULTILINE)):
            raise Unlinkable(f"its C does not compile for WebAssembly ({error[0][:400]})")
        if status:
            raise SetupError(f"The compiler was stopped, or ran out of room, in {step.subject}: {said[:400] or status}")


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "SYSTEMROOT")}
    return kept | {"SOURCE_DATE_EPOCH": "0"}


def _starts_threads(library: bytes) -> bool:
    imports = (reader.data for kind, reader in sections(library, HEADER) if kind == Section.IMPORT)
    return any(encoded_name("pthread_create") in content for content in imports)


@contextmanager
def compiling(files: Mapping[str, bytes]) -> Iterator[Compiler]:
    """`files` is the source tree."""
    try:
        with scratch_folder() as folder:
            yield Compiler(folder, files)
    except OSError as error:
        raise SetupError(f"Cannot run the compiler: {error}") from error
