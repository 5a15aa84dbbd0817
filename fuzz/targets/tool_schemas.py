"""A tool with any JSON Schema, called with any arguments.

Oracle: the schema is refused with a UsageError, or its stub compiles and the tool is entered only with arguments that the
`jsonschema` package, another implementation, finds valid. What that finds valid is refused only for an unnamed argument.
No reference is fetched: the only address in any schema is a listener of ours, which nobody may call.
"""

import atexit
import json
import socket
from contextlib import suppress

import jsonschema
from choices import Choices, NoCase, random_inputs

from targets._stand_ins import NO_DEADLINE
from wasm_sandbox import Limits, Tool, UsageError
from wasm_sandbox.tools.catalogue import Catalogue
from wasm_sandbox.tools.gate import Gate
from wasm_sandbox.tools.tool import index_tools

COVERS = [f"wasm_sandbox/tools/{name}.py" for name in ("validation/schemas", "validation/shapes", "stubs")]
_FETCH = (
    "lambda url: __import__('socket').create_connection(('127.0.0.1', int(url.split(':')[2].split('/')[0]))) and {}"
)
FAULTS = [
    ("wasm_sandbox/tools/validation/schemas.py", "self._validator.validate(instance)", "pass"),
    ("wasm_sandbox/tools/validation/schemas.py", "offline=True", f"retriever={_FETCH}"),
    ("wasm_sandbox/tools/validation/shapes.py", '= ("allOf", "anyOf", "oneOf")', '= ("anyOf", "oneOf")'),
]
LONGEST, QUICK_CASES = 40, 500

_LISTENER = socket.create_server(("127.0.0.1", 0))
_LISTENER.setblocking(False)
atexit.register(_LISTENER.close)
_REMOTE = f"http://127.0.0.1:{_LISTENER.getsockname()[1]}/schema"
_LIMITS, _NAMES = Limits(), ("n", "m", "class", "a b")
_SCALARS = (1, "a", None, True, 0, -1, 2.5, 1.0, 2**70, "", "ab", '"""\\\n', "é")
_INFINITY = {"$py.float": "inf"}
_TYPES = ("integer", "string", "object", "array", "number", "boolean", "null", ["string", "null"])
_FIXED = {
    "type": _TYPES,
    "$ref": ("#/$defs/d", "#/$defs/d", "#", "#/properties/n", "#/none", _REMOTE),
    "required": (["n"], ["m"], ["n", "class"], []),
    "pattern": ("^a", "^(a+)+$", "("),
    "minimum": (0, 2),
    "maxLength": (1,),
    "description": ("Text.", '"""\\', "a\nb\0"),
}
_OF_VALUES = ("const", "default", "enum")
_OF_ONE = ("items", "not", "additionalProperties", "if", "then", "else")
_OF_MANY = ("allOf", "anyOf", "oneOf", "prefixItems")
_KEYWORDS = (*_FIXED, "type", "type", "properties", "properties", *_OF_VALUES, *_OF_ONE, *_OF_MANY)


def seeds():
    return random_inputs(200, LONGEST)


def _value(choices, depth=0):
    kind = choices.below(6) if depth < 2 else 0
    if kind == 4:
        return [_value(choices, depth + 1) for _ in range(choices.below(3))]
    if kind == 5:
        return {choices.pick(_NAMES): _value(choices, depth + 1) for _ in range(choices.below(3))}
    return choices.pick(_SCALARS)


def _keyword(choices, keyword, depth):
    if keyword not in ("$ref", "description") and choices.one_in(32):
        return _value(choices)
    if keyword in _FIXED:
        return choices.pick(_FIXED[keyword])
    if keyword in _OF_VALUES:
        return [_value(choices), 1] if keyword == "enum" else _value(choices)
    if keyword in _OF_ONE:
        return _schema(choices, depth + 1)
    if keyword in _OF_MANY:
        return [_schema(choices, depth + 1) for _ in range(1 + choices.flag())]
    return {choices.pick(_NAMES): _schema(choices, depth + 1)}


def _schema(choices, depth):
    count = choices.pick((0, 1, 1, 1, 2, 2, True, False)) if depth < 4 else 0
    if type(count) is bool:
        return count
    return {(keyword := choices.pick(_KEYWORDS)): _keyword(choices, keyword, depth) for _ in range(count)}


def _follow(validator, reference, instance, _):
    # A schema that refers to nothing, or to itself without end, has no meaning.
    if not _targets or _targets[-1].get(reference) is None:
        raise NoCase
    return validator.descend(instance, _targets.pop()[reference])


# What each reference means, once for each that may still be followed.
_targets = []
_OtherValidator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"$ref": _follow})


def _is_valid(schema, arguments):
    _targets[:] = [
        {"#": schema, "#/$defs/d": schema["$defs"]["d"], "#/properties/n": schema["properties"].get("n")}
    ] * 20
    return _OtherValidator(schema).is_valid(arguments)


def _names(schema, root, depth=0):
    """Of the arguments that the schema names for all calls."""
    if not isinstance(schema, dict) or depth > 4:
        return set()
    inner = [*schema.get("allOf", ()), root["$defs"]["d"] if schema.get("$ref") == "#/$defs/d" else None]
    return set(schema.get("properties", ())).union(*(_names(part, root, depth + 1) for part in inner))


def _call(tool, arguments):
    catalogue, as_json = Catalogue(index_tools([tool]), None, None, None), json.dumps(arguments).encode()
    compile(catalogue.listing.stubs("json"), "stubs", "exec")
    json.loads(catalogue.listing.helpers("json", with_search=False))
    gate = Gate(catalogue, _LIMITS, None, NO_DEADLINE, "json", "run")
    gate.carry_out(invocation := gate.admit("tool", as_json, gate.weigh(as_json), None))
    assert invocation.outcome == "ok" or invocation.error.startswith("Invalid arguments"), invocation.error
    return invocation


def _function(**arguments):
    return repr(arguments)


def check(data):
    choices = Choices(data)
    arguments = {choices.pick(_NAMES): _value(choices) for _ in range(choices.pick((1, 1, 1, 0, 2)))}
    sent = arguments
    if choices.one_in(8):
        sent, arguments = {**arguments, "n": _INFINITY}, {**arguments, "n": float("inf")}
    schema = {"properties": {"n": _schema(choices, 1)}, "$defs": {"d": _schema(choices, 1)}}
    schema |= {keyword: _keyword(choices, keyword, 0) for keyword in map(choices.pick, [_KEYWORDS] * choices.below(3))}
    try:
        tool = Tool(_function, name="tool", schema=schema, returns=choices.pick((None, schema)))
    except UsageError:
        tool = None
    with suppress(BlockingIOError), _LISTENER.accept()[0]:
        raise AssertionError("a reference was fetched")
    if tool is None:
        return
    invocation = _call(tool, sent)
    if invocation.outcome == "ok":
        assert json.loads(invocation.answer) == repr(arguments)
        assert _is_valid(schema, arguments), f"{schema} took {arguments}"
    elif arguments.keys() <= _names(schema, schema):
        assert not _is_valid(schema, arguments), f"{schema} refused {arguments}: {invocation.error}"
