"""Every executor's sessions, in memory and in a store, against the one contract."""

import pytest
from replicas import TOKEN, replica

from wasm_sandbox import ProcessExecutor, RemoteExecutor, Sandbox, SessionStore
from wasm_sandbox.testing import SessionContract, StoredSessionContract


class TestSandbox(SessionContract):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls):
        with Sandbox() as sandbox:
            yield sandbox


class TestSandboxOnSQLite(StoredSessionContract):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls, tmp_path_factory):
        with Sandbox(store=tmp_path_factory.mktemp("store") / "chats.db") as sandbox:
            yield sandbox


class TestSandboxOnPostgres(StoredSessionContract):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls, postgres):
        with SessionStore(postgres.new_database()) as store, Sandbox(store=store) as sandbox:
            yield sandbox


class TestProcesses(SessionContract):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls):
        with ProcessExecutor(workers=2) as executor:
            yield executor


class TestProcessesOnSQLite(StoredSessionContract):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls, tmp_path_factory):
        with ProcessExecutor(workers=2, store=tmp_path_factory.mktemp("store") / "chats.db") as executor:
            yield executor


class OnAServer:
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls, tmp_path_factory):
        with (
            replica("--store", tmp_path_factory.mktemp("store") / "chats.db") as server,
            RemoteExecutor(server.url, token=TOKEN) as executor,
        ):
            yield executor


class TestRemoteWithNoIds(OnAServer, SessionContract):
    pass


class TestRemote(OnAServer, StoredSessionContract):
    pass
