from __future__ import annotations

import asyncio
import io
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from ..errors import ClosedError, StoreError, UsageError
from ..limits import Limits
from ..sessions.session import Session
from ..tools.tool import Tool


def _value(session: Session, code: str) -> Any:
    result = session.run(code)
    assert result.status == "ok", result.error
    return result.value


def _payment() -> tuple[Tool, list[int]]:
    paid: list[int] = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return Tool(pay, needs_approval=True), paid


class SessionContract:
    """For an executor that has `session()`."""

    def start(self, executor: Any, **fields: Any) -> Session:
        session: Session = executor.session(history=10, **fields)
        return session

    @pytest.fixture
    def session(self, executor: Any) -> Iterator[Session]:
        with self.start(executor, user="alice") as session:
            yield session

    def test_state_lasts_through_an_error_and_no_other_session_sees_it(self, executor: Any, session: Session) -> None:
        session.run("squares = (n * n for n in range(9)); next(squares)")
        assert session.run("next(squares); 1 / 0").status == "error"
        assert _value(session, "next(squares)") == 4
        with self.start(executor, user="alice") as other:
            assert _value(other, "'squares' in globals()") is False
        assert _value(session, "next(squares)") == 9

    def test_a_run_that_is_stopped_rolls_back(self, session: Session) -> None:
        session.run("n = 1; open('a', 'w').write('old')")
        before = session.history()
        result = session.run("n = 2; open('a', 'w').write('new')\nwhile True: pass", limits=Limits(fuel=10**8))
        assert (result.status, result.rolled_back, result.files) == ("out_of_fuel", True, {})
        assert (session.history(), session.files.read("a"), _value(session, "n")) == (before, b"old", 1)

    def test_a_cancelled_run_rolls_back(self, session: Session) -> None:
        session.run("n = 1")
        cancel = threading.Event()
        result = session.run("n = 2; print(n)\nwhile True: pass", cancel=cancel, on_output=lambda *_: cancel.set())
        assert (result.status, result.rolled_back, _value(session, "n")) == ("cancelled", True, 1)

    def test_files_go_in_and_out(self, session: Session) -> None:
        large, odd = os.urandom(3_000_000), "odd/50% ü?#\n.txt"
        session.files.write("in/large.bin", io.BytesIO(large))
        session.files.write(odd, iter([b"a", b"", b"b"]))
        session.files.write("/work/empty", "")
        session.run(f"open('out', 'wb').write(open('in/large.bin', 'rb').read()[::-1] + open({odd!r}, 'rb').read())")
        assert session.files.sizes() == {"empty": 0, "in/large.bin": 3_000_000, odd: 2, "out": 3_000_002}
        assert (session.files.open("out").read(), session.files.read(odd)) == (large[::-1] + b"ab", b"ab")
        session.files.remove("in/large.bin")
        session.run("import os; os.remove('out')")
        assert (session.files.list(), _value(session, "os.listdir('in')")) == (["empty", odd], [])

    def test_a_file_that_cannot_be_changes_nothing(self, executor: Any) -> None:
        with self.start(executor, limits=Limits(file_bytes=1000)) as session:
            session.files.write("a/b", b"x")
            for name, content in (("../b", b""), ("a", b""), ("a/b/c", b""), ("a/b", iter(lambda: b"endless", None))):
                with pytest.raises(UsageError):
                    session.files.write(name, content)
            with pytest.raises(UsageError, match="file_bytes"):
                session.files.write("c", bytes(1000))
            for missing in (session.files.read, session.files.remove):
                with pytest.raises(FileNotFoundError):
                    missing("a")
            assert (session.files.sizes(), len(session.history())) == ({"a/b": 1}, 2)

    def test_history_and_rewinding(self, session: Session) -> None:
        session.files.write("a", "1")
        session.run("f = open('a', 'a'); n = 1")
        session.run("f.write('2'); n = 2; 1 / 0")
        start, written, first, second = session.history()
        assert (start.kind, written.kind, written.path, first.kind) == ("start", "write", "a", "run")
        assert (first.code, first.status, second.status) == ("f = open('a', 'a'); n = 1", "ok", "error")
        session.rewind(first.turn)
        assert (_value(session, "f.write('3'); n"), session.files.read("a")) == (1, b"13")
        with pytest.raises(UsageError, match="no turn"):
            session.rewind(second.turn)
        session.rewind(start)
        assert (session.history(), session.files.list(), _value(session, "'n' in dir()")) == ([start], [], False)

    def test_forks_go_their_own_ways(self, session: Session) -> None:
        session.run("items = [1]")
        session.run("items.append(2)")
        with session.fork() as twin, session.fork(turn=session.history()[-2].turn) as earlier:
            twin.run("items.append(3); open('a', 'w')")
            assert [_value(each, "items") for each in (session, twin, earlier)] == [[1, 2], [1, 2, 3], [1]]
            assert (session.files.list(), twin.files.list()) == ([], ["a"])

    def test_saving_and_loading(self, executor: Any, session: Session) -> None:
        session.run("n = 7")
        with executor.load(session.save(compact=True, key="k"), key="k", user="alice") as loaded:
            assert _value(loaded, "n") == 7

    def test_runs_take_turns(self, session: Session) -> None:
        session.run("n = 0")
        with ThreadPoolExecutor(4) as pool:
            assert sorted(pool.map(lambda _: _value(session, "n += 1; n"), range(12))) == list(range(1, 13))

    def test_a_call_waits_for_approval_and_is_made_once(self, executor: Any) -> None:
        pay, paid = _payment()
        with self.start(executor, tools=[pay, Tool(lambda: paid.append(0), name="note")]) as session:
            paused = session.run("note(); print('a'); first = pay('20'); print('b'); [first, pay(30)]")
            assert (paused.status, paused.stdout, paused.pending) == ("paused", "a\n", session.pending)
            assert ([record.call.name for record in paused.tool_calls], paused.pending[0].arguments) == (
                ["note"],
                {"amount": 20},
            )
            with pytest.raises(UsageError, match="paused"):
                session.run("1")
            again = session.resume(True)
            assert (again.status, again.stdout, paid) == ("paused", "b\n", [0, 20])
            with pytest.raises(UsageError, match="ids"):
                session.resume({paused.pending[0].id: True})
            refused = session.resume({again.pending[0].id: "too much"})
            assert "too much" in (refused.error or "")
            assert (paid, session.pending, _value(session, "first")) == ([0, 20], (), "paid 20")

    def test_several_calls_wait_at_once(self, executor: Any) -> None:
        pay, paid = _payment()
        with self.start(executor, tools=[pay, Tool(lambda: paid.append(0), name="note")]) as session:
            calls = "pay(1), note(), pay(2), pay(3)"
            paused = session.run(f"import asyncio\nall = await asyncio.gather({calls}, return_exceptions=True); pay(4)")
            assert ([call.arguments["amount"] for call in paused.pending], paid) == ([1, 2, 3], [0])
            again = session.resume({call.id: call.arguments["amount"] != 2 for call in paused.pending})
            assert ([call.arguments["amount"] for call in again.pending], sorted(paid)) == ([4], [0, 1, 3])
            assert (session.resume(True).value, sorted(paid)) == ("paid 4", [0, 1, 3, 4])
            assert _value(session, "[all[0], type(all[2]).__name__, all[3]]") == ["paid 1", "ToolError", "paid 3"]

    def test_an_approver_is_asked_in_place_of_a_pause(self, executor: Any) -> None:
        pay, paid = _payment()
        with self.start(executor, tools=[pay]) as session:
            result = session.run("first = pay(1); pay(2)", approve=lambda call: call.arguments["amount"] < 2 or "no")
            assert (result.status, session.pending, paid, _value(session, "first")) == ("error", (), [1], "paid 1")
            session.run("pay(3); pay(4)")
            assert (session.resume(True, approve=lambda call: True).value, paid) == ("paid 4", [1, 3, 4])

    def test_a_paused_run_shows_its_files_and_can_be_dropped(self, executor: Any) -> None:
        pay, paid = _payment()
        with self.start(executor, tools=[pay]) as session:
            session.run("n = 1; open('old', 'w').write('1')")
            session.run("import os; n = 2; os.rename('old', 'bill'); pay(5)")
            assert (session.files.list(), session.files.read("bill")) == (["bill"], b"1")
            with pytest.raises(UsageError, match="paused"):
                session.files.write("a", b"")
            with session.fork(turn=session.history()[-1]) as twin:
                assert (twin.pending, twin.files.list(), _value(twin, "n")) == ((), ["old"], 1)
            session.drop()
            with pytest.raises(UsageError, match="not paused"):
                session.resume(True)
            assert (session.files.list(), _value(session, "n"), paid) == (["old"], 1, [])

    def test_a_tool_cannot_run_code_in_its_own_session(self, session: Session) -> None:
        assert "UsageError" in (
            session.run("again()", tools=[Tool(lambda: session.run("1"), name="again")]).error or ""
        )

    def test_a_tool_can_read_its_own_session_but_not_change_it(self, session: Session) -> None:
        session.files.write("a", "1")
        read = Tool(lambda: session.files.read("a").decode(), name="read")
        write = Tool(lambda: session.files.write("a", "2"), name="write")
        result = session.run("print(read()); write()", tools=[read, write])
        assert (result.stdout, "UsageError" in (result.error or ""), session.files.read("a")) == ("1\n", True, b"1")

    def test_the_async_twins(self, session: Session) -> None:
        async def pieces() -> Any:
            yield b"4"
            yield b"2"

        async def converse() -> tuple[Any, ...]:
            await session.files.awrite("a", pieces())
            value = (await session.arun("int(open('a').read())")).value
            await session.files.aremove("a")
            await session.arewind((await session.ahistory())[-2])
            return value, await session.files.alist(), await session.files.aread("a")

        assert asyncio.run(converse()) == (42, ["a"], b"42")

    def test_closing_stops_its_run(self, session: Session) -> None:
        assert session.run("print(1)\nwhile True: pass", on_output=lambda *_: session.close()).status == "cancelled"
        for use in (lambda: session.run("1"), session.history, session.files.list):
            with pytest.raises(ClosedError):
                use()


