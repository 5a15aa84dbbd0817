"""Code in the sandbox calls a function on the host."""

from wasm_sandbox import Limits, Sandbox


def get_weather(city: str, days: int = 1) -> dict:
    """Forecast for a city."""
    return {"city": city, "high": {"Oslo": 4, "Rome": 17, "北京": 9}[city]}


CODE = """
forecasts = [get_weather(city) for city in cities]
max(forecasts, key=lambda forecast: forecast["high"])
"""

with Sandbox(tools=[get_weather], limits=Limits(timeout=5)) as sandbox:
    result = sandbox.run(CODE, inputs={"cities": ["Oslo", "Rome", "北京"]})

print(result.value, "after", len(result.tool_calls), "tool calls")
# > {'city': 'Rome', 'high': 17} after 3 tool calls
