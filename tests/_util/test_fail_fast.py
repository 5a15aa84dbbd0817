"""A document with thousands of problems costs about as much as one with a single problem."""

import json
import tracemalloc

import pytest
from pydantic import TypeAdapter, ValidationError

from wasm_sandbox import UsageError
from wasm_sandbox._util.fail_fast import validate_json
from wasm_sandbox.contract import ExecutorInfo
from wasm_sandbox.limits import DEFAULTS
from wasm_sandbox.remote.protocol.messages import FROM_CALLER, FROM_HOST, Result, decode, encode
from wasm_sandbox.remote.protocol.session_bodies import SessionInfo
from wasm_sandbox.remote.server.bodies import RunRequest, read_request
from wasm_sandbox.sessions import saved
from wasm_sandbox.sessions.history import Turn
from wasm_sandbox.system.frozen import Layout

ZEROS, NAMES = [0] * 500, {f"name{number}": [] for number in range(500)}


@pytest.mark.parametrize("values", [1, 100_000], ids=["from JSON", "parsed first"])
@pytest.mark.parametrize(
    ("kind", "document"),
    [
        (FROM_CALLER, {"kind": "start", "mounts": ZEROS, "files": NAMES, "limits": NAMES}),
        (FROM_CALLER, {"kind": "start", "session": {"resumes": ZEROS, "loan": {"guest": ["", NAMES, NAMES]}}}),
        (FROM_HOST, {"kind": "result", "exception": {"frames": ZEROS}, "held": ZEROS, "files": NAMES}),
        (TypeAdapter(RunRequest), {"files": NAMES}),
        (TypeAdapter(SessionInfo), {"paused": {"pending": ZEROS, "limits": NAMES}}),
        (TypeAdapter(list[Turn]), ZEROS),
        (TypeAdapter(ExecutorInfo), {"languages": ZEROS, "mounts": NAMES}),
        (TypeAdapter(Layout), [ZEROS, ZEROS, {"3": [0, True, True, 0, ZEROS, ZEROS, True]}, NAMES, NAMES, 3, 3]),
        (TypeAdapter(Layout), [[], [], {" " * 1000 + "3": NAMES}, {}, {}, 3, 3]),
    ],
)
def test_only_the_first_bad_item_of_a_collection_is_a_problem(kind, document, values):
    with pytest.raises(ValidationError) as raised:
        validate_json(kind, json.dumps(document).encode(), values)
    assert raised.value.error_count() < 30


def test_a_saved_session_is_read_that_way():
    with pytest.raises(ValidationError) as raised:
        saved.from_json(Layout, json.dumps([ZEROS, [], {}, {}, {}, 3, 3]).encode(), DEFAULTS)
    assert raised.value.error_count() == 1


def test_many_unknown_fields_are_counted_and_not_spelled_out():
    with pytest.raises(UsageError, match=r"^body: 500 fields are unknown or wrong$"):
        read_request(json.dumps({"code": "1"} | NAMES).encode(), DEFAULTS)


def test_a_message_is_not_copied_for_each_field_that_it_lacks():
    def peak(read):
        tracemalloc.start()
        try:
            read(json.dumps({"kind": "start", "other": [[]] * 20_000}).encode())
        except UsageError:
            pass
        finally:
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    assert peak(lambda text: decode(text, FROM_CALLER)) < 3 * peak(json.loads)


def test_a_message_with_many_values_arrives_whole():
    files = {f"file{number}": bytes([number % 256]) for number in range(11_000)}
    texts = dict.fromkeys(("stdout", "stderr"), "")
    unset = dict.fromkeys(("error", "exit_code", "recording"))
    sent = Result(status="ok", value=b"1", explicit=True, truncated=False, files=files, usage={}, **texts, **unset)
    assert decode(encode(sent), FROM_HOST) == sent
    with pytest.raises(UsageError, match="Invalid JSON"):
        decode(encode(sent)[:-1], FROM_HOST)
