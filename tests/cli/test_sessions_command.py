import json
import os

import pytest
from stores import numbers, ok
from support import cli

from wasm_sandbox import Tool
from wasm_sandbox.cli.main import main
from wasm_sandbox.cli.options import KEY_VARIABLE, STORE_VARIABLE


@pytest.fixture
def sessions(place, capsys, monkeypatch):
    """Runs the command, and gives what it printed."""
    monkeypatch.setenv(STORE_VARIABLE, place.url)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)

    def run(*arguments, exit_code=0):
        assert main(["sessions", *arguments]) == exit_code
        printed = capsys.readouterr()
        return printed.err if exit_code else printed.out

    return run


def test_list_and_show(place, sessions):
    sandbox = place.sandbox(tools=[Tool(lambda to: 1, name="pay", needs_approval=True)])
    sandbox.session(id="empty")
    chat = sandbox.session(id="chat", user="al")
    ok(chat, "open('\\x1b[2J\\x9b\\u202e\\n', 'w').write('abc')  # \x1b]0;title\x07" + "x" * 99)
    chat.run("pay('\\x9b2J')")
    assert [line.split()[:4] for line in sessions("list").splitlines()] == [
        ["USER", "ID", "TURN", "STATE"],
        ["al", "chat", "1", "paused"],
        ["-", "empty", "0", "ready"],
    ]
    assert [each["id"] for each in json.loads(sessions("list", "--json", "--user", "al"))] == ["chat"]
    shown, as_json = sessions("show", "chat", "--user", "al"), sessions("show", "chat", "--user", "al", "--json")
    assert (shown + as_json).replace("\n", "").isprintable()
    assert r"\x1b[2J\x9b\u202e\n  3" in shown and "pay" in shown
    report = json.loads(as_json)
    assert (report["files"], [turn["kind"] for turn in report["history"]]) == (
        {"\x1b[2J\x9b\u202e\n": 3},
        ["start", "run"],
    )
    assert report["pending"] == [{"id": chat.pending[0].id, "name": "pay", "arguments": {"to": "\x9b2J"}}]
    assert "start" in sessions("show", "empty")
    assert "not in the store. With no --user" in sessions("show", "chat", exit_code=2)
    assert "'chat' of the user 'Al' is not" in sessions("show", "chat", "--user", "Al", exit_code=2)
    assert place.count("sessions") == 2


def test_delete_and_prune(place, sessions):
    chats = [place.sandbox().session(id=name, user="al") for name in ("a", "old", "new")]
    chats[2].files.write("f", "x")
    assert "With no --user" in sessions("delete", "a", exit_code=2)
    assert sessions("delete", "a", "--user", "al") == ""
    place.sql("UPDATE sandbox_sessions SET updated = updated - 200000 WHERE name = 'old'")
    assert sessions("prune") == sessions("prune", "--older-than", "2d", "--user", "bo") == "Deleted 0 sessions\n"
    assert sessions("prune", "--older-than", "2d", "--history", "1") == "Deleted 1 session\n"
    assert numbers(chats[2]) == [1]
    place.check_books()


def test_a_signed_store_needs_its_key(place, sessions, monkeypatch):
    place.sandbox(key="secret").session(id="chat")
    assert "is signed" in sessions("delete", "chat", exit_code=2)
    monkeypatch.setenv(KEY_VARIABLE, "wrong")
    assert "the key is wrong" in sessions("prune", "--older-than", "0.001s", exit_code=2)
    monkeypatch.setenv(KEY_VARIABLE, "secret\n")
    assert "chat" in sessions("show", "chat")


def test_a_missing_store_is_not_made(place, sessions, tmp_path, monkeypatch):
    for arguments in (["list"], ["show", "a"], ["delete", "a"], ["prune"]):
        assert ("No such file" if place.is_sqlite else "is not a session store") in sessions(*arguments, exit_code=2)
    assert not os.listdir(tmp_path)
    monkeypatch.delenv(STORE_VARIABLE)
    assert "--store" in sessions("list", exit_code=2)


def test_as_a_process(tmp_path):
    finished = cli("sessions", "list", "--store", tmp_path / "missing.db")
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)


def test_a_capital_m_is_not_taken_for_minutes(capsys):
    with pytest.raises(SystemExit):
        main(["sessions", "prune", "--older-than", "6M"])
    assert "minutes or months" in capsys.readouterr().err
