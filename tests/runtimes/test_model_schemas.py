"""Tools' schemas go out in a form that providers accept."""

import copy
import json

import jsonschema_rs
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from model_servers import Refusal, anthropic_server, chat, chat_call, claude, in_turn, openai_server, text, tool_use

from runtimes import Agent, AnthropicMessages, OpenAIChat
from runtimes.models.wire import object_schema
from wasm_sandbox import Tool

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "array", "prefixItems": [NUMBER, TEXT], "minItems": 2, "maxItems": 2}


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def is_refused(schema):
    has_tuple = any(mark in json.dumps(schema) for mark in ('"prefixItems":', '"items": ['))
    return has_tuple or schema["type"] != "object" or bool(schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"})


@pytest.mark.parametrize("client", [OpenAIChat, AnthropicMessages])
def test_the_server_accepts_the_schema_and_the_gate_checks_the_original(client):
    original = {"type": "object", "oneOf": [having(city=TEXT, country=TEXT), having(point=PAIR)]}
    made = []
    if client is OpenAIChat:
        serve, replies = openai_server, in_turn(chat(tool_calls=[chat_call()]), chat("done"))
    else:
        serve, replies = anthropic_server, in_turn(claude(tool_use()), claude(text("done")))

    def answer(body, _):
        (spec,) = body["tools"]
        if is_refused(schema := spec.get("input_schema") or spec["function"]["parameters"]):
            raise Refusal("input_schema does not support oneOf, allOf, or anyOf at the top level")
        assert jsonschema_rs.is_valid(schema, {"city": "Oslo"})
        assert schema["description"] == "Give city and country, or point."
        return replies()

    weather = Tool(lambda **arguments: made.append(arguments), name="weather", schema=original)
    with serve(answer) as server:
        result = Agent(client("m", base_url=server.url, api_key=""), tools=[weather]).run("q")
    assert (result.output, made) == ("done", [])
    assert "TOOL_ERROR" in json.dumps(server.bodies[1])


def test_names_data_and_definitions_stay():
    lookalike = {"prefixItems": [1], "items": [2]}
    properties = {"anyOf": TEXT, "prefixItems": TEXT, "items": {"default": lookalike}, "at": {"$ref": "#/$defs/P"}}
    sent = object_schema(having(**properties) | {"$defs": {"P": PAIR}})
    assert sent["properties"] == properties
    assert sent["$defs"]["P"] == {
        "type": "array",
        "items": {"anyOf": [NUMBER, TEXT]},
        "minItems": 2,
        "maxItems": 2,
        "description": 'The items, in order: [{"type": "integer"}, {"type": "string"}]',
    }
    assert object_schema(plain := having(a={"oneOf": [NUMBER, TEXT]})) == plain


def test_the_older_tuple_and_pointers_into_what_moved():
    pair = {"type": "array", "items": [NUMBER, NUMBER], "additionalItems": False}
    sent = object_schema({"allOf": [having(a=pair, b={"$ref": "#/allOf/0/properties/a/items/1"})]})
    assert sent["properties"]["a"] == {"type": "array", "items": NUMBER, "maxItems": 2}
    assert [jsonschema_rs.is_valid(sent, {"a": [1, 2], "b": b}) for b in (1, "x")] == [True, False]


def test_a_reference_at_the_top_that_leads_back_to_itself():
    node = having(next={"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]})
    assert object_schema({"$ref": "#/$defs/Node", "$defs": {"Node": node}}) == node | {"$defs": {"Node": node}}
    assert object_schema({"anyOf": [{"$ref": "#"}]})["properties"] == {}


def combined(inner):
    some = st.lists(inner, min_size=1, max_size=2)
    keyword = st.one_of(
        st.tuples(st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"]), some),
        st.tuples(st.sampled_from(["not", "if", "then", "else", "items", "additionalProperties"]), inner),
        st.tuples(st.sampled_from(["unevaluatedProperties", "unevaluatedItems", "contains"]), inner),
        st.tuples(st.just("properties"), st.dictionaries(st.sampled_from("ab"), inner, min_size=1)),
        st.sampled_from([("required", ["a"]), ("required", ["b"]), ("maxItems", 2), ("maxContains", 1)]),
    )
    return st.lists(keyword, min_size=1, max_size=3).map(dict)


LEAVES = st.sampled_from([NUMBER, TEXT, PAIR, {"$ref": "#/$defs/P"}, having(a=PAIR), having(b=NUMBER), True, False])
VALUES = [1, "x", [], [1], [1, "x"], ["x", 1], [1, "x", 1], [[1, "x"], ["x", 1]], {"a": ["x", 1]}]
ARGUMENTS = [{}, *({name: value} for name in "abc" for value in VALUES)]
ARGUMENTS += [{"a": first, "b": second} for first in VALUES for second in VALUES]


@settings(max_examples=60)
@example({"not": {"unevaluatedProperties": NUMBER}})
@example({"properties": {"a": {"not": {"$ref": "#/$defs/P"}}}})
@example({"oneOf": [PAIR, {"prefixItems": [TEXT, NUMBER]}]})
@given(combined(LEAVES | combined(LEAVES | combined(LEAVES))))
def test_the_sent_form_accepts_all_that_the_original_does(schema):
    for original in (schema | {"$defs": {"P": PAIR}}, having(a=schema) | {"$defs": {"P": PAIR}}):
        before = copy.deepcopy(original)
        sent = object_schema(original)
        assert original == before
        assert not is_refused(sent)
        strict, wide = jsonschema_rs.validator_for(original), jsonschema_rs.validator_for(sent)
        assert [value for value in ARGUMENTS if strict.is_valid(value) and not wide.is_valid(value)] == []
