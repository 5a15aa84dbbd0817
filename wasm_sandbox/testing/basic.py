from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

from ..contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, RequestFields
from ..errors import ToolError
from ..limits import Limits
from ..tools.call import ToolCall
from ..tools.tool import Tool


def run(executor: CodeExecutor, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
    return executor.execute(CodeExecutionRequest(code, **fields))


def answer(executor: CodeExecutor, expression: str, **fields: Unpack[RequestFields]) -> Any:
    result = run(executor, f"__codeact_result = [{expression}]", **fields)
    assert result.error is None
    return json.loads(result.result or "")[0]


def recording(seen: list[int], **options: Any) -> Tool:
    def double(number: int) -> int:
        seen.append(number)
        return 2 * number

    return Tool(double, **options)


class ExecutorContract:
    """What the agent runtimes need of any executor of Python."""

    def test_output_and_result(self, executor: CodeExecutor) -> None:
        result = run(executor, "print('héllo 北京')\n__codeact_result = {'a': [1, None]}")
        assert (result.status, result.error, result.is_success) == ("ok", None, True)
        assert result.stdout == "héllo 北京\n"
        assert json.loads(result.result or "") == {"a": [1, None]}

    def test_code_without_a_result(self, executor: CodeExecutor) -> None:
        result = run(executor, "x = 1")
        assert (result.status, result.result) == ("ok", None)

    def test_an_exception_is_a_result(self, executor: CodeExecutor) -> None:
        result = run(executor, "print('before')\n1 / 0")
        assert (result.status, result.stdout, result.is_success) == ("error", "before\n", False)
        assert "ZeroDivisionError" in (result.error or "")

    def test_a_syntax_error_is_a_result(self, executor: CodeExecutor) -> None:
        assert "SyntaxError" in (run(executor, "def (").error or "")

    def test_an_endless_loop_is_stopped(self, executor: CodeExecutor) -> None:
        assert not run(executor, "while True: pass", timeout_ms=200).is_success
        assert answer(executor, "1 + 1") == 2

    def test_a_run_sees_no_variable_of_an_earlier_one(self, executor: CodeExecutor) -> None:
        assert run(executor, "secret = 1").is_success
        assert "NameError" in (run(executor, "secret").error or "")

    def test_a_tool_is_called_once(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        assert answer(executor, "callTool('double', {'number': 21})", tools=[recording(seen)]) == 42
        assert seen == [21]

    def test_bad_arguments_do_not_reach_a_tool(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        result = run(executor, "callTool('double', {'number': 'many'})", tools=[recording(seen)])
        assert "number" in (result.error or "")
        assert seen == []

    def test_a_tool_off_the_whitelist_is_refused(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        result = run(executor, "callTool('double', {'number': 1})", tools=[recording(seen)], tool_names=["other"])
        assert (result.is_success, seen) == (False, [])

    def test_another_users_tool_is_refused(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        tools = [recording(seen, user="ann")]
        for name in ("double", "user_ann_tool_double"):
            assert not run(executor, f"callTool({name!r}, {{'number': 1}})", tools=tools, user="bob").is_success
        assert answer(executor, "callTool('double', {'number': 2})", tools=tools, user="ann") == 4
        assert seen == [2]

    def test_a_tool_executor_gets_the_users_name_for_the_tool(self, executor: CodeExecutor) -> None:
        def carry_out(call: ToolCall) -> object:
            return [call.qualified_name, call.arguments]

        given = answer(executor, "callTool('find', {'a': 1})", tool_executor=carry_out, tool_names=["find"], user="ann")
        assert given == ["user_ann_tool_find", {"a": 1}]

    def test_a_tool_error_reaches_the_code_and_a_crash_tells_no_secret(self, executor: CodeExecutor) -> None:
        def fail(politely: bool) -> None:
            raise ToolError("no such city") if politely else RuntimeError("hunter2")

        assert "no such city" in (run(executor, "callTool('fail', {'politely': True})", tools=[fail]).error or "")
        error = run(executor, "callTool('fail', {'politely': False})", tools=[fail]).error
        assert error and "hunter2" not in error

    def test_the_call_budget_holds(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        code = "for n in range(9): callTool('double', {'number': n})"
        assert not run(executor, code, tools=[recording(seen)], limits=Limits(tool_calls=3)).is_success
        assert seen == [0, 1, 2]

    def test_a_call_that_needs_approval_waits_for_it(self, executor: CodeExecutor) -> None:
        seen: list[int] = []
        tools = [recording(seen, needs_approval=True)]
        code = "for n in (1, 2): callTool('double', {'number': n})"
        assert not run(executor, code, tools=tools).is_success
        assert not run(executor, code, tools=tools, approve=lambda call: call.arguments["number"] == 1).is_success
        assert seen == [1]

    def test_runs_on_many_threads_keep_to_their_own_tools(self, executor: CodeExecutor) -> None:
        def one(number: int) -> Any:
            return answer(executor, "callTool('mine', {})", tools=[Tool(lambda: number, name="mine")])

        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(one, range(12))) == list(range(12))
