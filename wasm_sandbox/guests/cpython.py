"""The default guest: CPython from componentize-py, with an image of it already started."""

from __future__ import annotations

import io
import json
import zlib
from collections.abc import Callable, Mapping
from types import MappingProxyType

import python_wasm
from python_wasm.build import STARTUP
from python_wasm.locate import hash_files, runner_files

from ..engine import cache
from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.program import Entry, Imports, Program
from ..errors import SetupError
from ..system.layers import Archive, Bundle, Layer
from .channel import Channel
from .guest import Driver, Guest
from .job import Job
from .parts import IMAGE, MODULE, Part, part_of, zipped
from .tool_calls import WARM_UP_TOOL

_SAMPLE_HELPER = {"name": WARM_UP_TOOL, "helper": "f", "doc": "", "parameters": [{"helper": "a", "name": "a"}]}
# CPython rewrites bytecode as it warms up. Doing that now spares each run the time, and the pages that it would dirty.
_WARM_UP = [
    Job(code=b"def g(x):\n    return x\nprint(g(n), 'a')\n[n, 'a', {'b': 1.5}]", inputs=b'{"n": 1}'),
    Job(code=b"print(1 + 1)", values="json"),
    Job(code=b"m = 1\nm + 1"),
    Job(code=b"f(1, b='x')", helpers=json.dumps([_SAMPLE_HELPER]).encode(), has_tools=True, values="json"),
] * 40
# What a traceback imports.
_WARM_UP.append(Job(code=b"import traceback\ntry: [].x(1 / 0)\nexcept Exception: traceback.format_exc()"))


def _imports() -> Imports:
    from ..abi import preview2

    return preview2.IMPORTS | {("$root", "call"): Channel.answer_component}


def _start(instance: Instance) -> None:
    instance.call("start")
    instance.call("run")


def _startup_layers(library: memoryview) -> dict[str, Layer]:
    import zipfile

    folders: dict[str, dict[str, bytes]] = {}
    with zipfile.ZipFile(io.BytesIO(library)) as archive:
        for name in archive.namelist():
            if name.startswith(f"{STARTUP}/"):
                _, folder, rest = name.split("/", 2)
                folders.setdefault(f"/{folder}", {})[rest] = archive.read(name)
    return {folder: Bundle(files) for folder, files in folders.items()}


def built_files() -> python_wasm.GuestFiles:
    try:
        return python_wasm.guest_files()
    except python_wasm.BuildError as error:
        raise SetupError(str(error)) from error


def _make() -> Guest:
    files = built_files()
    return with_module(files, files.module_hash, files.module.read_bytes, {})


def with_module(
    files: python_wasm.GuestFiles, module_hash: str, packed: Callable[[], bytes], early_modules: Mapping[str, bytes]
) -> Guest:
    """The guest on its own module, or on one that has packages linked in. `packed` gives that, compressed with zlib."""

    def library() -> memoryview:
        return cache.mapped(
            cache.fetch("library", files.library_hash, lambda: zlib.decompress(files.library.read_bytes()))
        )

    program = DRIVER.program(lambda: zlib.decompress(packed()), module_hash)
    parts = {MODULE: Part(module_hash, packed), "/python": Part(files.library_hash, files.library.read_bytes)}
    return with_runner(
        DRIVER, program, {"/python": Archive(library)}, parts, _start, lambda: _startup_layers(library()), early_modules
    )


def with_runner(
    driver: Driver,
    program: Program,
    layers: dict[str, Layer],
    parts: dict[str, Part],
    start: Entry,
    startup_layers: Callable[[], dict[str, Layer]] = dict,
    early_modules: Mapping[str, bytes] = MappingProxyType({}),
) -> Guest:
    """Any CPython, with the runner loaded and warm. `start` is the entry of its first job.

    `startup_layers` are there only while its image is made. `early_modules` are files that lie beside the runner, where
    the standard library can import them meanwhile.
    """
    runner = {f"_sandbox/{name}": content for name, content in runner_files().items()} | dict(early_modules)
    layers = layers | {"/runner": Bundle(runner)}
    parts = parts | {"/runner": Part(hash_files(runner), lambda: zlib.compress(zipped(runner)))}

    def make_image() -> bytes:
        from .image_builder import building

        with building(program, None, layers | startup_layers()) as builder:
            builder.do(Job("set_up"), "The guest failed to start", start)
            for job in (*_WARM_UP, Job("seal")):
                builder.do(job, "The guest failed to start")
            return builder.image()

    entry = cache.fetch("image", f"{[part.id for part in parts.values()]} {_WARM_UP}", make_image)
    return Guest(driver, program, Image(entry), layers, parts | {IMAGE: part_of(entry)})


DRIVER = Driver("cpython", _imports, _make)
