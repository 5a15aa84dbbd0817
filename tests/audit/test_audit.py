import hashlib
import json
import threading
from pathlib import Path

import pytest
from support import FOREVER

from wasm_sandbox import AuditLog, CodePolicy, Limits, Mount, Sandbox, Tool, UsageError
from wasm_sandbox.cli.main import main

RANDOM = "import random, time, uuid\nprint(time.time(), random.random(), uuid.uuid4(), double(n), input(), open('a').read())\n7"


def double(n: int):
    return 2 * n


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def records(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def replay(capsys, log, *options):
    return main(["replay", str(log), *options]), *capsys.readouterr()


def test_every_run_has_one_record(log):
    sandbox = Sandbox(
        tools=[double], audit=log, precheck=CodePolicy(denied_imports=["os"]), limits=Limits(payload_bytes=999)
    )
    code, cancel = "double(1); callTool('other')  # \u2028\x1b", threading.Event()
    cancel.set()
    sandbox.run(code, user="a\nb")
    for refused, fields in (("import os", {}), ("1" * 1000, {}), ("1", {"language": "c"}), ("1", {"cancel": cancel})):
        sandbox.run(refused, **fields)
    first, *others = records(log)
    assert [record["status"] for record in others] == ["rejected"] * 3 + ["cancelled"]
    assert (first["format"], first["user"], first["code"], first["status"]) == (1, "a\nb", code, "error")
    assert first["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()
    assert [(call["name"], call["decision"], call["outcome"]) for call in first["tool_calls"]] == [
        ("double", "allowed", "ok"),
        ("other", "refused", "refused"),
    ]
    assert (first["limits"]["payload_bytes"], first["usage"]["fuel"] > 0, "stdout" in first) == (999, True, False)
    assert log.stat().st_mode & 0o777 == 0o600


def test_redaction_and_its_failure(log):
    Sandbox(audit=AuditLog(log, redact=lambda record: record | {"code": ""})).run("'secret'")
    assert Sandbox(audit=AuditLog(log, redact=lambda record: 1 / 0)).run("'secret'").value == "secret"
    assert "secret" not in log.read_text()
    assert [record["status"] for record in records(log)] == ["ok", "ok"]
    with pytest.raises(UsageError, match="Cannot write"):
        Sandbox(audit=log / "below")


def test_a_replay_is_the_same_byte_for_byte_or_shows_the_difference(log, capsys):
    result = Sandbox(tools=[double], audit=AuditLog(log, full=True)).run(
        RANDOM, inputs={"n": 2}, stdin="in", files={"a": "file"}
    )
    assert replay(capsys, log) == (0, result.stdout + "7\n", "The replay is the same as the record.\n")
    (record,) = records(log)
    log.write_bytes(b"\xef\xbb\xbf" + json.dumps(record | {"stdout": "other\n"}).encode() + b"\r\n\r\n{cut")
    code, _, message = replay(capsys, log, "--id", record["id"][:6].upper())
    assert code == 1
    assert "stdout, line 1: recorded 'other" in message


@pytest.mark.parametrize(
    "code", ["1 / 0", f"print(1)\n{FOREVER}", "import time\nwhile True: print(time.time()); time.sleep(0.01)"]
)
def test_failures_replay(log, capsys, code):
    Sandbox(audit=AuditLog(log, full=True)).run(code, timeout_ms=200)
    assert replay(capsys, log)[0] == 0


def test_each_part_of_a_sessions_paused_run_replays(log, capsys):
    session = Sandbox(tools=[Tool(double, needs_approval=True)], audit=AuditLog(log, full=True)).session(user="u")
    for step in (
        lambda: session.run("n = 2"),
        lambda: session.run("print('a'); print(double(n))"),
        lambda: session.resume(True),
    ):
        stdout = step().stdout
        assert replay(capsys, log)[:2] == (0, stdout)
    _, paused, resumed = records(log)
    assert (paused["id"], paused["session"], paused["tool_calls"][0]["decision"]) == (
        resumed["id"],
        resumed["session"],
        "pending",
    )


def test_a_replay_reads_mounts_and_never_writes_them(log, capsys, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("1")
    Sandbox(mounts=[Mount(data, "/data", "rw")], audit=AuditLog(log, full=True)).run(
        "open('/data/b', 'w').write(open('/data/a').read())"
    )
    (data / "b").unlink()
    assert "--mount" in replay(capsys, log)[2]
    assert (replay(capsys, log, "--mount", f"{data}:/data")[0], (data / "b").exists()) == (0, False)
    (data / "a").write_text("2")
    assert "has changed" in replay(capsys, log, "--mount", f"{data}:/data")[2]


FIRST_RELEASE = Path(__file__).parent / "first_release_audit.jsonl"


@pytest.mark.parametrize("record", records(FIRST_RELEASE), ids=lambda record: record["user"])
def test_the_first_releases_records_replay(log, capsys, record):
    assert replay(capsys, FIRST_RELEASE, "--id", record["id"])[:2] == (0, record["stdout"])
    code = record["code"].replace("double(2)", "double(3)")
    log.write_text(json.dumps(record | {"code": code, "code_sha256": hashlib.sha256(code.encode()).hexdigest()}))
    assert "is not as before" in replay(capsys, log)[2]


def test_a_record_that_is_not_full_says_so(log, capsys):
    Sandbox(audit=log).run("1")
    assert "full=True" in replay(capsys, log)[2]


@pytest.mark.parametrize(
    ("code", "refused"),
    [
        ("import json, os.path as p\nfrom os import (\r\n  path,\r\n)\n'import re'  # import re", None),
        ("\ufeffif 1: import json; import re", "re"),
        ("from os import path, system", "os.system"),
        ("import json.tool", "json.tool"),
        ("type X = int\nimport \uff52e", "re"),
        ("#" * 201, "201 characters"),
    ],
)
def test_the_ready_policy(code, refused):
    policy = CodePolicy(allowed_imports=["json", "os.path"], denied_imports=["json.tool"], max_characters=200)
    result = Sandbox(precheck=policy).run(code)
    assert result.status == ("rejected" if refused else "ok")
    assert not refused or f" {refused}" in result.error
