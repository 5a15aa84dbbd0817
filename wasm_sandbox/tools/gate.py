"""Every tool call passes here, in this order: budget, whitelist, lookup, size, validation, approval, dispatch, record.

The steps that can run the caller's code (validation and after) happen on a thread that a deadline can leave behind.
"""

from __future__ import annotations

import contextvars
import copy
import itertools
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from python_wasm.runner.protocol import MAX_ERROR_CHARACTERS, MAX_NAME_CHARACTERS, shorten
from python_wasm.runner.values import EXACT, MODES, NotData, for_arguments
from python_wasm.runner.values.decode import revive
from python_wasm.runner.values.encode import to_json

from .._util.deadline import Deadline
from .._util.threads import tool_threads
from ..errors import ToolError
from ..limits import Limits, size_text
from . import data
from .approval import Decided
from .call import ToolCall, ToolRecord
from .catalogue import Catalogue
from .invocation import Abandoned, Invocation
from .names import qualify
from .observer import CallEnded, announce
from .stragglers import stragglers
from .tool import Tool
from .validation.arguments import InvalidArguments, narrow, shown

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Approver = Callable[[ToolCall], Any]
MAX_LOGGED_FAILURES = 10
_log = logging.getLogger("wasm_sandbox")


class _Refused(Exception):
    pass


class _Held(Exception):
    pass


