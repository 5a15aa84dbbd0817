"""Model-written programs that once went wrong. `from` names a report of the same kind against another product."""

import json
from pathlib import Path

import pytest

from wasm_sandbox import Sandbox

CASES = json.loads((Path(__file__).parent / "faults.json").read_bytes())


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case["id"], marks=[pytest.mark.science] * ("guest" in case)) for case in CASES]
)
def test_it_prints_what_it_should(case):
    sandbox = Sandbox(packages=case.get("packages", []), guest=case.get("guest", "default"))
    with sandbox, sandbox.session() as session:
        for code in case.get("before", []):
            assert session.run(code).is_success
        for runner in [session] if "before" in case else [sandbox, session]:
            result = runner.run(case["code"], stdin=case.get("stdin", ""))
            assert (result.status, result.stdout) == ("ok", case["stdout"]), result.error
