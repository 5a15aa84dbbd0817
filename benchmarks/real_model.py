"""Runs CodeAct and ReAct on a real model, through both clients, streamed and not, and records how we read each reply.

    llama-server -m model.gguf --jinja --port 8080
    python benchmarks/real_model.py http://127.0.0.1:8080/v1 my-model /tmp/replies.jsonl

Each line of the transcript has one reply and our reading of it. To find the misread ones, read the transcript.
"""

import argparse
import json
import logging
import os
import re
from collections import Counter, defaultdict
from itertools import pairwise, product
from pathlib import Path

from runtimes import (
    Agent,
    CodeActRuntime,
    EventType,
    InMemoryMemory,
    Message,
    ModelError,
    ModelSettings,
    ModelToolCall,
    OpenAIChat,
    PydanticAIModel,
    ReActRuntime,
)

# A very small model seldom follows a protocol that it has not been shown, so most runs start with these turns.
CODE_EXAMPLE = [
    Message("user", "What is the temperature in Lima?"),
    Message("assistant", json.dumps({"type": "code", "language": "python", "code": "return get_temperature('Lima')"})),
    Message("system", 'CODE_RESULT: {"result":"19"}'),
    Message("assistant", json.dumps({"type": "final", "output": "It is 19 degrees in Lima."})),
]
CALL_EXAMPLE = [
    Message("user", "What is the temperature in Lima?"),
    Message("assistant", "", tool_calls=[ModelToolCall("get_temperature", '{"city": "Lima"}', "example")]),
    Message("tool", "19", tool_call_id="example"),
    Message("assistant", "It is 19 degrees in Lima."),
]
SETUPS = {
    "CodeAct": (CodeActRuntime(react=True), CODE_EXAMPLE),
    "ReAct": (ReActRuntime(), CALL_EXAMPLE),
    "CodeAct, no example": (CodeActRuntime(), []),
}
TASKS = {
    "What is the temperature in Oslo?": "4",
    "What is 123 times 47?": "5781",
    "How many pens are in stock?": "310",
    "What is the sum of the numbers from 1 to 100?": "5050",
    "What is the capital of France?": "Paris",
    "What is the temperature in Rome?": "15",
    "Write the word sandbox backwards.": "xobdnas",
    "How many lamps are in stock?": "27",
    "How many degrees warmer is Cairo than Oslo?": "24",
    "What is 2 to the power of 20?": "1048576",
    "How many pens and lamps are in stock together?": "337",
    "Write one half as a LaTeX fraction.": r"\frac{1}{2}",
}


def get_temperature(city: str) -> int:
    """The temperature in a city, in degrees Celsius."""
    return {"oslo": 4, "rome": 15, "cairo": 28}[city.lower()]


def count_stock(item: str) -> int:
    """How many of an item are in stock."""
    return {"pen": 310, "lamp": 27}[item.lower().removesuffix("s")]


def multiply(a: int, b: int) -> int:
    """The product of two numbers."""
    return a * b


def make_clients(url, model):
    # A local server needs no key, and the placeholder keeps a real one from being sent to it.
    os.environ["OPENAI_API_KEY"] = "unused"
    return {
        "OpenAIChat": OpenAIChat(model, base_url=url),
        "PydanticAIModel": PydanticAIModel(f"openai-chat:{model}", base_url=url),
    }


def run_task(client, setup, question, streamed, options):
    """The run's events. The last one holds the result, also if the client failed."""
    runtime, example = SETUPS[setup]
    events, memory = [], InMemoryMemory()
    memory.append(None, "task", example)
    agent = Agent(
        client,
        tools=[get_temperature, count_stock, multiply],
        runtime=runtime,
        memory=memory,
        model_settings=ModelSettings(temperature=0, max_tokens=options.max_tokens),
        max_steps=options.max_steps,
        listeners=[events.append],
    )
    try:
        list(agent.stream(question, conversation="task")) if streamed else agent.run(question, conversation="task")
    except ModelError as error:
        print(f"The client failed: {error}")
    return events


