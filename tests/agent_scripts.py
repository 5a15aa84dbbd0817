import json

from runtimes import Agent, CodeActRuntime, ScriptedModel
from wasm_sandbox import ToolError


def weather(city: str) -> dict:
    """Today's high."""
    if city == "Atlantis":
        raise ToolError("no such city")
    return {"high": len(city)}


def code(text, language="python"):
    return json.dumps({"type": "code", "language": language, "code": text})


def final(text):
    return json.dumps({"type": "final", "output": text})


def codeact(replies, *, react=False, max_repairs=3, stateful=None, **options):
    """An agent, and its scripted model."""
    model = ScriptedModel(replies)
    runtime = CodeActRuntime(react=react, max_repairs=max_repairs, **({"stateful": True} if stateful else {}))
    return Agent(model, runtime=runtime, **{"tools": [weather]} | options), model


def told(model, number=-1):
    """The last message of a prompt."""
    return model.prompts[number].messages[-1].content
