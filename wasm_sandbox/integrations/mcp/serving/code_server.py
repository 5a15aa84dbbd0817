"""The handlers of the server's requests."""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server

from wasm_sandbox import CodeExecutor, SandboxError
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
    Options,
    Waiting,
    conversation_id,
)
from ..upstream.servers import Servers
from . import approval, identity
from .changes import Changes
from .identity import Caller, Context, Handles, Lifespan, UnknownConversation
from .large import wait_to_download
from .resources import Resources
from .turns import Turns

_log = logging.getLogger("wasm_sandbox")


class SandboxServer(Server[Lifespan]):
    """The SDK's server, and the one thing that an application does beside it."""

    def __init__(self, name: str, *, on_delete: Callable[[str, str | None], None], **options: Any) -> None:
        super().__init__(name, **options)
        self._on_delete = on_delete

    def delete_conversation(self, conversation: str, *, user: str | None = None) -> None:
        """Deletes its state, in the store too, and its files. It takes your own id or a handle, and it blocks."""
        self._on_delete(conversation, user)


class _ServerWithChangingTools(SandboxServer):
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
        options: Options[Context],
        *,
        tools: Iterable[ToolLike] = (),
        approve: Approver | None = None,
        show_images: bool = True,
        session_prefix: str = "mcp",
        max_idle_conversations: int = USUAL_MAX_IDLE,
        description_budget: int | None = MCP_BUDGET,
        upstream: Servers | None = None,
    ) -> None:
        self._code_tool = CodeTool(
            executor,
            stateful=options.stateful,
            session_prefix=session_prefix,
            max_idle_conversations=max_idle_conversations,
            description_budget=description_budget,
        )
        for name, content in options.fixed_files.items():
            as_bytes(f"files[{name!r}]", content)
        self._own_tools = tuple(tools)
        self._options = options
        self._approve = approve
        self._stateful = options.stateful
        self._show_images = show_images
        self._upstream = upstream
        self._changes = Changes(upstream) if upstream else None
        self._is_stored = executor is not None and describe(executor).sessions == "stored"
        self._handles = Handles(outlast_the_process=self._is_stored)
        self._resources = Resources()
        self._turns = Turns()
        self._offered(options.fixed_user, takes_handle=False)  # raises now for a bad tool

    def sdk_server(self) -> SandboxServer:
        return (_ServerWithChangingTools if self._changes else SandboxServer)(
            "wasm-sandbox",
            version=version("wasm-sandbox"),
            on_delete=self._delete_conversation,
            lifespan=self._lifespan,
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_resource_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._changes.listen if self._changes else None,
        )

    def _delete_conversation(self, given: str, user: str | None) -> None:
        given, user = conversation_id(given), user or self._options.fixed_user or None
        names = [identity.apart_from_handles(given), *([given] if self._handles.is_one(given) else [])]
        for name in names:
            self._code_tool.delete_conversation(name, user)
            self._resources.forget(user, name)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[Lifespan]:
        async with self._changes.announcing() if self._changes else nullcontext():
            yield Lifespan()

    def _tools(self) -> tuple[ToolLike, ...]:
        return self._own_tools + (self._upstream.tools if self._upstream else ())

    def _takes_handle(self, context: Context) -> bool:
        """Whether the conversation can outlast what the request came by."""
        can_outlast = self._is_stored or context.request is not None
        is_named = self._options.conversation is not None or (context.meta or {}).get(identity.META_KEY) is not None
        return self._stateful and can_outlast and not is_named

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        if self._upstream and self._changes:
            await self._upstream.wait_for_first_tries()
            self._changes.note_listing(context)
        user, takes_handle = self._options.user_in(context), self._takes_handle(context)
        return types.ListToolsResult(tools=await off_loop(lambda: self._offered(user, takes_handle=takes_handle)))

    def _offered(self, user: str | None, *, takes_handle: bool) -> list[types.Tool]:
        notice = self._upstream.notice() if self._upstream else self._options.notice
        description = self._code_tool.description(self._tools(), user, files=self._options.fixed_files, notice=notice)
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
            return await self._search(context, params)
        except (SandboxError, UnknownConversation) as error:
            if isinstance(error, SandboxError):
                _log.warning("A call of %s failed: %s", params.name, error)
            return types.CallToolResult(content=[types.TextContent(text=compact({"error": str(error)}))], is_error=True)

    async def _search(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        missing, user = self._missing_servers(), self._options.user_in(context)
        found = await off_loop(self._code_tool.search, params.arguments or {}, self._tools(), user)
        text = f"{found.text}\n\n# {missing}" if missing and not found.is_error else found.text
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=found.is_error)

    def _missing_servers(self) -> str:
        """Many clients read the description only once, and a tool that is not there yet looks like a misspelt one."""
        return self._upstream.missing() if self._upstream else ""

    async def _run_code(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = identity.caller_of(context, self._options)
        call_id, conversation = self._ids(caller, params)
        missing = self._missing_servers()
        call = Call(
            params.arguments or {},
            user=caller.user,
            conversation=conversation,
            id=call_id,
            tools=self._tools(),
            approve=self._approve,
        )
        async with self._turns.take(caller.user, conversation) if self._stateful else nullcontext() as reply:
            # The application's function may read them from a disk or a database.
            files = await off_loop(self._options.files_in, context) if self._options.files else None
            outcome = await self._carry_on(context, replace(call, reply=reply, files=files), params)
        if isinstance(outcome, types.InputRequiredResult):
            return outcome
        more = {identity.ARGUMENT: conversation} if self._takes_handle(context) else {}
        if missing and (outcome.is_error or SEARCH_NAME in str(call.arguments.get("code"))):
            more["servers"] = missing
        text = compact(json.loads(outcome.text) | more) if more else outcome.text
        shown = outcome if self._show_images else replace(outcome, images=())
        blocks = self._resources.blocks(shown, caller, conversation, context.protocol_version)
        return types.CallToolResult(content=[types.TextContent(text=text), *blocks], is_error=outcome.is_error)

    def _ids(self, caller: Caller, params: types.CallToolRequestParams) -> tuple[str, str]:
        """Of the call and of its conversation."""
        if params.request_state is None:
            call_id = secrets.token_hex(16)
            return call_id, self._handles.conversation_of(caller, params.arguments or {}) if self._stateful else call_id
        # It needs no signature: a run goes on only for its own user and the id of its call, which cannot be guessed.
        call_id, _, conversation = params.request_state.partition(":")
        if not (call_id and conversation):
            raise MCPError(types.INVALID_PARAMS, "requestState must be passed back as it was given")
        return call_id, conversation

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
        await wait_to_download(context, self._resources.size(params.uri))
        try:
            return self._resources.read(params.uri, identity.caller_of(context, self._options))
        except UnknownConversation as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
