"""The `wasm-agent` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Sequence

from wasm_sandbox.cli.main import exit_code_of
from wasm_sandbox.cli.options import add_sandbox_options, sandbox_from, tools_from
from wasm_sandbox.cli.terminal import show

from .agent import Agent
from .codeact import CodeActRuntime
from .contract import AgentEvent, AgentRuntime, EventType, ToolOutput
from .deep_research import DeepResearchRuntime, Planner
from .messages import ModelClient, ModelError, ModelToolCall
from .models.anthropic import AnthropicMessages
from .models.openai import OpenAIChat
from .models.providers import PydanticAIModel
from .react import ReActRuntime
from .tracing import Tracing

_CLIENTS: dict[str, type[OpenAIChat | AnthropicMessages | PydanticAIModel]] = {
    "openai": OpenAIChat,
    "anthropic": AnthropicMessages,
    "pydantic-ai": PydanticAIModel,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="wasm-agent", description="Answers a question with a model and tools.")
    parser.add_argument("question")
    parser.add_argument("--model", required=True, metavar="NAME", help="a name, or PROVIDER:NAME")
    parser.add_argument("--base-url", metavar="URL", help="such as http://localhost:8080/v1")
    parser.add_argument("--api", type=str.lower, choices=_CLIENTS, help="the client, if --model does not imply it")
    parser.add_argument("--runtime", type=str.lower, choices=("react", "codeact", "deepresearch"), default="react")
    parser.add_argument(
        "--react", action="store_true", help="with codeact: the model sees each result before it answers"
    )
    parser.add_argument("--max-steps", type=int, default=20, metavar="N")
    parser.add_argument("--trace", action="store_true", help="show model, sandbox and tool time at the end")
    add_sandbox_options(parser)
    options = parser.parse_args(arguments)
    return exit_code_of(parser.prog, lambda: _answer(options))


def _client(options: argparse.Namespace) -> ModelClient:
    has_server = bool(options.base_url or os.environ.get("OPENAI_BASE_URL"))
    api = options.api or ("pydantic-ai" if _names_a_provider(options.model, has_server=has_server) else "openai")
    return _CLIENTS[api](options.model, base_url=options.base_url)


def _names_a_provider(model: str, *, has_server: bool) -> bool:
    """A colon may also be part of a model's name: mistral:7b on a local server, or ft:gpt-4o:acme at OpenAI."""
    prefix, colon, _ = model.strip().lower().partition(":")
    if has_server:
        return bool(colon) and prefix in ("openai", "openai-chat", "openai-responses")
    return bool(colon) and prefix != "ft"


def _answer(options: argparse.Namespace) -> int:
    runtimes: dict[str, AgentRuntime] = {
        "react": ReActRuntime(),
        "codeact": CodeActRuntime(react=options.react),
        "deepresearch": DeepResearchRuntime(planner=Planner.from_model()),
    }
    with sandbox_from(options, with_tools=False) as sandbox:
        agent = Agent(
            _client(options),
            tools=tools_from(options),
            runtime=runtimes[options.runtime],
            executor=sandbox,
            listeners=[lambda event: _show_event(event, is_code=options.runtime == "codeact")],
            max_steps=options.max_steps,
            tracing=Tracing.console() if options.trace else None,
        )
        try:
            result = agent.run(options.question, user=options.user)
        except ModelError as error:
            show(f"wasm-agent: {error}\n", sys.stderr)
            return 1
    show(result.output + "\n", sys.stdout)
    if result.status != "ok":
        print(f"wasm-agent: the run ended with status {result.status}", file=sys.stderr)
    return 0 if result.status == "ok" else 1


def _show_event(event: AgentEvent, *, is_code: bool) -> None:
    match event.payload:
        case None if event.type is EventType.STEP_START:
            text = f"Step {event.step}"
        case ModelToolCall(name, arguments):
            text = textwrap.indent(
                json.loads(arguments)["code"].strip("\n") if is_code else f"{name}({arguments})", "  | ", lambda _: True
            )
        case ToolOutput(execution=None, text=output):
            text = textwrap.indent(output, "  ")
        case ToolOutput(execution=ran) if ran:
            text = textwrap.indent(
                "\n".join(filter(None, [ran.stdout.rstrip("\n"), ran.result, ran.error])) or "(no output)", "  "
            )
        case _:
            return
    show(text + "\n", sys.stderr)
