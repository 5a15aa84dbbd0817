import ast
from importlib import import_module
from importlib.util import resolve_name

import pytest
from support import ROOT

import runtimes
import wasm_sandbox

PUBLIC = """AuditLog ClosedError CodeExecutionRequest CodeExecutionResult CodeExecutor CodePolicy ExecutorInfo Limits
LoadError Mount ProcessExecutor RemoteExecutor Sandbox SandboxError Session SetupError Tool ToolCall ToolError
ToolRecord ToolSpec Toolbox Usage UsageError http_tool tool"""
PUBLIC_IN_RUNTIMES = """Agent AgentContext AgentEvent AgentMemory AgentPrompt AgentRequest AgentResult AgentRuntime
AnthropicMessages BaseAgentRuntime CodeActRuntime DeepResearchRuntime EventType GraphResult
InMemoryMemory Message ModelClient ModelError ModelResponse ModelSettings ModelToolCall OpenAIChat
Planner ReActRuntime SQLiteMemory ScriptedModel StateGraph TokenUsage ToolOutput Tracing"""


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        package = ".".join(path.relative_to(ROOT).parent.parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("python_wasm", ("wasm_sandbox", "runtimes", "wasmtime")),
        ("wasm_sandbox", ("runtimes", "pickle", "marshal")),
        ("wasm_sandbox/system", ("wasm_sandbox.engine", "wasm_sandbox.abi", "wasm_sandbox.guests")),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    found = list(imports(folder))
    assert found
    assert [(path, name) for path, name in found if name.startswith(forbidden)] == []


def test_only_the_engine_imports_wasmtime_and_one_module_its_internals():
    found = [(path, name) for path, name in imports("wasm_sandbox") if name.startswith("wasmtime")]
    assert {path.parent.name for path, _ in found} == {"engine"}
    assert {path.name for path, name in found if "._" in name} == {"native.py"}


def test_the_public_names():
    assert sorted(wasm_sandbox.__all__) == PUBLIC.split()
    assert sorted(runtimes.__all__) == PUBLIC_IN_RUNTIMES.split()


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("testing", "ExecutorContract FullExecutorContract"),
        ("integrations.mcp", "MCPTools mcp_server"),
        ("integrations.smolagents", "SandboxPythonExecutor"),
        ("integrations.pydantic_ai", "SandboxToolset"),
        ("integrations.langchain", "sandbox_tool"),
    ],
)
def test_the_public_names_of_the_extras(module, names):
    assert import_module(f"wasm_sandbox.{module}").__all__ == names.split()
