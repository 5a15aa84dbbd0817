"""Each framework's own agent loop with a scripted model, behind one small interface.

A driver is made as `Driver(tools, executor, **options)`, with our Tools and the adapter's options, and stands for one
process. `say` has the model make one call in a conversation, and `decide` answers what a Reply asks.
"""

import asyncio
import base64
import inspect
import io
import json
import re
from dataclasses import dataclass, field
from typing import Any

import agents
import mcp
import PIL.Image
import pydantic_ai
import smolagents
from agents import testing
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai import messages as parts
from pydantic_ai.models.function import FunctionModel

from wasm_sandbox.integrations import langchain, openai_agents
from wasm_sandbox.integrations.mcp import mcp_server
from wasm_sandbox.integrations.pydantic_ai import SandboxToolset
from wasm_sandbox.integrations.smolagents import SandboxPythonExecutor

PICTURE = PIL.Image.new("RGB", (3, 2), "teal")


@dataclass
class Reply:
    # What the model was told of its call.
    text: str = ""
    images: list[bytes] = field(default_factory=list)
    # What the application got.
    files: dict[str, bytes] = field(default_factory=dict)
    # The name and arguments of each call that waits for approval.
    asks: list[tuple[str, dict]] = field(default_factory=list)
    # Whatever the driver needs to go on, also in a driver that is made later.
    saved: Any = None


class Driver:
    # Whether it can stop for approval. If not, it only asks the executor's `approve`, about the executor's tools.
    interrupts = True
    # Whether a call starts empty without stateful=True.
    fresh_by_default = True
    # All that the model was last told of its tools.
    described = ""

    def say(self, code, conversation="chat", user=None, reset=False):
        return self.call("run_code", {"code": code} | ({"reset": True} if reset else {}), conversation, user)

    def search(self, query, user=None):
        return self.call("search_tools", {"query": query}, "chat", user).text

    def call(self, name, arguments, conversation, user):
        raise NotImplementedError

    def decide(self, reply, approved):
        raise NotImplementedError

    def delete(self, conversation, user=None):
        self.adapter.delete_conversation(conversation, user=user)


def script(*calls):
    """The prompt that makes a scripted model send these calls, each a name and arguments or else code, at once."""
    return json.dumps([("run_code", {"code": call}) if isinstance(call, str) else call for call in calls])


