"""What type_check=True costs, and that it rejects no correct program: type_check.py HumanEval.jsonl.gz"""

import gzip
import json
import logging
import re
import statistics
import sys
import time
from logging.handlers import BufferingHandler
from pathlib import Path

from pydantic import BaseModel

from wasm_sandbox import Sandbox, Tool

TESTS = Path(__file__).parent.parent / "tests"
REPEATS = 20


class Weather(BaseModel):
    high: float


def get_weather(city: str) -> Weather:
    return Weather(high=4)


def correct_programs():
    with gzip.open(sys.argv[1]) as lines:
        template = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})"
        yield "HumanEval", [template.format_map(json.loads(line)) for line in lines]
    cases = json.loads((TESTS / "programs.json").read_bytes())
    yield "programs.json", [case["code"] for case in cases if "language" not in case and "ends" not in case]
    texts = [path.read_text(encoding="utf-8") for path in sorted((TESTS / "runner/everyday").glob("*.txt"))]
    yield "everyday", [code for text in texts for code in re.split(r"^### \w+\n", text, flags=re.MULTILINE)[1:]]


def milliseconds(executor, code):
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        assert executor.run(code).status == "ok"
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(label, code, tools=(get_weather,), earlier=None):
    figures = []
    for type_check in (False, True):
        with Sandbox(tools=tools, type_check=type_check) as sandbox:
            executor = sandbox.session() if earlier else sandbox
            executor.run(earlier or code)
            figures.append(milliseconds(executor, code))
    print(f"{label:<44}{figures[0]:8.1f}{figures[1]:8.1f}")


logging.getLogger("wasm_sandbox").addHandler(failures := BufferingHandler(10_000))
print(f"{'median ms a run':<44}{'off':>8}{'on':>8}")
READS_A_KEY = "get_weather('Oslo')['high']"
compare("no tool call", "print(1 + 1)")
compare("a call with its arguments written out", "get_weather('Oslo')")
compare("a call, and a key of its answer (ty runs)", READS_A_KEY)
compare(
    "the same among 1,000 tools", READS_A_KEY, [get_weather, *(Tool(get_weather, name=f"t{n}") for n in range(999))]
)
compare("a session's variable", "x + 1", earlier="x = 1")
compare("the same in a session of 100 MB", "x + 1", earlier="x = 1; data = b'a' * 100_000_000")

rejected = 0
with Sandbox(tools=[get_weather], type_check=True) as sandbox:
    for name, programs in correct_programs():
        # The added line has ty read each program too.
        results = sandbox.run_many((f"{code}\n{READS_A_KEY}" for code in programs), concurrency=4)
        errors = [result.error for result in results if result.status == "rejected"]
        print(*errors, f"{name}: {len(errors)} of {len(programs)} rejected", sep="\n")
        rejected += len(errors)
print(*(record.getMessage() for record in failures.buffer), f"{len(failures.buffer)} checks failed", sep="\n")
sys.exit(bool(rejected or failures.buffer))
