"""Sessions that the released commit saved with its scientific guest, whose module they only name."""

from pathlib import Path

import pytest
import released
from support import need, python

from wasm_sandbox import Sandbox, Tool
from wasm_sandbox.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
SAVE = """
import pathlib
from wasm_sandbox import Sandbox, Tool
from wasm_sandbox.guests import science

science.download()
pay = Tool(lambda cents: cents, name="pay", needs_approval=True)
session = Sandbox(guest="science", tools=[pay]).session()
assert session.run("import numpy as np; a = np.arange(100_001); order = a.argsort()").is_success
pathlib.Path("idle").write_bytes(session.save(key="k"))
assert session.run("pay(int(a[:10].sum()) + int(np.array([np.nan]).astype(int)[0]))").status == "paused"
pathlib.Path("paused").write_bytes(session.save(key="k"))
"""


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    need(released.is_in_history(), released.NO_HISTORY)
    assert main(["prepare", "--guest", "science"]) == 0
    folder = tmp_path_factory.mktemp("release")
    finished = python(released.COMPILE_QUICKLY + SAVE, cwd=folder, env=released.environment(), timeout=550)
    assert finished.returncode == 0, finished.stderr
    return {name: Path(folder, name).read_bytes() for name in ("idle", "paused")}


def test_they_open_and_go_on_as_they_began(blobs):
    sandbox = Sandbox(guest="science", tools=[Tool(lambda cents: cents, name="pay", needs_approval=True)])
    session = sandbox.load(blobs["idle"], key="k")
    code = "a[order][-1], a.astype('int64').sum(), np.arange(1).itemsize"
    assert session.run(code).value == [100_000, 5_000_050_000, 4]
    again = sandbox.load(session.save(key="k"), key="k")
    assert again.run("import pandas as pd; pd.crosstab(a % 2, a % 2).to_numpy().sum()").value == 100_001
    assert sandbox.load(blobs["paused"], key="k").resume(True).value == 45
