"""A program written against the release. It prints a line of JSON for each thing that it observes.

Times, ids and fuel differ from run to run and from build to build, so it leaves those out.
"""

import asyncio
import contextlib
import http.server
import io
import json
import os
import sys
import threading
from dataclasses import replace
from datetime import date
from pathlib import Path

import httpx
from pydantic import BaseModel

import runtimes
import runtimes.cli
import wasm_sandbox
from runtimes import Agent, ModelToolCall, ScriptedModel
from wasm_sandbox import Limits, Mount, Sandbox, Tool, ToolCall, ToolError, tool
from wasm_sandbox.cli.main import main

FIELDS = "status value result explicit stdout stderr exit_code truncated is_success rolled_back"
PROGRAMS = {
    "return": "print('é'); return rate * 2",
    "expression": "import datetime, decimal\n{1: ({2, 1}, datetime.date(2024, 2, 29), decimal.Decimal('1.10'), b'a', float('nan'))}",
    "variable": "__codeact_result = 'set'\n1",
    "nothing": "x = 1",
    "failure": "import sys\nprint('kept', file=sys.stderr)\n1 / 0",
    "syntax": "def (",
    "exit": "import sys; sys.exit(3)",
    "files": "open('out.txt', 'w').write(open('in.txt').read() + input())",
    "calls": "[add(1, 2), add(a=1), add({'a': 5}), callTool('add', '{\"a\": 6}'), tools.call('add', a=7), tools.add(8)]",
    "gathered": "import asyncio\nawait asyncio.gather(place({'sku': 'A1', 'day': '2024-02-29'}))",
    "tool error": "place({'sku': 'A1', 'day': '2024-02-29', 'quantity': 9})",
    "bad arguments": "callTool('add', {'a': 'x'})",
    "unknown tool": "callTool('other', {})",
    "no approver": "pay(1)",
}


class Order(BaseModel):
    sku: str
    day: date
    quantity: int = 1


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


@tool(timeout=60)
async def place(order: Order, call: ToolCall) -> str:
    if order.quantity > 5:
        raise ToolError("At most 5 at a time")
    return f"{order.sku} on {order.day:%A} through {call.qualified_name}"


pay = Tool(lambda amount: f"paid {amount}", name="pay", needs_approval=True)
TOOLS = [add, place, pay]


def observe(name, *values):
    print(json.dumps([name, *values]))


def records(result):
    return [[one.call.name, one.call.user, one.call.arguments, one.outcome, one.error] for one in result.tool_calls]


def observe_run(name, result):
    fields = {field: getattr(result, field) for field in FIELDS.split()}
    # The rest of an error is advice to a model, which may improve.
    last_line = (result.error or "").rpartition("\n")[2] if result.status == "error" else bool(result.error)
    files = {path: content.decode() for path, content in result.files.items()}
    observe(name, fields, last_line, files, records(result), [call.arguments for call in result.pending])


def observe_refusal(name, action):
    try:
        action()
    except wasm_sandbox.SandboxError as error:
        observe(name, type(error).__name__)
    else:
        observe(name, "allowed")


def use_executor(label, executor):
    given = {"inputs": {"rate": 21}, "files": {"in.txt": "a"}, "stdin": "b\n", "user": "alice"}
    for name, code in PROGRAMS.items():
        observe_run(f"{label}: {name}", executor.run(code, **given))
    cancelled, printed = threading.Event(), []
    cancelled.set()
    for name, (code, options) in {
        "timeout": ("while True: pass", {"timeout_ms": 20}),
        "fuel": ("while True: pass", {"limits": Limits(fuel=20_000_000)}),
        "memory": ("bytearray(1 << 29)", {}),
        "budget": ("add(1), add(2)", {"limits": Limits(tool_calls=1)}),
        "cancel": ("while True: pass", {"cancel": cancelled}),
        "language": ("1", {"language": "cobol"}),
        "javascript": ("console.log('js'); [add(2, 3), null]", {"language": "JS"}),
        "whitelist": ("callTool('add', {'a': 1})", {"tool_names": []}),
        "approved": ("pay(2)", {"approve": lambda call: True}),
        "executor": ("find(id=7)", {"tool_names": ["find"], "tool_executor": lambda call: call.arguments}),
        "seed": ("import time; int(time.time())", {"seed": 1}),
        "output": ("print(1); print(2)", {"on_output": lambda stream, text: printed.append(text)}),
    }.items():
        observe_run(f"{label}: {name}", executor.run(code, **options))
    observe(f"{label}: printed", "".join(printed))
    observe_run(f"{label}: async", asyncio.run(executor.aexecute(wasm_sandbox.CodeExecutionRequest("add(4)"))))
    info = executor.describe()
    limits = "timeout fuel memory_bytes output_bytes file_bytes open_files tool_calls payload_bytes"
    observe(f"{label}: info", list(info.languages), [getattr(info.limits, name) for name in limits.split()])
    observe_refusal(f"{label}: misuse", lambda: executor.run(b"1"))
    executor.close()
    observe_refusal(f"{label}: closed", lambda: executor.run("1"))


