"""Changes sound JSON documents in a few places, so that a case gets past the parser and reaches the checks."""

import json
import zoneinfo
from contextlib import suppress

NUMBERS = [0, 1, -1, 2, 3, 16, 17, 99, 4096, 65536, 2**20, 2**31 - 1, 2**31, 2**62, 2**63, 2**64, 2**70, -(2**63)]
NUMBERS += [0.5, 1e300, float("inf"), float("nan")]
TEXTS = ["", "a", "b", ".", "..", "../canary", "a/b", "\0", "é", "\ud800", "x" * 256, "1", "{}", "[1]", "AA=="]
OTHERS = [None, True, False, [], {}, [0], [[]], ["a"], {"a": 0}, {"$py.date": "2024-02-29"}, {"$py.set": [[]]}]
# Held in zoneinfo's cache, so that a zone's name in a case never opens a file.
ZONES = {name: zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones() - {"localtime"})}
_REMOVED = object()


def as_json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def damaged(choices, content):
    """The bytes, with a few of them replaced or the rest cut off."""
    at = choices.below(len(content) + 1)
    return content[:at] + choices.chunk(4) + content[at + choices.pick([1, 0, 4, len(content)]) :]


def in_pieces(choices, content):
    pieces = []
    while choices and content and len(pieces) < 8:
        at = 1 + choices.below(len(content))
        pieces.append(content[:at])
        content = content[at:]
    return [*pieces, content] if content else pieces


def _places(value, path=()):
    yield path, value
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from _places(value[key], (*path, key))


class Document:
    def __init__(self, value, texts=(), *, has_free_text=True):
        """`texts` mean something in this document. Without free text, every text comes from a list or the document."""
        self.value = json.loads(value if isinstance(value, bytes) else json.dumps(value))
        self._places = list(_places(self.value))
        self._texts = [*texts, *TEXTS]
        self._any = [*OTHERS, *NUMBERS, *self._texts]
        self._has_free_text = has_free_text

    def changed(self, choices, most=4):
        """Shares all that it leaves alone with `value`."""
        value = self.value
        for _ in range(choices.below(most + 1)):
            path, _ = self._places[choices.below(len(self._places))]
            # An earlier change may have taken the place away.
            with suppress(LookupError, TypeError):
                value = self._changed_at(value, path, choices)
        return None if value is _REMOVED else value

    def _changed_at(self, value, path, choices):
        if not path:
            return self._other(value, choices)
        new, copy = self._changed_at(value[path[0]], path[1:], choices), value[:] if type(value) is list else {**value}
        if new is _REMOVED:
            del copy[path[0]]
        else:
            copy[path[0]] = new
        return copy

    def _other(self, value, choices):
        """Mostly of the same type, since any other stops at the first check."""
        how, kind = choices.below(8), type(value)
        if how == 7:
            return _REMOVED
        if how == 6:
            return self._places[choices.below(len(self._places))][1]
        if how == 5 or value is None:
            return choices.pick(self._any)
        if kind is bool:
            return not value
        if kind is str:
            if how < 3 or not self._has_free_text:
                return choices.pick(self._texts)
            at = choices.below(len(value) + 1)
            return value[:at] + choices.chunk(12).decode(errors="replace") + value[at + how - 3 :]
        if kind is list:
            item = choices.pick(value) if value and how else choices.pick(self._any)
            return [*value, item] if how < 3 else [item, *value[1:]] if how == 3 else value[::-1]
        if kind is dict:
            item = choices.pick(list(value.values())) if value and how else choices.pick(self._any)
            return value | {choices.pick(self._texts): item}
        return choices.pick(NUMBERS) if how < 3 else value + choices.below(9) - 4
