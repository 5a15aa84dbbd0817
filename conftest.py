import pytest
from hypothesis import settings

from wasm_sandbox import Sandbox

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """So that no test's child process has to compile."""
    with Sandbox() as sandbox:
        sandbox.run("")


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def value(sandbox):
    """Runs code that must succeed, and gives its value."""

    def run(code, **fields):
        result = sandbox.run(code, **fields)
        assert result.status == "ok", result.error
        return result.value

    return run