def use_sessions():
    with Sandbox(tools=TOOLS) as sandbox, sandbox.session(user="alice") as session:
        for code in ("n = 1", "n += 1; 1 / 0", "n = 0; bytearray(1 << 29)", "print('asking'); n, pay(n)"):
            observe_run(f"session: {code}", session.run(code))
        blob = session.save(key="k", compact=True)
        observe_refusal("session: another user", lambda: sandbox.load(blob, key="k", user="bob"))
        observe_run("session: approved", sandbox.load(blob, key="k", user="alice").resume(True))
        observe_run("session: refused", session.resume({call.id: "no" for call in session.pending}))
        observe("session: fork", session.fork().run("n += 5; n").value, session.run("n").value)


def use_mounts_and_checks():
    Path("host").mkdir()
    for mode in ("ro", "overlay", "rw"):
        result = Sandbox(mounts=[Mount("host", "/data", mode)]).run("open('/data/new', 'w').write('x')")
        observe_run(f"mount: {mode}", result)
        observe(f"mount: {mode} leaves", [path.name for path in Path("host").iterdir()])
    policy = wasm_sandbox.CodePolicy(allowed_imports=["json"])
    log = wasm_sandbox.AuditLog("audit.jsonl", redact=lambda record: record | {"code": None})
    observe_run("precheck", Sandbox(precheck=policy, audit=log).run("import os", user="alice"))
    record = json.loads(Path("audit.jsonl").read_text())
    observe("audit", [record[name] for name in ("format", "user", "code", "code_sha256", "status", "error")])
    observe_run(
        "http", Sandbox(tools=[wasm_sandbox.http_tool(["127.0.0.1:1"])]).run("http('http://127.0.0.1:1', 'PUT')")
    )
    toolbox = wasm_sandbox.Toolbox(TOOLS)
    observe("toolbox", toolbox.call("add", {"a": 2}), toolbox.stubs(), [spec.parameters for spec in toolbox.specs])


class Terse(runtimes.BaseAgentRuntime):
    def runtime_name(self):
        return "terse"

    def runtime_instructions(self, context):
        return f"Answer {context.request.user} in one word."

    def build_prompt(self, context, memory, stream):
        prompt = super().build_prompt(context, memory, stream)
        return replace(prompt, settings=replace(prompt.settings, max_tokens=5))


class Adding:
    def execute(self, request):
        return wasm_sandbox.CodeExecutionResult("", str(request.toolbox().call("add", {"a": len(request.code)})))


def use_agents():
    def code(text):
        return json.dumps({"type": "code", "code": text})

    call = ModelToolCall("add", '{"a": 2}', "c1")
    for name, (replies, options) in {
        "react": ([call, ModelToolCall("add", "{}", "c2"), "Three."], {}),
        "steps": ([call], {"max_steps": 1}),
        "research": ([call, "Three."], {"runtime": runtimes.DeepResearchRuntime()}),
        "codeact": ([code("1 / 0"), code("return add(4)")], {"runtime": runtimes.CodeActRuntime()}),
        "stateful": (
            [code("n = add(1)"), "```python\nprint(n)\n```", '{"type":"final","output":"Two."}'],
            {"runtime": runtimes.CodeActRuntime(react=True, stateful=True)},
        ),
        "own executor": ([code("abc")], {"runtime": runtimes.CodeActRuntime(), "executor": Adding()}),
        "own runtime": (["Yes."], {"runtime": Terse()}),
    }.items():
        model, memory = ScriptedModel(replies), runtimes.InMemoryMemory()
        events = list(Agent(model, tools=TOOLS, memory=memory, **options).stream("Go", user="al", conversation="1"))
        result = events[-1].payload
        observe(f"agent: {name}", result.status, result.output, result.steps, records(result))
        observe(f"agent: {name} events", [[event.type.name, event.step] for event in events])
        observe(f"agent: {name} memory", [[said.role, said.content] for said in memory.load("al", "1")])
    observe("agent: own prompt", model.prompts[0].system, model.prompts[0].settings.max_tokens)

    graph = runtimes.StateGraph(max_steps=10)
    graph.add_agent("draft", Agent(ScriptedModel(["Far too long", "Short"])), prompt=lambda state: state["task"])
    graph.add_node("check", lambda state: {"fits": len(state["draft"]) < 10})
    graph.add_edge("draft", "check")
    graph.add_edge("check", lambda state: None if state["fits"] else "draft")
    result = graph.run({"task": "Write a title"})
    observe("graph", result.status, dict(result.state), list(result.path))


