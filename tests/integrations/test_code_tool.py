"""The core that every adapter shares."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from wasm_sandbox import ProcessExecutor, Sandbox, SessionStore, Tool, UsageError
from wasm_sandbox.integrations.code import Call, CodeTool

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(params=["memory", "stored"])
def executor(request, tmp_path):
    with Sandbox(store=tmp_path / "chats.db" if request.param == "stored" else None) as made:
        yield made


@pytest.fixture
def made():
    return []


@pytest.fixture
def tools(made):
    def look(what: str) -> str:
        made.append(f"look {what}")
        return what

    def pay(amount: int) -> int:
        made.append(f"pay {amount}")
        return amount

    return [Tool(look), Tool(pay, needs_approval=True)]


def told(tool, code, **fields):
    arguments = {"code": code} if isinstance(code, str) else code
    return json.loads(tool.run(Call(arguments, **{"conversation": "chat", **fields})).text)


def all_of(waiting, decision=True):
    return {call.id: decision for call in waiting.pending}


@pytest.mark.parametrize(
    "code",
    [
        "```python\n6 * 7\n```",
        "```\n6 * 7\n```\n",
        "\ufeff\n```Python \r\nn = 6\r\nn * 7\r\n```\r\n",
        "````py\nlen('''\n```\n''') + 37\n````",
        "~~~python\n6 * 7\n~~~",
        "```python\n6 * 7```",
        "```6 * 7```",
        "```python 6 * 7```",
        "  ```python\n  n = 6\n  n * 7\n  ```",
        "```js\nconst n = 6; n * 7\n```",
        "len('''\n```python\n```\n''') + 27",
        "~~~-43",
    ],
)
def test_a_fence_around_the_code_is_taken_off(code):
    assert told(CodeTool(None), code) == {"result": "42"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("result = 6 * 7", {"result": "42"}),
        ("result: dict = {\n    'n': 1,\n}  # done\r\n\r\n", {"result": '{"n": 1}'}),
        ("result = 1\nresult + 1", {"result": "2"}),
        ("result = 1; result + 1", {"result": "2"}),
        ("return 1\nresult = 2", {"result": "1"}),
        ("result = 1\nprint(result)", {"stdout": "1\n"}),
        ("len('''\nresult = 1''')", {"result": "11"}),
    ],
)
def test_code_that_ends_by_setting_result_gives_it(code, expected):
    assert told(CodeTool(None), code) == expected


@pytest.mark.parametrize("code", ["total = 5", "result = None", "result = 1\ndef later():\n    result = 2", ""])
def test_an_empty_answer_says_how_to_see_a_value(code):
    assert "print it" in told(CodeTool(None), code)["note"]


def test_showing_a_result_does_not_use_it_up():
    tool = CodeTool(None, stateful=True)
    told(tool, "result = (n for n in range(3))")
    assert told(tool, "list(result)") == {"result": "[0, 1, 2]"}


def test_written_files_are_listed_and_only_real_images_are_shown():
    contents = {"a.xlsx": b"PK", "b.png": PNG, "fake.png": b"text", "large.png": PNG + bytes(1 << 20), "c.CSV": b""}
    code = f"""
for name, content in {dict(contents, **{"large.png": PNG})}.items():
    open(name, "wb").write(content + bytes(1 << 20) * (name == "large.png"))
