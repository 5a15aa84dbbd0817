"""Bytes written to stdout in pieces, under any limit, with and without a listener, and after a pause.

Oracle: how the bytes were divided makes no difference. Text that fits is kept whole. Otherwise its start and its end are
kept, within the limit, and a notice counts the rest exactly. What a listener hears adds up to the final text.
"""

import re

from choices import Choices, random_inputs

from wasm_sandbox.system.output import Output

COVERS = ["wasm_sandbox/system/output.py"]
FAULTS = [
    ("wasm_sandbox/system/output.py", "self._dropped += excess", "pass"),
    ("wasm_sandbox/system/output.py", "self._decoder.decode(head)", 'head.decode(errors="replace")'),
]
WORDS = ["é", "€", "😀"]
LONGEST, QUICK_CASES = 160, 3000
_NOTICE = re.compile(r"\n\[\.\.\. (\d+) bytes cut \.\.\.\]\n")


def seeds():
    return [*random_inputs(20, LONGEST), b"\x78\0\0\3\7\x40" + "aé€😀".encode() * 15]


def check(data):
    choices, heard = Choices(data), []
    limit, is_listened_to, skip = choices.below(140), choices.flag(), choices.pick((0, 0, 0, 1, 9))
    sizes, written = choices.take(3), choices.rest()
    output, at = Output(limit, heard.append if is_listened_to else None, skip), 0
    for size in (*sizes, len(written)):
        output.write(written[at : at + size])
        at += size
    text, new = output.finish(), written[skip:]
    whole = Output(limit)
    whole.write(new)
    assert text == whole.finish()
    assert output.written == len(written) and output.truncated == (len(new) > limit)
    assert not is_listened_to or "".join(heard) == text
    if len(new) <= limit:
        assert text == new.decode(errors="replace")
    elif new.isascii() and b"[" not in new:
        head, *notice, tail = (
            _NOTICE.split(text) if "[" in text else (text[: limit - limit // 2], text[limit - limit // 2 :])
        )
        assert len(text) == limit or (notice and len(text) < limit)
        assert new.decode().startswith(head) and new.decode().endswith(tail)
        assert not notice or len(head) + int(notice[0]) + len(tail) == len(new)
    else:
        assert len(text) <= limit
