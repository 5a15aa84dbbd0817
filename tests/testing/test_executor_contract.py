import pytest
from replicas import TOKEN, replica

from wasm_sandbox import CodeExecutionResult, ProcessExecutor, RemoteExecutor, Sandbox
from wasm_sandbox.testing import ExecutorContract, FullExecutorContract


@pytest.fixture(scope="module", params=["Sandbox", "ProcessExecutor", "RemoteExecutor"])
def executor(request):
    if request.param == "RemoteExecutor":
        with replica() as server, RemoteExecutor(server.url, token=TOKEN) as executor:
            yield executor
    else:
        with Sandbox() if request.param == "Sandbox" else ProcessExecutor(workers=2) as executor:
            yield executor


class TestExecutors(FullExecutorContract):
    pass


class DoesNothing:
    def execute(self, request):
        return CodeExecutionResult(result="[0]")


@pytest.mark.parametrize("name", [name for name in vars(ExecutorContract) if name.startswith("test_")])
def test_the_contract_fails_an_executor_that_does_nothing(name):
    with pytest.raises(AssertionError):
        getattr(ExecutorContract(), name)(DoesNothing())