def _new_id() -> str:
    return f"chat {os.urandom(6).hex()} ü?%"


class StoredSessionContract(SessionContract):
    """For an executor whose `session()` takes an id."""

    def start(self, executor: Any, **fields: Any) -> Session:
        session: Session = executor.session(id=_new_id(), **fields)
        return session

    def test_an_id_opens_that_users_session_again(self, executor: Any, session: Session) -> None:
        session.run("n = 1")
        session.close()
        assert _value(executor.session(id=session.id, user="alice"), "n") == 1
        for user in ("bob", "Alice", None):
            assert _value(executor.session(id=session.id, user=user), "'n' in dir()") is False

    def test_a_fork_with_an_id_is_stored_with_its_history(self, executor: Any, session: Session) -> None:
        session.run("n = 1")
        history, twin = session.history(), session.fork(id=_new_id())
        with pytest.raises(UsageError, match="already"):
            session.fork(id=twin.id)
        session.delete()
        opened = executor.session(id=twin.id, user="alice")
        assert (opened.history(), _value(opened, "n")) == (history, 1)

    def test_a_deleted_session_does_not_start_again_unnoticed(self, executor: Any, session: Session) -> None:
        session.run("n = 1")
        executor.session(id=session.id, user="alice").delete()
        assert _value(executor.session(id=session.id, user="alice"), "'n' in dir()") is False
        for use in (lambda: session.run("n"), session.history, lambda: session.files.write("a", b"")):
            with pytest.raises(StoreError, match="deleted"):
                use()

    def test_of_two_that_resume_at_once_only_one_makes_the_call(self, executor: Any) -> None:
        pay, paid = _payment()
        first = self.start(executor, tools=[pay])
        decisions = {first.run("pay(1)").pending[0].id: True}

        def resume(_: int) -> object:
            try:
                return executor.session(id=first.id, tools=[pay]).resume(decisions).value
            except UsageError:
                return "too late"

        with ThreadPoolExecutor(2) as pool:
            assert (set(pool.map(resume, range(2))), paid) == ({"paid 1", "too late"}, [1])
