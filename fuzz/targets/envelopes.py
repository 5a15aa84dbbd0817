"""The outside of all saved data: sealed parts that are then changed, and any bytes under a valid checksum or signature.

Oracle: parts come back exactly; changed bytes, another key or another kind give LoadError; and what does open is
exactly what sealing its parts gives, so no byte goes unread.
"""

import hashlib
import hmac

from choices import Choices, random_inputs

from targets._documents import damaged
from wasm_sandbox import LoadError
from wasm_sandbox._util.envelope import seal, unseal

FILE = "wasm_sandbox/_util/envelope.py"
COVERS = [FILE]
FAULTS = [
    (FILE, "if position != len(body) or not parts:", "if not parts:"),
    (FILE, "hasher.digest(), view[-_DIGEST_BYTES:]", "hasher.digest()[:-1], view[-_DIGEST_BYTES:-1]"),
]
LONGEST = 64
MAGIC, KEYS = b"WSBXTEST", [None, b"key", "other key"]


def seeds():
    return random_inputs(30, LONGEST)


def opened(sealed, key, magic=MAGIC):
    try:
        return [bytes(part) for part in unseal(sealed, magic, 1, key, "test")]
    except LoadError:
        return None


def check(data):
    choices = Choices(data)
    key, parts = choices.pick(KEYS), [choices.chunk(9) for _ in range(1 + choices.below(3))]
    sealed = seal(MAGIC, 1, parts, key)
    match choices.below(3):
        case 0:
            other_key, magic = choices.pick(KEYS), choices.pick([MAGIC, b"WSBXELSE"])
            assert opened(sealed, other_key, magic) == (parts if (other_key, magic) == (key, MAGIC) else None)
        case 1:
            changed = damaged(choices, sealed)
            assert opened(changed, key) == (parts if changed == sealed else None)
        case 2:
            start, body = sealed[:11], sealed[11:-32]
            body = start + damaged(choices, body)
            secret = key.encode() if isinstance(key, str) else key
            forged = body + (hmac.digest(secret, body, "sha256") if key else hashlib.sha256(body).digest())
            assert (found := opened(forged, key)) is None or seal(MAGIC, 1, found, key) == forged
