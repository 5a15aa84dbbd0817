"""Runs each reference solution of OpenAI's HumanEval against its checks: humaneval.py HumanEval.jsonl.gz"""

import gzip
import json
import sys

from wasm_sandbox import Sandbox

with gzip.open(sys.argv[1]) as lines:
    problems = [json.loads(line) for line in lines]
passed = 0
with Sandbox() as sandbox:
    for problem in problems:
        code = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})".format_map(problem)
        if error := sandbox.run(code).error:
            print(problem["task_id"], error)
        else:
            passed += 1
print(f"{passed} of {len(problems)} pass")
sys.exit(passed != len(problems))
