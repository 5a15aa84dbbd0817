"""The OpenAI Agents SDK, whose package has the name of tests/agents.py. A test that uses it imports the fixture too."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

with pytest.MonkeyPatch.context() as patch:
    patch.setattr(sys, "path", [folder for folder in sys.path if not Path(folder, "agents.py").exists()])
    patch.delitem(sys.modules, "agents", raising=False)
    agents, testing = import_module("agents"), import_module("agents.testing")
    openai_agents = import_module("wasm_sandbox.integrations.openai_agents")
    del sys.modules["agents"]

agents.set_tracing_disabled(True)


@pytest.fixture(autouse=True)
def agents_is_the_sdk(monkeypatch):
    """It imports parts of itself as it runs."""
    monkeypatch.setitem(sys.modules, "agents", agents)
