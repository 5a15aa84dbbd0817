"""Values of every type that can cross, and JSON with forged tags.

Oracle: a value comes back exactly, with its type, unless two keys that look the same have it refused. Forged JSON gives
ValueError, or only the types that the run's mode allows, within their bounds; and the host can show that value, store
it, and read it back the same.
"""

import datetime as dt
import json
import struct
from collections import namedtuple
from decimal import Decimal
from uuid import UUID

from choices import Choices, random_inputs

from python_wasm.runner.values import BYTES, EXACT, FLOATS, NOT_UTF8, PLAIN, NotData
from python_wasm.runner.values.encode import to_json
from targets._documents import NUMBERS, ZONES, as_json
from wasm_sandbox.guests import data as guest_data

DECODE, ENCODE, TAGS = (f"python_wasm/runner/values/{name}.py" for name in ("decode", "encode", "tags"))
COVERS = [DECODE, ENCODE, TAGS, "wasm_sandbox/guests/data.py"]
FAULTS = [
    (DECODE, "if not self._keep & bits or type(content)", "if type(content)"),
    (DECODE, "(TypeError, LookupError, ArithmeticError)", "(TypeError, LookupError)"),
    (DECODE, ".replace(fold=fold)", ""),
    (ENCODE, "if keep and len(data) == 1 and next(iter(data)).startswith(TAG):", "if False:"),
]
LONGEST = 32
_JSON = {type(None), bool, int, float, str, list, dict}
_ALL_ELSE = {bytearray, tuple, set, frozenset, dt.date, dt.time, dt.datetime, dt.timedelta, Decimal, UUID}
ALLOWED = {EXACT: _JSON | _ALL_ELSE | {bytes}, FLOATS: _JSON, FLOATS | BYTES: _JSON | {bytes}, PLAIN: _JSON}
ALLOWED[FLOATS | NOT_UTF8] = _JSON | {bytes}
MODES = [EXACT, EXACT, *ALLOWED]
Row = namedtuple("Row", "a b")
_TIME_ZONES = [None, dt.UTC, dt.timezone(dt.timedelta(seconds=-3661)), ZONES["Europe/Paris"], ZONES["Asia/Kathmandu"]]
_TEXTS = ["", "a", "1", "$py.date", "$py.", "nan", '"$py.', "é\0"]
# Each tag, with contents that are sound or nearly so.
FORGERIES = {
    "float": ["nan", "-inf", "1_0", " 1"],
    "utf8": ["é", "\0"],
    "bytes": ["/w==", "AA", "é"],
    "bytearray": ["YQ==", "="],
    "date": ["2024-02-29", "0001-01-01", "2024W011"],
    "time": ["12:00:00.5", "23:59+23:59", "24:00"],
    "datetime": ["2024-10-27T02:30+01:00", "0001-01-01T00:00+23:59", "9999-12-31T23:59:59-01:00", "2024-01-01"],
    "decimal": ["1.50", "sNaN", "-Infinity", "1e4299", "1e4300", "0e-9999", "1e" + "9" * 30, "NaN12"],
    "uuid": ["0" * 32, "urn:uuid:" + "f" * 32, "-" + "1" * 31],
    "unknown": [""],
}
_FORGED_NAMES, _CONTAINERS = list(FORGERIES), ["row", "tuple", "set", "frozenset", "dict", "timedelta"]
_FORGED_SCALARS = [None, True, *NUMBERS[:-2], *_TEXTS]


def seeds():
    return [*random_inputs(150, LONGEST), *random_inputs(10, 7)]


def _time(choices):
    hour, fraction = choices.below(24), choices.pick([0, 1, 999_999])
    return dt.time(hour, 30, 0, fraction, choices.pick(_TIME_ZONES), fold=choices.below(2))


def _date(choices):
    return choices.pick([dt.date(2024, 10, 27), dt.date(2024, 3, 31), dt.date.min, dt.date.max])


