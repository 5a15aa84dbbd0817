"""What many tools cost: a run's time beside that with one tool, and the characters that a model reads for a task.

python benchmarks/many_tools.py [time|reading]
"""

import itertools
import json
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial

from runtimes import Agent, CodeActRuntime, ModelResponse, ModelToolCall, ReActRuntime, ScriptedModel
from wasm_sandbox import ProcessExecutor, Sandbox, Tool
from wasm_sandbox.prompt import environment_text

SERVICES = ["shop", "billing", "support", "crm", "stock", "mail", "docs", "calendar", "people", "chat"]
THINGS = ["order", "ticket", "customer", "invoice", *(f"record{n}" for n in range(16))]
ID = {"id": {"type": "integer", "description": "The record's number, as a list gives it."}}
FIELDS = {
    "status": {"enum": ["open", "paid", "overdue", "closed"], "description": "Where the record stands."},
    "customer_id": {"type": "integer", "description": "The customer that it belongs to."},
    "note": {"type": "string", "description": "Free text, which staff can see."},
}
PAGE = {"page": {"type": "integer", "default": 1, "description": "Which page of 50 records."}}
# Each verb's description, and its parameters.
VERBS = {
    "list": ("Lists the {thing}s in {service}, newest first. Filters that are given must all match.", FIELDS | PAGE),
    "get": ("Gives one {thing} from {service}, with all its fields. Fails if there is none.", ID),
    "create": ("Creates a {thing} in {service}, and gives it back with its number.", FIELDS),
    "update": ("Changes a {thing} in {service}. Fields that are left out stay as they are.", ID | FIELDS),
    "delete": ("Deletes a {thing} from {service} for good.", ID),
}


def record(number):
    return {
        "id": number,
        "customer_id": 100 + number % 12,
        "name": f"Customer {number}",
        "status": "overdue",
        "amount": 40 + number * 37 % 900,
        "created": f"2025-03-{1 + number % 28:02}T09:30:00Z",
        "note": "Entered by the nightly import.",
    }


def answer(verb, /, id=1, page=1, **fields):
    return [record(n) for n in range(80)][50 * (page - 1) : 50 * page] if verb == "list" else record(id) | fields


