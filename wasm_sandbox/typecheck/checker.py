"""Decides what there is to check in a run, and turns the findings into a rejection."""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._util.deadline import Deadline, Stopped
from .._util.extras import MissingExtra, needing
from .._util.logs import logger
from ..contract import CodeExecutionRequest
from ..errors import UsageError
from ..guests.job import Rejected, language_of
from ..run.plan import Plan
from ..sessions.home import Home
from ..sessions.state import State
from ..tools.names import identifier
from .child.findings import Finding
from .process import CheckFailed, findings_in
from .session_names import ask_session
from .signatures import mentioned_tools

MAX_CODE_BYTES = 100_000
_MAX_SHOWN = 8
_INPUT_TYPES = (str, int, float, bool, list, dict)


class TypeChecker:
    def __init__(self) -> None:
        if sys.platform == "win32":
            raise UsageError("type_check needs OS limits that Windows does not have")
        with needing("typecheck"):
            from ty import find_ty_bin
        try:
            self._ty = find_ty_bin()
        except FileNotFoundError as error:
            raise MissingExtra("The program ty is missing from its package. Install ty again") from error

    def for_request(self, request: CodeExecutionRequest) -> RunCheck | None:
        if language_of(request.language) != "python":
            return None
        inputs = {identifier(name): _type_of(value) for name, value in (request.inputs or {}).items()}
        return RunCheck(self._ty, inputs)


def _type_of(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "Any"  # It may arrive as text.
    return type(value).__name__ if type(value) in _INPUT_TYPES else "Any"


@dataclass(frozen=True)
class RunCheck:
    ty: str
    # The type of each.
    inputs: Mapping[str, str]
    session: tuple[State, Home] | None = None

    def in_session(self, state: State, home: Home) -> RunCheck:
        return replace(self, session=(state, home))

    def __call__(self, plan: Plan, deadline: Deadline) -> None:
        try:
            findings = self._findings(plan, deadline)
        except Stopped:
            raise
        except Exception as error:
            # The gate checks each call anyway, so nothing is lost but the early warning.
            is_expected = isinstance(error, CheckFailed | OSError)
            logger().warning("The code runs without a type check: %s", error, exc_info=not is_expected)
            return
        if findings:
            raise Rejected(_report(findings))

    def _findings(self, plan: Plan, deadline: Deadline) -> list[Finding]:
        if len(plan.job.code) > MAX_CODE_BYTES:
            raise CheckFailed(f"it is longer than {MAX_CODE_BYTES:,} bytes")
        code, catalogue = plan.job.code.decode(), plan.catalogue
        words = {unicodedata.normalize("NFKC", word) for word in re.findall(r"[^\W\d]\w*", code)}
        if not words:
            return []
        task: dict[str, Any] = {
            "ty": self.ty,
            "code": code,
            "inputs": self.inputs,
            "helpers": dict(catalogue.helper_names),
            "tools": mentioned_tools(catalogue, code, words),
            "has_tools": not catalogue.is_empty,
            "takes_any_name": catalogue.executor is not None and catalogue.whitelist is None,
            "in_session": self.session is not None,
        }
        findings = findings_in(task, deadline)
        doubtful = {name for finding in findings for name in (*finding.unless_defined, *finding.unless_code)}
        if self.session is None or not doubtful:
            return findings
        missing = {name for finding in findings for name in finding.unless_defined}
        kinds = ask_session(*self.session, plan, sorted(doubtful), sorted(missing), deadline)
        return [finding for finding in findings if finding.holds(kinds)]


def _report(findings: list[Finding]) -> str:
    lines = list(dict.fromkeys(f"Line {finding.line}: {finding.message}" for finding in findings))
    more = [f"And {len(lines) - _MAX_SHOWN} more."] if len(lines) > _MAX_SHOWN else []
    return "\n".join(["The code was not run, and no tool was called. Correct it:", *lines[:_MAX_SHOWN], *more])
