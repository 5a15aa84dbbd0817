from __future__ import annotations

import asyncio
import threading
import time
from typing import Any

import pytest

from ..contract import CodeExecutionRequest, CodeExecutor
from ..errors import UsageError
from ..limits import MIB, Limits
from .basic import ExecutorContract, answer, recording, run

_PATIENCE_SECONDS = 30


class FullExecutorContract(ExecutorContract):
    """All that `Sandbox` does for a request, but for mounts."""

    @pytest.mark.parametrize(
        ("code", "value", "explicit"),
        [
            ("return 'text'", "text", True),
            ("__codeact_result = 1\n2", 1, True),
            ("__codeact_result = 1\nreturn None", None, True),
            ("{'big': 2**70, 'half': 0.5}", {"big": 2**70, "half": 0.5}, False),
            ("import asyncio\nawait asyncio.sleep(0, [True])", [True], False),
        ],
    )
    def test_values(self, executor: CodeExecutor, code: str, value: object, explicit: bool) -> None:
        result = run(executor, code)
        assert (result.status, result.value, result.explicit) == ("ok", value, explicit)

    def test_inputs_stdin_and_files(self, executor: CodeExecutor) -> None:
        code = "open('out.bin', 'wb').write(open('in/a.bin', 'rb').read() * times)\ninput()"
        result = run(executor, code, inputs={"times": 2}, stdin="line\n", files={"in/a.bin": b"\0\xff"})
        assert (result.value, result.files) == ("line", {"out.bin": b"\0\xff\0\xff"})
        assert answer(executor, "__import__('os').listdir()") == []

    def test_stderr_and_the_exit_code(self, executor: CodeExecutor) -> None:
        result = run(executor, "import sys\nprint('bad', file=sys.stderr)\nsys.exit(3)")
        assert (result.status, result.stderr, result.exit_code) == ("error", "bad\n", 3)

    @pytest.mark.parametrize(
        ("code", "limits", "status"),
        [
            ("import time\ntime.sleep(60)", Limits(timeout=0.2), "timeout"),
            ("while True: pass", Limits(fuel=50_000_000), "out_of_fuel"),
            ("bytearray(100 << 20)", Limits(memory_bytes=64 * MIB), "out_of_memory"),
            ("open('f', 'w').write('x' * 100_000)", Limits(file_bytes=10_000), "error"),
        ],
    )
    def test_limits(self, executor: CodeExecutor, code: str, limits: Limits, status: str) -> None:
        result = run(executor, f"print('before', flush=True)\n{code}", limits=limits)
        assert (result.status, result.stdout) == (status, "before\n")

    def test_output_is_capped(self, executor: CodeExecutor) -> None:
        result = run(executor, "print('x' * 100_000)", limits=Limits(output_bytes=1000))
        assert result.truncated and len(result.stdout) < 2000

    def test_an_unknown_language_is_rejected(self, executor: CodeExecutor) -> None:
        assert run(executor, "1", language="cobol").status == "rejected"

    def test_the_callers_mistake_is_raised(self, executor: CodeExecutor) -> None:
        with pytest.raises(UsageError):
            run(executor, "1", inputs={"not a name": 1})

    def test_a_seed_repeats_random_numbers(self, executor: CodeExecutor) -> None:
        first, again, *unseeded = (
            answer(executor, "__import__('random').random()", seed=seed) for seed in (7, 7, None, None)
        )
        assert first == again and len({first, *unseeded}) == 3

    def test_the_code_has_no_network_and_no_host_files(self, executor: CodeExecutor) -> None:
        assert not run(executor, "import socket\nsocket.socket()").is_success
        assert "FileNotFoundError" in (run(executor, f"open({__file__!r})").error or "")

    def test_helpers_records_and_usage(self, executor: CodeExecutor) -> None:
        code = "try:\n    double('x')\nexcept ToolError:\n    return double(4)"
        result = run(executor, code, tools=[recording([])], user="ann")
        assert result.value == 8
        assert [(record.call.user, record.outcome) for record in result.tool_calls] == [
            ("ann", "refused"),
            ("ann", "ok"),
        ]
        assert min(result.usage.fuel, result.usage.peak_memory_bytes, result.usage.seconds) > 0

    def test_a_payload_over_the_limit_is_refused_each_way(self, executor: CodeExecutor) -> None:
        def repeat(text: str, times: int) -> str:
            return text * times

        limits = Limits(payload_bytes=1000)
        for code, outcome in (("repeat('x' * 2000, 0)", "refused"), ("repeat('x', 2000)", "failed")):
            result = run(executor, code, tools=[repeat], limits=limits)
            assert (result.status, [record.outcome for record in result.tool_calls]) == ("error", [outcome])
        assert answer(executor, "len(repeat('é' * 500_000, 2))", tools=[repeat]) == 1_000_000

    def test_calls_that_are_awaited_together_run_together(self, executor: CodeExecutor) -> None:
        everyone = threading.Barrier(3, timeout=_PATIENCE_SECONDS)

        def meet(number: int) -> int:
            everyone.wait()
            return number

        code = "import asyncio\nawait asyncio.gather(*(meet(n) for n in range(3)))"
        assert run(executor, code, tools=[meet]).value == [0, 1, 2]

    def test_a_tool_that_hangs_is_abandoned(self, executor: CodeExecutor) -> None:
        released = threading.Event()

        def hang() -> None:
            released.wait(_PATIENCE_SECONDS)

        result = run(executor, "hang()", tools=[hang], timeout_ms=1000)
        released.set()
        assert (result.status, [record.outcome for record in result.tool_calls]) == ("timeout", ["abandoned"])

    def test_the_clock_stops_while_somebody_is_asked(self, executor: CodeExecutor) -> None:
        def slowly(_: object) -> bool:
            time.sleep(1.5)
            return True

        tools = [recording([], needs_approval=True)]
        assert answer(executor, "double(2)", tools=tools, approve=slowly, timeout_ms=1000) == 4

    def test_output_is_streamed_and_a_run_can_be_cancelled(self, executor: CodeExecutor) -> None:
        cancel, heard = threading.Event(), []

        def hear(stream: str, text: str) -> None:
            heard.append((stream, text))
            cancel.set()

        result = run(executor, "print('started')\nwhile True: pass", on_output=hear, cancel=cancel)
        assert (result.status, result.stdout, heard) == ("cancelled", "started\n", [("stdout", "started\n")])

    def test_async_tools_run_on_the_callers_loop(self, executor: Any) -> None:
        async def main() -> None:
            loop = asyncio.get_running_loop()

            async def is_home() -> bool:
                return asyncio.get_running_loop() is loop

            result = await executor.aexecute(CodeExecutionRequest("is_home()", tools=[is_home]))
            assert result.value is True

        asyncio.run(main())

    def test_cancelling_the_task_cancels_its_tools(self, executor: Any) -> None:
        async def main() -> None:
            started, stopped = asyncio.Event(), asyncio.Event()

            async def wait() -> None:
                started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped.set()

            async with asyncio.timeout(_PATIENCE_SECONDS / 2):
                task = asyncio.create_task(executor.aexecute(CodeExecutionRequest("wait()", tools=[wait])))
                await started.wait()
                task.cancel()
                await stopped.wait()
                await asyncio.wait([task])
            assert task.cancelled()

        asyncio.run(main())

    def test_it_describes_itself(self, executor: Any) -> None:
        assert "python" in executor.describe().languages