class Gate:
    def __init__(
        self, catalogue: Catalogue, limits: Limits, approve: Approver | None, control: Deadline, values: str = "plain"
    ) -> None:
        self.catalogue = catalogue
        self._keep = MODES[values]
        self.calls_made = 0
        # Whether a call that nobody is there to approve is held, rather than refused.
        self.can_hold = False
        # With `defers`, a plain call is left in `deferred`, for the caller to carry out or hand over.
        self.defers = False
        self.deferred: tuple[Invocation, Callable[[], object]] | None = None
        self.decided: dict[str, Decided] = {}
        self._limits = limits
        self._approve = approve
        self._control = control
        self._lock = threading.Lock()
        self._failures = itertools.count()
        self._room_for_arguments = self._room_for_held = 1.0
        self._records: dict[int, ToolRecord] = {}

    @cached_property
    def id(self) -> str:
        return os.urandom(12).hex()

    @property
    def records(self) -> tuple[ToolRecord, ...]:
        """In the order in which the calls were made."""
        if not self._records:
            return ()
        with self._lock:
            return tuple(self._records[number] for number in sorted(self._records))

    def weigh(self, arguments: bytes | int) -> float:
        """The share of the limits on size and on values that these arguments take."""
        if isinstance(arguments, int):
            return 0
        most = data.max_argument_values(self._limits)
        return max(len(arguments) / self._limits.payload_bytes, data.count_values(arguments, most) / most)

    def start(
        self,
        name: str,
        arguments: bytes | int,
        on_change: Callable[[Invocation], object],
        loop: AbstractEventLoop | None,
        number: int = 0,
        weight: float | None = None,
    ) -> Invocation:
        """`arguments` is JSON, or only its size when that is past the limit. A call that was held has its `number`.

        `on_change` is told when the call is held, and when it ends.
        """
        with self._lock:
            self.calls_made += not number
            number = number or self.calls_made
            call_id = f"{self.id}-{number}"
        name, user = name[: MAX_NAME_CHARACTERS + 1], self.catalogue.user
        weight = self.weigh(arguments) if weight is None else weight
        parsed, as_json, problem = (
            self._parse(arguments, weight) if number <= self._limits.tool_calls else ({}, b"", None)
        )
        call = ToolCall(name=name, qualified_name=qualify(user, name), user=user, arguments=parsed, id=call_id)
        context = contextvars.copy_context()
        observed = context.run(announce, call) if number <= self._limits.tool_calls + 1 else None
        invocation = Invocation(call, partial(self._record, number, observed, on_change), loop, weight)
        try:
            tool = self._admit(number, call, problem)
        except _Refused as refusal:
            invocation.end("refused", error=str(refusal))
            return invocation
        work = partial(context.run, self._carry_out, invocation, tool, as_json)
        if self.defers and not self.decided and (tool._only_blocks if tool else self.catalogue.executor_only_blocks):
            self.deferred = invocation, work
        else:
            self.hand_over(invocation, work)
        return invocation

    def hand_over(self, invocation: Invocation, work: Callable[[], object]) -> None:
        try:
            tool_threads.submit(work)
        except RuntimeError as error:
            self._log_failure(invocation.call, error)
            invocation.end("refused", error="The host has no thread free for the call")

    def _parse(self, arguments: bytes | int, weight: float) -> tuple[dict[str, Any], bytes, str | None]:
        """Done for refused calls too, so that their records show what was asked."""
        size = arguments if isinstance(arguments, int) else len(arguments)
        if isinstance(arguments, int) or size > self._limits.payload_bytes:
            return {}, b"", f"are {size:,} bytes, over the limit of {size_text(self._limits.payload_bytes)}"
        if weight > 1:
            return {}, b"", f"hold more than {data.max_argument_values(self._limits):,} values"
        try:
            parsed = data.parse(arguments)
            if not isinstance(parsed, dict):
                return {}, b"", "are not a JSON object"
            # Validation sees exactly what the record shows, whatever the guest did with duplicate keys.
            as_json = data.encode(parsed)
            return self._shown(parsed) if data.has_tags(as_json, self._keep) else parsed, as_json, None
        except (ValueError, NotData) as error:
            return {}, b"", f"are not valid JSON: {error}"

    def _shown(self, parsed: dict[str, Any]) -> dict[str, Any]:
        values = revive(parsed, for_arguments(self._keep))
        if not isinstance(values, dict) or not all(isinstance(name, str) for name in values):
            raise ValueError("their names are not text")
        return values if self._keep == EXACT else dict(data.narrowed(values, shown(self._keep)))

    def _admit(self, number: int, call: ToolCall, problem: str | None) -> Tool | None:
        if number > self._limits.tool_calls:
            raise _Refused(f"The limit of {self._limits.tool_calls} tool calls is used up. Make fewer calls")
        tool = self.catalogue.tools.get(call.name)
        if tool is None and not self.catalogue.served_by_executor(call.name):
            known = ", ".join(self.catalogue.helper_names.values()) or "none"
            raise _Refused(f"There is no tool named {call.name!r}. The tools are: {shorten(known, 1000)}")
        if problem:
            raise _Refused(f"The arguments for {call.name} {problem}")
        if stragglers.too_many(call):
            raise _Refused(f"{call.name} is unavailable: too many earlier calls have not returned")
        return tool

    def _carry_out(self, invocation: Invocation, tool: Tool | None, as_json: bytes) -> None:
        call = invocation.call
        with invocation:
            try:
                invocation.end("ok", answer=self._encode(call, tool, self._dispatch(invocation, tool, as_json)))
            except _Refused as refusal:
                invocation.end("refused", error=_clean(refusal))
            except ToolError as error:
                invocation.end("failed", error=_clean(error) or f"{call.name} failed")
            except _Held:
                invocation.hold()
            except Abandoned:
                pass
            except BaseException as error:
                self._log_failure(call, error)
                invocation.end("failed", error=f"{call.name} failed with {type(error).__name__}")

    def _log_failure(self, call: ToolCall, error: BaseException) -> None:
        if (count := next(self._failures)) < MAX_LOGGED_FAILURES:
            _log.error("Tool %r raised, in call %s", call.qualified_name, call.id, exc_info=error)
        elif count == MAX_LOGGED_FAILURES:
            _log.error("Tools keep raising in run %s. Its further failures are only in its tool_calls", self.id)

    def _dispatch(self, invocation: Invocation, tool: Tool | None, as_json: bytes) -> Any:
        call, has_tags = invocation.call, data.has_tags(as_json, self._keep)
        if tool is None or tool._arguments.shares_the_call:
            # The caller's code gets a copy, so that it cannot change the record.
            call = replace(call, arguments=self._shown(data.parse(as_json)) if has_tags else data.parse(as_json))
        if (decided := self.decided.get(call.id)) is not None:
            _require_approved(call, decided.decision)
        try:
            if tool is not None:
                bound = tool._arguments.bind(call, as_json, self._keep)
            elif has_tags:
                call = replace(call, arguments=narrow(call.arguments, lambda _: self._keep))
        except InvalidArguments as error:
            raise _Refused(f"Invalid arguments for {call.name}: {error}") from None
        if tool is None:
            assert self.catalogue.executor is not None
            return invocation.dispatch(None, self.catalogue.executor, [call], {})
        if decided is not None and (approved := decided.bind(tool, call, bound, self._keep)):
            invocation.call, bound = decided.call, approved
        elif tool.needs_approval or decided is not None:
            # What is approved is what will run: True, where the code sent "yes".
            invocation.call = replace(call, arguments=copy.deepcopy(bound.as_data()))
            self._ask(invocation)
        return invocation.dispatch(tool.timeout, tool.function, bound.positional, bound.keywords)

    def _ask(self, invocation: Invocation) -> None:
        call = invocation.call
        if self._approve is None:
            with self._lock:
                if self.can_hold and invocation.weight <= self._room_for_held:
                    self._room_for_held -= invocation.weight
                    raise _Held
            raise _Refused(f"{call.name} needs approval, and there is nobody to ask")
        try:
            self._control.set_asking(call.id, True)
            _require_approved(call, invocation.invoke(self._approve, copy.deepcopy(call)))
        finally:
            self._control.set_asking(call.id, False)

    def _encode(self, call: ToolCall, tool: Tool | None, value: object) -> bytes:
        try:
            answer = to_json(value, self._keep and self._keep | (tool._arguments.answer_keeps if tool else 0))
        except NotData as error:
            raise ToolError(f"{call.name} ran, but its answer cannot be sent: {error}") from None
        if len(answer) > self._limits.payload_bytes:
            limit = size_text(self._limits.payload_bytes)
            raise ToolError(f"{call.name} ran, but its answer is {len(answer):,} bytes, over the limit of {limit}")
        return answer

    def _record(
        self, number: int, observed: CallEnded | None, on_change: Callable[[Invocation], object], ended: Invocation
    ) -> None:
        if ended.outcome is None:
            on_change(ended)
            return
        if self._approve is not None:
            self._control.set_asking(ended.call.id, False)
        with self._lock:
            # A guest can ask without end, so records stop after the first call past the budget, and their
            # arguments once those add up to one call's limit.
            if number <= self._limits.tool_calls + 1:
                kept = ended.weight <= self._room_for_arguments
                self._room_for_arguments -= ended.weight if kept else 0
                call = ended.call if kept else replace(ended.call, arguments={})
                self._records[number] = ToolRecord(
                    call=call, outcome=ended.outcome, error=ended.error, seconds=ended.seconds
                )
        if observed is not None:
            observed(self._records[number], ended.answer)
        on_change(ended)


def _require_approved(call: ToolCall, decision: object) -> None:
    if decision is not True:
        reason = f": {decision}" if decision and isinstance(decision, str) else ""
        raise _Refused(f"{call.name} was not approved{reason}")


def _clean(error: Exception) -> str:
    return shorten(str(error), MAX_ERROR_CHARACTERS).encode(errors="replace").decode()
