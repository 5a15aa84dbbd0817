import ast
import re
from importlib import import_module
from importlib.util import resolve_name

import pytest
from support import ROOT

import runtimes
import wasm_sandbox

PUBLIC = """AuditLog ClosedError CodeExecutionRequest CodeExecutionResult CodeExecutor CodePolicy ExecutorInfo Limits
LoadError Mount ProcessExecutor RemoteExecutor Sandbox SandboxError Session SessionStore SetupError StoreError Tool
ToolCall ToolError ToolRecord ToolSpec Toolbox Usage UsageError http_tool tool"""
PUBLIC_IN_RUNTIMES = """Agent AgentContext AgentEvent AgentMemory AgentPrompt AgentRequest AgentResult AgentRuntime
AnthropicMessages BaseAgentRuntime CodeActRuntime DeepResearchRuntime EventType GraphResult
InMemoryMemory Message ModelClient ModelError ModelResponse ModelSettings ModelToolCall OpenAIChat
Planner PydanticAIModel ReActRuntime SQLiteMemory ScriptedModel StateGraph TokenUsage ToolOutput Tracing"""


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
        ("executors", "CallPaused aexecute describe observe_calls toolbox_for"),
        ("prompt", "environment_text result_text"),
        ("testing", "ExecutorContract FullExecutorContract SessionContract StoredSessionContract"),
        ("integrations.mcp", "MCPTools mcp_server"),
        ("integrations.smolagents", "SandboxPythonExecutor"),
        ("integrations.pydantic_ai", "SandboxToolset"),
        ("integrations.langchain", "sandbox_tool search_tool"),
        ("integrations.openai_agents", "sandbox_tool search_tool"),
    ],
)
def test_the_public_names_of_the_extras(module, names):
    assert import_module(f"wasm_sandbox.{module}").__all__ == names.split()


BUILT_ON_PUBLIC_NAMES = ["runtimes", "wasm_sandbox/integrations"]


@pytest.mark.parametrize("folder", BUILT_ON_PUBLIC_NAMES)
def test_agents_and_integrations_import_only_listed_names(folder):
    """import-linter holds the modules. This holds the names within them."""
    found = [(path, name) for path, name in imports(folder) if name.startswith("wasm_sandbox")]
    assert found
    for path, name in found:
        module, _, member = name.rpartition(".")
        is_own = module.startswith(folder.replace("/", "."))
        is_command = path == ROOT / "runtimes" / "cli.py" and module.startswith("wasm_sandbox.cli.")
        assert is_own or is_command or (module and member in import_module(module).__all__), (path, name)


@pytest.mark.parametrize("folder", BUILT_ON_PUBLIC_NAMES)
def test_agents_and_integrations_look_up_no_private_attribute_by_name(folder):
    """ruff sees `thing._private`, but not `getattr(thing, "_private")`."""
    lookup = re.compile(r"""\b(?:get|has|set)attr\([^,]+,\s*["']_[a-z]""")
    assert [path for path in (ROOT / folder).rglob("*.py") if lookup.search(path.read_text(encoding="utf-8"))] == []


def test_the_shared_support_holds_only_what_is_used():
    used = {name for folder in BUILT_ON_PUBLIC_NAMES for _, name in imports(folder)}
    listed = import_module("wasm_sandbox._support").__all__
    assert [name for name in listed if f"wasm_sandbox._support.{name}" not in used] == []
