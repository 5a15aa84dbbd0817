"""Rewrites python_wasm/build/profile.txt, from which the build learns what everyday code spends its time in.

Run it after changing componentize-py's version or a patch. It builds a guest that counts, and trains that.
"""

import dataclasses
import hashlib
import os
import re
import tempfile
import zlib
from pathlib import Path

from workloads import BROAD, WORKLOADS

import python_wasm
import wasm_sandbox
from python_wasm.build import pipeline, tuning
from python_wasm.build.wasm import assemble
from python_wasm.build.wasm.counters import Counters
from python_wasm.build.wasm.module import encode_module
from python_wasm.build.wasm.profile import format_profile

HERE = Path(__file__).parent
# A function that takes less of the training than this is left out.
LEAST_SHARE = 0.00003
WRITABLE = 0x200
CLEAR = "import sys; view = sys.getallocatedblocks(); view[:] = bytes(len(view))"
SAVE = "import sys, pathlib; pathlib.Path('counts').write_bytes(bytes(sys.getallocatedblocks()))"


def programs(path):
    return re.split(r"^### \w+\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]


def groups():
    """Each has the same weight."""
    yield from ([code] for code in [*(WORKLOADS | BROAD).values(), *programs(HERE / "training.txt")])
    yield from (programs(HERE.parent / f"tests/runner/everyday/{name}.txt") for name in ("data", "text"))
    yield ["print(1 + 1)"] * 200


def use_counting_guest(scratch):
    module = pipeline.untuned_module(pipeline.componentize("boot", scratch))
    counters = Counters(module)
    # Code in the guest has no other way to reach the counters.
    view = f"{counters.address} {counters.size} {WRITABLE} call:{module.index_of('PyMemoryView_FromMemory')}"
    module.function_named("sys_getallocatedblocks").body = assemble.body(0, view)
    packed = zlib.compress(encode_module(module), 1)
    (scratch / "module").write_bytes(packed)
    files = dataclasses.replace(
        python_wasm.guest_files(), module=scratch / "module", module_hash=hashlib.sha256(packed).hexdigest()
    )
    python_wasm.guest_files = lambda: files
    return counters


def train(group):
    with wasm_sandbox.Sandbox() as sandbox, sandbox.session() as session:
        for code in [CLEAR, *group]:
            result = session.run(code)
            assert result.is_success or len(group) > 1, result.error
        return memoryview(session.run(SAVE).files["counts"]).cast("I")


def share(size, counts):
    starts = sorted(counts.runs)
    steps_run = sum(counts.runs[start] * (end - start) for start, end in zip(starts, [*starts[1:], size], strict=True))
    return steps_run / tuning.PROFILED_STEPS


with tempfile.TemporaryDirectory() as folder:
    os.environ["WASM_SANDBOX_CACHE"] = folder
    counters, profile = use_counting_guest(Path(folder)), {}
    trained = [train(group) for group in groups()]
    for words in trained:
        counters.add(profile, words, tuning.PROFILED_STEPS / len(trained) / counters.instructions_run(words))
kept = {(name, size): counts for (name, size), counts in profile.items() if share(size, counts) >= LEAST_SHARE}
tuning.PROFILE.write_text(format_profile(kept))
