"""CodeAct fetches three cities' weather in one step, after one repair. The model is scripted, so no key is needed."""

import json

from runtimes import Agent, CodeActRuntime, EventType, ScriptedModel


def get_weather(city: str) -> dict:
    """Today's forecast, as {"high": degrees}."""
    return {"high": {"Oslo": 4, "Rome": 15, "北京": 9}[city]}


CODE = """import asyncio
cities = ["Oslo", "Rome", "北京"]
forecasts = await asyncio.gather(*(get_weather(%s=city) for city in cities))
high, city = max((forecast["high"], city) for forecast, city in zip(forecasts, cities))
return f"{city} is the warmest, at {high} degrees"
"""
# The first reply gets the parameter's name wrong. For a real model, use OpenAIChat or AnthropicMessages.
model = ScriptedModel([json.dumps({"type": "code", "code": CODE % name}) for name in ("town", "city")])

for event in Agent(model, tools=[get_weather], runtime=CodeActRuntime()).stream("Which city is the warmest?"):
    if event.type is EventType.TOOL_RESULT:
        ran = event.payload.execution
        print(f"step {event.step}:", ran.error.splitlines()[-1][:44] if ran.error else f"{len(ran.tool_calls)} calls")
    elif event.type is EventType.FINAL_OUTPUT:
        print(event.payload.output)
# > step 1: ToolError: Invalid arguments for get_weather
# > step 2: 3 calls
# > Rome is the warmest, at 15 degrees
