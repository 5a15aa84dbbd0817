"""One contract, on all three guests. Each case has its code in Python and in JavaScript."""

import json
import threading

import pytest

from wasm_sandbox import AuditLog, Limits, Mount, Sandbox, Tool, ToolCall, ToolError
from wasm_sandbox.cli.main import main


def add(a: int, b: int = 1):
    if a < 0:
        raise ToolError("negative")
    return {"sum": a + b}


class Guest:
    def __init__(self, name):
        self.language, self._kind = ("js", "default") if name == "js" else ("python", name)

    def sandbox(self, **options):
        return Sandbox(guest=self._kind, **{"tools": [add]} | options)

    def code(self, python, javascript=None):
        return javascript or python if self.language == "js" else python

    def run(self, python, javascript=None, *, on=None, **fields):
        return (on or self.sandbox()).run(self.code(python, javascript), language=self.language, **fields)


@pytest.fixture(params=["default", "js", pytest.param("science", marks=pytest.mark.science)])
def guest(request):
    return Guest(request.param)


@pytest.mark.parametrize(
    ("code", "value", "explicit"),
    [
        ("__codeact_result = 1; return 2", 2, True),
        ("__codeact_result = 1; 3", 1, True),
        ("[n, 'é😀', 1.5]", [{"k": [None, True]}, "é😀", 1.5], False),
        ("\ufeffx = 1\r\nx + 1\r\n", 2, False),
        ("", None, False),
    ],
)
def test_results(guest, code, value, explicit):
    result = guest.run(code, inputs={"n": {"k": [None, True]}})
    assert (result.error, result.value, result.explicit) == (None, value, explicit)


def test_output_input_and_errors(guest):
    pieces = []
    result = guest.run(
        "import sys; print(input(), 1)\nprint('warned', file=sys.stderr)\nmissing",
        "console.log(require('fs').readFileSync(0, 'utf8'), 1)\nconsole.error('warned')\nmissing",
        stdin="é",
        on_output=lambda *piece: pieces.append(piece),
    )
    assert (result.status, result.stdout, result.stderr) == ("error", "é 1\n", "warned\n")
    assert pieces == [("stdout", "é 1\n"), ("stderr", "warned\n")]
    assert guest.code('"<code>", line 3', "<code>:3:") in result.error
    assert "runner" not in result.error


def test_tools_pass_the_gate(guest):
    def who(call: ToolCall):
        return call.qualified_name

    result = guest.run(
        "[add(1, 2), await add({'a': 5}), callTool('add', {'a': 0}), tools.call('who')]", tools=[who], user="u"
    )
    assert result.value == [{"sum": 3}, {"sum": 6}, {"sum": 1}, "user_u_tool_who"]
    for code, fields, error in (
        ("add(-1)", {}, "negative"),
        ("add('x')", {}, "Invalid"),
        ("callTool('add')", {"tool_names": []}, "There is no"),
    ):
        assert f"ToolError: {error}" in guest.run(code, **fields).error


def test_calls_run_together(guest):
    everyone = threading.Barrier(3, timeout=20)
    python = "import asyncio; sorted(await asyncio.gather(*(meet() for _ in range(3))))"
    javascript = "(await Promise.all([meet.async(), meet.async(), callToolAsync('meet')])).sort()"
    assert guest.run(python, javascript, tools=[Tool(lambda: everyone.wait(), name="meet")]).value == [0, 1, 2]


def test_files_mounts_and_quotas(guest, tmp_path):
    (tmp_path / "in").write_text("é" * 70_000)
    python = "import os; os.mkdir('d'); open('d/out', 'w').write(open('a').read()); open('/m/in', 'a').write('!'); [len(open('/m/in').read()), os.listdir()]"
    javascript = "const fs = require('fs'); fs.mkdirSync('d'); fs.writeFileSync('d/out', fs.readFileSync('a')); fs.appendFileSync('/m/in', '!'); [fs.readFileSync('/m/in', 'utf8').length, fs.readdirSync('.')]"
    result = guest.run(python, javascript, files={"a": "x"}, mounts=[Mount(tmp_path, "/m", "rw")])
    assert (result.value, result.files, (tmp_path / "in").read_text()[-2:]) == (
        [70_001, ["a", "d"]],
        {"d/out": b"x"},
        "é!",
    )
    assert "Read-only" in guest.run(python, javascript, files={"a": "x"}, mounts=[Mount(tmp_path, "/m")]).error
    full = guest.run(
        "open('a', 'wb', 0).write(bytes(99))",
        "require('fs').writeFileSync('a', 'x'.repeat(99))",
        limits=Limits(file_bytes=9),
    )
    assert "limited to 9 bytes" in full.error


@pytest.mark.parametrize(
    ("python", "javascript", "limits", "status"),
    [
        ("while True: pass", "for (;;) try { for (;;); } catch {}", Limits(timeout=0.2), "timeout"),
        ("while True: pass", "for (;;);", Limits(fuel=10**8), "out_of_fuel"),
        (
            "import time; time.sleep(99)",
            "await new Promise((done) => setTimeout(done, 99_000))",
            Limits(timeout=0.2),
            "timeout",
        ),
        (
            "x = []\nwhile True: x.append(bytes(10**6))",
            "for (const x = []; ; ) x.push(new Array(1e5).fill(1))",
            Limits(memory_bytes=100 << 20),
            "out_of_memory",
        ),
    ],
)
def test_limits_roll_a_session_back(guest, python, javascript, limits, status):
    session = guest.sandbox().session(language=guest.language)
    session.run("n = 1")
    assert guest.run(f"n = 2\n{python}", f"n = 2\n{javascript}", on=session, limits=limits).status == status
    assert session.run("n").value == 1


def test_runs_share_nothing_and_a_seed_repeats(guest):
    python = "import random, time; seen = 'x' in globals(); x = 1; [seen, random.random(), time.time()]"
    javascript = "var seen = 'x' in globalThis; x = 1; [seen, Math.random(), Date.now()]"
    free, again, seeded, same = (guest.run(python, javascript, seed=seed).value for seed in (None, None, 1, 1))
    assert (free[0], again[0], free[1] != again[1], seeded) == (False, False, True, same)


@pytest.mark.parametrize("compact", [True, False])
def test_a_session_forks_pauses_saves_and_loads(guest, compact):
    sandbox = guest.sandbox(tools=[Tool(add, needs_approval=True)])
    session = sandbox.session(language=guest.language)
    guest.run(
        "numbers = iter(range(9)); next(numbers)", "const numbers = [0, 1, 2].values(); numbers.next()", on=session
    )
    step = guest.code("next(numbers)", "numbers.next().value")
    assert session.fork().run(step).value == 1
    assert session.run(f"add({step}, 10)").pending[0].arguments == {"a": 1, "b": 10}
    loaded = sandbox.load(session.save(compact=compact))
    assert (loaded.resume(True).value, loaded.run(step).value) == ({"sum": 11}, 2)


def test_a_record_replays(guest, tmp_path, capsys):
    sandbox = guest.sandbox(audit=AuditLog(tmp_path / "log", full=True))
    result = guest.run(
        "import random, time; print(random.random(), time.time(), add(1))",
        "console.log(Math.random(), Date.now(), add(1))",
        on=sandbox,
    )
    assert (main(["replay", str(tmp_path / "log")]), capsys.readouterr().out) == (0, result.stdout)
    assert json.loads((tmp_path / "log").read_bytes())["tool_calls"][0]["outcome"] == "ok"
