import sqlite3
from contextlib import closing

import pytest
from agent_scripts import weather
from hypothesis import given
from hypothesis import strategies as st
from support import python

from runtimes import Agent, InMemoryMemory, Message, ModelToolCall, ScriptedModel, SQLiteMemory
from runtimes.memory import windowed
from wasm_sandbox import UsageError


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_conversations_are_kept_by_user_and_name(kind, tmp_path):
    model = ScriptedModel(["r"] * 6)
    agent = Agent(model, memory=InMemoryMemory() if kind == "memory" else SQLiteMemory(tmp_path / "a.db"))
    for user, conversation in [("a", "b'c"), ("a", "b'c"), ("a'b", "c"), ("b", "b'c"), ("a", None), ("a", None)]:
        agent.run("q\0\ud800", user=user, conversation=conversation)
    assert [len(prompt.messages) for prompt in model.prompts] == [1, 3, 1, 1, 1, 1]
    assert model.prompts[1].messages[0].content == "q\0\ud800"


def test_a_conversation_outlives_the_process(tmp_path):
    model = ScriptedModel([ModelToolCall("weather", '{"city": "Oslo"}', "id1"), "4"])
    Agent(model, tools=[weather], memory=SQLiteMemory(tmp_path / "a.db")).run("q", conversation="c")
    script = "import sys, runtimes; print(runtimes.SQLiteMemory(sys.argv[1]).load(None, 'c'))"
    assert python(script, tmp_path / "a.db").stdout.strip() == str(
        [*model.prompts[1].messages, Message("assistant", "4")]
    )


def test_format_1_opens_and_a_later_one_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("""
            CREATE TABLE agent_memory_format (version INTEGER NOT NULL);
            INSERT INTO agent_memory_format VALUES (1);
            CREATE TABLE agent_messages (id INTEGER PRIMARY KEY, key TEXT NOT NULL, message TEXT NOT NULL);
            INSERT INTO agent_messages VALUES (1, '["u", "c"]', '{"role": "assistant", "content": "", "tool_call_id": null,
              "tool_calls": [{"name": "f", "arguments": "{}", "id": "1"}], "provider_data": {}}');""")
        expected = Message("assistant", "", tool_calls=(ModelToolCall("f", "{}", "1"),))
        assert SQLiteMemory(tmp_path / "a.db").load("u", "c") == [expected]
        database.executescript("UPDATE agent_memory_format SET version = 2")
    with pytest.raises(UsageError, match="newer"):
        SQLiteMemory(tmp_path / "a.db")


@given(st.lists(st.lists(st.integers(0, 3), max_size=4), min_size=1, max_size=4), st.integers(1, 12))
def test_a_window_keeps_the_question_and_each_call_with_its_outputs(questions, window):
    messages = []
    for replies in questions:
        messages.append(question := Message("user", str(len(messages))))
        for calls in replies:
            ids = [f"{len(messages)}-{n}" for n in range(calls)]
            messages.append(
                Message("assistant", str(len(messages)), tool_calls=[ModelToolCall("f", id=id_) for id_ in ids])
            )
            messages += [Message("tool", "", tool_call_id=id_) for id_ in ids]
    kept = windowed(messages, window)
    assert question in kept
    assert (kept[0].role, kept[-1]) == ("user", messages[-1])
    assert [call.id for item in kept for call in item.tool_calls] == [
        item.tool_call_id for item in kept if item.role == "tool"
    ]
    assert len(kept) <= max(window, 5)
