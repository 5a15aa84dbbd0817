"""Decides on every tool call, in this order: budget, whitelist, lookup, size, validation, approval. Then it records it.

`admit` takes the steps that run none of the caller's code. `carry_out` takes the rest and calls the tool, so it needs a
thread that a deadline can leave behind. Its caller chooses that thread.

Most calls are *simple*: small, valid, and to a sync function whose parameters have built-in types. `admit_simple` and
`carry_out_simple` take those through the same steps with less bookkeeping. They refuse nothing and explain nothing:
whatever is out of the ordinary goes the long way.

The code's `search_tools` comes as a call of SEARCH_TOOL. It counts against the budget, and is not recorded.
"""

from __future__ import annotations

import copy
import os
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from python_wasm.runner.protocol import MAX_ERROR_CHARACTERS, MAX_NAME_CHARACTERS, SEARCH_TOOL, shorten
from python_wasm.runner.values import EXACT, MODES, TAG, NotData, for_arguments
from python_wasm.runner.values.decode import revive
from python_wasm.runner.values.encode import to_json

from .._util import real
from .._util.deadline import Deadline
from .._util.logs import logger
from .._util.objects import assemble, lazy
from ..errors import CallPaused, ToolError
from ..guests import data
from ..guests.tool_calls import RawArguments
from ..limits import Limits, size_text
from .approval import Decided
from .call import ToolCall, ToolRecord
from .catalogue import Catalogue
from .invocation import JSON_TYPES, Abandoned, Invocation
from .misspelling import suggestion
from .names import qualify
from .observer import is_observed
from .stragglers import stragglers
from .tool import Tool
from .validation.arguments import Bound, InvalidArguments, narrow, shown

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Approver = Callable[[ToolCall], Any]
MAX_LOGGED_FAILURES = 10
_MAX_SUGGESTIONS = 20
_MAX_SIMPLE_BYTES = 2000
_MAX_UNWRITTEN_RECORDS = 1000
_START_OF_TAG = ord(TAG[0])


class SimpleCall(NamedTuple):
    ordinal: int
    tool: Tool
    as_json: bytes
    keywords: dict[str, Any]
    context: Context


class Unsent:
    """What a simple call's function raised, or returned and is not JSON as it stands."""

    def __init__(self, value: Any, error: BaseException | None) -> None:
        self._value = value
        self._error = error

    def value_for(self, invocation: Invocation) -> Any:
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None  # its traceback leads back here
        return invocation.value_of(self._value)


class _Refused(Exception):
    pass


class _Held(Exception):
    pass