"""
    answer = CodeTool(None).run(Call({"code": code}))
    assert {file.name: file.content for file in answer.files} == contents
    assert [image.name for image in answer.images] == ["b.png"]
    kinds = {file.name: file.media_type for file in answer.files}
    assert (kinds["fake.png"], kinds["c.CSV"]) == ("application/octet-stream", "text/csv")
    assert kinds["a.xlsx"].endswith("spreadsheetml.sheet")
    report = json.loads(answer.text)
    assert "large.png (1,048,584 bytes)" in report["files"] and "at most 4 images" in report["note"]


def test_the_list_of_files_is_bounded():
    answer = CodeTool(None).run(Call({"code": "for n in range(2000): open(str(n).zfill(250), 'w').close()"}))
    assert len(answer.files) == 2000 and len(answer.text) < 13_000 and "and more" in answer.text


def test_state_belongs_to_one_conversation_and_user_until_it_is_reset(executor):
    tool = CodeTool(executor, stateful=True)
    told(tool, "n = 1", user="ann")
    assert told(tool, "n", user="ann") == {"result": "1"}
    for other in ({"user": "bob"}, {}, {"user": "ann", "conversation": "Chat"}):
        assert "NameError" in told(tool, "n", **other)["error"]
    assert told(tool, {"code": "n", "reset": "False"}, user="ann") == {"result": "1"}
    assert "must be true or false" in told(tool, {"code": "n", "reset": "maybe"}, user="ann")["error"]
    assert told(tool, {"code": "'n' in globals()", "reset": True}, user="ann") == {"result": "false"}


def test_state_needs_sessions_and_an_id():
    with pytest.raises(UsageError, match="has sessions"):
        CodeTool(Sandbox().session(), stateful=True)
    with pytest.raises(UsageError, match="id of the conversation"):
        CodeTool(None, stateful=True).run(Call({"code": "1"}))


def test_a_conversation_that_was_let_go_is_told_so():
    tool = CodeTool(None, stateful=True, max_idle_conversations=1)
    assert told(tool, "n = 1; n") == told(tool, "1", conversation="other") == {"result": "1"}
    report = told(tool, "'n' in globals()")
    assert report["result"] == "false" and "are gone" in report["session"]
    assert told(tool, "2") == {"result": "2"}


def test_a_given_file_is_written_once_and_again_when_it_changes(executor):
    tool, read = CodeTool(executor, stateful=True), "open('a.txt').read()"
    first = told(tool, "open('a.txt', 'a').write('!')", files={"a.txt": "one"})
    assert (first["given_files"], first["files"]) == (["a.txt (3 bytes)"], ["a.txt (4 bytes)"])
    if executor.describe().sessions == "stored":
        tool = CodeTool(executor, stateful=True)
    assert told(tool, read, files={"a.txt": b"one"}) == told(tool, read) == {"result": "one!"}
    assert told(tool, read, files={"a.txt": "two"})["result"] == "two"
    assert told(tool, "import os; os.remove('a.txt')") == {"removed_files": ["a.txt"]}
    assert told(tool, {"code": read, "reset": True}, files={"a.txt": "two"})["result"] == "two"
    assert told(CodeTool(executor), read, files={"a.txt": "fresh"}) == {"result": "fresh"}


@pytest.mark.parametrize("stateful", [False, True])
def test_a_run_waits_twice_and_repeats_nothing(executor, tools, made, stateful):
    code = "print(look('a')); pay(1); print(look('b')); pay(2); open('r.txt', 'w').write(open('in').read()); 1 / 0"
    tool, call = (
        CodeTool(executor, stateful=stateful),
        Call({"code": code}, conversation="c", id="1", tools=tools, files={"in": "x"}),
    )
    first = tool.run(call)
    if executor.describe().sessions == "stored":
        tool = CodeTool(executor, stateful=stateful)
    assert tool.waiting(call) == first and tool.waiting(replace(call, id="2")) is None
    second = asyncio.run(tool.aresume(call, all_of(first)))
    assert [(each.pending[0].arguments, each.earlier_pauses) for each in (first, second)] == [
        ({"amount": 1}, 0),
        ({"amount": 2}, 1),
    ]
    # As from a double click.
    assert tool.resume(call, all_of(first)).is_error and tool.waiting(call) == second
    answer = tool.resume(call, all_of(second))
    report = json.loads(answer.text)
    assert (report["stdout"], [file.content for file in answer.files]) == ("a\nb\n", [b"x"])
    assert [text.partition("(")[0] for text in report["completed_tool_calls"]] == ["look", "pay", "look", "pay"]
    assert "was not run again" in tool.resume(call, all_of(second)).text
    assert made == ["look a", "pay 1", "look b", "pay 2"]


def test_a_run_without_state_leaves_nothing_in_the_store(tmp_path, tools):
    store = SessionStore(tmp_path / "chats.db")
    tool = CodeTool(Sandbox(store=store))
    calls = [
        Call({"code": code}, conversation="c", id=str(n), tools=tools)
        for n, code in enumerate(["look('a')", "pay(1)", "pay(2)"])
    ]
    _, approved, _ = map(tool.run, calls)
    assert len(store.list()) == 4
    tool.resume(calls[1], all_of(approved))
    tool.forget(calls[2])
    assert (tool.waiting(calls[2]), store.list()) == (None, [])


def test_a_later_reply_gives_the_waiting_run_up_but_the_same_reply_does_not(executor, tools, made):
    tool = CodeTool(executor, stateful=True)
    call = Call({"code": "n = look('a'); pay(1)"}, conversation="chat", id="1", reply="first", tools=tools)
    waiting = tool.run(call)
    assert "another run waits" in told(tool, "2", id="2", reply="first")["error"]
    assert tool.waiting(call) == waiting
    report = told(tool, "'n' in globals()", id="3", reply="second")
    assert report["result"] == "false" and 'look({"what":"a"})' in report["session"]
    assert tool.resume(call, all_of(waiting)).is_error and made == ["look a"]


@pytest.mark.parametrize("stateful", [False, True])
def test_with_nobody_to_ask_the_call_is_refused(tools, made, stateful):
    report = told(CodeTool(None, stateful=stateful), "print(look('a')); pay(1)", tools=tools)
    assert (report["stdout"], made) == ("a\n", ["look a"]) and "nobody to ask" in report["error"]


def test_two_decisions_at_once_make_the_call_once(executor, tools, made):
    tool, call = CodeTool(executor), Call({"code": "pay(1)"}, conversation="c", id="1", tools=tools)
    decisions = all_of(tool.run(call))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: tool.resume(call, decisions), range(4)))
    assert ([answer.is_error for answer in answers].count(False), made) == (1, ["pay 1"])


def test_workers_wait_and_keep_state_too(tools, made):
    with ProcessExecutor() as executor:
        tool, call = (
            CodeTool(executor, stateful=True),
            Call({"code": "n = pay(1)"}, conversation="chat", id="1", tools=tools),
        )
        tool.resume(call, all_of(tool.run(call)))
        assert (told(tool, "n"), made) == ({"result": "1"}, ["pay 1"])


def test_a_cancelled_call_rolls_back_and_frees_its_conversation():
    tool, started = CodeTool(None, stateful=True, max_idle_conversations=1), threading.Event()

    async def main():
        await tool.arun(Call({"code": "n = 1"}, conversation="chat"))
        call = Call(
            {"code": "n = 2; start()\nwhile True: pass"}, conversation="chat", tools=[Tool(started.set, name="start")]
        )
        task = asyncio.create_task(tool.arun(call))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert told(tool, "n") == {"result": "1"}
    told(tool, "1", conversation="other")
    assert "are gone" in told(tool, "1")["session"]
