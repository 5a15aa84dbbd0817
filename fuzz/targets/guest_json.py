"""Any bytes as the JSON of a result or of a tool's arguments.

Oracle: the host takes what Python's own `json` takes, as the same value, but for the forms that it is documented to refuse.
The count that bounds the work of parsing is never too low. What was parsed can be written again without a change.
"""

import json

from wasm_sandbox.guests import data as host

COVERS = ["wasm_sandbox/guests/data.py"]
FAULTS = [
    ("wasm_sandbox/guests/data.py", r"""data.replace(b"\\\\", b"").replace""", "data.replace"),
    ("wasm_sandbox/guests/data.py", "from_json(data, allow_inf_nan=False", "from_json(data, allow_inf_nan=True"),
    ("wasm_sandbox/guests/data.py", 'if encoded.find(b"Infinity") >= 0', "if False"),
]
WORDS = [
    *'{}[],:"',
    "\\\\",
    '\\"',
    "\\u00e9",
    "\\ud800",
    "\\udc00",
    "null",
    "true",
    "NaN",
    "Infinity",
    "e999",
    "-0.0",
    "é",
]
LONGEST, QUICK_CASES = 64, 5000


def seeds():
    texts = [
        '{"a":[1,2.5,null],"a":{"b":"c"}}',
        '["a,\\"[","\\\\b",[[],{}],true]',
        '"\\ud83d\\ude00"',
        "-12e3",
        "[1e9,0]",
    ]
    return [text.encode() for text in (*texts, "9" * 30, '["a","b","c","d","e","f","g"]')]


def _no_constant(name):
    raise ValueError(name)


def _no_surrogate(pairs):
    json.dumps(pairs, ensure_ascii=False).encode()
    return dict(pairs)


_decode = json.JSONDecoder(parse_constant=_no_constant, object_pairs_hook=_no_surrogate).decode


def _inner_values(value):
    if type(value) is dict:
        value = list(value.values())
    return len(value) + sum(map(_inner_values, value)) if type(value) is list else 0


def check(data):
    try:
        expected = _decode(data.decode())
        text = json.dumps(expected, ensure_ascii=False).encode()
    except ValueError:
        text = None
    try:
        value = host.parse(data)
    except ValueError:
        assert text is None, "sound JSON was refused"
        return
    assert text is not None and repr(value) == repr(expected)
    count = _inner_values(value)
    for limit in (0, 2, 5, 1000):
        assert host.count_values(data, limit) >= min(count, limit + 1)
    try:
        again = host.encode(value)
    except ValueError:
        assert b"Infinity" in text
    else:
        assert repr(_decode(again.decode())) == repr(value)
