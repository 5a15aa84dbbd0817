"""Drives OpenAIChat against a real server, to prove the wire format and that nonsense replies end cleanly.

It was written for HuggingFaceTB/SmolLM2-135M-Instruct, which is too small to be right:

    transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080
    python benchmarks/real_model.py http://localhost:8080/v1
"""

import argparse

from runtimes import (
    Agent,
    CodeActRuntime,
    DeepResearchRuntime,
    EventType,
    ModelSettings,
    OpenAIChat,
    Planner,
    ReActRuntime,
)


def get_weather(city: str) -> dict:
    """Today's forecast for a city."""
    return {"high": len(city)}


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("url")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
options = parser.parse_args()
model = OpenAIChat(options.model, base_url=options.url, api_key="")

for runtime in (ReActRuntime(), CodeActRuntime(react=True), DeepResearchRuntime(planner=Planner.from_model())):
    for question in ("How warm is it in Oslo?", "Write Python code that prints the sum of 1 to 10."):
        for streamed in (False, True):
            events = []
            settings = ModelSettings(temperature=0, max_tokens=80)
            agent = Agent(
                model,
                tools=[get_weather],
                runtime=runtime,
                model_settings=settings,
                max_steps=2,
                listeners=[events.append],
            )
            result = list(agent.stream(question))[-1].payload if streamed else agent.run(question)
            deltas = [event.payload for event in events if event.type is EventType.MODEL_DELTA]
            replies = [event.payload.text for event in events if event.type is EventType.MODEL_RESPONSE]
            assert "".join(deltas) == ("".join(replies) if streamed else "")
            assert result.usage.input_tokens and result.usage.output_tokens
            calls = sum(event.type is EventType.TOOL_CALL for event in events)
            print(
                f"{runtime.runtime_name():12} {result.status:10} steps={result.steps} {calls=} deltas={len(deltas):<3}",
                end=" ",
            )
            print(f"tokens={result.usage.total_tokens:<4} {result.output[:60]!r}", flush=True)