class LangChainModel(BaseChatModel):
    offered: list = []  # noqa: RUF012 (a pydantic field)
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        self.offered = tools
        return self

    def _generate(self, messages, *_, **__):
        asked = json.loads(messages[-1].content) if isinstance(messages[-1], HumanMessage) else []
        calls = [{"name": name, "args": args, "id": f"call{n}"} for n, (name, args) in enumerate(asked)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done", tool_calls=calls))])


class LangChain(Driver):
    def __init__(self, tools, executor, **options):
        user = lambda config: config["configurable"]["user"]  # noqa: E731
        self.adapter = langchain.sandbox_tool(tools, executor=executor, user=user, **options)
        self.saver = InMemorySaver()

    def call(self, name, arguments, conversation, user):
        config = {"configurable": {"thread_id": conversation, "user": user}}
        return self._run({"messages": [script((name, arguments))]}, self.saver, config)

    def decide(self, reply, approved):
        decisions = [{"type": "approve" if approved else "reject"}] * len(reply.asks)
        saver, config, interrupt = reply.saved
        return self._run(Command(resume={interrupt: {"decisions": decisions}}), saver, config)

    def _invoke(self, agent, given, config):
        return agent.invoke(given, config)

    def _run(self, given, saver, config):
        model = LangChainModel()
        agent = create_agent(model, [self.adapter, langchain.search_tool(self.adapter)], checkpointer=saver)
        state = self._invoke(agent, given, config)
        self.described = "\n".join(tool.description for tool in model.offered)
        for interrupt in state.get("__interrupt__", ()):
            asks = [(request["name"], request["args"]) for request in interrupt.value["action_requests"]]
            return Reply(asks=asks, saved=(saver, config, interrupt.id))
        message = next(message for message in reversed(state["messages"]) if isinstance(message, ToolMessage))
        images = [base64.b64decode(block["base64"]) for block in message.content_blocks if block["type"] == "image"]
        files = {file["name"]: file["data"] for file in (message.artifact or {"files": []})["files"]}
        return Reply(message.text, images, files)


class AsyncLangChain(LangChain):
    def _invoke(self, agent, given, config):
        return asyncio.run(agent.ainvoke(given, config))


def pydantic_model(offered=None):
    def reply(messages, info):
        if offered is not None:
            offered[:] = info.function_tools
        if any(isinstance(part, parts.ToolReturnPart) for part in messages[-1].parts):
            return parts.ModelResponse([parts.TextPart("Done")])
        asked = json.loads(messages[-1].parts[-1].content)
        return parts.ModelResponse([parts.ToolCallPart(*call, f"call{n}") for n, call in enumerate(asked)])

    return FunctionModel(reply)


class PydanticAI(Driver):
    def __init__(self, tools, executor, **options):
        shared = [
            pydantic_ai.Tool(
                tool.function, name=tool.name, description=tool.description, requires_approval=tool.needs_approval
            )
            for tool in tools
        ]
        owners = {tool.name: tool.user for tool in tools}
        toolset = pydantic_ai.FunctionToolset(shared).filtered(lambda ctx, tool: owners[tool.name] in (None, ctx.deps))
        self.adapter = SandboxToolset(
            toolset, executor=executor, user=lambda ctx: ctx.deps, approval_in_code=True, **options
        )

    def call(self, name, arguments, conversation, user):
        return self._run(script((name, arguments)), conversation_id=conversation, deps=user)

    def decide(self, reply, approved):
        history, user = reply.saved
        return self._run(
            message_history=parts.ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=pydantic_ai.DeferredToolResults(approvals={"call0": approved}),
            deps=user,
        )

    def _run(self, *prompt, **options):
        offered, output_type = [], [str, pydantic_ai.DeferredToolRequests]
        agent = pydantic_ai.Agent(pydantic_model(offered), toolsets=[self.adapter], output_type=output_type)
        result = asyncio.run(agent.run(*prompt, **options))
        self.described = "\n".join(tool.description for tool in offered)
        if result.output != "Done":
            asks = [(call["name"], call["arguments"]) for call in result.output.metadata["call0"]["calls"]]
            return Reply(asks=asks, saved=(result.all_messages_json(), options["deps"]))
        returned, *shown = result.all_messages()[-2].parts
        files = {file.identifier: file.data for file in (returned.metadata or {"files": []})["files"]}
        return Reply(returned.content, [image.data for part in shown for image in part.content], files)


class OpenAIModel(agents.Model):
    offered = ()

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        self.offered, self.given = tools, input
        asked = json.loads(input[-1]["content"]) if input[-1].get("role") == "user" else []
        calls = [testing.function_call(name, args, call_id=f"call{n}") for n, (name, args) in enumerate(asked)]
        return agents.ModelResponse(calls or [testing.assistant_message("Done")], agents.Usage(requests=1), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


class OpenAIAgents(Driver):
    def __init__(self, tools, executor, **options):
        user = lambda context: context.context["user"]  # noqa: E731
        self.adapter = openai_agents.sandbox_tool(tools, executor=executor, user=user, **options)
        self.agent = agents.Agent("Coder", tools=[self.adapter, openai_agents.search_tool(self.adapter)])

    def call(self, name, arguments, conversation, user):
        return asyncio.run(self._run(script((name, arguments)), conversation, context={"user": user}))

    def decide(self, reply, approved):
        async def resume(text, conversation):
            state = await agents.RunState.from_string(self.agent, text)
            for item in state.get_interruptions():
                (state.approve if approved else state.reject)(item)
            return await self._run(state, conversation)

        return asyncio.run(resume(*reply.saved))

    async def _run(self, given, conversation, **options):
        model = OpenAIModel()
        config = agents.RunConfig(model=model, group_id=conversation)
        result = await agents.Runner.run(self.agent, given, run_config=config, **options)
        self.described = "\n".join(tool.description for tool in model.offered)
        if result.interruptions:
            asks = [(item.name, json.loads(item.arguments)) for item in result.interruptions]
            return Reply(asks=asks, saved=(result.to_state().to_string(), conversation))
        (item,) = (item for item in result.new_items if isinstance(item, agents.ToolCallOutputItem))
        files = {
            file["name"]: base64.b64decode(file["base64"]) for file in (item.custom_data or {"files": []})["files"]
        }
        output = model.given[-1]["output"]
        text, *images = [{"text": output}] if isinstance(output, str) else output
        return Reply(text["text"], [base64.b64decode(image["image_url"].partition(",")[2]) for image in images], files)


class SmolModel(smolagents.Model):
    def __init__(self, codes):
        super().__init__()
        self.codes = iter(codes)

    def generate(self, messages, **_):
        self.given = messages
        return smolagents.ChatMessage(role="assistant", content=f"<code>\n{next(self.codes)}\n</code>")


class Smolagents(Driver):
    interrupts = fresh_by_default = False

    def __init__(self, tools, executor, **options):
        self.tools = [(tool.user, as_smol_tool(tool)) for tool in tools]
        named = {"conversation": lambda agent: self.conversation} if options.get("stateful") else {}
        self.adapter = SandboxPythonExecutor(executor, user=lambda agent: self.user, **named | options)

    def say(self, code, conversation="chat", user=None, reset=False):
        self.conversation, self.user = conversation, user
        model = SmolModel(["reset_session()"] * reset + [code, "final_answer('Done')"])
        tools = [tool for owner, tool in self.tools if owner in (None, user)]
        agent = smolagents.CodeAgent(tools, model, executor=self.adapter, verbosity_level=-1)
        agent.run("Go")
        self.described = model.given[0].content[0]["text"]
        step = agent.memory.steps[-2]
        shown = [part["image"] for message in model.given for part in message.content if part["type"] == "image"]
        return Reply(f"{step.observations or ''}{step.error or ''}", list(map(as_png, shown)), self.adapter.files)

    def search(self, query, user=None):
        return self.say(f"print(search_tools({query!r}))", user=user).text


def as_smol_tool(tool):
    class Made(smolagents.Tool):
        name, description, output_type = tool.name, tool.description, "any"
        inputs = {name: {"type": "any", "description": name} for name in inspect.signature(tool.function).parameters}  # noqa: RUF012
        skip_forward_signature_validation = True
        forward = staticmethod(tool.function)

    return Made()


class MCP(Driver):
    """Under the stateless protocol, where a question comes back to the application as the others' interrupts do. Under
    the older one it is asked inside the request, which cannot be put aside, so test_mcp_server.py covers that."""

    def __init__(self, tools, executor, **options):
        self.adapter = mcp_server(executor, tools=tools, user=lambda context: context.meta.get("user"), **options)

    def call(self, name, arguments, conversation, user):
        return asyncio.run(self._send((name, arguments), {"wasm-sandbox/conversation": conversation, "user": user}))

    def decide(self, reply, approved):
        call, meta, asked = reply.saved
        answer = mcp.types.ElicitResult(action="accept", content={"approve": approved})
        answers = dict.fromkeys(asked.input_requests, answer)
        return asyncio.run(self._send(call, meta, request_state=asked.request_state, input_responses=answers))

    async def _send(self, call, meta, **answers):
        async def makes_the_client_offer_elicitation(context, params):
            raise AssertionError("`decide` answers")

        async with mcp.Client(self.adapter, elicitation_callback=makes_the_client_offer_elicitation) as client:
            self.described = "\n".join(tool.description for tool in (await client.list_tools(meta=meta)).tools)
            result = await client.session.call_tool(*call, meta=meta, allow_input_required=True, **answers)
            if isinstance(result, mcp.types.InputRequiredResult):
                asks = [call_in(question.params.message) for question in result.input_requests.values()]
                return Reply(asks=asks, saved=(call, meta, result))
            reply = Reply(result.content[0].text)
            for block in result.content[1:]:
                if block.type == "image":
                    reply.images.append(base64.b64decode(block.data))
                else:
                    (file,) = (await client.read_resource(block.uri, meta=meta)).contents
                    reply.files[block.name] = (
                        file.text.encode() if hasattr(file, "text") else base64.b64decode(file.blob)
                    )
            return reply


def call_in(question):
    name, arguments = re.search(r"call (\S+) with these arguments:(.*)", question, re.DOTALL).groups()
    return name, json.loads(arguments)


def as_png(image):
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()


DRIVERS = [LangChain, AsyncLangChain, PydanticAI, OpenAIAgents, Smolagents, MCP]
