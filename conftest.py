import gc

import pytest
from databases import postgres_server
from hypothesis import settings
from stores import Place

from wasm_sandbox import Sandbox
from wasm_sandbox.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
GROUPS = ("science", "native", "slow")


def pytest_addoption(parser):
    parser.addoption("--science", action="store_true", help="run only the scientific guest's tests, which download it")
    parser.addoption(
        "--native", action="store_true", help="run only the tests that download and link compiled packages"
    )
    parser.addoption(
        "--slow", action="store_true", help="run only the longest tests, such as those that rebuild a guest"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests import several large frameworks. Searching those for garbage would take a third of the time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_ignore_collect(collection_path, config):
    """A group's run does not import the files that have none of its tests."""
    if collection_path.match("test_*.py"):
        marks = [f"mark.{group}".encode() for group in GROUPS if config.getoption(group)]
        return not all(mark in collection_path.read_bytes() for mark in marks) or None


def pytest_collection_modifyitems(config, items):
    for kind in GROUPS:
        items[:] = [item for item in items if bool(item.get_closest_marker(kind)) == config.getoption(kind)]


@pytest.fixture(scope="session", autouse=True)
def _compiled(pytestconfig):
    """So that no test's child process has to compile."""
    assert main(["prepare", "--guest", "science" if pytestconfig.getoption("science") else "default"]) == 0


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """For a new session store, of each kind."""
    is_sqlite = request.param == "sqlite"
    with Place(tmp_path / "chats.db" if is_sqlite else request.getfixturevalue("postgres").new_schema()) as place:
        yield place


@pytest.fixture
def value(sandbox):
    """Runs code that must succeed, and gives its value."""

    def run(code, **fields):
        result = sandbox.run(code, **fields)
        assert result.status == "ok", result.error
        return result.value

    return run
