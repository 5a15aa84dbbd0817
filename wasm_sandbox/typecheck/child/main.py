"""Reads task.json in the working folder, and writes answer.json."""

from __future__ import annotations

import json
import os
import resource
import sys
from typing import Any

from .calls import find_calls, wrong_calls
from .findings import Finding
from .names import undefined_names
from .parsing import parse
from .program import Program

_MAX_FINDINGS = 200
_MAX_MESSAGE_CHARACTERS = 1000


def main() -> None:
    with open("task.json", "rb") as file:
        task = json.load(file)
    _limit_resources(task)
    findings: list[Finding] = []
    failure = None
    try:
        if (tree := parse(task["code"])) is not None:
            _check(Program(tree, task), findings)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"[:300]
    findings.sort(key=lambda finding: finding.line)
    kept = [item._replace(message=item.message[:_MAX_MESSAGE_CHARACTERS]) for item in findings[:_MAX_FINDINGS]]
    with open("answer.json", "w") as answer:
        json.dump({"findings": kept, "failure": failure}, answer)
    os._exit(0)


def _limit_resources(task: dict[str, Any]) -> None:
    """ty inherits these. The one on processor time ends both even if the host has gone."""
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: task["seconds"], resource.RLIMIT_FSIZE: task["file_bytes"]}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = task["memory_bytes"]
    for kind, wanted in limits.items():
        value = min([wanted, *(limit for limit in resource.getrlimit(kind) if limit != resource.RLIM_INFINITY)])
        resource.setrlimit(kind, (value, value))


def _check(program: Program, findings: list[Finding]) -> None:
    """What is found without ty stands even if ty then fails."""
    findings += undefined_names(program)
    calls = find_calls(program)
    findings += wrong_calls(program, calls)
    if calls and not program.is_dynamic:
        from .inferred import wrong_by_inference

        findings += wrong_by_inference(program, calls)
