"""Tools such as MCP servers offer, in any number."""

import itertools

from wasm_sandbox import Tool

SERVICES = "github slack jira stripe notion drive linear sentry zendesk shopify".split()  # noqa: SIM905
THINGS = """issue comment user project invoice channel file label report webhook
team branch order customer ticket page event release token query""".split()  # noqa: SIM905
VERBS = ["get", "list", "create", "update", "delete"]


def named(name, description="", properties=(), **options):
    schema = {"type": "object", "properties": dict(properties)}
    return Tool(lambda **given: [name, given], name=name, description=description, schema=schema, **options)


def many(count, **options):
    properties = {"id": {"type": "integer", "description": "Which one."}, "note": {"type": "string"}}
    return [
        named(f"{service}_{verb}_{thing}", f"{verb.title()}s a {thing} in {service.title()}.", properties, **options)
        for thing, service, verb in itertools.islice(itertools.product(THINGS, SERVICES, VERBS), count)
    ]