def json_result(result):
    return {field: result[field] for field in [*FIELDS.split(), "files", "pending"]}


def use_commands():
    Path("my_tools.py").write_text("def greet(name: str) -> str:\n    return 'Hello, ' + name\n")
    Path("job.py").write_text("print(greet(input()))\nopen('a', 'w').write(open('/data/new').read())")
    Path("typed").write_text("Ada\n")
    job = "run job.py --tools my_tools.py --user alice --stdin typed --mount host:/data:ro --seed 1 --timeout 60"
    limits = "--memory 64MB --fuel 5e9 --output 1KB --file-bytes 1MB --payload 1MB --open-files 9 --tool-calls 2"
    for line in (
        f"{job} {limits} --audit log.jsonl --record",
        "replay log.jsonl --mount host:/data",
        f"{job} --json",
        "run -c [6*7] --language js",
        "run -c 1/0",
        "run missing.py",
    ):
        with contextlib.redirect_stdout(shown := io.StringIO()):
            exit_code = main(line.split())
        observe(line, exit_code, json_result(json.loads(shown.getvalue())) if "--json" in line else shown.getvalue())


class ModelServer(http.server.BaseHTTPRequestHandler):
    """Answers in either wire format with what it was asked."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = f"{self.path} {asked['model']} {len(asked['messages'])}"
        openai = {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}
        anthropic = {"type": "message", "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(anthropic if self.path.endswith("/messages") else openai).encode())


def use_the_agent_command():
    os.environ |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "no_proxy": "*"}
    server = http.server.HTTPServer(("127.0.0.1", 0), ModelServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    for flags in ("--model m", "--model mistral:7b --runtime codeact --react", "--model m --api anthropic"):
        with contextlib.redirect_stdout(shown := io.StringIO()):
            exit_code = runtimes.cli.main(["Why?", "--base-url", url, *flags.split()])
        observe(f"wasm-agent {flags}", exit_code, shown.getvalue())


def use_server(url, token):
    use_executor("remote", wasm_sandbox.RemoteExecutor(url, token=token, tools=TOOLS))
    request = {
        "code": "print(n, input()); open('b', 'w').write(open('a').read())",
        "inputs": {"n": 1},
        "stdin": "typed",
        "files": {"a": "YWJj"},
        "language": "py",
        "user": "alice",
        "limits": {"open_files": 9},
        "timeout_ms": 60_000,
        "seed": 1,
    }
    with httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    ) as client:
        observe("POST /v1/run", json_result(client.post("/v1/run", json=request).json()))
        info = client.get("/v1/info").json()
        observe("GET /v1/info", info["languages"], info["packages"], info["mounts"], info["limits"]["fuel"])
        for name, answer in {
            "no token": client.post("/v1/run", json=request, headers={"Authorization": ""}),
            "bad body": client.post("/v1/run", json={"code": 1}),
        }.items():
            observe(name, answer.status_code, type(answer.json()["detail"]).__name__)
        observe("GET /health", client.get("/health").status_code)
        observe("GET /openapi.json", "/v1/run" in client.get("/openapi.json").json()["paths"])
        metrics = client.get("/metrics").text
        names = "runs_total run_seconds runs_in_flight max_concurrency tool_calls_total refusals_total"
        observe("GET /metrics", [name for name in names.split() if f"wasm_sandbox_{name}" in metrics])


if __name__ == "__main__":
    observe("package", wasm_sandbox.__file__)
    if sys.argv[1:]:
        use_server(*sys.argv[1:])
    else:
        use_executor("sandbox", Sandbox(tools=TOOLS))
        use_executor("process", wasm_sandbox.ProcessExecutor(workers=1, tools=TOOLS))
        use_sessions()
        use_mounts_and_checks()
        use_agents()
        use_commands()
        use_the_agent_command()
