"""Runs a CodeAgent's code in a conversation's session."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from smolagents.local_python_executor import DEFAULT_MAX_LEN_OUTPUT, CodeOutput, InterpreterError, PythonExecutor
from smolagents.memory import ActionStep
from smolagents.utils import truncate_content

from wasm_sandbox import (
    CodeExecutionResult,
    CodeExecutor,
    ExecutorInfo,
    Sandbox,
    SandboxError,
    Session,
    Tool,
    ToolError,
    UsageError,
)
from wasm_sandbox._support import USUAL_MAX_IDLE, Conversations
from wasm_sandbox.executors import describe

from ..code import File, Files, Options, conversation_id, files_of, give_files, read_program, sizes
from .agent import as_pictures, calling_agent
from .wrapping import call_tool, for_the_code, wrap

_FINAL, _FINAL_ON_HOST, _RESET = "final_answer", "_final_answer", "reset_session"
# SystemExit, since `except Exception` must not catch it.
_DEFINE_FINAL = f"""
def {_FINAL}(*values, **keywords):
    if len(values) > len(_final_names):
        raise TypeError(f"{_FINAL}() takes {{_final_names}}")
    callTool({_FINAL_ON_HOST!r}, dict(zip(_final_names, values), **keywords))
    raise SystemExit
