import json

import pytest
from servers import serving

from wasm_sandbox import RemoteExecutor, SetupError, UsageError
from wasm_sandbox.remote.protocol.messages import FROM_HOST, decode

RESULT = {"kind": "result", "status": "ok", "value": "", "explicit": False, "stdout": "", "stderr": "", "files": {}}
RESULT |= {"truncated": False, "error": None, "exit_code": 0, "recording": None}


@pytest.mark.parametrize("seconds", [float("nan"), float("inf")])
def test_a_host_cannot_put_a_number_that_json_lacks_into_a_result(seconds):
    assert decode(json.dumps(RESULT | {"usage": {"seconds": 1.5}}).encode(), FROM_HOST).usage.seconds == 1.5
    with pytest.raises(UsageError, match="finite"):
        decode(json.dumps(RESULT | {"usage": {"seconds": seconds}}).encode(), FROM_HOST)


def test_a_server_of_another_kind_is_not_taken_for_the_callers_mistake():
    with (
        serving(lambda request: request.reply(body="<html>")) as server,
        RemoteExecutor(server.url, token="t" * 32) as executor,
        pytest.raises(SetupError, match="does not answer as a sandbox server does"),
    ):
        executor.describe()
