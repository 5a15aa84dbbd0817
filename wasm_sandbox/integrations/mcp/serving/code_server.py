"""The handlers of the server's requests."""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server

from wasm_sandbox import CodeExecutor, SandboxError, UsageError
from wasm_sandbox._support import USUAL_MAX_IDLE, Approver, ToolLike, as_bytes, compact, off_loop
from wasm_sandbox.executors import describe

from ...code import (
    MCP_BUDGET,
    NAME,
    SEARCH_DESCRIPTION,
    SEARCH_NAME,
    SEARCH_SCHEMA,
    Answer,
    Call,
    CodeTool,
    Files,
    Waiting,
)
from ..upstream.servers import Servers
from . import approval, identity
from .changes import Changes
from .identity import Context, Handles, Lifespan, UnknownConversation
from .resources import Resources
from .turns import Turns

_log = logging.getLogger("wasm_sandbox")


class _ServerWithChangingTools(Server[Lifespan]):
    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *arguments: Any, **options: Any
    ) -> Any:
        """The SDK's HTTP transport has no other way to be told."""
        notification_options = notification_options or NotificationOptions(tools_changed=True)
        return super().create_initialization_options(notification_options, *arguments, **options)


class CodeServer:
    def __init__(
        self,
        executor: CodeExecutor | None,
        *,
        tools: Iterable[ToolLike] = (),
        user: str | None = None,
        approve: Approver | None = None,
        stateful: bool = False,
        files: Files | None = None,
        session_prefix: str = "mcp",
        max_idle_conversations: int = USUAL_MAX_IDLE,
        upstream: Servers | None = None,
    ) -> None:
        self._code_tool = CodeTool(
            executor,
            stateful=stateful,
            session_prefix=session_prefix,
            max_idle_conversations=max_idle_conversations,
            description_budget=MCP_BUDGET,
        )
        if not isinstance(files, Mapping | None):
            raise UsageError("files must be a dict from names to text or bytes")
        for name, content in (files or {}).items():
            as_bytes(f"files[{name!r}]", content)
        self._own_tools = tuple(tools)
        self._user = user
        self._approve = approve
        self._stateful = stateful
        self._files = files
        self._upstream = upstream
        self._changes = Changes(upstream) if upstream else None
        self._is_stored = executor is not None and describe(executor).sessions == "stored"
        self._handles = Handles(outlast_the_process=self._is_stored)
        self._resources = Resources()
        self._turns = Turns()
        self._offered(takes_handle=False)  # raises now for a bad tool

    def sdk_server(self) -> Server[Any]:
        return (_ServerWithChangingTools if self._changes else Server)(
            "wasm-sandbox",
            version=version("wasm-sandbox"),
            lifespan=self._lifespan,
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_resource_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._changes.listen if self._changes else None,
        )

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[Lifespan]:
        async with self._changes.announcing() if self._changes else nullcontext():
            yield Lifespan()

    def _tools(self) -> tuple[ToolLike, ...]:
        return self._own_tools + (self._upstream.tools if self._upstream else ())

    def _takes_handle(self, context: Context) -> bool:
        """Whether the conversation can outlast what the request came by."""
        can_outlast = self._is_stored or context.request is not None
        return self._stateful and can_outlast and identity.META_KEY not in (context.meta or {})

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        if self._upstream and self._changes:
            await self._upstream.wait_for_first_tries()
            self._changes.note_listing(context)
        takes_handle = self._takes_handle(context)
        return types.ListToolsResult(tools=await off_loop(lambda: self._offered(takes_handle=takes_handle)))

    def _offered(self, *, takes_handle: bool) -> list[types.Tool]:
        notice = self._upstream.notice() if self._upstream else ""
        description = self._code_tool.description(self._tools(), self._user, files=self._files or (), notice=notice)
        schema = self._code_tool.schema()
        if takes_handle:
            schema["properties"][identity.ARGUMENT] = identity.ARGUMENT_SCHEMA
        offered = [types.Tool(name=NAME, description=description.text, input_schema=schema)]
        if description.needs_search:
            hints = types.ToolAnnotations(read_only_hint=True)
            offered.append(
                types.Tool(
                    name=SEARCH_NAME, description=SEARCH_DESCRIPTION, input_schema=SEARCH_SCHEMA, annotations=hints
                )
            )
        return offered

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in (NAME, SEARCH_NAME):
            raise MCPError(
                types.INVALID_PARAMS, f"The only tool that runs anything is {NAME}. Others are functions in its code"
            )
        if self._upstream:
            await self._upstream.wait_for_first_tries()
        try:
            if params.name == NAME:
                return await self._run_code(context, params)
            found = await off_loop(self._code_tool.search, params.arguments or {}, self._tools(), self._user)
            return types.CallToolResult(content=[types.TextContent(text=found.text)], is_error=found.is_error)
        except (SandboxError, UnknownConversation) as error:
            if isinstance(error, SandboxError):
                _log.warning("A call of %s failed: %s", params.name, error)
            return types.CallToolResult(content=[types.TextContent(text=compact({"error": str(error)}))], is_error=True)

    async def _run_code(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        owner, call = _owner(context), self._call(context, params)
        assert call.conversation is not None
        async with self._turns.take(call.conversation) if self._stateful else nullcontext() as reply:
            outcome = await self._carry_on(context, replace(call, reply=reply), params)
        if isinstance(outcome, types.InputRequiredResult):
            return outcome
        text = outcome.text
        if self._takes_handle(context):
            text = compact(json.loads(text) | {identity.ARGUMENT: call.conversation})
        blocks = self._resources.blocks(outcome, owner, context.protocol_version)
        return types.CallToolResult(content=[types.TextContent(text=text), *blocks], is_error=outcome.is_error)

    def _call(self, context: Context, params: types.CallToolRequestParams) -> Call:
        arguments = params.arguments or {}
        if params.request_state is None:
            call_id = secrets.token_hex(16)
            conversation = self._handles.conversation_of(context, arguments) if self._stateful else call_id
        else:
            # It needs no signature: a run goes on only for the id of its own call, which cannot be guessed.
            call_id, _, conversation = params.request_state.partition(":")
            if not (call_id and conversation):
                raise MCPError(types.INVALID_PARAMS, "requestState must be passed back as it was given")
        return Call(
            arguments,
            user=self._user,
            conversation=conversation,
            id=call_id,
            tools=self._tools(),
            approve=self._approve,
            files=self._files,
        )

    async def _carry_on(
        self, context: Context, call: Call, params: types.CallToolRequestParams
    ) -> Answer | types.InputRequiredResult:
        """Starts the run, or goes on with it, until it ends or the client has to come back with answers."""
        code_tool = self._code_tool
        if params.request_state is None:
            outcome, responses = await code_tool.arun(call), {}
        else:
            # If the run is gone, resuming says so.
            outcome = await off_loop(code_tool.waiting, call) or await code_tool.aresume(call, {})
            responses = params.input_responses or {}
        while isinstance(outcome, Waiting):
            try:
                decisions, questions = await approval.decide(context, outcome.pending, responses)
            except anyio.get_cancelled_exc_class():
                # With state, the conversation's next call gives the run up, and tells the model what it had done.
                if not self._stateful:
                    with anyio.CancelScope(shield=True):
                        await off_loop(code_tool.forget, call)
                raise
            if questions:
                state = f"{call.id}:{call.conversation}"
                return types.InputRequiredResult(input_requests=questions, request_state=state)
            outcome, responses = await code_tool.aresume(call, decisions), {}
        return outcome

    async def _list_resources(self, *_: object) -> types.ListResourcesResult:
        """Files are found only by their links, since one connection may carry several conversations."""
        return types.ListResourcesResult(resources=[])

    async def _list_resource_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            return self._resources.read(params.uri, _owner(context))
        except UnknownConversation as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None


def _owner(context: Context) -> object:
    return identity.connection_of(context), identity.named_by_client(context)