class Gate:
    """One for each run. Any thread may use it."""

    calls_made = _failures = _unknown_names = 0
    # Both are shares of what one call's arguments may weigh.
    _room_in_records = _room_for_held = 1.0

    def __init__(
        self,
        catalogue: Catalogue,
        limits: Limits,
        approve: Approver | None,
        deadline: Deadline,
        values: str = "plain",
        run_id: str | None = None,
    ) -> None:
        self.catalogue = catalogue
        self._limits = limits
        self._approve = approve
        self._deadline = deadline
        self._values = values
        self._keep = MODES[values]
        self._given_id = run_id
        self._lock = real.Lock()
        self._records: dict[int, ToolRecord] = {}
        # The ordinal, name, JSON and seconds of simple calls that succeeded. Making their records together is quicker.
        self._unwritten: deque[tuple[int, str, bytes, float]] = deque()

    @lazy
    def run_id(self) -> str:
        return self._given_id or os.urandom(12).hex()

    @lazy
    def _most_values(self) -> int:
        return data.max_argument_values(self._limits)

    @property
    def may_pause(self) -> bool:
        return self.catalogue.may_pause(has_approver=self._approve is not None)

    def continue_after(self, calls_made: int) -> None:
        """For a run that was paused, and has used that much of its budget."""
        self.calls_made = calls_made

    @property
    def records(self) -> tuple[ToolRecord, ...]:
        """In the order in which the calls were made."""
        if not self.calls_made:
            return ()
        with self._lock:
            self._write_simple_records()
            return tuple([self._records[ordinal] for ordinal in sorted(self._records)])

    def weigh(self, arguments: RawArguments) -> float:
        """The share of the limits on size and on values that these arguments take."""
        if isinstance(arguments, int):
            return 0
        most = self._most_values
        return max(len(arguments) / self._limits.payload_bytes, data.count_values(arguments, most) / most)

    def admit(
        self, name: str, arguments: RawArguments, weight: float, loop: AbstractEventLoop | None, ordinal: int = 0
    ) -> Invocation:
        """If the call is refused, it has ended already. One that was held comes again with its `ordinal`."""
        if not ordinal:
            with self._lock:
                ordinal = self.calls_made = self.calls_made + 1
        budget, name = self._limits.tool_calls, name[: MAX_NAME_CHARACTERS + 1]
        parsed, as_json, problem = self._parse(arguments, weight) if ordinal <= budget else ({}, b"", None)
        # A guest can ask without end, so records stop after the first call past the budget.
        record = self._record if ordinal <= budget + 1 and name != SEARCH_TOOL else None
        tool = self.catalogue.tools.get(name)
        invocation = Invocation(ordinal, self._describe(ordinal, name, parsed), tool, as_json, weight, loop, record)
        if refusal := self._refusal(invocation, problem):
            invocation.end("refused", error=refusal)
        return invocation

    def _describe(self, ordinal: int, name: str, arguments: dict[str, Any]) -> ToolCall:
        user, call_id = self.catalogue.user, f"{self.run_id}-{ordinal}"
        fields = {"name": name, "qualified_name": qualify(user, name), "user": user, "arguments": arguments}
        return assemble(ToolCall, {**fields, "id": call_id})

    def _parse(self, arguments: RawArguments, weight: float) -> tuple[dict[str, Any], bytes, str | None]:
        """Done for refused calls too, so that their records show what was asked."""
        size = arguments if isinstance(arguments, int) else len(arguments)
        if isinstance(arguments, int) or size > self._limits.payload_bytes:
            return {}, b"", f"are {size:,} bytes, over the limit of {size_text(self._limits.payload_bytes)}"
        if weight > 1:
            return {}, b"", f"hold more than {self._most_values:,} values"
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

    def _refusal(self, invocation: Invocation, problem: str | None) -> str | None:
        call = invocation.call
        if invocation.ordinal > self._limits.tool_calls:
            return f"The limit of {self._limits.tool_calls} tool calls is used up. Make fewer calls"
        if call.name == SEARCH_TOOL:
            if not isinstance(call.arguments.get("query"), str):
                return "search_tools() takes a query: a few words, as text"
        elif invocation.tool is None and not self.catalogue.served_by_executor(call.name):
            known = ", ".join(self.catalogue.helper_names.values()) or "none"
            return (
                f"There is no tool named {call.name!r}. {self._suggest(call.name)}The tools are: {shorten(known, 1000)}"
            )
        if problem:
            return f"The arguments for {call.name} {problem}"
        if stragglers.too_many(call):
            return f"{call.name} is unavailable: too many earlier calls have not returned"
        return None

    def _suggest(self, name: str) -> str:
        """It takes milliseconds, so a run gets only so many."""
        self._unknown_names += 1
        if self._unknown_names > _MAX_SUGGESTIONS:
            return ""
        names = [repr(self.catalogue.helper_names[near]) for near in self.catalogue.listing.spellings.nearest(name)]
        return f"{suggestion(names)} " if names else ""

    def only_blocks(self, invocation: Invocation) -> bool:
        """Whether carrying the call out is no more than running a function to its end."""
        return invocation.tool._only_blocks if invocation.tool else self.catalogue.executor_only_blocks

    def carry_out(self, invocation: Invocation, may_hold: bool = False, decided: Decided | None = None) -> None:
        """Returns when the call has ended or is held, and never raises.

        With `may_hold`, a call that nobody is there to approve is held, not refused. It comes again as `decided`.
        """
        invocation.context.run(self._end_with, invocation, self._validate_and_call, invocation, may_hold, decided)

    def _end_with(self, invocation: Invocation, get_value: Callable[..., Any], *arguments: object) -> None:
        call = invocation.call
        with invocation:
            try:
                invocation.end("ok", answer=self._encode(invocation.tool, get_value(*arguments), call.name))
            except _Refused as refusal:
                invocation.end("refused", error=_clean(refusal))
            except ToolError as error:
                invocation.end("failed", error=_clean(error) or f"{call.name} failed")
            except _Held:
                invocation.hold()
            except Abandoned:
                pass
            except BaseException as error:
                self.log_failure(call, error)
                invocation.end("failed", error=f"{call.name} failed with {type(error).__name__}")

    def log_failure(self, call: ToolCall, error: BaseException) -> None:
        with self._lock:
            count = self._failures = self._failures + 1
        if count <= MAX_LOGGED_FAILURES:
            logger().error("Tool %r raised, in call %s", call.qualified_name, call.id, exc_info=error)
        elif count == MAX_LOGGED_FAILURES + 1:
            logger().error("Tools keep raising in run %s. Its further failures are only in its tool_calls", self.run_id)

    def _validate_and_call(self, invocation: Invocation, may_hold: bool, decided: Decided | None) -> Any:
        tool, call = invocation.tool, invocation.call
        if decided is not None:
            _require_approved(call, decided.decision)
        if call.name == SEARCH_TOOL:
            invocation.begin()
            return self.catalogue.listing.finder.search(call.arguments["query"], self._values)
        if tool is None:
            return self._call_executor(invocation)
        if tool._arguments.shares_the_call:
            call = self._own_copy(invocation)
        try:
            bound = tool._arguments.bind(call, invocation.as_json, self._keep)
        except InvalidArguments as error:
            raise _Refused(f"Invalid arguments for {call.name}: {error}") from None
        try:
            return self._call_if_approved(invocation, tool, call, bound, may_hold, decided)
        except CallPaused:
            if tool.may_pause and may_hold:
                invocation.call = _as_validated(call, bound)
                self._hold_if_there_is_room(invocation)
            raise

    def _call_if_approved(
        self, invocation: Invocation, tool: Tool, call: ToolCall, bound: Bound, may_hold: bool, decided: Decided | None
    ) -> Any:
        if decided is not None and (approved := decided.bind(tool, call, bound, self._keep)):
            invocation.call, bound = decided.call, approved
        elif tool.needs_approval or decided is not None:
            invocation.call = _as_validated(call, bound)
            self._ask(invocation, may_hold)
        invocation.begin()
        if tool.timeout is None:
            return invocation.value_of(tool.function(*bound.positional, **bound.keywords))
        with invocation.time_limit(tool.timeout):
            return invocation.value_of(tool.function(*bound.positional, **bound.keywords))

    def _call_executor(self, invocation: Invocation) -> Any:
        assert self.catalogue.executor is not None
        call = self._own_copy(invocation)
        if data.has_tags(invocation.as_json, self._keep):
            try:
                call = replace(call, arguments=narrow(call.arguments, lambda _: self._keep))
            except InvalidArguments as error:
                raise _Refused(f"Invalid arguments for {call.name}: {error}") from None
        invocation.begin()
        return invocation.value_of(self.catalogue.executor(call))

    def _own_copy(self, invocation: Invocation) -> ToolCall:
        """For the caller's code, so that it cannot change the record."""
        parsed = data.parse(invocation.as_json)
        has_tags = data.has_tags(invocation.as_json, self._keep)
        return replace(invocation.call, arguments=self._shown(parsed) if has_tags else parsed)

    def _ask(self, invocation: Invocation, may_hold: bool) -> None:
        call = invocation.call
        if self._approve is None:
            if may_hold:
                self._hold_if_there_is_room(invocation)
            raise _Refused(f"{call.name} needs approval, and there is nobody to ask")
        try:
            self._deadline.set_asking(call.id, True)
            invocation.check()
            _require_approved(call, invocation.value_of(self._approve(copy.deepcopy(call))))
        finally:
            self._deadline.set_asking(call.id, False)

    def _hold_if_there_is_room(self, invocation: Invocation) -> None:
        with self._lock:
            if invocation.weight <= self._room_for_held:
                self._room_for_held -= invocation.weight
                raise _Held

    def _encode(self, tool: Tool | None, value: object, name: str) -> bytes:
        try:
            answer = to_json(value, self._keep and self._keep | (tool._arguments.answer_keeps if tool else 0))
        except NotData as error:
            raise ToolError(f"{name} ran, but its answer cannot be sent: {error}") from None
        if len(answer) > self._limits.payload_bytes:
            limit = size_text(self._limits.payload_bytes)
            raise ToolError(f"{name} ran, but its answer is {len(answer):,} bytes, over the limit of {limit}")
        return answer

    def _record(self, ended: Invocation) -> ToolRecord:
        if self._approve is not None:
            self._deadline.set_asking(ended.call.id, False)
        with self._lock:
            self._write_simple_records()
            return self._write(ended.ordinal, ended.call, ended.weight, ended.outcome, ended.error, ended.seconds)

    def _write(
        self, ordinal: int, call: ToolCall, weight: float, outcome: str | None, error: str | None, seconds: float
    ) -> ToolRecord:
        if weight <= self._room_in_records:
            self._room_in_records -= weight
        else:
            call = replace(call, arguments={})
        fields = {"call": call, "outcome": outcome, "error": error, "seconds": seconds}
        record = self._records[ordinal] = assemble(ToolRecord, fields)
        return record

    # Simple calls. Only the guest's thread makes them, and only while no other call is in flight.

    def admit_simple(self, name: str, arguments: RawArguments) -> SimpleCall | None:
        """None if the call is not simple. Then nothing has happened, and it must go to `admit`."""
        tool, limits = self.catalogue.tools.get(name), self._limits
        if tool is None or (bind := tool._bind_simply) is None or self.calls_made >= limits.tool_calls:
            return None
        if isinstance(arguments, int) or len(arguments) > _MAX_SIMPLE_BYTES or len(arguments) > limits.payload_bytes:
            return None
        if _START_OF_TAG in arguments or stragglers.counts or is_observed():
            return None
        try:
            keywords = bind(arguments)
        except ValueError:
            return None
        self.calls_made += 1
        return SimpleCall(self.calls_made, tool, arguments, keywords, copy_context())

    def carry_out_simple(self, call: SimpleCall) -> bytes | Unsent:
        """The answer, or else what `finish_simple` needs. It never raises."""
        _, tool, _, keywords, context = call
        try:
            value = context.run(tool.function, **keywords)
            return self._encode(tool, value, tool.name) if type(value) in JSON_TYPES else Unsent(value, None)
        except BaseException as error:
            return Unsent(None, error)

    def record_simple(self, call: SimpleCall, seconds: float) -> None:
        self._unwritten.append((call.ordinal, call.tool.name, call.as_json, seconds))
        if len(self._unwritten) >= _MAX_UNWRITTEN_RECORDS:
            with self._lock:
                self._write_simple_records()

    def _write_simple_records(self) -> None:
        while self._unwritten:
            ordinal, name, as_json, seconds = self._unwritten.popleft()
            call = self._describe(ordinal, name, data.parse(as_json))
            self._write(ordinal, call, self.weigh(as_json), "ok", None, seconds)

    def invocation_of(self, call: SimpleCall, loop: AbstractEventLoop | None) -> Invocation:
        """For a simple call that does not end in the ordinary way."""
        ordinal, tool, as_json, _, context = call
        described = self._describe(ordinal, tool.name, data.parse(as_json))
        return Invocation(ordinal, described, tool, as_json, self.weigh(as_json), loop, self._record, context)

    def finish_simple(self, invocation: Invocation, unsent: Unsent) -> None:
        """As `carry_out`, for a function that has been called already."""
        invocation.context.run(self._end_with, invocation, unsent.value_for, invocation)


def _as_validated(call: ToolCall, bound: Bound) -> ToolCall:
    """What is approved is what will run: True, where the code sent "yes"."""
    return replace(call, arguments=copy.deepcopy(bound.as_data()))


def _require_approved(call: ToolCall, decision: object) -> None:
    if decision is not True:
        reason = f": {decision}" if decision and isinstance(decision, str) else ""
        raise _Refused(f"{call.name} was not approved{reason}")


def _clean(error: Exception) -> str:
    return shorten(str(error), MAX_ERROR_CHARACTERS).encode(errors="replace").decode()
