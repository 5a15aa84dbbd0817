"""Writes the library that stands between adapted modules and the guest: `bridge.wat`, and stand-ins for the rest."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from string import Template

from ..build.wasm.binary import Unsupported
from ..build.wasm.module import I32, I64, Kind, Signature, parse_module
from . import symbols, tools

_PREFIX = "emscripten:"
_TYPE_NAMES = {I32: "i32", I64: "i64", 0x7D: "f32", 0x7C: "f64", 0x7B: "v128"}
_MOST_STAND_INS = 5000
# The messages that `bridge.wat` has names for.
_BRIDGE_STOPS = {
    "long_double": "formatted a long double, which the sandbox cannot do for it",
    "deadlock": "waited for a lock that it holds itself",
    "no_memory": "ran out of memory",
    "sysconf": "asked sysconf for a setting that the sandbox does not have",
}


class _Source(Template):
    # WebAssembly's text format has its own use for the dollar sign.
    delimiter = "%%"


class Support:
    def __init__(self) -> None:
        self._stand_ins: dict[tuple[str, Signature], tuple[str, str]] = {}

    def provide(self, symbol: str, signature: Signature | None) -> str:
        """Returns the name to import it by. There is no signature if a module only takes the function's address."""
        if symbol in (bridged := _bridged()):
            if signature not in (None, bridged[symbol]):
                raise Unsupported(f"it declares {symbol} with the wrong arguments")
            return _PREFIX + symbol
        if len(self._stand_ins) >= _MOST_STAND_INS:
            raise Unsupported(f"more than {_MOST_STAND_INS:,} functions that the guest lacks are needed")
        signature = signature or Signature(b"", b"")
        if not {*signature.parameters, *signature.results} <= _TYPE_NAMES.keys():
            raise Unsupported(f"it passes JavaScript objects to {symbol!r}")
        export = f"{_PREFIX}missing{len(self._stand_ins)}"
        return self._stand_ins.setdefault((symbol, signature), (export, symbols.why_it_stops(symbol)))[0]

    def library(self) -> bytes:
        messages = bytearray()

        def stop(reason: str) -> str:
            message = f"A package's compiled code {reason}\n".encode()
            messages.extend(message)
            return f"(call $bridge.stop (i32.const {len(messages) - len(message)}) (i32.const {len(message)}))"

        stops = {f"stop_{key}": stop(reason) for key, reason in _BRIDGE_STOPS.items()}
        functions = [_printf(symbol, *target) for symbol, target in symbols.PRINTF.items()]
        functions += [
            f'(func (export "{export}") {_type(signature)} {stop(reason)} unreachable)'
            for (_, signature), (export, reason) in self._stand_ins.items()
        ]
        imports = [
            f'(import "env" "{target}" (func ${target} {_type(_printf_signature(before))}))'
            for target, before in sorted(set(symbols.PRINTF.values()))
        ]
        source = _Source(Path(__file__).with_name("bridge.wat").read_text()).substitute(
            stops,
            imports="\n".join(imports),
            functions="\n".join(functions),
            messages="".join(f"\\{byte:02x}" for byte in messages),
            message_bytes=len(messages),
        )
        return tools.assemble(source)


@cache
def _bridged() -> dict[str, Signature]:
    module = parse_module(Support().library())
    first = len(module.imported(Kind.FUNCTION))
    return {
        export.removeprefix(_PREFIX): module.functions[index - first].signature
        for export, (_, index) in module.exports.items()
        if export.startswith(_PREFIX)
    }


def _printf(symbol: str, target: str, before: int) -> str:
    arguments = " ".join(f"(local.get {index})" for index in range(before + 2))
    body = f"(call $bridge.check_format (local.get {before})) (call ${target} {arguments})"
    return f'(func (export "{_PREFIX}{symbol}") {_type(_printf_signature(before))} {body})'


def _printf_signature(before: int) -> Signature:
    """After the format comes the address of the other arguments."""
    return Signature(bytes([I32] * (before + 2)), bytes([I32]))


def _type(signature: Signature) -> str:
    parameters, results = (" ".join(_TYPE_NAMES[kind] for kind in kinds) for kinds in signature)
    return f"(param {parameters}) (result {results})"
