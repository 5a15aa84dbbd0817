import agents
import pytest

from wasm_sandbox import Tool

# It would send each run to OpenAI.
agents.set_tracing_disabled(True)


@pytest.fixture
def made():
    """The calls that did happen."""
    return []


@pytest.fixture
def look(made):
    def look(what: str) -> str:
        """Looks something up."""
        made.append(f"look {what}")
        return f"saw {what}"

    return look


@pytest.fixture
def pay(made):
    def pay(amount: int) -> int:
        """Pays."""
        made.append(f"pay {amount}")
        return amount

    return pay


@pytest.fixture
def tools(look, pay):
    return [Tool(look), Tool(pay, needs_approval=True)]
