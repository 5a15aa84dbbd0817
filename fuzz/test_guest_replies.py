"""A guest sends any messages through its channel.

Oracle: as for imports; and a result that is accepted is JSON that the caller can encode again.
"""

import json

from harness import JSON
from hypothesis import given
from hypothesis import strategies as st
from puppet import SIZE, puppet

from python_wasm.runner import protocol

NUMBERS = {"B": [0, 1, 2, 255], "H": [1, 6, 7, 0, 65535], "I": [1, 2, 4096, SIZE - 4, 2**32 - 1], "?": [False, True]}
NUMBERS |= {"q": [0, -1, 2**63 - 1, -(2**63)], "i": [0, 1, 256, -1]}
BODIES = st.builds(
    bytes.__add__,
    st.sampled_from([b"", b"allowed", b"hidden"]),
    JSON.map(lambda value: json.dumps(value).encode())
    | st.binary(max_size=20)
    | st.sampled_from([b"{}", b"NaN", b"1e999", b"[" * 3000, b"9" * 4400, b'{"a":1,"a":2}', b"\xed\xa0\x80"]),
)


@given(st.data())
def test_guest_replies(data):
    with puppet() as guest:
        guest.memory.write(4096, data.draw(st.binary(min_size=4, max_size=8)))
        for operation in data.draw(st.lists(st.sampled_from(list(protocol.HEADERS)), min_size=1, max_size=12)):
            header = protocol.HEADERS[operation]
            message = header.pack(operation, *(data.draw(st.sampled_from(NUMBERS[code])) for code in header.format[2:]))
            message = (message + data.draw(BODIES))[: data.draw(st.sampled_from([None, None, None, 0, 3]))]
            guest.memory.write(8192, message)
            guest.call(("$root", "call"), 8192, len(message), 64)
        if ending := guest.channel._outcome:
            assert (ending.status == "ok") == (not ending.error)
            json.dumps([ending.value, ending.error], allow_nan=False, ensure_ascii=False).encode()