def payloads(events, kind):
    return [event.payload for event in events if event.type is kind]


def reading(step, next_step, result):
    """What the runtime did with a step's reply, and the code, calls, answer or reason. Events alone tell this."""
    if outputs := payloads(step, EventType.TOOL_RESULT):
        if outputs[0].execution is not None:
            return "code", json.loads(outputs[0].call.arguments)["code"]
        return "calls", [{"name": output.call.name, "arguments": output.call.arguments} for output in outputs]
    if next_step:
        return "sent back", payloads(next_step, EventType.MODEL_REQUEST)[0].messages[-1].content
    if result.status in ("ok", "max_tokens"):
        return "final", result.output
    # At the last step, a reply that would go back ends the run.
    return "sent back" if result.output.startswith("CODE_ERROR") else "failed", result.output


def replies(events, streamed):
    result = events[-1].payload
    steps = [[event for event in events if event.step == number] for number in range(1, result.steps + 2)]
    for number, (step, next_step) in enumerate(pairwise(steps), 1):
        for response in payloads(step, EventType.MODEL_RESPONSE):
            kind, detail = reading(step, next_step, result)
            deltas = "".join(payloads(step, EventType.MODEL_DELTA))
            yield {
                "step": number,
                "text": response.text,
                "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in response.tool_calls],
                "finish_reason": response.finish_reason,
                "tokens": [response.usage.input_tokens, response.usage.output_tokens],
                "deltas_match": deltas == (response.text if streamed else ""),
                "reading": kind,
                "detail": detail,
                "outputs": [output.text for output in payloads(step, EventType.TOOL_RESULT)],
                "status": result.status,
            }


def is_right(result, answer):
    """Whether the run ended well, with the answer somewhere in its output."""
    return result.status == "ok" and bool(
        re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", result.output.replace(",", ""))
    )


def print_table(runs):
    def tally(items):
        return ", ".join(f"{count} {name}" for name, count in Counter(items).most_common())

    print("| Setup | Client | Streamed | Runs | Statuses | Right | Replies by reading | Bad deltas or usage |")
    print("|---" * 8 + "|")
    for way, group in runs.items():
        statuses, rights, records = zip(*group, strict=True)
        records = [record for of_run in records for record in of_run]
        faults = sum(not (record["deltas_match"] and all(record["tokens"])) for record in records)
        readings = tally(record["reading"] for record in records)
        print("| ", end="")
        print(*way, len(group), tally(statuses), sum(rights), readings, faults, sep=" | ", end=" |\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="a server that speaks Chat Completions")
    parser.add_argument("model")
    parser.add_argument("transcript", type=Path, help="a new JSON Lines file")
    parser.add_argument("--max-tokens", type=int, default=120)
    parser.add_argument("--max-steps", type=int, default=3)
    parser.add_argument("--rotate", action="store_true", help="give each task to one client and mode, not to all four")
    options = parser.parse_args()
    # The model often passes wrong arguments, and the transcript has those errors already.
    logging.getLogger("wasm_sandbox").addHandler(logging.NullHandler())
    clients = make_clients(options.url, options.model)
    ways = list(product(clients, (False, True)))
    runs = defaultdict(list)
    with options.transcript.open("x", encoding="utf-8") as transcript:
        for setup, (index, question) in product(SETUPS, enumerate(TASKS)):
            for client, streamed in [ways[index % len(ways)]] if options.rotate else ways:
                events = run_task(clients[client], setup, question, streamed, options)
                about = {"version": 1, "setup": setup, "client": client, "streamed": streamed, "task": question}
                records = [about | reply for reply in replies(events, streamed)]
                transcript.writelines(json.dumps(record) + "\n" for record in records)
                transcript.flush()
                result = events[-1].payload
                runs[setup, client, streamed].append((result.status, is_right(result, TASKS[question]), records))
    print_table(runs)


if __name__ == "__main__":
    main()
