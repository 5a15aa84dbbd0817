import json

import pytest

from wasm_sandbox import UsageError
from wasm_sandbox.remote.protocol.messages import FROM_HOST, decode

RESULT = {"kind": "result", "status": "ok", "value": "", "explicit": False, "stdout": "", "stderr": "", "files": {}}
RESULT |= {"truncated": False, "error": None, "exit_code": 0, "recording": None}


@pytest.mark.parametrize("seconds", [float("nan"), float("inf")])
def test_a_host_cannot_put_a_number_that_json_lacks_into_a_result(seconds):
    assert decode(json.dumps(RESULT | {"usage": {"seconds": 1.5}}).encode(), FROM_HOST).usage.seconds == 1.5
    with pytest.raises(UsageError, match="finite"):
        decode(json.dumps(RESULT | {"usage": {"seconds": seconds}}).encode(), FROM_HOST)
