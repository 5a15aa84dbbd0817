import json

import pytest

from wasm_sandbox import CodeExecutionRequest
from wasm_sandbox.guests import data
from wasm_sandbox.remote import ProcessExecutor


@pytest.mark.parametrize("value", ["Infinity", '"Infinity"', "to Infinity é", ["Infinity"], {"Infinity": 1}])
def test_the_word_infinity_is_written_as_json(value):
    assert json.loads(data.encode(value)) == value


def test_a_worker_gives_back_text_with_the_word_infinity():
    with ProcessExecutor() as executor:
        for text in ("Infinity War", '"Infinity"'):
            result = executor.execute(CodeExecutionRequest(repr(text)))
            assert (result.status, result.value) == ("ok", text)