SCALARS = [
    lambda choices: choices.pick([None, True, False, 0, 1, -(2**70)]),
    lambda choices: choices.pick(_TEXTS),
    lambda choices: choices.chunk(6).decode(errors="replace"),
    lambda choices: choices.chunk(6),
    lambda choices: struct.unpack(">d", choices.take(3).ljust(8, b"\0"))[0],
    lambda choices: Decimal(choices.pick(["1.50", "-0", "NaN", "-Infinity", "1E+4299", "0.1"])),
    lambda choices: UUID(int=choices.byte()),
    lambda choices: choices.pick([dt.timedelta.min, dt.timedelta.max, dt.timedelta(microseconds=-1)]),
    lambda choices: dt.datetime.combine(_date(choices), _time(choices)),
    _date,
    _time,
]


def value_from(choices, room, *, is_key=False):
    kind = choices.below(6 if is_key else 11) if room else 0
    if kind < 3:
        return choices.pick(SCALARS)(choices)
    if kind == 5:
        return Row(value_from(choices, room - 1, is_key=is_key), None)
    if kind == 6:
        return bytearray(choices.chunk(4))
    make = {3: tuple, 4: frozenset, 7: set, 8: list}.get(kind, dict)
    are_keys = is_key or make in (frozenset, set, dict)
    items = [value_from(choices, room - 1, is_key=are_keys) for _ in range(choices.below(4))]
    return {key: value_from(choices, room - 1) for key in items} if make is dict else make(items)


def forged(choices, room):
    kind = choices.below(6) if room else 0
    if kind == 0:
        return choices.pick(_FORGED_SCALARS)
    if kind < 3:
        text = choices.pick(FORGERIES[name := choices.pick(_FORGED_NAMES)])
        if kind == 2:
            at = choices.below(len(text) + 1)
            text = text[:at] + choices.chunk(3).decode(errors="replace") + text[at + 1 :]
        if name in ("time", "datetime"):
            zone = choices.pick([None, "Europe/Paris", "UTC", "No/Where", 1, []])
            return {f"$py.{name}": [text, zone, choices.pick([0, 1, 2, None])]}
        return {f"$py.{name}": text}
    items = [forged(choices, room - 1) for _ in range(choices.pick([1, 2, 0, 3, 4, 10]))]
    if kind == 3:
        return dict(zip(_TEXTS[3:], items, strict=False)) if choices.flag() else items
    return {f"$py.{choices.pick(_CONTAINERS)}": items[0] if items and choices.one_in(16) else items}


def described(value, allowed):
    """Equal for two values only if they are the same in type and in every detail."""
    kind = tuple if type(value) is Row else type(value)
    assert kind in allowed, kind
    if kind is dict:
        return kind, [(described(key, allowed), described(item, allowed)) for key, item in value.items()]
    if kind in (list, tuple):
        return kind, [described(item, allowed) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(described(item, allowed)) for item in value)
    assert kind is not Decimal or abs(value.adjusted()) < 4300
    return kind, repr(value)


def check(data):
    choices = Choices(data)
    if choices.flag():
        value = value_from(choices, 3)
        try:
            text = to_json(value, EXACT)
        except NotData as error:
            # Such as two Decimal NaNs, which differ only by being two.
            assert "would become the same" in str(error)
            assert "NaN" in repr(value) or "ZoneInfo" in repr(value)
            return
        assert described(guest_data.read(text, EXACT), ALLOWED[EXACT]) == described(value, ALLOWED[EXACT])
        return
    keep, tree = choices.pick(MODES), forged(choices, 3)
    # These are slow, so only the shortest inputs have them.
    if len(data) < 8:
        tree = choices.pick([tree, [tree, 10**4299]])
        for _ in range(choices.pick([0, 96, 99, 150])):
            tree = [tree]
    try:
        value, _ = guest_data.read_result(as_json(tree), keep)
    except ValueError:
        return
    before = described(value, ALLOWED[keep])
    json.dumps(guest_data.as_plain(value), allow_nan=False)
    try:
        stored = to_json(value, EXACT)
    except NotData:  # it is deeper, or its number larger, than a sound guest sends
        json.dumps(guest_data.as_tagged(value), allow_nan=False)
    else:
        assert described(guest_data.read(stored, EXACT), ALLOWED[keep]) == before
