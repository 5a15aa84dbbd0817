"""Everyday programs, all model-written, must behave as they do in native CPython."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = [case for case in json.loads((HERE.parent / "programs.json").read_bytes()) if "language" not in case]

# docs/differences.md gives the reason for each of these.
FAILS_WITH = {
    **dict.fromkeys(("ping_pong_condition", "barrier_phases"), "cannot wait on each other"),
    **dict.fromkeys(("tar_xz_roundtrip", "compressed_json_lines"), "lzma|bz2"),
    **dict.fromkeys(("binary_search_huge_range", "array_prefix_sums"), "OverflowError"),
    "loop_in_background_thread": "TimeoutError",
    "switch_process_timezone": "tzset",
    "atomic_json_save": "fcntl",
    "seek_append_and_search": "mmap",
    "measure_memory": "resource",
    "lint_own_file": "<code>",
}
PRINTS_OTHERWISE = [
    "blocking_call_with_heartbeat",
    "pool_as_completed",
    "pool_result_timeout",
    "dijkstra_maxsize",
    "grid_flood_fill",
    "binary_records",
    "sqlite_inventory_wal",
    "edit_config_in_place",
]
# Native 3.12 and 3.13 cannot recurse this deep through a cache.
PRINTS = {
    "memoized_stairs_deep": "419609281 CacheInfo(hits=4998, misses=5001, maxsize=None, currsize=5001)\n",
    "coin_change_recursive": "coins: 40\n",
}


def everyday():
    for path in sorted((HERE / "everyday").glob("*.txt")):
        _, *parts = re.split(r"^### (\w+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for name, source in zip(parts[::2], parts[1::2], strict=True):
            yield pytest.param(source, name, id=f"{path.stem}-{name}")


@pytest.mark.parametrize("case", [case for case in CASES if case.get("ends") != "limit"], ids=lambda case: case["id"])
def test_cases(sandbox, case):
    result = sandbox.run(case["code"])
    assert (result.status, result.stdout) == (case.get("ends", "ok"), case.get("stdout", "")), result.error


def native_output(source, folder):
    (folder / "main.py").write_text(source, encoding="utf-8")
    env = os.environ | {"TZ": "UTC", "PYTHONUTF8": "1"}
    return subprocess.check_output([sys.executable, "main.py"], cwd=folder, env=env, stderr=subprocess.PIPE).decode()


@pytest.mark.parametrize(("source", "name"), list(everyday()))
def test_the_same_output_as_native_but_for_known_differences(sandbox, tmp_path, source, name):
    result = sandbox.run(source)
    if name in FAILS_WITH:
        assert re.search(FAILS_WITH[name], result.error or "")
    elif name in PRINTS_OTHERWISE:
        assert result.error is None
        assert result.stdout != native_output(source, tmp_path)
    else:
        assert (result.error, result.stdout) == (None, PRINTS.get(name) or native_output(source, tmp_path))