def make_tools(count):
    kinds = {key: {"type": "integer" if isinstance(item, int) else "string"} for key, item in record(1).items()}
    one = {"title": "Record", "type": "object", "properties": kinds, "required": list(kinds)}
    names = itertools.product(THINGS, SERVICES[: max(1, min(10, count // 20))], VERBS)
    return [
        Tool(
            partial(answer, verb),
            name=f"{service}_{verb}_{thing}",
            description=VERBS[verb][0].format(thing=thing, service=service),
            schema={"type": "object", "properties": VERBS[verb][1], "required": ["id"] * ("id" in VERBS[verb][1])},
            returns={"type": "array", "items": one} if verb == "list" else one,
        )
        for thing, service, verb in itertools.islice(names, count)
    ]


# Time.

PLAIN, CALL = "1 + 1", "len(shop_get_order(id=1))"


def ways_to_run(tools, stack):
    own, bare = stack.enter_context(Sandbox(tools=tools)), stack.enter_context(Sandbox())
    workers, users = stack.enter_context(ProcessExecutor(tools=tools, workers=1)), map(str, itertools.count())
    ways = {
        "Sandbox(tools=)": own.run,
        "  with user=": lambda code: own.run(code, user=next(users)),
        "the request's tools=": partial(bare.run, tools=tools),
        "  with user= too": lambda code: bare.run(code, tools=tools, user=next(users)),
        "JavaScript": lambda code: own.run(code.replace("len(", "(").replace("id=", ""), language="js"),
        "ProcessExecutor": workers.run,
        "a session's turn": own.session().run,
        "  on a ProcessExecutor": workers.session().run,
    }
    if "javascript" not in own.describe().languages:
        del ways["JavaScript"]
    return ways


def median_us(works, rounds=12, times=15):
    """They take turns, so that a busy machine slows all alike."""
    taken = [[] for _ in works]
    for _ in range(rounds):
        for work, samples in zip(works, taken, strict=True):
            for _ in range(times):
                started = time.perf_counter()
                work()
                samples.append(time.perf_counter() - started)
    return [statistics.median(samples) * 1e6 for samples in taken]


def succeed(run, code):
    assert (result := run(code)).is_success, result.error


def measure_time():
    many = make_tools(1000)
    with ExitStack() as stack:
        with_one, with_many = ways_to_run(many[1:2], stack), ways_to_run(many, stack)
        print(f"{'':34}{'1 tool':>10}{'1,000':>10}")
        cases = [(way, label, code) for way in with_one for label, code in (("no call", PLAIN), ("one call", CALL))]
        for way, label, code in [*cases, ("Sandbox(tools=)", "dir(tools)", "len(dir(tools))")]:
            one, all_ = median_us([partial(succeed, ways[way], code) for ways in (with_one, with_many)])
            print(f"{way:24}{label:10}{one:7.0f} µs{all_:7.0f} µs{all_ / one:7.2f} x")
        sandbox = stack.enter_context(Sandbox(tools=many))
        describe = lambda: environment_text(sandbox.describe(), sandbox.toolbox_for("a"), max_characters=2000)  # noqa: E731
        text, search = median_us([describe, lambda: sandbox.toolbox_for("a").search("list overdue invoices")], 3)
        print(f"With 1,000 tools, a description takes {text:.0f} µs and a search {search:.0f} µs")


# Reading.

TASK = "Which three customers have the most overdue? Open a support ticket for each, and tell me their names."
CODE = """owed, page = {}, 1
while invoices := billing_list_invoice(status="overdue", page=page):
    for invoice in invoices:
        owed[invoice["customer_id"]] = owed.get(invoice["customer_id"], 0) + invoice["amount"]
    page += 1
top = sorted(owed, key=owed.get, reverse=True)[:3]
for number in top:
    support_create_ticket(customer_id=number, note="Overdue")
return [crm_get_customer(number)["name"] for number in top]"""


def plain_replies():
    """The model makes its calls together wherever it can, and adds up the amounts without a slip."""
    owed = {}
    for invoice in map(record, range(80)):
        owed[invoice["customer_id"]] = owed.get(invoice["customer_id"], 0) + invoice["amount"]
    top = sorted(owed, key=owed.get, reverse=True)[:3]
    steps = [[("billing_list_invoice", {"status": "overdue", "page": page})] for page in (1, 2)]
    steps.append([("support_create_ticket", {"customer_id": number, "note": "Overdue"}) for number in top])
    steps[-1] += [("crm_get_customer", {"id": number}) for number in top]
    calls = [tuple(ModelToolCall(name, json.dumps(given)) for name, given in step) for step in steps]
    return [*(ModelResponse(tool_calls=step) for step in calls), "Done."]


def code_replies(*, searches):
    search = "for q in ['list billing invoices', 'support_create_ticket crm_get_customer']: print(search_tools(q))"
    steps = [json.dumps({"type": "code", "code": code}) for code in [search] * searches + [CODE]]
    return [*steps, json.dumps({"type": "final", "output": "Done."})]


def characters(prompt):
    """Schemas count as compact JSON, without those of the answers, which the model APIs do not take."""
    specs = [
        {"name": spec.name, "description": spec.description, "parameters": spec.parameters} for spec in prompt.tools
    ]
    calls = [call.name + call.arguments for message in prompt.messages for call in message.tool_calls]
    schemas = json.dumps(specs, separators=(",", ":")) if specs else ""
    return sum(map(len, [prompt.system, schemas, *calls, *(message.content for message in prompt.messages)]))


def measure_reading():
    tools = make_tools(100)
    print(f"{'A task with 100 tools, in characters':38}{'steps':>6}{'first':>9}{'read once':>11}{'all steps':>11}")
    tickets = []
    for label, runtime, replies in (
        ("plain tool calls", ReActRuntime(), plain_replies()),
        ("code mode, all stubs", CodeActRuntime(react=True, max_stub_characters=None), code_replies(searches=False)),
        ("code mode, with search", CodeActRuntime(react=True), code_replies(searches=True)),
    ):
        model = ScriptedModel(replies)
        result = Agent(model, tools=tools, runtime=runtime).run(TASK)
        assert result.status == "ok" and {call.outcome for call in result.tool_calls} == {"ok"}, result
        tickets.append([item.call.arguments for item in result.tool_calls if "ticket" in item.call.name])
        assert len(tickets[-1]) == 3 and tickets[-1] == tickets[0]
        # The last prompt holds all that the earlier ones did.
        sizes = list(map(characters, model.prompts))
        print(f"{label:38}{len(sizes):6}{sizes[0]:9,}{sizes[-1]:11,}{sum(sizes):11,}")
    found = model.prompts[1].messages[-1].content
    assert all(f"def {item.call.name}(" in found for item in result.tool_calls), "the search missed a tool"


if __name__ == "__main__":
    for name in sys.argv[1:] or ("time", "reading"):
        {"time": measure_time, "reading": measure_reading}[name]()
