import json

import pytest

from wasm_sandbox import ProcessExecutor
from wasm_sandbox.guests import data


@pytest.mark.parametrize("value", ["Infinity", '"Infinity"', "to Infinity é", ["Infinity"], {"Infinity": 1}])
def test_the_word_infinity_is_written_as_json(value):
    assert json.loads(data.encode(value)) == value


def test_a_worker_gives_back_text_with_the_word_infinity():
    with ProcessExecutor(workers=1) as executor:
        for text in ("Infinity War", '"Infinity"'):
            result = executor.run(repr(text))
            assert (result.status, result.value) == ("ok", text)
