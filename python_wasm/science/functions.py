"""Edits single functions of a module, by name. The rest stays unread: it has instructions that we do not know."""

from __future__ import annotations

from ..build.wasm import assemble, code
from ..build.wasm.binary import Reader, Unsupported, blob, unsigned, vector
from ..build.wasm.module import Section, Signature, encode_signature, function_names, read_signature


class Functions:
    def __init__(self, sections: list[tuple[int, Reader]]) -> None:
        by_kind = {kind: reader.data for kind, reader in sections}
        customs = (Reader(reader.data) for kind, reader in sections if kind == Section.CUSTOM)
        names = function_names(next(reader for reader in customs if reader.name() == "name"))
        self._names = names
        # Of several with one name, the last.
        self._indexes = {name: index for index, name in names.items()}
        # The module imports only functions.
        self._first = Reader(by_kind[Section.IMPORT]).unsigned()
        self._bodies = Reader(by_kind[Section.CODE]).whole_vector(Reader.blob)
        self._signatures = Reader(by_kind[Section.TYPE]).whole_vector(read_signature)
        self._declared = Reader(by_kind[Section.FUNCTION]).whole_vector(Reader.unsigned)

    def call(self, name: str) -> str:
        return f"call:{self._indexes[name]}"

    def sections(self) -> dict[int, bytes]:
        """Those that have changed."""
        return {
            Section.TYPE: vector(map(encode_signature, self._signatures)),
            Section.FUNCTION: vector(map(unsigned, self._declared)),
            Section.CODE: vector(map(blob, self._bodies)),
        }

    def add(self, name: str, signature: Signature, body: bytes) -> None:
        self._indexes[name] = self._first + len(self._bodies)
        self._declared.append(len(self._signatures))
        self._signatures.append(signature)
        self._bodies.append(body)

    def body(self, name: str) -> bytes:
        return self._bodies[self._indexes[name] - self._first]

    def set_body(self, name: str, body: bytes) -> None:
        self._bodies[self._indexes[name] - self._first] = body

    def prepend(self, name: str, text: str) -> None:
        """To every function of that name, in C or in C++."""
        places = [index - self._first for index, found in self._names.items() if found.partition("(")[0] == name]
        if not places:
            raise Unsupported(f"no function is named {name}")
        for place in places:
            code.read_locals(reader := Reader(body := self._bodies[place]))
            self._bodies[place] = body[: reader.position] + assemble.instructions(text) + body[reader.position :]

    def wrap(self, name: str, local_count: int, text: str) -> None:
        """In the text, `native` calls the function as it was, with the arguments as they are then."""
        signature = self._signatures[self._declared[self._indexes[name] - self._first]]
        self.add(native := f"native {name}", signature, self.body(name))
        calling = [*(f"get:{index}" for index in range(len(signature.parameters))), self.call(native)]
        self.set_body(name, assemble.body(local_count, text.replace("native", " ".join(calling))))

    def replace(self, name: str, old: str, new: str, *, expected: int | None = 1) -> None:
        """`old` is a run of instructions, in which `?` stands for any one. `new` has those at `{0}`, `{1}` and so on.

        With `expected=None`, any number of places but 0 will do.
        """
        body = self.body(name)
        found = list(code.instructions(body))
        meanings = [_meaning(body[start:end]) for _, start, end in found]
        wanted = [None if word == "?" else _meaning(assemble.instructions(word)) for word in old.split()]
        places = [
            first
            for first in range(len(found) - len(wanted) + 1)
            if all(item in (None, meanings[first + offset]) for offset, item in enumerate(wanted))
        ]
        if not places or expected not in (None, len(places)):
            raise Unsupported(f"{name} holds `{old}` {len(places)} times, not {expected}")
        for first in reversed(places):
            matched = found[first : first + len(wanted)]
            kept = [body[start:end] for (_, start, end), item in zip(matched, wanted, strict=True) if item is None]
            words = (kept[int(word[1:-1])] if word[0] == "{" else assemble.instructions(word) for word in new.split())
            body = body[: matched[0][1]] + b"".join(words) + body[matched[-1][2] :]
        self.set_body(name, body)


def _meaning(instruction: bytes) -> tuple[int, ...]:
    """The linker pads numbers, so one instruction has several spellings."""
    reader, opcode = Reader(instruction, 1), instruction[0]
    if opcode in code.LOADS:
        return opcode, reader.unsigned(), reader.unsigned()
    if opcode in (code.I32_CONST, code.CALL):
        return opcode, reader.signed() if opcode == code.I32_CONST else reader.unsigned()
    return tuple(instruction)