"""
_LASTS = f"Variables and files last through this conversation. {_RESET}() discards them all when its step ends."
_LOST = "The variables and files of earlier steps are gone, since the conversation was idle or was deleted.\n"


class SandboxPythonExecutor(PythonExecutor):  # type: ignore[misc]
    """For `CodeAgent(executor=...)`. The code runs in one session, and the agent's tools behind the gate."""

    def __init__(
        self,
        sandbox: CodeExecutor | None = None,
        *,
        user: str | Callable[[Any], str | None] | None = None,
        stateful: bool = False,
        conversation: str | Callable[[Any], str] | None = None,
        files: Files | Callable[[Any], Files | None] | None = None,
        show_images: bool = True,
        session_prefix: str = "code",
        max_idle_conversations: int = USUAL_MAX_IDLE,
    ) -> None:
        """An option that is a function is given the agent, as each of its runs starts."""
        if sandbox is not None and not hasattr(sandbox, "session"):
            raise UsageError(f"smolagents needs sessions, as a Sandbox has, and a {type(sandbox).__name__} has none")
        self._sandbox = sandbox or Sandbox()
        self._options: Options[Any] = Options(stateful, user, conversation, files)
        self._show_images = show_images
        # A conversation that the application has not named is this object's only one, so it is never let go.
        max_idle = 1 if conversation is None else max_idle_conversations
        self._conversations = Conversations(self._sandbox, prefix=session_prefix, max_idle=max_idle)
        self._agent: Any = None
        # The user and the conversation.
        self._key: tuple[str | None, str] | None = None
        self._files: Files | None = None
        self._variables: dict[str, Any] = {}
        self._is_set_up = False
        self._wrapped: dict[str, tuple[Any, Tool]] = {}
        self._answers: list[Any] = []
        self._must_reset = self._has_run = False
        self._images: tuple[File, ...] = ()
        self._own_tools = [Tool(self._ask_for_reset, name=_RESET, description=_LASTS)] if stateful else []
        # The agent reads from here what was printed before an error.
        self.state: dict[str, Any] = {}
        # What the agent's latest run wrote.
        self.files: dict[str, bytes] = {}

    def send_variables(self, variables: dict[str, Any]) -> None:
        """The agent calls this as each run starts."""
        self._begin_run(calling_agent(self))
        self._variables = dict(variables)
        if variables:
            with self._session() as (session, _):
                _set_up(session, "", variables)

    def send_tools(self, tools: dict[str, Any]) -> None:
        known = {name: pair for name, pair in self._wrapped.items() if tools.get(name) is pair[0]}
        self._wrapped = {name: known.get(name) or (tool, self._wrap(name, tool)) for name, tool in tools.items()}
        self._is_set_up = False

    def __call__(self, code_action: str) -> CodeOutput:
        answers: list[Any] = []
        self._answers, self._must_reset, self.state["_print_outputs"] = answers, False, ""
        code = read_program({"code": code_action}, ["python"], may_reset=False).code
        tools = [*self._own_tools, *(tool for _, tool in self._wrapped.values())]
        with self._session() as (session, is_new):
            if is_new and self._variables:
                _set_up(session, "", self._variables)
            if is_new or not self._is_set_up:
                final = self._wrapped.get(_FINAL)
                _set_up(session, _DEFINE_FINAL, {"_final_names": list(final[0].inputs) if final else []})
            notice = _LOST if is_new and self._has_run else ""
            result = session.run(code, tools=tools)
            printed = result.stdout + result.stderr
            while result.status == "paused":
                result = session.resume(False, tools=tools)
                printed += result.stdout + result.stderr
        # Models like to use the name for a variable.
        self._is_set_up, self._has_run = _FINAL not in code, True
        if self._must_reset:
            self._discard()
        most = getattr(self._agent, "max_print_outputs_length", None)
        printed = truncate_content(printed, DEFAULT_MAX_LEN_OUTPUT if most is None else most)
        logs = self.state["_print_outputs"] = notice + printed + self._take_files(result)
        if not (answers or result.is_success):
            raise InterpreterError(result.error)
        output = answers[0] if answers else result.preview or result.value
        return CodeOutput(output=output, logs=logs, is_final_answer=bool(answers))

    def delete_conversation(self, conversation: str, *, user: str | None = None) -> None:
        """Discards its variables and files, in the store too."""
        if self._options.conversation is None:
            raise UsageError("There is no conversation to delete without stateful=True and conversation=")
        self._conversations.delete(user or self._options.fixed_user, conversation_id(conversation), self._info())

    def cleanup(self) -> None:
        """What a store holds stays there."""
        if self._key is not None and self._info().sessions != "stored":
            self._discard()

    def _begin_run(self, agent: Any) -> None:
        options, self.files = self._options, {}
        if agent is not None and agent is not self._agent:
            agent.step_callbacks.register(ActionStep, self._show)
        self._agent = agent
        user, is_first_task = options.user_in(agent), agent is not None and len(agent.memory.steps) == 1
        if options.conversation is not None:
            key = user, options.conversation_in(agent, None, source="")
            self._has_run = self._has_run and key == self._key
            self._key = key
        elif self._key is None or self._key[0] != user or (options.stateful and is_first_task):
            self._discard()
            self._key = user, uuid.uuid4().hex
        self._files = options.files_in(agent)
        notices = [_LASTS] if options.stateful else []
        notices += [f"The working directory has these files: {', '.join(self._files)}"] if self._files else []
        if agent is not None and notices:
            agent.memory.system_prompt.system_prompt += "\n\n" + "\n".join(notices)

    @contextmanager
    def _session(self) -> Iterator[tuple[Session, bool]]:
        if self._key is None:
            self._begin_run(None)
        assert self._key is not None
        conversation = self._conversations.hold(*self._key, self._info())
        try:
            session, is_new = conversation.open("python")
            if session.pending:
                session.drop()
            if self._files:
                give_files(conversation, "python", session, self._files, is_new=is_new)
            yield session, is_new
        finally:
            conversation.release()

    def _info(self) -> ExecutorInfo:
        """Only a conversation that has a name can be found again, so no other goes into the store."""
        info = describe(self._sandbox)
        return info if self._options.conversation is not None else replace(info, sessions="memory")

    def _discard(self) -> None:
        self._has_run = False
        if self._key is not None:
            self._conversations.delete(*self._key, self._info())

    def _ask_for_reset(self) -> None:
        self._must_reset = True

    def _take_files(self, result: CodeExecutionResult) -> str:
        self._images = files_of(result)[1] if self._show_images else ()
        self.files.update(result.files)
        for name in result.removed_files:
            self.files.pop(name, None)
        return f"\nFiles written: {', '.join(sizes(result.files))}\n" if result.files else ""

    def _show(self, step: ActionStep, **_: Any) -> None:
        images, self._images = self._images, ()
        if pictures := list(as_pictures(images)):
            step.observations_images = [*(step.observations_images or ()), *pictures]

    def _wrap(self, name: str, tool: Any) -> Tool:
        def call(**arguments: Any) -> Any:
            # A bare `except:` lets the code go on.
            if answers := self._answers:
                raise ToolError("The final answer has been given")
            answer = call_tool(tool, arguments)
            return answers.append(answer) if name == _FINAL else for_the_code(answer)

        return wrap(tool, _FINAL_ON_HOST if name == _FINAL else name, call)


def _set_up(session: Session, code: str, inputs: dict[str, Any]) -> None:
    if error := session.run(code, inputs=inputs).error:
        raise SandboxError(f"The session could not be set up: {error}")
