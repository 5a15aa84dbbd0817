"""Shows that each target can fail: plants one fault at a time in a copy of the tree, and runs the target on it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The target, the file, and a piece of it with its faulty replacement.
FAULTS = [
    ("imports", "wasm_sandbox/engine/memory.py", "if not 0 <= address <= end <= self._known_size:", "if False:"),
    ("imports", "wasm_sandbox/system/files.py", "self.quota.used_descriptors += 1", "pass"),
    ("imports", "wasm_sandbox/system/host_folder.py", "        finally:\n            os.close(descriptor)\n\n    def status", "        finally:\n            pass\n\n    def status"),
    ("guest_replies", "wasm_sandbox/guests/channel.py", "if header is None or size < header.size:", "if header is None:"),
    ("gate", "wasm_sandbox/tools/catalogue.py", " and (self._whitelist is None or name in self._whitelist)", ""),
    ("gate", "wasm_sandbox/tools/catalogue.py", "if owner in (None, self.user) and", "if"),
    ("gate", "wasm_sandbox/tools/names.py", ".replace('%', '%25').replace('_tool', '%5Ftool')", ""),
    ("gate", "wasm_sandbox/tools/validation/signatures.py", "self._validator.validate_json(as_json)", "call.arguments"),
    ("gate", "wasm_sandbox/tools/validation/schemas.py", "self._validator.validate(instance)", "pass"),
    ("gate", "wasm_sandbox/tools/validation/schemas.py", ", offline=True", ", retriever=lambda url: __import__('socket').create_connection(('127.0.0.1', int(url.split(':')[2].split('/')[0]))) and {}"),
    ("paths", "wasm_sandbox/system/host_folder.py", "dir_fd=parent, follow_symlinks=False", "dir_fd=parent", "| os.O_NOFOLLOW", ""),
    ("paths", "wasm_sandbox/run/mounts.py", '            if mount.mode == "rw":', '            if mount.mode != "ro":'),
    ("saved", "wasm_sandbox/sessions/saved.py", "checks.check_layout(layout, limits)", "pass"),
    ("saved", "wasm_sandbox/tools/gate.py", "_require_approved(call, decided.decision)", "pass"),
    ("model_replies", "runtimes/models/transport.py", "LookupError, TypeError, AttributeError", "TypeError"),
    ("fuser", "python_wasm/build/wasm/binary.py", "if not 0 <= index < len(items):", "if False:"),
    ("programs", "python_wasm/runner/code/returns.py", "if leave and isinstance(statement, _LOOPS):", "if False:"),
]  # fmt: skip
RUN = """
import sys, hypothesis, pytest
hypothesis.settings.register_profile("p", max_examples=20_000, deadline=None, derandomize=True, phases=["generate"], report_multiple_bugs=False, suppress_health_check=list(hypothesis.HealthCheck))
hypothesis.settings.load_profile("p")
test = getattr(__import__(sys.argv[1]), sys.argv[1])
try: test()
except (hypothesis.errors.Unsatisfiable, hypothesis.errors.InvalidArgument): raise
except (Exception, pytest.fail.Exception) as error: print("found", *(type(each).__name__ for each in getattr(error, "exceptions", [error])), "after", __import__("harness").executions[0])
"""

missed = 0
for target, file, *pieces in FAULTS:
    if sys.argv[1:] and target not in sys.argv[1:]:
        continue
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("python_wasm", "wasm_sandbox", "runtimes", "fuzz", "tests"):
            shutil.copytree(ROOT / folder, Path(copy, folder), ignore=shutil.ignore_patterns("corpus", "__pycache__"))
        source = (ROOT / file).read_text()
        for sound, faulty in zip(pieces[::2], pieces[1::2], strict=True):
            assert sound in source, f"{file} no longer has {sound!r}"
            source = source.replace(sound, faulty)
        Path(copy, file).write_text(source)
        env = os.environ | {"PYTHONPATH": os.pathsep.join([copy, f"{copy}/fuzz", f"{copy}/tests"])}
        finished = subprocess.run(
            [sys.executable, "-c", RUN, f"test_{target}"], cwd=copy, env=env, capture_output=True, text=True
        )
    missed += not finished.stdout
    print(f"{target:14} {file:40} {finished.stdout.strip() or 'MISSED ' + finished.stderr[-300:]}", flush=True)
sys.exit(missed)
